//! Random days in which the generator knows who wrote each line. No line may be lost in silence, and no agent
//! may be stopped or warned over a file that it alone has plainly changed.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fmt::Write,
    time::Duration,
};

use super::{
    project::{FILE, Project},
    server::{Server, hard_reset},
};
use crate::{
    common::report::Timestamp,
    news::authors::{AgentId, SessionId},
    project::work::{
        keeper::Limits,
        model::{
            Answer, Clear,
            call::{Call, CallEnd, CallKind, Finding, ToolWrite, WriteKind},
            jobs::{ShownLines, Target, Threat, Threats},
            lines::fingerprint,
        },
        tracker::Question,
        world::Lookup,
    },
    roots::RelPath,
};

const NAMES: [&str; 5] = ["a.py", "b.py", "c.py", "new.py", "report.xml"];
const ACTIONS_PER_DAY: usize = 40;
const INSTANT: Duration = Duration::from_millis(300);
const SECOND: Duration = Duration::from_secs(1);

/// Why the loss of a line is in order. Those from `SurelyOwn` on are the rules that exempt a loss.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    Stopped,
    Told,
    Listed,
    /// Discarding what is surely the session's own costs no words.
    SurelyOwn,
    /// Changing lines that the session has read is no loss, unless the file goes back to HEAD's content.
    Read,
    /// Any command may rewrite output, and its session may delete it.
    Output,
    /// A person's save may take out what that person has saved between calls.
    PersonsOwn,
    /// A version that lasts under a second, with no hook in that time, is not kept.
    NeverQuiet,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Deed {
    WriteByTool,
    AppendByName,
    AppendByScript,
    AppendByScriptThatMentions,
    OverwriteByScript,
    DeleteByName,
    DeleteByScript,
    RevertByScript,
    ResetHard,
    Stash,
    DropStash,
    Commit,
    RunTests,
}

const DEEDS: [Deed; 17] = {
    use Deed::*;
    [
        WriteByTool,
        WriteByTool,
        AppendByName,
        AppendByScript,
        AppendByScript,
        AppendByScriptThatMentions,
        OverwriteByScript,
        OverwriteByScript,
        DeleteByName,
        DeleteByScript,
        RevertByScript,
        ResetHard,
        Stash,
        DropStash,
        Commit,
        RunTests,
        RunTests,
    ]
};

struct Line {
    path: RelPath,
    /// `None` for the person.
    writer: Option<AgentId>,
    /// A tool or the command's words made it, or the person saved it while no call ran.
    is_sure: bool,
    written: Timestamp,
    /// It has been on the disk at a hook, or for a second.
    is_kept: bool,
    /// Its file is new, and more than one command has written it.
    is_output: bool,
    read_by: Vec<SessionId>,
}

struct Day {
    random: fastrand::Rng,
    project: Project,
    server: Server,
    agents: [AgentId; 3],
    /// The lines that are on the disk or in a stash, and in no commit.
    lines: BTreeMap<String, Line>,
    last_line: usize,
    /// For each file that differs from HEAD, the agent that alone has changed it, always with a sign.
    sole_writers: HashMap<RelPath, Option<AgentId>>,
    /// For each new file that only commands have touched, how many of them have written it.
    command_writes: HashMap<RelPath, usize>,
    /// A long test run of another session, beside the calls of the day.
    bystander: Option<Call>,
    verdicts: BTreeMap<Verdict, usize>,
    log: String,
}

/// What took some lines off the disk.
struct Removal {
    /// `None` for the person, unless a sign makes the save probably an agent's.
    by: Option<AgentId>,
    is_through_git: bool,
    is_stash_drop: bool,
    is_reverted: bool,
    lines: Vec<(String, Line)>,
}

impl Day {
    fn text(&self, path: &RelPath) -> String {
        let bytes = self.project.files.get(path).map(|(bytes, _)| bytes.to_vec());
        String::from_utf8(bytes.unwrap_or_default()).unwrap()
    }

    fn committed(&self, path: &RelPath) -> Option<String> {
        let git = &self.project.git;
        let blob = git.commits[git.head?].get(path)?;
        Some(String::from_utf8(git.blobs[&blob.id].to_vec()).unwrap())
    }

    fn wait(&mut self, choices: &[u64]) -> Duration {
        let time = Duration::from_millis(choices[self.random.usize(..choices.len())]);
        self.server.wait(time, &mut self.project);
        self.note_kept(SECOND);
        time
    }

