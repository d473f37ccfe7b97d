//! Random days of a person and two agents, checked against the plain record of what each file held when.

use std::{collections::HashSet, fmt::Write, time::Duration};

use bytes::Bytes;

use super::{
    git::Health,
    project::{FILE, LINK, Project},
    server::{NOTICE_DELAY, RULES_DELAY, Server},
};
use crate::{
    common::{limits::HISTORY_LIFETIME, report::Timestamp},
    project::{
        history::{
            ObjectId,
            retention::Limits as RetentionLimits,
            timeline::{Known, Timeline},
        },
        work::{
            keeper::Limits,
            model::jobs::{Discard, Target, Threat},
            tracker::Question,
            world::Lookup,
        },
    },
    roots::RelPath,
};

const NAMES: [&str; 7] = ["a", "b", "c", "d/x", "d/y", "e/x", ".env"];
const AGENTS: [&str; 2] = ["claude", "codex"];
const ACTIONS_PER_DAY: usize = 50;
const SECOND: Duration = Duration::from_secs(1);

/// Content that the history has promised to be able to bring back.
struct Promise {
    path: RelPath,
    bytes: Bytes,
    at: Timestamp,
    /// `restore --at` has to know this very time. Otherwise one of the nearest times that it names will do.
    is_exact: bool,
    /// Git could not be read, so it was not known which commit the file belonged to.
    is_left_to_git: bool,
}

struct Day {
    random: fastrand::Rng,
    project: Project,
    server: Option<Server>,
    started: Timestamp,
    /// The history has far too little room. Then it promises nothing, but must still say nothing false.
    is_cramped: bool,
    promises: Vec<Promise>,
    /// The paths that have been ignored, and so are purged if that happens again.
    was_ignored: HashSet<RelPath>,
    rule_changes: Vec<Timestamp>,
    last_unsound_git: Option<Timestamp>,
    last_damage: Option<Timestamp>,
    log: String,
}

impl Day {
    fn path(&mut self) -> RelPath {
        NAMES[self.random.usize(..NAMES.len())].into()
    }

    fn ensure_server(&mut self) {
        if self.server.is_none() {
            let limits = if self.is_cramped {
                Limits { present_bytes: 3 * 4096, first_seen_bytes: 2 * 4096 }
            } else {
                Limits::default()
            };
            let listing_time = if self.random.u8(..4) == 0 { 2 * SECOND } else { Duration::ZERO };
            let mut server = Server::start_slowly(&mut self.project, limits, listing_time);
            if self.is_cramped {
                server.retention = RetentionLimits { object_bytes: 6 * 4096, rows: 20 };
            }
            self.server = Some(server);
            self.started = self.project.now;
        }
    }

    fn promise(&mut self, is_exact: bool, is_promised: impl Fn(Timestamp) -> bool) {
        let project = &self.project;
        let is_git_unsound =
            project.git.health != Health::Sound || self.last_unsound_git >= Some(self.started);
        for path in project.covered_within(&RelPath::default()) {
            let (written, _) = project.truth[&path].last().unwrap();
            if is_promised(*written) {
                let bytes = project.files[&path].0.clone();
                let is_left_to_git = is_git_unsound && project.git.blobs.values().any(|blob| *blob == bytes);
                self.promises.push(Promise { path, bytes, at: project.now, is_exact, is_left_to_git });
            }
        }
    }

    fn hook(&mut self, ask: impl FnOnce(&mut Server, &mut Project)) {
        self.ensure_server();
        // Until git has listed HEAD after a start, no baseline speaks for the committed files.
        self.promise(self.project.now.since(self.started) > SECOND, |_| true);
        ask(self.server.as_mut().unwrap(), &mut self.project);
    }

    fn wait(&mut self, time: Duration) {
        let began = self.project.now;
        let Some(server) = &mut self.server else {
            self.project.now.0 += time;
            return;
        };
        server.wait(time, &mut self.project);
        let now = self.project.now;
        let settled = self
            .rule_changes
            .last()
            .map_or(self.started, |last| Timestamp(last.0 + RULES_DELAY).max(self.started));
        let last_damage = self.last_damage;
        // A version is promised at the moment when it has lasted for a second.
        self.promise(false, |written| {
            let seen = written.max(settled);
            began.since(seen) < SECOND && now.since(seen) >= SECOND && last_damage < Some(written)
        });
    }

