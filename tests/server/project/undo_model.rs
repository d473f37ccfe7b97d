//! Two agents and a person change files at random. The oracle for an undo is the same day without that turn.

use std::{collections::BTreeMap, fs};

use crate::support::{coding_agent::CodingAgent, project::Project};

const STEPS: usize = 36;
const FIRST_LINES: u32 = 40;
/// Each line has a place in its file that never changes, so a step means the same on any day.
const PLACES: u32 = 1000 * FIRST_LINES;
/// Lines this far apart are neighbours once two lines between them have been removed.
const NEAR: u32 = 3000;

type Files = BTreeMap<String, BTreeMap<u32, String>>;

#[derive(Debug)]
enum Edit {
    /// Replaces the line at this place, or inserts one there.
    SetLine(u32, String),
    RemoveLine(u32),
    Create,
    Delete,
    Rename(String),
}

#[derive(Debug)]
struct Step {
    /// `None` for the person.
    turn: Option<usize>,
    file: String,
    edit: Edit,
}

fn new_file(name: &str) -> BTreeMap<u32, String> {
    (0..FIRST_LINES).map(|line| (1000 * line, format!("line {line} of {name}"))).collect()
}

fn text_of(lines: &BTreeMap<u32, String>) -> String {
    lines.values().map(|line| format!("{line}\n")).collect()
}

impl Step {
    /// False if what it changes is missing. It then does nothing, as its command would.
    fn apply(&self, files: &mut Files) -> bool {
        let Self { file, edit, .. } = self;
        match edit {
            Edit::Create => files.insert(file.clone(), new_file(file)).is_none(),
            Edit::Delete => files.remove(file).is_some(),
            Edit::Rename(name) => files.remove(file).map(|lines| files.insert(name.clone(), lines)).is_some(),
            Edit::SetLine(place, text) => {
                files.get_mut(file).map(|lines| lines.insert(*place, text.clone())).is_some()
            }
            Edit::RemoveLine(place) => files.get_mut(file).and_then(|lines| lines.remove(place)).is_some(),
        }
    }

    fn random(random: &mut fastrand::Rng, turn: Option<usize>, number: usize, files: &Files) -> Self {
        let Some((file, lines)) = random.choice(files).filter(|_| random.usize(..20) > 0) else {
            return Self { turn, file: format!("new{number}"), edit: Edit::Create };
        };
        let place = *random.choice(lines.keys()).unwrap();
        let text = format!("written in step {number}");
        let edit = match random.usize(..50) {
            0 => Edit::Delete,
            1 => Edit::Rename(format!("moved{number}")),
            2..=12 => Edit::RemoveLine(place),
            13..=30 => Edit::SetLine(place, text),
            _ => Edit::SetLine(random.u32(..PLACES), text),
        };
        Self { turn, file: file.clone(), edit }
    }

    /// `files` are as the step leaves them.
    fn perform(&self, files: &Files, agent: Option<&CodingAgent<'_>>, uses_tool: bool, project: &Project) {
        let file = &self.file;
        let text = files.get(file).map(text_of).unwrap_or_default();
        fs::write(project.home.join("next"), &text).unwrap();
        let command = match &self.edit {
            Edit::Delete => format!("rm {file}"),
            Edit::Rename(name) => format!("mv {file} {name}"),
            _ => format!("cp ../next {file}"),
        };
        let Some(agent) = agent else { return drop(project.sh(&command)) };
        let call = || match uses_tool && !text.is_empty() {
            true if agent.agent == "claude" => agent.write(file, text.trim_end()),
            _ => agent.shell(&command),
        };
        // The guard stops a write over lines that the agent has not read, once.
        assert!(!call().starts_with("BLOCKED") || !call().starts_with("BLOCKED"));
    }
}

/// The files after these steps, and whether each of them found what it changes.
fn replay<'a>(first: &Files, steps: impl Iterator<Item = &'a Step>) -> (Files, bool) {
    let mut files = first.clone();
    let mut is_whole = true;
    for step in steps {
        is_whole &= step.apply(&mut files);
    }
    (files, is_whole)
}

