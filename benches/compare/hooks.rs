//! The whole `tidings hook` process, as an agent waits for it.

use std::time::{Duration, Instant};

use crate::{
    RUNS,
    common::{Samples, millis},
    news::Repository,
    report::Report,
    support::{project::Project, *},
};

fn project_in(repository: &Repository, home: &str) -> Project {
    Project::at(repository.root(), repository.home().join(home))
}

/// A step with no news.
fn time_hook(project: &Project, session: &'static str) -> f64 {
    let call =
        json!({"tool_name": "Bash", "tool_input": {"command": "ls | head"}, "tool_response": {"stdout": ""}});
    let (input, started) = (project.unbegun("claude", session).input("PostToolUse", call), Instant::now());
    assert!(project.hook(&["claude"], &input).stdout.is_empty());
    millis(started.elapsed())
}

pub async fn hooks(report: &mut Report) {
    let repository = Repository::of(50_000);
    let (project, [mut alone, mut status]) = (project_in(&repository, "home"), <[Samples; 2]>::default());
    let sessions = Vec::from_iter((0..16).map(|number| &*number.to_string().leak()));
    sessions.iter().for_each(|session| drop(project.session("claude", session)));
    std::thread::sleep(Duration::from_secs(3));
    for _ in 0..RUNS {
        status.push(repository.time_status());
        (0..50).for_each(|_| alone.push(time_hook(&project, sessions[0])));
    }
    let crowd: Samples = std::thread::scope(|threads| {
        let (project, started) = (&project, Instant::now());
        let agent = |(number, session): (u32, &&'static str)| {
            let session = *session;
            threads.spawn(move || {
                Vec::from_iter((0..20).map(|step| {
                    let due = started + Duration::from_millis(500) * (16 * step + number) / 16;
                    std::thread::sleep(due.saturating_duration_since(Instant::now()));
                    time_hook(project, session)
                }))
            })
        };
        Vec::from_iter((0..).zip(&sessions).map(agent))
            .into_iter()
            .flat_map(|agent| agent.join().unwrap())
            .collect()
    });
    assert!(!project.state().join("hooks.log").exists(), "a hook failed, and its silence was timed");
    report.line("git status, 50,000 files", &status, "ms");
    report.line("a hook with no news", &alone, "ms");
    report.line("the same, among 16 agents", &crowd, "ms");
    report.ratio("A hook with no news, on 50,000 files", "ms", &alone, ("git status", &status), 0.1);
    report.at_most("a hook among 16 agents, as a share of one alone", crowd.median() / alone.median(), 3.0);

    let (large, mut first) = (Repository::of(100_000), Samples::default());
    for run in 0..RUNS {
        let project = project_in(&large, &format!("home{run}"));
        first.push(time_hook(&project, "first"));
        std::fs::write(large.root().join("39/1999/99999.txt"), run.to_string()).unwrap();
        let agent = project.unbegun("claude", "first");
        assert_eq!((0..5).map(|_| agent.prompt()).collect::<String>(), "updated 39/1999/99999.txt\n");
    }
    report.line("the first hook, 100,000 files", &first, "ms");
    report.at_most("ms for the slowest first hook", first.quantile(1.0), 2000.0);
}