    fn note_kept(&mut self, least_age: Duration) {
        for text in NAMES.map(|name| self.text(&name.into())).iter().flat_map(|text| text.lines()) {
            if let Some(line) = self.lines.get_mut(text) {
                line.is_kept |= self.project.now.since(line.written) >= least_age;
            }
        }
    }

    fn new_line(&mut self, path: &RelPath, writer: Option<&AgentId>, is_sure: bool) -> String {
        self.last_line += 1;
        let text = format!("name{0} = call{0}(argument{0})", self.last_line);
        writeln!(self.log, "    {text}").unwrap();
        self.lines.insert(
            text.clone(),
            Line {
                path: path.clone(),
                writer: writer.cloned(),
                is_sure,
                written: self.project.now,
                is_kept: false,
                is_output: false,
                read_by: Vec::new(),
            },
        );
        text + "\n"
    }

    fn ask(&mut self, question: Question) -> Answer {
        self.note_kept(Duration::ZERO);
        self.server.ask(question, &mut self.project).expect("an answer in time")
    }

    /// Takes out the lines that are no longer on the disk or in a stash. Committed lines are forgotten.
    fn removal_by(&mut self, by: Option<&AgentId>, path: &RelPath) -> Removal {
        let git = &self.project.git;
        let lines_in = |files: &super::git::Files| {
            let texts = files.values().map(|blob| str::from_utf8(&git.blobs[&blob.id]).unwrap());
            HashSet::<String>::from_iter(texts.flat_map(str::lines).map(String::from))
        };
        let committed = lines_in(&git.commits[git.head.unwrap()]);
        let mut alive = HashSet::new();
        for stash in &git.stashes {
            alive.extend(lines_in(git.files_of(&stash.commit).unwrap()));
        }
        for name in NAMES {
            alive.extend(self.text(&name.into()).lines().map(String::from));
        }
        self.lines.retain(|text, _| !committed.contains(text));
        for line in self.lines.values_mut() {
            line.is_output |= self.command_writes.get(&line.path) > Some(&1);
        }
        Removal {
            by: by.cloned(),
            is_through_git: false,
            is_stash_drop: false,
            is_reverted: self.committed(path) == Some(self.text(path)),
            lines: self.lines.extract_if(.., |text, _| !alive.contains(text)).collect(),
        }
    }

    fn person_saves(&mut self, is_between_calls: bool) -> Removal {
        let path = RelPath::from(NAMES[self.random.usize(..NAMES.len())]);
        let before = self.text(&path);
        let mut text = before.clone();
        // An editor's stale buffer lacks the last line.
        if self.random.u8(..4) == 0 {
            text.truncate(text.trim_end().rfind('\n').map_or(0, |end| end + 1));
        }
        let is_sure = is_between_calls && self.bystander.is_none();
        text += &self.new_line(&path, None, is_sure);
        writeln!(self.log, "{} the person saves {path:?}: {text:?}", self.project.now).unwrap();
        self.project.write(&path, text.into(), FILE);
        self.sole_writers.insert(path.clone(), None);
        // A save during a command can pass for that command's.
        if is_sure {
            self.command_writes.remove(&path);
            for text in before.lines() {
                self.lines.entry(text.into()).and_modify(|line| line.is_output = false);
            }
        } else if self.committed(&path).is_none() {
            *self.command_writes.entry(path.clone()).or_default() += 1;
        }
        self.removal_by(None, &path)
    }

    fn call_for(&self, agent: &AgentId, deed: Deed, path: &RelPath) -> (Call, Threats) {
        let name = str::from_utf8(path).unwrap();
        let text = match deed {
            Deed::AppendByScriptThatMentions => format!("python -c 'edit({name})' && pytest"),
            Deed::ResetHard => "git reset --hard".into(),
            Deed::Stash | Deed::DropStash => "git stash".into(),
            Deed::Commit => "git commit".into(),
            _ => "./script".into(),
        };
        let kind = if deed == Deed::WriteByTool { CallKind::FileTool } else { CallKind::Command };
        let mut call = Call::new(agent.clone(), "call".into(), kind, text, self.project.now);
        let mut threats = Threats::default();
        match deed {
            Deed::WriteByTool | Deed::AppendByName => call.written = [path.clone()].into(),
            Deed::DeleteByName => {
                call.written = [path.clone()].into();
                threats.targets.push(Target { path: path.clone(), threat: Threat::Delete });
            }
            Deed::ResetHard => {
                call.discarded = [RelPath::default()].into();
                threats = hard_reset();
            }
            _ => {}
        }
        (call, threats)
    }

