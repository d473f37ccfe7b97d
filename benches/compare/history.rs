//! What huge changes and huge projects cost a project's server.

use std::{
    fs,
    time::{Duration, Instant},
};

use crate::{
    RUNS,
    common::{Samples, millis},
    hooks::time_hook,
    report::Report,
    support::{project::Project, *},
};

/// The server's CPU time in milliseconds, with that of its threads and its git processes that have ended.
fn cpu_millis(project: &Project) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{}/stat", project.servers()[0])).unwrap();
    let ticks = stat.rsplit_once(')').unwrap().1.split(' ').skip(12).take(4);
    10.0 * ticks.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>()
}

fn peak_mebibytes(project: &Project) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", project.servers()[0])).unwrap();
    let line = status.lines().find(|line| line.starts_with("VmHWM")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
}

/// Waits until the server is idle, and returns its CPU time.
fn cpu_when_idle(project: &Project) -> f64 {
    loop {
        let before = cpu_millis(project);
        // News hashes a file once more two seconds after its last change.
        std::thread::sleep(Duration::from_millis(2500));
        if cpu_millis(project) - before <= 20.0 {
            return before;
        }
    }
}

/// Lines of about this many bytes in all.
fn lines(bytes: usize, mut line: impl FnMut(usize) -> String) -> Vec<String> {
    let mut total = 0;
    let mut lines = Vec::new();
    while let next = line(lines.len())
        && total + next.len() <= bytes
    {
        total += next.len();
        lines.push(next);
    }
    lines
}

/// Each rewrite's name, and the text before and after it.
fn rewrites_of(bytes: usize) -> Vec<(&'static str, String, String)> {
    let records =
        lines(bytes, |id| format!("{{\"id\": {id}, \"name\": \"user{id}\", \"role\": \"member\"}},\n"));
    let row = |_| String::from_iter((0..30).map(|_| format!("{},", fastrand::u32(..1000)))) + "\n";
    let mut shuffled = records.clone();
    fastrand::shuffle(&mut shuffled);
    let digits = |_| format!("{}\n", fastrand::u8(..10));
    vec![
        ("minified", records.concat(), records.concat().replace([' ', '\n'], "")),
        ("regenerated", lines(bytes, row).concat(), lines(bytes, row).concat()),
        ("shuffled", records.concat(), shuffled.concat()),
        ("a word renamed", records.concat(), records.concat().replace("member", "reader")),
        ("one digit per line", lines(bytes, digits).concat(), lines(bytes, digits).concat()),
    ]
}

/// One session's script rewrites a person's uncommitted file, while another session's hooks go on.
pub async fn rewrites(report: &mut Report) {
    let mut dearest = 0.0_f64;
    for bytes in [190_000, 4 * MIB, 16 * MIB] {
        for (name, before, after) in rewrites_of(bytes) {
            let project = Project::committed("echo committed >data").unwrap();
            fs::write(project.root.join("data"), &before).unwrap();
            fs::write(project.home.join("new"), after).unwrap();
            let agent = project.session("codex", "s");
            project.session("claude", "other");
            let idle = cpu_when_idle(&project);
            agent.shell("echo data | xargs cp ../new");
            let cpu = cpu_when_idle(&project) - idle;
            dearest = dearest.max(cpu);

            // The same again with the other session, whose hooks would count towards the CPU time.
            fs::write(project.root.join("data"), before).unwrap();
            agent.prompt();
            cpu_when_idle(&project);
            let mut others = Samples::default();
            std::thread::scope(|threads| {
                let call =
                    json!({"tool_name": "Bash", "tool_input": {"command": "make"}, "tool_use_id": "rewrite"});
                agent.event("PreToolUse", call.clone());
                project.sh("cp ../new data");
                let input = agent.input("PostToolUse", call);
                let project = &project;
                let judging = threads.spawn(move || project.hook(&["codex"], &input));
                while !judging.is_finished() {
                    others.push(time_hook(project, "other", "PreToolUse", "make"));
                }
            });
            println!("{bytes:>9} bytes, {name:<19} {cpu:>4} ms of CPU; another session's hooks {others} ms");
        }
    }
    report.figure("ms of CPU for the dearest rewrite", dearest);
}

/// An agent is stopped from deleting a folder of the person's new files, and repeats the call.
pub async fn deletions(report: &mut Report) {
    let mut cpu = <[Samples; 2]>::default();
    let mut peak = Samples::default();
    for _ in 0..3 {
        for (count, cpu) in [8000, 80_000].into_iter().zip(&mut cpu) {
            // Judging so many files takes longer than a hook waits. The loss is told at a later step.
            let project = Project::committed("echo committed >a").unwrap().expecting_failing_hooks();
            for number in 0..count {
                let folder = project.root.join(format!("data/{}", number / 100));
                fs::create_dir_all(&folder).unwrap();
                fs::write(folder.join(format!("{number}.txt")), format!("record {number}\n")).unwrap();
            }
            // Deleting a file takes longer once it is on the disk, so both sizes have to be.
            project.sh("sync");
            let agent = project.session("claude", "s");
            let idle = cpu_when_idle(&project);
            assert!(agent.shell("rm -rf data").starts_with("BLOCKED"));
            assert!(!agent.shell("rm -rf data").starts_with("BLOCKED"));
            cpu.push(cpu_when_idle(&project) - idle);
            assert_eq!(project.history(&["--lost"])[0]["files"].as_array().unwrap().len(), count);
            if count == 80_000 {
                peak.push(peak_mebibytes(&project));
            }
        }
    }
    report.line("CPU for deleting 8,000 untracked files", &cpu[0], "ms");
    report.line("the same for 80,000", &cpu[1], "ms");
    report.figure("times as much", cpu[1].median() / cpu[0].median());
    report.line("peak memory with 80,000", &peak, "MiB");
}

/// The hook before a discard is the first thing that the project's server ever hears.
pub async fn cold_start(report: &mut Report) {
    let files = "for d in $(seq 400); do mkdir $d; (cd $d; touch $(seq 500)); done; echo committed >a; git config gc.auto 0";
    let repository = Project::committed(files).unwrap();
    repository.sh("echo their line >>a; sync");
    for command in ["git checkout a", "git reset --hard"] {
        let mut times = Samples::default();
        let mut checked = 0;
        for run in 0..RUNS {
            let project =
                Project::at(repository.root.clone(), repository.home.join(format!("{command}{run}")));
            let call =
                json!({"tool_name": "Bash", "tool_input": {"command": command}, "tool_use_id": "first"});
            let began = Instant::now();
            let told = project.unbegun("claude", "s").event("PreToolUse", call);
            times.push(millis(began.elapsed()));
            assert!(told.starts_with("BLOCKED"), "{told}");
            checked += u32::from(told.contains("updated a"));
        }
        report.line(&format!("{command}, first of all on 200,000 files"), &times, "ms");
        report.figure(&format!("of {RUNS} blocks named the file at risk"), checked.into());
    }
}
