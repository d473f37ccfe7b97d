//! Eight live worktrees of a large repository, beside a lone checkout of the same size.

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use crate::{
    RUNS,
    common::{Samples, millis},
    news::Repository,
    report::Report,
    support::{coding_agent::CodingAgent, project::Project, *},
};

const FILES: usize = 50_000;
const WORKTREES: usize = 8;
const CHANGED_FILES: usize = 20;
const IDLE_WINDOW: Duration = Duration::from_secs(30);

fn name_of(number: usize) -> String {
    format!("{}/{}/{number}.txt", number / 2500, number / 50)
}

/// Each checkout changes other files than the rest.
fn change_files(top: &Path, checkout: usize) {
    for number in (checkout..).step_by(1000).take(CHANGED_FILES) {
        fs::write(top.join(name_of(number)), format!("changed in checkout {checkout}\n")).unwrap();
    }
}

/// The time that all threads of the project's servers have run, with that of the processes which they have waited for.
fn cpu_time(project: &Project) -> Duration {
    let mut ticks = 0;
    for server in project.servers() {
        let stat = fs::read_to_string(format!("/proc/{}/stat", server.as_raw_nonzero())).unwrap();
        let fields = stat.rsplit_once(") ").unwrap().1.split(' ');
        ticks += fields.skip(11).take(4).map(|field| field.parse::<u64>().unwrap()).sum::<u64>();
    }
    Duration::from_millis(10 * ticks)
}

fn idle_percent(project: &Project, window: Duration) -> f64 {
    let before = cpu_time(project);
    std::thread::sleep(window);
    100.0 * millis(cpu_time(project) - before) / millis(window)
}

fn time_hook(project: &Project, agent: &CodingAgent<'_>, event: &str, command: &str) -> f64 {
    let id = uuid::Uuid::new_v4().to_string();
    let call = json!({"tool_name": "Bash", "tool_use_id": id, "tool_input": {"command": command}, "tool_response": {"stdout": ""}});
    let input = agent.input(event, call);
    let started = Instant::now();
    assert!(project.hook(&["claude"], &input).stdout.is_empty());
    millis(started.elapsed())
}

/// From a save in one worktree until the hook of a session that has changed the same file elsewhere tells it.
fn time_finding(agent: &CodingAgent<'_>, other: &Path, name: &str) -> f64 {
    agent.write(name, "mine");
    std::thread::sleep(Duration::from_millis(fastrand::u64(1500..2500)));
    let started = Instant::now();
    fs::write(other.join(name), "theirs\n").unwrap();
    // The other worktree's server hears of no call, so it has to find the save by itself.
    while !agent.event("PostToolBatch", json!({"tool_calls": []})).contains(name) {
        assert!(started.elapsed() < Duration::from_secs(20));
        std::thread::sleep(Duration::from_millis(20));
    }
    millis(started.elapsed())
}

pub async fn worktrees(report: &mut Report) {
    let [single, shared] = [(); 2].map(|()| Repository::of(FILES));
    let lone = Project::at(single.root(), single.home().into());
    let project = Project::at(shared.root(), shared.home().into());
    let tops: Vec<PathBuf> =
        (0..WORKTREES).map(|number| project.worktree(&format!("tree-{number}"))).collect();
    for (number, top) in tops.iter().chain([&project.root, &lone.root]).enumerate() {
        // Git trusts the stamps of a fresh checkout only once it has looked at them again.
        project.sh_in(top, "sleep 1; git status --porcelain; sync");
        change_files(top, number);
    }
    let lone_agent = lone.session("claude", "s");
    let ids = (0..).map(|number| &*format!("s{number}").leak());
    let agents = Vec::from_iter(tops.iter().zip(ids).map(|(top, id)| project.session_in(top, "claude", id)));
    while idle_percent(&project, Duration::from_secs(3)) + idle_percent(&lone, Duration::from_secs(1)) > 5.0 {
    }
    for top in tops.iter().chain([&project.root]) {
        let row = project.worktree_row(top);
        assert_eq!(
            [&row["uncommittedFiles"], &row["notCompared"]],
            [&json!(CHANGED_FILES), &json!([])],
            "{row}"
        );
    }

    for (what, event, command) in
        [("with no news", "PostToolUse", "ls | head"), ("before a call", "PreToolUse", "make -j4 test")]
    {
        let [mut among_others, mut alone] = <[Samples; 2]>::default();
        for _ in 0..100 * RUNS {
            among_others.push(time_hook(&project, &agents[0], event, command));
            alone.push(time_hook(&lone, &lone_agent, event, command));
        }
        report.line(&format!("a hook {what}, in one of 8 worktrees"), &among_others, "ms");
        report.line("the same, in a lone checkout", &alone, "ms");
        report.figure("as a share of that", among_others.median() / alone.median());
    }
    agents[0].prompt();

    let mut findings = Samples::default();
    for run in 0..3 * RUNS {
        let other = &tops[(run + 1) % WORKTREES];
        findings.push(time_finding(&agents[run % WORKTREES], other, &name_of(40_500 + run)));
    }
    report.line("from a conflicting save until a hook tells it", &findings, "ms");
    report.figure("the slowest", findings.quantile(1.0));

    std::thread::sleep(Duration::from_secs(15));
    assert_eq!(project.servers().len(), WORKTREES + 1);
    report.figure("percent of a core, for the nine idle servers", idle_percent(&project, IDLE_WINDOW));
    report.figure("the same, for the lone checkout's server", idle_percent(&lone, IDLE_WINDOW));
}