    /// `has_sign` says that the call is short, or that the deed comes in its last second.
    fn perform(
        &mut self,
        agent: &AgentId,
        deed: Deed,
        path: &RelPath,
        has_sign: bool,
        is_at_start: bool,
    ) -> Removal {
        let is_named = matches!(deed, Deed::WriteByTool | Deed::AppendByName);
        let is_new = self.committed(path).is_none();
        let existed = self.project.files.contains_key(path);
        if is_named {
            // A save in the same instant as a write that the call's words name is one change with it.
            let is_simultaneous = |line: &&mut Line| {
                line.path == *path && !line.is_kept && self.project.now.since(line.written) < INSTANT
            };
            for line in self.lines.values_mut().filter(is_simultaneous) {
                line.writer = Some(agent.clone());
                line.is_sure = true;
            }
        }
        match deed {
            Deed::WriteByTool
            | Deed::AppendByName
            | Deed::AppendByScript
            | Deed::AppendByScriptThatMentions => {
                let text = self.text(path) + &self.new_line(path, Some(agent), is_named);
                self.project.write(path, text.into(), FILE);
            }
            Deed::OverwriteByScript => {
                let text = self.new_line(path, Some(agent), false);
                self.project.write(path, text.into(), FILE);
            }
            Deed::RevertByScript if !is_new => {
                self.project.write(path, self.committed(path).unwrap().into(), FILE)
            }
            Deed::DeleteByName | Deed::DeleteByScript | Deed::RevertByScript => self.project.delete(path),
            Deed::ResetHard => self.project.reset_hard(self.project.git.head.unwrap()),
            Deed::Stash => self.project.stash(),
            Deed::DropStash => drop(self.project.git.stashes.pop()),
            Deed::Commit => self.project.commit_all(),
            Deed::RunTests => {}
        }
        let is_one_file =
            !matches!(deed, Deed::ResetHard | Deed::Stash | Deed::DropStash | Deed::Commit | Deed::RunTests);
        if is_one_file {
            let is_mentioned = is_named || deed == Deed::AppendByScriptThatMentions;
            let is_plain = (has_sign || (is_mentioned && is_at_start)) && self.bystander.is_none();
            let writer = self.sole_writers.entry(path.clone()).or_insert(Some(agent.clone()));
            writer.take_if(|writer| !is_plain || writer != agent);
            if is_new && !existed && !is_named {
                self.command_writes.insert(path.clone(), 0);
            }
            if let Some(count) =
                self.command_writes.get_mut(path).filter(|_| self.project.files.contains_key(path))
            {
                *count += 1;
            }
        }
        let mut removal = self.removal_by(Some(agent), path);
        removal.is_through_git = !is_one_file;
        removal.is_reverted |= deed == Deed::ResetHard;
        removal.is_stash_drop = deed == Deed::DropStash;
        removal
    }

