//! News beside git, on generated repositories.

use std::{fs, path::Path, time::Instant};

use tempfile::TempDir;

use crate::{
    RUNS,
    common::{Samples, millis},
    report::Report,
    support::{
        news::{files_of, isolate, output_of},
        *,
    },
};

/// A committed tree of files of about 1 KiB, 50 to a folder.
pub struct Repository(TempDir);

impl Repository {
    pub fn of(files: usize) -> Self {
        let repository = Self(TempDir::new().unwrap());
        for number in 0..files {
            let folder = repository.root().join(format!("{}/{}", number / 2500, number / 50));
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join(format!("{number}.txt")), format!("line of file {number}\n").repeat(55))
                .unwrap();
        }
        // Neither git nor Tidings trusts the stamp of a file that has only just been written.
        output_of(
            &repository.root(),
            repository.home(),
            "sleep 2; git init -q; git add -A; git -c gc.auto=0 commit -qm all; sync",
        );
        repository
    }

    pub fn root(&self) -> std::path::PathBuf {
        self.0.path().join("root")
    }

    pub fn home(&self) -> &Path {
        self.0.path()
    }

    fn time_git(&self, arguments: &[&str], index: &str) -> f64 {
        let mut git = process::command("git");
        isolate(&mut git, self.home()).args(arguments).env("GIT_INDEX_FILE", index).current_dir(self.root());
        let started = Instant::now();
        assert!(git.output().unwrap().status.success());
        millis(started.elapsed())
    }

    pub fn time_status(&self) -> f64 {
        self.time_git(&["status", "--porcelain"], ".git/index")
    }

    /// Returns the time from the start of the process to the first answer, too.
    async fn serve(&self, data: &str) -> (Process, Endpoint, Value, f64) {
        let mut command = process::tidings(&["serve", "root", "--listen", "127.0.0.1:0", "--data", data]);
        let started = Instant::now();
        let mut server = Process::spawn(isolate(&mut command, self.home()).current_dir(self.home()));
        let endpoint = server.listening().await;
        let news = endpoint.news(json!({"reader": "r"})).await;
        (server, endpoint, news, millis(started.elapsed()))
    }
}

pub async fn answers(report: &mut Report) {
    let repositories = [1000, 100_000].map(Repository::of);
    let large = &repositories[1];
    let [mut adding, mut status, mut first, mut again] = <[Samples; 4]>::default();
    for run in 0..RUNS {
        adding.push(large.time_git(&["add", "-A"], &format!("../index{run}")));
        status.push(large.time_status());
        for (samples, is_fresh) in [(&mut first, true), (&mut again, false)] {
            let (mut server, _, news, time) = large.serve(&format!("data{run}")).await;
            assert_eq!((&news["fresh"], &news["text"]), (&json!(is_fresh), &json!("")));
            samples.push(time);
            server.signal(rustix::process::Signal::TERM);
            server.exit().await;
        }
    }
    let servers = [repositories[0].serve("data").await, large.serve("data").await];
    let mut answers = <[Samples; 2]>::default();
    for round in 0..1000 {
        let side = round % 2;
        fs::write(repositories[side].root().join("0/0/0.txt"), round.to_string()).unwrap();
        let started = Instant::now();
        let news = servers[side].1.news(json!({"reader": "r"})).await;
        answers[side].push(millis(started.elapsed()));
        assert_eq!(files_of(&news), ["updated 0/0/0.txt"]);
    }
    report.line("git status, 100,000 files", &status, "ms");
    report.line("git add -A into an empty index", &adding, "ms");
    report.line("an answer with one change, 1,000 files", &answers[0], "ms");
    report.line("an answer with one change, 100,000 files", &answers[1], "ms");
    report.line("start and first baseline", &first, "ms");
    report.line("restart and first answer", &again, "ms");
    report.bar("What changed in 100,000 files", "ms", &answers[1], ("git status", &status));
}
