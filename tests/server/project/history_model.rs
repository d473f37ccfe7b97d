//! A person and two agents change a real repository at random, while its server, git and the disk fail.

use std::{collections::BTreeMap, fs};

use crate::support::{
    project::{Git, Project, StateDisk, moment},
    *,
};

const NAMES: [&str; 4] = ["a", "b", "c", "d"];
const STEPS: usize = 40;

/// The content of each file that is not as HEAD has it.
fn uncommitted(project: &Project) -> BTreeMap<&'static str, String> {
    let mut files = BTreeMap::new();
    for name in NAMES {
        let committed = project.sh(&format!("git show HEAD:{name} 2>/dev/null || echo absent"));
        if let Ok(text) = fs::read_to_string(project.root.join(name))
            && text != committed
        {
            files.insert(name, text);
        }
    }
    files
}

/// The lines that it writes are `WHO STEP`, so each says whose it is.
fn random_command(random: &mut fastrand::Rng, who: &str, step: usize) -> String {
    let file = NAMES[random.usize(..NAMES.len())];
    let other = NAMES[random.usize(..NAMES.len())];
    match random.usize(..14) {
        0..=4 => format!("echo {who} {step} >>{file}"),
        5 => format!("echo {who} {step} >{file}"),
        6 => format!("echo {who} {step} | xargs -I@ sh -c 'echo @ >$0' {file}"),
        7 => format!("echo {file} | xargs rm -f"),
        8 => format!("sed -i '$d' {file}"),
        9 => format!("echo {file} {other} | xargs mv"),
        10 => format!("git add -A; git commit -qm {step}"),
        11 => "git stash -qu; git stash drop -q".into(),
        12 => "git reset -q --hard".into(),
        _ => format!("git checkout -q {file}"),
    }
}

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("SEEDS").map_or(2, |count| count.parse().unwrap())
}

fn play(seed: u64) {
    let Some(project) = Project::committed("seq 5 | tee a b") else { return };
    let mut random = fastrand::Rng::with_seed(seed);
    let agents = [project.session("claude", "s"), project.session("codex", "s")];
    let mut at_hooks = Vec::new();
    let mut played = String::new();
    for step in 0..STEPS {
        match random.usize(..10) {
            0 => {
                played += "kill -9\n";
                project.kill_servers();
            }
            1..=3 => {
                let command = random_command(&mut random, "person", step);
                played += &format!("person: {command}\n");
                project.sh(&format!("set +e; {command}; :"));
            }
            _ => {
                let agent = &agents[random.usize(..2)];
                let command = random_command(&mut random, agent.agent, step);
                played += &format!("{}: {command}\n", agent.agent);
                // On a busy machine, a hook that has to start the server may run out of time.
                project.tidings(&["health", "-p"]);
                at_hooks.extend(uncommitted(&project));
                if agent.shell(&command).starts_with("BLOCKED") {
                    agent.shell(&command);
                }
                at_hooks.extend(uncommitted(&project));
            }
        }
    }
    // Whatever is left becomes the earlier side of one last entry.
    project.tidings(&["health", "-p"]);
    agents[0].shell("echo a b c d | xargs rm -f");
    project.kill_servers();

    let mut restorable = Vec::new();
    for entry in project.history(&["--diff"]) {
        project.sh("rm -f a b c d");
        project.tidings(&["restore", &entry["id"].to_string(), "--force"]);
        restorable.extend(
            NAMES
                .into_iter()
                .filter(|name| project.root.join(name).exists())
                .map(|name| (name, project.text_of(name))),
        );
    }
    for version in at_hooks {
        assert!(
            restorable.contains(&version),
            "seed {seed}: {version:?} cannot be restored, after\n{played}"
        );
    }
    assert_authors(&project.history(&["--diff"]), &format!("seed {seed}, after\n{played}"));
}

/// The entry in which a line first appears is its writer's, and a person's is no agent's.
fn assert_authors(newest_first: &[Value], context: &str) {
    let mut seen = Vec::new();
    for entry in newest_first.iter().rev() {
        let Some(by) = entry["by"].as_str() else {
            seen.extend(added_lines(entry));
            continue;
        };
        let call = entry["call"].as_str().unwrap();
        for line in added_lines(entry) {
            // Git may bring back a line that was committed before the server ever saw it.
            let is_plausible = seen.contains(&line)
                || line.starts_with(by)
                || call.starts_with("git")
                || call.contains("mv");
            assert!(is_plausible, "{line:?} is put down to {by} in {entry}; {context}");
            seen.push(line);
        }
    }
}

fn added_lines(entry: &Value) -> Vec<&str> {
    let diffs = entry["files"].as_array().unwrap().iter().filter_map(|file| file["diff"].as_str());
    diffs.flat_map(str::lines).filter_map(|line| line.strip_prefix('+')).collect()
}

#[test]
fn all_that_was_there_at_a_hook_can_be_restored_and_nobody_gets_anothers_change() {
    for seed in seeds() {
        play(seed);
    }
}

/// What a file held at a hook.
struct Promise {
    name: String,
    bytes: Vec<u8>,
    at: String,
    /// The disk was full, so the copy is only in the server's memory.
    is_in_memory: bool,
}

/// A day on which all that can fail does.
struct BadDay<'a> {
    project: &'a Project,
    disk: Option<StateDisk<'a>>,
    is_full: bool,
    /// Git has failed while this server ran, so the server may not know which commit the clean files are from.
    has_git_failed: bool,
    is_git_failing: bool,
    promises: Vec<Promise>,
    played: String,
}