    fn agent_calls(&mut self, agent: &AgentId) {
        let deed = DEEDS[self.random.usize(..DEEDS.len())];
        let path = RelPath::from(NAMES[self.random.usize(..NAMES.len())]);
        let (mut call, threats) = self.call_for(agent, deed, &path);
        let named = call.written.union(&call.discarded).cloned().collect();
        let question = Question::BeforeCall { agent: agent.clone(), named, threats, is_caught_up: true };
        if let Answer::Assessed(assessment) = self.ask(question) {
            call.excused = assessment.at_risk.into_iter().map(|file| file.path).collect();
        }
        writeln!(
            self.log,
            "{} {} calls {deed:?} {path:?}, stopped for {:?}",
            self.project.now,
            agent.reader_name(),
            call.excused
        )
        .unwrap();
        for path in &call.excused {
            assert_ne!(
                self.sole_writers.get(path),
                Some(&Some(agent.clone())),
                "a false block:\n{}",
                self.log
            );
        }
        if !call.excused.is_empty() && self.random.bool() {
            return;
        }
        call.started = self.project.now;
        self.server.tracker.begin_call(call.clone(), &mut self.project, call.started);
        let pauses: &[u64] = if deed == Deed::WriteByTool { &[5] } else { &[5, 5, 5, 400, 1600, 5000] };
        let mut removals = Vec::new();
        let mut saved = None;
        let mut before = self.wait(pauses);
        if deed != Deed::WriteByTool && self.random.u8(..6) == 0 {
            saved = Some((before, self.person_saves(false)));
            before += self.wait(pauses);
        }
        let after = Duration::from_millis(pauses[self.random.usize(..pauses.len())]);
        writeln!(self.log, "{} it acts, and goes on for {after:?}", self.project.now).unwrap();
        removals.push(self.perform(agent, deed, &path, after < SECOND, before < SECOND));
        self.server.wait(after, &mut self.project);
        if let Some((time, mut removal)) = saved {
            let is_mentioned = removal
                .lines
                .iter()
                .all(|(_, line)| call.mentions(&line.path) || call.may_discard(&line.path));
            let is_in_burst = matches!(deed, Deed::ResetHard | Deed::Stash) && before - time < SECOND;
            if before + after < 2 * SECOND
                || before + after - time < SECOND
                || (is_mentioned && time < SECOND)
                || is_in_burst
            {
                removal.by = Some(agent.clone());
            }
            removals.push(removal);
        }
        let mut writes = Vec::new();
        if deed == Deed::WriteByTool {
            writes.push(ToolWrite { kind: WriteKind::Text(self.text(&path)), path, original: None });
        }
        let excused = call.excused.clone();
        self.end_call(call, writes);
        self.check(removals, Some(agent), |path| excused.contains(path));
    }

    fn end_call(&mut self, call: Call, writes: Vec<ToolWrite>) {
        let now = self.project.now;
        self.ask(Question::AfterCall {
            call,
            end: CallEnd { at: now, caught_up_at: now, writes, session_started: now },
        });
    }

    fn agent_reads(&mut self, agent: &AgentId) {
        let path = RelPath::from(NAMES[self.random.usize(..NAMES.len())]);
        writeln!(self.log, "{} {} reads {path:?}", self.project.now, agent.reader_name()).unwrap();
        let text = self.text(&path);
        for line in text.lines() {
            self.lines.entry(line.into()).and_modify(|line| line.read_by.push(agent.session.clone()));
        }
        let fingerprints = text.lines().filter_map(|line| fingerprint(line.as_bytes())).collect();
        let now = self.project.now;
        let shown = vec![ShownLines { path, fingerprints, whole: None }];
        self.server.tracker.note_read(agent.session.clone(), shown, &mut self.project, now);
    }

    fn clear(&mut self) {
        let old = self.agents[0].session.clone();
        let new = SessionId { id: format!("{}+", old.id).into(), ..old.clone() };
        writeln!(self.log, "{} /clear", self.project.now).unwrap();
        for agent in &mut self.agents[..2] {
            agent.session = new.clone();
        }
        let now = self.project.now;
        for clear in [Clear::Ended(old), Clear::Began(new)] {
            self.server.tracker.note_clear(clear, &mut self.project, now);
        }
    }

    fn listed_lines(&mut self) -> HashSet<String> {
        let mut lines = HashSet::new();
        for file in self.project.entries().iter().flat_map(|entry| &entry.files).filter(|file| file.discarded)
        {
            let text = self.project.read(file.before.as_ref().unwrap(), u64::MAX).unwrap();
            lines.extend(str::from_utf8(&text).unwrap().lines().map(String::from));
        }
        lines
    }

    fn check(
        &mut self,
        removals: Vec<Removal>,
        caller: Option<&AgentId>,
        was_stopped: impl Fn(&RelPath) -> bool,
    ) {
        if let Some(call) = self.bystander.take() {
            self.server.wait(2 * SECOND, &mut self.project);
            self.end_call(call, Vec::new());
        }
        self.server.wait(SECOND, &mut self.project);
        self.ask(Question::Prompt);
        let mut told = HashSet::new();
        for report in
            std::mem::take(&mut self.server.reports).into_iter().filter(|report| Some(&report.to) == caller)
        {
            if let Finding::Loss { files, .. } = report.finding {
                told.extend(files.into_iter().map(|file| file.path));
            }
        }
        let has_dropped_stash = removals.iter().any(|removal| removal.is_stash_drop);
        for path in told.iter().filter(|_| !has_dropped_stash) {
            assert_ne!(self.sole_writers.get(path), Some(&caller.cloned()), "a false notice:\n{}", self.log);
        }
        let listed = self.listed_lines();
        for removal in &removals {
            for (text, line) in &removal.lines {
                let verdict = if !listed.contains(text) {
                    exemption(line, removal)
                } else if was_stopped(&line.path) {
                    Some(Verdict::Stopped)
                } else {
                    Some(if told.contains(&line.path) { Verdict::Told } else { Verdict::Listed })
                };
                let verdict = verdict.unwrap_or_else(|| panic!("{text} was lost in silence:\n{}", self.log));
                *self.verdicts.entry(verdict).or_default() += 1;
            }
        }
        for path in NAMES.map(RelPath::from) {
            let present = self.project.files.contains_key(&path).then(|| self.text(&path));
            if present == self.committed(&path) {
                self.sole_writers.remove(&path);
                self.command_writes.remove(&path);
            }
        }
    }

