//! `history` and `undo` on a long history, beside the baseline's `restore`.

use std::{fs, path::PathBuf, time::Instant};

use crate::{
    RUNS,
    common::{Samples, baseline, millis},
    report::Report,
    support::{project::Project, *},
};

const ENTRIES: u64 = 50_000;
const ENTRIES_PER_TURN: u64 = 5;
const EDIT: &str = "sed -i s/first/second/ src/*";

/// A history of 50,000 copies of one real entry, and then a real turn that changes 50 committed files.
fn with_long_history(program: PathBuf) -> Project {
    let files = "mkdir src; for n in $(seq 50); do (echo first $n; seq 300) >src/$n; done; echo a >a";
    let mut project = Project::committed(files).unwrap();
    project.program = program;
    let agent = project.session("claude", "7b1c2d3e-4f5a-6b7c-8d9e-12ab349f3c1a");
    agent.event(
        "UserPromptSubmit",
        json!({"prompt": "Add retries to the cart, and then run all of its tests."}),
    );
    agent.shell("echo one >>a");
    agent.shell("echo two >>a");
    project.tidings(&["stop"]);
    let index = project.state_files("history/index.jsonl").remove(0);
    let text = fs::read_to_string(&index).unwrap();
    let rows = Vec::<Value>::from_iter(text.lines().map(|line| serde_json::from_str(line).unwrap()));
    let last_row = |kind: &str| rows.iter().rfind(|row| row.get(kind).is_some()).cloned();
    let mut entry = last_row("entry").unwrap();
    let mut turn = last_row("turn");
    let mut text = format!("{}\n", rows[0]);
    for id in 1..=ENTRIES {
        if let Some(turn) = turn.as_mut().filter(|_| id % ENTRIES_PER_TURN == 1) {
            turn["turn"]["id"] = json!(id);
            entry["entry"]["turn"] = json!(id);
            text += &format!("{turn}\n");
        }
        entry["entry"]["id"] = json!(id);
        text += &format!("{entry}\n");
    }
    fs::write(index, text).unwrap();
    project.tidings(&["news", "-p"]);
    // Reading so long a history takes the server a while, and the status waits for that.
    project.tidings(&["status", "-p"]);
    agent.prompt();
    agent.shell(EDIT);
    project.tidings(&["stop"]);
    drop(agent);
    project
}

fn time(project: &Project, arguments: &[&str], lines: usize) -> f64 {
    let began = Instant::now();
    let printed = project.tidings(arguments);
    let elapsed = millis(began.elapsed());
    assert_eq!(printed.lines().count(), lines, "{printed}");
    elapsed
}

pub async fn undo(report: &mut Report) {
    let ours = with_long_history(process::BINARY.into());
    let theirs = baseline().map(with_long_history);
    let newest = (ENTRIES + 1).to_string();
    let [mut history, mut undo, mut restore_one, mut restore_all] = <[Samples; 4]>::default();
    for _ in 0..RUNS {
        history.push(time(&ours, &["history", "-n", "20"], 65));
        undo.push(time(&ours, &["undo"], 53));
        ours.tidings(&["redo", &newest]);
        if let Some(theirs) = &theirs {
            restore_one.push(time(theirs, &["restore", &newest, "src/1"], 1));
            theirs.sh(EDIT);
            restore_all.push(time(theirs, &["restore", &newest], 50));
            theirs.sh(EDIT);
        }
    }
    report.line("history -n 20", &history, "ms");
    report.line("undo, 50 files", &undo, "ms");
    if theirs.is_none() {
        return report.absent("the baseline");
    }
    report.line("the baseline's restore, 1 file", &restore_one, "ms");
    report.line("the baseline's restore, 50 files", &restore_all, "ms");
    report.figure("times the restore of 1 file for history", history.median() / restore_one.median());
    report.figure("times the restore of 1 file for undo", undo.median() / restore_one.median());
    report.figure("times the restore of 50 files for undo", undo.median() / restore_all.median());
}