    fn change_files(&mut self, number: usize) -> String {
        let (path, other) = (self.path(), self.path());
        let project = &mut self.project;
        match self.random.usize(..20) {
            0..=6 => project.append(str::from_utf8(&path).unwrap(), &format!("line {number} of {path:?}")),
            7..=8 => project.write(&path, format!("rewritten {number} in {path:?}\n").into(), FILE),
            9..=10 => project.delete(&path),
            11 if path != other && *path != *b".env" && project.files.contains_key(&path) => {
                let (bytes, stamp) = project.files[&path].clone();
                project.delete(&path);
                project.write(&other, bytes, stamp.mode);
            }
            11 | 12 => {
                let [from, to] = if number.is_multiple_of(2) { ["d", "e"] } else { ["e", "d"] };
                project.move_folder(&from.into(), &to.into());
            }
            13 => project.write(&"d".into(), "../elsewhere".into(), LINK),
            14 => project.toggle_ignored(&path),
            15 => project.add_all(),
            16 => project.commit_all(),
            17 => project.stash(),
            18 if project.git.head.is_some() => {
                project.reset_hard(self.random.usize(..project.git.commits.len()))
            }
            19 if project.git.head.is_some() => {
                project.git.stashes.pop();
                project.git.move_head(self.random.usize(..project.git.commits.len()), false, project.now);
            }
            _ => {}
        }
        format!(
            "{:?}",
            Vec::from_iter(project.files.iter().map(|(path, (bytes, _))| (
                path,
                bytes.len(),
                project.covers(path)
            )))
        )
    }

    /// A file with a secret's name, or one that was ignored before, is purged when it becomes ignored.
    fn follow_rules(&mut self, uncovered_before: &HashSet<RelPath>) {
        let uncovered = self.uncovered();
        if uncovered != *uncovered_before {
            self.rule_changes.push(self.project.now);
        }
        for path in uncovered.difference(uncovered_before) {
            if **path == *b".env" || !self.was_ignored.insert(path.clone()) {
                self.promises.retain(|promise| promise.path != *path);
            }
        }
    }

    fn uncovered(&self) -> HashSet<RelPath> {
        self.project.ignored.iter().filter(|path| !self.project.covers(path)).cloned().collect()
    }

    fn act(&mut self, number: usize) -> String {
        let agent = AGENTS[self.random.usize(..2)];
        match self.random.usize(..100) {
            0..=44 => {
                let uncovered = self.uncovered();
                let files = self.change_files(number);
                self.follow_rules(&uncovered);
                format!("files are {files}, HEAD {:?}", self.project.git.head)
            }
            45..=56 => {
                let threats = [Threat::Delete, Threat::Replace(None), Threat::Discard(Discard::Tracked)];
                let target = Target { path: self.path(), threat: threats[self.random.usize(..3)].clone() };
                let targets = if self.random.bool() { vec![target] } else { Vec::new() };
                self.hook(|server, project| drop(server.before_call(agent, targets, project)));
                format!("{agent} begins a call")
            }
            57..=68 => {
                self.hook(|server, project| drop(server.after_call(agent, project)));
                format!("{agent} ends a call")
            }
            69..=72 => {
                self.hook(|server, project| drop(server.ask(Question::Prompt, project)));
                "a prompt".into()
            }
            73..=86 => {
                let millis = [5, 50, 400, 1000, 1100, 4000, 700_000, 7_000_000][self.random.usize(..8)];
                self.wait(Duration::from_millis(millis));
                format!("{millis} ms pass")
            }
            87..=90 => {
                // The kill may come between the history's logs and the model's state.
                if let Some(server) = self.server.take().filter(|_| self.random.bool()) {
                    self.project.stored.state.truncate(server.state_before_last_save);
                }
                "kill -9".into()
            }
            91..=94 => {
                let states = [
                    Health::Sound,
                    Health::Sound,
                    Health::Sound,
                    Health::Slow,
                    Health::Failing,
                    Health::Hanging,
                ];
                let choice = self.random.usize(..states.len());
                self.project.git.health = states[choice];
                format!("git's health is {choice}")
            }
            95 => {
                self.project.stored.objects.clear();
                // Only the files that are still there can be copied again, and the next hook promises those.
                self.promises.clear();
                self.last_damage = Some(self.project.now);
                "all copies are damaged".into()
            }
            96 => {
                self.server.iter_mut().for_each(|server| server.panics = 1 + number % 2);
                "jobs panic".into()
            }
            97 if number.is_multiple_of(4) => {
                self.wait(HISTORY_LIFETIME / 2);
                "a week passes".into()
            }
            _ => {
                self.server.iter_mut().for_each(|server| server.tidy(&mut self.project));
                "tidying".into()
            }
        }
    }

