//! The whole `tidings hook` process, as an agent waits for it; the history; and `tidings run`.

use std::{
    fs,
    time::{Duration, Instant},
};

use crate::{
    RUNS,
    common::{Samples, baseline, millis},
    news::Repository,
    report::Report,
    support::{project::Project, *},
};

fn project_in(repository: &Repository, home: &str) -> Project {
    Project::at(repository.root(), repository.home().join(home))
}

fn timed(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    millis(started.elapsed())
}

/// A hook that has nothing to say, for a call of this command.
pub fn time_hook(project: &Project, session: &'static str, event: &str, command: &str) -> f64 {
    let id = uuid::Uuid::new_v4().to_string();
    let call = json!({"tool_name": "Bash", "tool_use_id": id, "tool_input": {"command": command}, "tool_response": {"stdout": ""}});
    let input = project.unbegun("claude", session).input(event, call);
    timed(|| assert!(project.hook(&["claude"], &input).stdout.is_empty()))
}

fn leave_uncommitted(repository: &Repository, count: usize) {
    for number in (0..).step_by(10).take(count) {
        let path = repository.root().join(format!("{}/{}/{number}.txt", number / 2500, number / 50));
        fs::write(&path, fs::read_to_string(&path).unwrap() + "an edit\n").unwrap();
    }
    // A stamp is trusted only after this long.
    std::thread::sleep(Duration::from_secs(3));
}

pub async fn hooks(report: &mut Report) {
    let repository = Repository::of(50_000);
    leave_uncommitted(&repository, 500);
    let mut projects = vec![project_in(&repository, "home")];
    if let Some(program) = baseline() {
        projects.push(project_in(&repository, "baseline"));
        projects[1].program = program;
    }
    for project in &projects {
        project.session("claude", "s");
    }
    std::thread::sleep(Duration::from_secs(3));
    let mut no_news = <[Samples; 2]>::default();
    let mut before_call = <[Samples; 2]>::default();
    let mut status = Samples::default();
    for round in 0..50 * RUNS {
        if round % 50 == 0 {
            status.push(repository.time_status());
        }
        for (project, samples) in projects.iter().zip(&mut no_news) {
            samples.push(time_hook(project, "s", "PostToolUse", "ls | head"));
        }
    }
    for round in 0..30 * RUNS {
        // Both servers see each write, so they take turns at being asked first.
        let turn = round % projects.len();
        let lines = (0..2000).map(|line| format!("{:49}\n", if line == 0 { round } else { line }));
        fs::write(repository.root().join("large.txt"), String::from_iter(lines)).unwrap();
        before_call[turn].push(time_hook(&projects[turn], "s", "PreToolUse", "make"));
        for project in &projects {
            project.unbegun("claude", "s").prompt();
        }
    }
    report.line("git status, 50,000 files of which 500 are uncommitted", &status, "ms");
    report.line("a hook with no news", &no_news[0], "ms");
    if baseline().is_some() {
        report.line("the same, of the baseline", &no_news[1], "ms");
    }
    report.line("the hook before a call, with a new 100 KB to keep", &before_call[0], "ms");
    if baseline().is_some() {
        report.line("the same, of the baseline", &before_call[1], "ms");
    }
    report.bar("A hook with no news, on 50,000 files", "ms", &no_news[0], ("git status", &status));
    drop(projects);

    leave_uncommitted(&repository, 5000);
    let mut first = Samples::default();
    for run in 0..RUNS {
        let project = project_in(&repository, &format!("home{run}"));
        let agent = project.unbegun("claude", "first");
        first.push(timed(|| assert_eq!(agent.start("startup"), "")));
        assert!(agent.is_stopped("git checkout ."));
    }
    report.line("the first hook, with 5,000 uncommitted files", &first, "ms");
}

/// A server that polls scans the tree for each hook, as one on macOS does.
pub async fn scanning(report: &mut Report) {
    for files in [10_000, 100_000] {
        let repository = Repository::of(files);
        let project = project_in(&repository, "home");
        assert!(
            project.command(&["news", "-p"]).env("TIDINGS_POLL", "1h").output().unwrap().status.success()
        );
        assert!(project.tidings(&["explain", "-p", "0"]).contains("polled"));
        project.session("claude", "s");
        std::thread::sleep(Duration::from_secs(3));
        let mut no_news = Samples::default();
        for _ in 0..10 * RUNS {
            no_news.push(time_hook(&project, "s", "PostToolUse", "ls | head"));
        }
        report.line(&format!("a hook with no news, scanning {files} files"), &no_news, "ms");
    }
}

/// Each save is followed by a hook, so each one is a version to keep.
pub async fn churn(report: &mut Report) {
    let project = Project::committed("seq 9 >other").unwrap();
    let agent = project.session("claude", "s");
    project.sh("echo work >>other");
    agent.shell("python3 -c \"open('other', 'w')\"");
    let mut content = Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(1_000_000));
    let mut most = 0;
    for save in 0..10_000_u32 {
        content[..4].copy_from_slice(&save.to_be_bytes());
        fs::write(project.root.join("busy"), &content).unwrap();
        agent.prompt();
        if save % 100 == 99 {
            let kibibytes = project.sh("du -sk ~/.local/state/tidings/*/history 2>/dev/null | cut -f 1");
            most = most.max(kibibytes.trim().parse().unwrap());
        }
    }
    let loss = project.history(&["--lost", "other"])[0]["id"].to_string();
    project.tidings(&["restore", &loss]);
    assert!(project.text_of("other").ends_with("work\n"));
    report.figure("MiB of history at most, over 10,000 saves of 1 MB", f64::from(most) / 1024.0);
}

pub async fn runs(report: &mut Report) {
    let repository = Repository::of(50_000);
    let project = project_in(&repository, "home");
    project.tidings(&["news", "-p"]);
    let [mut recorded, mut bare] = <[Samples; 2]>::default();
    for round in 0..10 * RUNS {
        fs::write(repository.root().join("0/0/0.txt"), round.to_string()).unwrap();
        recorded.push(timed(|| assert_eq!(project.tidings(&["run", "-p", "t", "--", "true"]), "")));
        assert!(project.tidings(&["wait", "-p", "t"]).starts_with("t passed"));
        bare.push(timed(|| assert!(process::command("true").status().unwrap().success())));
    }
    report.line("tidings run -- true, on 50,000 files", &recorded, "ms");
    report.line("true", &bare, "ms");
}