/// Whether a later step of someone else's comes near one of the turn's in this file.
fn may_conflict(steps: &[Step], turn: usize, file: &str) -> bool {
    let is_in_file =
        |step: &&Step| step.file == file || matches!(&step.edit, Edit::Rename(name) if name == file);
    let steps = Vec::from_iter(steps.iter().filter(is_in_file));
    let place_of = |step: &Step| match step.edit {
        Edit::SetLine(place, _) | Edit::RemoveLine(place) => Some(place),
        _ => None,
    };
    for (position, own) in steps.iter().enumerate().filter(|(_, step)| step.turn == Some(turn)) {
        for later in steps[position..].iter().filter(|step| step.turn != Some(turn)) {
            if place_of(own).zip(place_of(later)).is_none_or(|(own, later)| own.abs_diff(later) <= NEAR) {
                return true;
            }
        }
    }
    false
}

fn texts(files: &Files) -> BTreeMap<String, String> {
    files.iter().map(|(name, lines)| (name.clone(), text_of(lines))).collect()
}

fn on_disk(project: &Project) -> BTreeMap<String, String> {
    project.tree().into_iter().map(|(name, (_, bytes))| (name, String::from_utf8(bytes).unwrap())).collect()
}

fn put_on_disk(files: &Files, project: &Project) {
    project.sh("rm -f ./*");
    for (name, text) in texts(files) {
        fs::write(project.root.join(name), text).unwrap();
    }
}

#[derive(Debug, Default)]
struct Tally {
    undone: usize,
    /// Of those, the ones that had to keep others' changes in the same file.
    merged: usize,
    conflicts: usize,
}

fn play(seed: u64, tally: &mut Tally) {
    let first = Files::from(["a", "b", "c", "d"].map(|name| (name.to_owned(), new_file(name))));
    let Some(project) = Project::committed("") else { return };
    put_on_disk(&first, &project);
    project.sh("git add a b c; git commit -qm files");
    let mut random = fastrand::Rng::with_seed(seed);
    let agents = [project.session("claude", "one"), project.session("codex", "two")];
    let onlooker = project.session("gemini", "onlooker");
    let mut turns = [0, 1];
    // For each turn, the id of one of its entries.
    let mut entries = BTreeMap::new();
    let mut files = first.clone();
    let mut steps = Vec::new();
    for number in 0..STEPS {
        let who = random.usize(..3);
        let agent = agents.get(who);
        if let Some(agent) = agent.filter(|_| random.usize(..3) == 0) {
            agent.prompt();
            turns[who] += 2;
        }
        let step = Step::random(&mut random, turns.get(who).copied(), number, &files);
        step.apply(&mut files);
        step.perform(&files, agent, random.bool(), &project);
        match step.turn {
            Some(turn) => drop(entries.insert(turn, project.history(&["-n", "1"])[0]["id"].to_string())),
            // A hook makes an entry of the save at once, as a quiet second would.
            None => drop(onlooker.prompt()),
        }
        steps.push(step);
    }
    assert_eq!(on_disk(&project), texts(&files));
    if random.bool() {
        project.kill_servers();
    }

    for (turn, entry) in entries {
        let story = format!("seed {seed}, turn {turn} of {steps:#?}");
        let output = project.command(&["undo", &entry]).output().unwrap();
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        if !output.status.success() {
            assert_eq!(on_disk(&project), texts(&files), "{printed}{story}");
            let named = printed.split_once("conflict in ").expect(&printed).1.split(':').next().unwrap();
            assert!(may_conflict(&steps, turn, named), "a needless conflict: {printed}{story}");
            tally.conflicts += 1;
            continue;
        }
        let (expected, is_independent) = replay(&first, steps.iter().filter(|step| step.turn != Some(turn)));
        assert_eq!(on_disk(&project), texts(&expected), "{printed}{story}");
        tally.undone += 1;
        tally.merged += usize::from(printed.contains("keeping the changes of others"));
        // A redo also brings back a line of the turn that someone else had removed.
        if is_independent && project.command(&["redo", &entry]).output().unwrap().status.success() {
            assert_eq!(on_disk(&project), texts(&files), "after the redo: {story}");
        } else {
            put_on_disk(&files, &project);
        }
    }
}

#[test]
fn after_an_undo_the_files_are_those_of_the_same_day_without_the_turn() {
    let mut tally = Tally::default();
    let seeds = std::env::var("UNDO_SEEDS").map_or(3, |count| count.parse().unwrap());
    for seed in 0..seeds {
        play(seed, &mut tally);
    }
    println!("{tally:?}");
    assert!(tally.merged > 0 || crate::support::lacks_git(), "{tally:?}");
}