    fn play(seed: u64) -> Self {
        let mut project = Project::new(seed.is_multiple_of(3));
        for name in ["a", "b", "d/x"] {
            project.append(name, &format!("first line of {name}"));
        }
        // Some projects have no commit for a while.
        if !seed.is_multiple_of(7) {
            project.commit_all();
        }
        project.append("b", "work from before the first start");
        project.now.0 += 60 * SECOND;
        let mut day = Self {
            random: fastrand::Rng::with_seed(seed),
            started: project.now,
            project,
            server: None,
            is_cramped: seed % 10 == 9,
            promises: Vec::new(),
            was_ignored: HashSet::new(),
            rule_changes: Vec::new(),
            last_unsound_git: None,
            last_damage: None,
            log: format!("seed {seed}\n"),
        };
        for number in 0..ACTIONS_PER_DAY {
            let pause = [0, 0, 20, 350][day.random.usize(..4)];
            day.wait(Duration::from_millis(pause));
            let began = day.project.now;
            let was_sound = day.project.git.health == Health::Sound;
            let action = day.act(number);
            if !was_sound || day.project.git.health != Health::Sound {
                day.last_unsound_git = Some(day.project.now);
            }
            writeln!(day.log, "{began} {action}").unwrap();
        }
        day.project.git.health = Health::Sound;
        day
    }

    /// What `restore --at` would put there. `Some(None)` says that there was no file, and `None` that it cannot say.
    fn restore(&mut self, timeline: &Timeline, path: &RelPath, time: Timestamp) -> Option<Option<Bytes>> {
        let changes = Vec::from_iter(timeline.changes.iter().filter(|change| change.path == *path));
        match timeline.file_at(path, &changes, time) {
            Known::Version(Some(version)) => self.project.read(version, u64::MAX).ok().map(Some),
            Known::Version(None) => Some(None),
            Known::AsCommitted(baseline) => {
                let blob = self.project.git.files_of(&baseline.commit).unwrap().get(path)?;
                Some(Some(self.project.git.blobs[&blob.id].clone()))
            }
            Known::NotInProject | Known::Unknown(_) => None,
        }
    }

    /// Returns how many promises it has checked.
    fn check_promises(&mut self, timeline: &Timeline) -> usize {
        let has_expired_rows = self.project.now.since(self.project.truth[&b"a"[..]][0].0) >= HISTORY_LIFETIME;
        let mut promises = std::mem::take(&mut self.promises);
        promises
            .retain(|promise| !self.is_cramped && self.project.now.since(promise.at) < HISTORY_LIFETIME / 2);
        for Promise { path, bytes, at, is_exact, is_left_to_git } in &promises {
            let changes = Vec::from_iter(timeline.changes.iter().filter(|change| change.path == *path));
            let mut times = vec![*at];
            if let Known::Unknown(nearest) = timeline.file_at(path, &changes, *at) {
                // A run loses its baselines when its first rows expire.
                if *is_left_to_git
                    || (has_expired_rows && self.project.git.blobs.values().any(|blob| blob == bytes))
                {
                    continue;
                }
                times.extend([nearest.earlier, nearest.later].into_iter().flatten().filter(|_| !is_exact));
            }
            let is_restored =
                times.into_iter().any(|time| self.restore(timeline, path, time) == Some(Some(bytes.clone())));
            assert!(
                is_restored,
                "{path:?} at {at} was {bytes:?}, but the history has {changes:#?} until {:?}, after\n{}",
                timeline.watched_until, self.log
            );
        }
        promises.len()
    }