impl BadDay<'_> {
    /// To be called right after a hook.
    fn promise_all(&mut self) {
        let at = moment();
        let mut listing = "git ls-files -co --exclude-standard";
        if self.has_git_failed {
            listing = "git ls-files -mo --exclude-standard";
        }
        for name in self.project.sh(listing).lines() {
            let path = self.project.root.join(name);
            let is_behind_link = path.parent().unwrap().is_symlink();
            let Some(bytes) = fs::read(&path).ok().filter(|_| !is_behind_link) else { continue };
            if self.promises.iter().rfind(|known| known.name == name).is_none_or(|known| known.bytes != bytes)
            {
                self.promises.push(Promise {
                    name: name.into(),
                    bytes,
                    at: at.clone(),
                    is_in_memory: self.is_full,
                });
            }
        }
    }

    async fn make_room(&mut self) {
        if let Some(disk) = self.disk.as_ref().filter(|_| self.is_full) {
            disk.make_room().await;
            self.is_full = false;
            self.promises.iter_mut().for_each(|promise| promise.is_in_memory = false);
        }
    }

    /// Returns what happened.
    async fn fail(&mut self, random: &mut fastrand::Rng) -> &'static str {
        match (random.usize(..4), &self.disk) {
            (0, _) => {
                self.project.kill_servers();
                self.promises.retain(|promise| !promise.is_in_memory);
                self.has_git_failed = self.is_git_failing;
                self.make_room().await;
                "kill -9"
            }
            (1, _) => {
                self.is_git_failing = !self.is_git_failing;
                self.has_git_failed = true;
                self.project.set_git(if self.is_git_failing { Git::Failing } else { Git::Sound });
                "git fails, or works again"
            }
            (2, Some(disk)) if !self.is_full => {
                self.project.tidings(&["news", "-p"]);
                disk.fill();
                self.is_full = true;
                "the disk is full"
            }
            (2, Some(_)) => {
                self.make_room().await;
                "the disk has room"
            }
            _ => {
                let folder = self.project.state_files("history/objects").remove(0);
                let mut copies = Vec::from_iter(folder.read_dir().unwrap().map(|copy| copy.unwrap().path()));
                copies.sort();
                for copy in copies.iter().filter(|_| random.usize(..3) == 0) {
                    // A file that still has these bytes is promised again at the next hook.
                    let bytes = fs::read(copy).unwrap_or_default();
                    self.promises.retain(|promise| promise.bytes != bytes);
                    let _ = fs::File::options().write(true).truncate(true).open(copy);
                }
                "copies are damaged"
            }
        }
    }

    fn check(&self, Promise { name, bytes, at, .. }: &Promise) {
        self.project.sh("rm -rf ./*");
        let output = self.project.command(&["restore", "--at", at, name]).output().unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        // A server that is killed right after a hook has not seen the moment after it, and names the hook's.
        if let Some((_, nearest)) = printed.split_once("the nearest known ") {
            let earlier = nearest.split_whitespace().nth(2).unwrap();
            self.project.tidings(&["restore", "--at", earlier, name]);
        }
        let restored = fs::read(self.project.root.join(name)).ok();
        assert_eq!(restored.as_ref(), Some(bytes), "{name} at {at}: {printed}after\n{}", self.played);
    }
}

fn random_bad_command(random: &mut fastrand::Rng, who: &str, step: usize) -> String {
    match random.usize(..12) {
        0..=1 => format!("test -L dir && rm dir; mkdir -p dir; echo {who} {step} >>dir/file"),
        2 => "echo dir | xargs rm -rf; ln -s ../elsewhere dir".into(),
        3 => "rm -rf moved; mv dir moved".into(),
        4 if step.is_multiple_of(2) => {
            format!("echo {} >>.git/info/exclude", NAMES[random.usize(2..NAMES.len())])
        }
        _ => random_command(random, who, step),
    }
}

async fn play_bad_day(seed: u64, has_small_disk: bool) {
    let Some(project) =
        Project::committed("seq 5 | tee a b; mkdir ../elsewhere; echo outside >../elsewhere/file")
    else {
        return;
    };
    project.set_git(Git::Sound);
    let mut day = BadDay {
        project: &project,
        disk: has_small_disk.then(|| project.small_state_disk()),
        is_full: false,
        has_git_failed: false,
        is_git_failing: false,
        promises: Vec::new(),
        played: format!("seed {seed}\n"),
    };
    let mut random = fastrand::Rng::with_seed(seed);
    let agents = [project.session("claude", "s"), project.session("codex", "s")];
    for step in 0..STEPS {
        let happened = match random.usize(..10) {
            0..=2 => day.fail(&mut random).await.to_owned(),
            3..=4 => {
                let command = random_bad_command(&mut random, "person", step);
                project.sh(&format!("set +e; {command}; :"));
                format!("person: {command}")
            }
            _ => {
                let agent = &agents[random.usize(..2)];
                let command = random_bad_command(&mut random, agent.agent, step);
                // On a busy machine, a hook that has to start the server may run out of time.
                project.tidings(&["news", "-p"]);
                agent.tool("Bash", json!({"command": "./script"}), || {
                    day.promise_all();
                    json!(project.sh(&format!("set +e; {command}; :")))
                });
                day.promise_all();
                format!("{}: {command}", agent.agent)
            }
        };
        day.played += &format!("{} {happened}\n", moment());
    }
    day.make_room().await;
    project.kill_servers();
    project.set_git(Git::Sound);
    assert!(day.promises.len() > 3, "{}", day.played);
    for promise in &day.promises {
        day.check(promise);
    }
}

#[tokio::test]
async fn all_that_was_promised_outlasts_kills_damaged_copies_and_a_failing_git() {
    for seed in seeds() {
        play_bad_day(seed, false).await;
    }
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn all_that_was_promised_outlasts_a_full_disk_too() {
    if has_own_mounts() {
        for seed in seeds() {
            play_bad_day(seed, true).await;
        }
    }
}