    fn play(seed: u64) -> Self {
        let mut project = Project::new(false);
        for name in &NAMES[..3] {
            project.append(name, &format!("committed_{} first", &name[..1]));
        }
        project.commit_all();
        let mut server = Server::start(&mut project, Limits::default());
        server.wait(5 * SECOND, &mut project);
        let claude = AgentId::main("claude", "s");
        let agents = [
            claude.clone(),
            AgentId { subagent: Some("helper".into()), ..claude },
            AgentId::main("codex", "s"),
        ];
        let mut day = Self {
            random: fastrand::Rng::with_seed(seed),
            project,
            server,
            agents,
            lines: BTreeMap::new(),
            last_line: 0,
            sole_writers: HashMap::new(),
            command_writes: HashMap::new(),
            bystander: None,
            verdicts: BTreeMap::new(),
            log: format!("seed {seed}\n"),
        };
        for _ in 0..ACTIONS_PER_DAY {
            day.act();
        }
        day
    }

    fn act(&mut self) {
        self.wait(&[10, 3000, 70_000]);
        let agent = self.agents[[0, 0, 0, 1, 2][self.random.usize(..5)]].clone();
        match self.random.usize(..20) {
            0..=2 => {
                let removal = self.person_saves(true);
                self.check(vec![removal], None, |_| false);
            }
            3..=4 => self.agent_reads(&agent),
            5 if self.random.bool() => self.clear(),
            6 if self.bystander.is_none() => {
                let now = self.project.now;
                writeln!(self.log, "{now} gemini begins a test run").unwrap();
                let call = Call::new(
                    AgentId::main("gemini", "s"),
                    "tests".into(),
                    CallKind::Command,
                    "pytest".into(),
                    now,
                );
                self.server.tracker.begin_call(call.clone(), &mut self.project, now);
                self.bystander = Some(call);
            }
            _ => self.agent_calls(&agent),
        }
    }
}

/// The rule by which this line may be lost without being listed.
fn exemption(line: &Line, removal: &Removal) -> Option<Verdict> {
    if !line.is_kept {
        return Some(Verdict::NeverQuiet);
    }
    if line.is_output {
        return Some(Verdict::Output);
    }
    let Some(remover) = &removal.by else {
        return (line.writer.is_none() && line.is_sure).then_some(Verdict::PersonsOwn);
    };
    let is_others_to_git =
        |writer: &AgentId| removal.is_through_git && remover.subagent.is_some() && writer != remover;
    if line.is_sure
        && line
            .writer
            .as_ref()
            .is_some_and(|writer| writer.session == remover.session && !is_others_to_git(writer))
    {
        return Some(Verdict::SurelyOwn);
    }
    (line.read_by.contains(&remover.session) && !removal.is_reverted).then_some(Verdict::Read)
}

#[test]
fn in_random_days_every_lost_line_is_stopped_told_listed_or_exempt() {
    let setting = |name, default| std::env::var(name).map_or(default, |number| number.parse().unwrap());
    let first = setting("FIRST_DAY", 0);
    let mut verdicts = BTreeMap::<Verdict, usize>::new();
    for seed in first..first + setting("DAYS", 300) {
        for (verdict, count) in Day::play(seed).verdicts {
            *verdicts.entry(verdict).or_default() += count;
        }
    }
    println!("lost lines: {verdicts:?}");
    assert_eq!(verdicts.len(), Verdict::NeverQuiet as usize + 1, "the days must come upon each verdict");
}