    /// Whatever the history says of any time is true, to within the time that a change takes to be heard of.
    fn check_truthfulness(&mut self, timeline: &Timeline) {
        for (path, versions) in self.project.truth.clone() {
            for (position, (from, bytes)) in versions.iter().enumerate() {
                let until = versions.get(position + 1).map_or(self.project.now, |(next, _)| *next);
                let is_near_new_rules = |time: Timestamp| {
                    self.rule_changes
                        .iter()
                        .any(|change| time >= *change && time.since(*change) <= 2 * RULES_DELAY)
                };
                let mut times = vec![
                    Timestamp(from.0 + 2 * NOTICE_DELAY),
                    Timestamp(from.0 + until.since(*from) / 2),
                    Timestamp(until.0 - 2 * NOTICE_DELAY),
                ];
                times.retain(|time| {
                    time.since(*from) >= 2 * NOTICE_DELAY
                        && until.since(*time) >= 2 * NOTICE_DELAY
                        && !is_near_new_rules(*time)
                });
                for time in times {
                    let said = self.restore(timeline, &path, time);
                    let Some(said) = said else { continue };
                    // An ignored file is outside the history, which takes it for absent.
                    let is_ignored =
                        said.is_none() && (self.was_ignored.contains(&path) || *path == *b".env");
                    // A change that is undone before the file has been quiet leaves no trace.
                    let burst = versions[position..]
                        .windows(2)
                        .take_while(|pair| pair[1].0.since(pair[0].0) < SECOND);
                    let is_undone = burst.map(|pair| &pair[1].1).any(|later| *later == said);
                    // Nor does a folder that is moved away and back while no server runs.
                    let is_back = bytes.is_none()
                        && versions.get(position + 1).is_some_and(|(_, next)| *next == said)
                        && versions[position - 1].1 == said;
                    let is_true = said == *bytes || is_ignored || is_undone || is_back;
                    assert!(
                        is_true,
                        "{path:?} at {time} was {bytes:?} and not {said:?}, after\n{}",
                        self.log
                    );
                }
            }
        }
    }

    /// Once things have calmed down, no copy is left of a secret that has become ignored, and every step is in an entry.
    fn check_aftermath(&mut self) {
        self.ensure_server();
        self.wait(Duration::from_secs(700));
        self.hook(|server, project| assert!(server.ask(Question::Prompt, project).is_some()));
        let server = self.server.as_mut().unwrap();
        server.wait(SECOND, &mut self.project);
        server.tidy(&mut self.project);
        assert!(server.tracker.model.is_settled(), "{}", self.log);
        let secret = RelPath::from(".env");
        if let Some((bytes, _)) = self.project.files.get(&secret).filter(|_| !self.project.covers(&secret))
            && bytes.ends_with(b"\".env\"\n")
        {
            assert!(!self.project.stored.objects.contains_key(&ObjectId::of(bytes)), "{}", self.log);
        }
    }
}

#[test]
fn in_a_thousand_days_all_that_was_promised_can_be_restored_and_nothing_false_is_said() {
    let setting = |name, default| std::env::var(name).map_or(default, |number| number.parse().unwrap());
    let first = setting("FIRST_DAY", 0);
    let mut checked = 0;
    for seed in first..first + setting("DAYS", 1000) {
        let mut day = Day::play(seed);
        // A restore needs no server, so the history is checked as the day has left it.
        let timeline = day.project.timeline();
        checked += day.check_promises(&timeline);
        day.check_truthfulness(&timeline);
        day.check_aftermath();
    }
    println!("{checked} promises were kept");
}
