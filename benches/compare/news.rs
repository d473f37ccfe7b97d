//! News beside git, on generated repositories.

use std::{
    fs,
    io::Write,
    os::unix::fs::FileExt,
    path::Path,
    time::{Duration, Instant},
};

use tempfile::TempDir;

use crate::{
    RUNS,
    common::{Samples, cpu_time, mebibytes, millis},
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
        let (mut command, started) =
            (process::tidings(&["serve", "root", "--listen", "127.0.0.1:0", "--data", data]), Instant::now());
        let mut server = Process::spawn(isolate(&mut command, self.home()).current_dir(self.home()));
        let endpoint = server.listening().await;
        let news = endpoint.news(json!({"reader": "r"})).await;
        (server, endpoint, news, millis(started.elapsed()))
    }
}

pub async fn answers(report: &mut Report) {
    let repositories = [1000, 100_000].map(Repository::of);
    let (large, [mut adding, mut status, mut first, mut again]) =
        (&repositories[1], <[Samples; 4]>::default());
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
    let (servers, mut answers) =
        ([repositories[0].serve("data").await, large.serve("data").await], <[Samples; 2]>::default());
    for round in 0..1000 {
        let side = round % 2;
        fs::write(repositories[side].root().join("0/0/0.txt"), round.to_string()).unwrap();
        let (started, news) = (Instant::now(), servers[side].1.news(json!({"reader": "r"})).await);
        answers[side].push(millis(started.elapsed()));
        assert_eq!(files_of(&news), ["updated 0/0/0.txt"]);
    }
    report.line("git status, 100,000 files", &status, "ms");
    report.line("git add -A into an empty index", &adding, "ms");
    report.line("an answer with one change, 1,000 files", &answers[0], "ms");
    report.line("an answer with one change, 100,000 files", &answers[1], "ms");
    report.line("start and first baseline", &first, "ms");
    report.line("restart and first answer", &again, "ms");
    report.ratio("What changed in 100,000 files", "ms", &answers[1], ("git status", &status), 0.05);
    report.at_most(
        "an answer on 100,000 files, as a share of one on 1,000",
        answers[1].median() / answers[0].median(),
        1.0,
    );
    report.at_most("the first baseline, as a share of git add's", first.median() / adding.median(), 1.0);
    report.at_most("a restart, as a share of git status's", again.median() / status.median(), 3.0);
}

pub async fn readers(report: &mut Report) {
    let repository = Repository::of(20_000);
    let (server, endpoint, ..) = repository.serve("data").await;
    let (alone, path) = (mebibytes(&server, "VmRSS"), repository.root().join("0/0/0.txt"));
    for reader in 1..1000 {
        // So that each has a baseline of its own.
        fs::write(&path, reader.to_string()).unwrap();
        endpoint.news(json!({"reader": reader.to_string()})).await;
    }
    report.at_most("MiB that 1,000 readers take more than one", mebibytes(&server, "VmRSS") - alone, 20.0);

    let open = fs::File::options().write(true).open(&path).unwrap();
    let through_one_descriptor = |number: u32| open.write_all_at(&number.to_be_bytes(), 0).unwrap();
    let opening_each_time = |number: u32| {
        fs::File::options().write(true).open(&path).unwrap().write_all(&number.to_le_bytes()).unwrap()
    };
    for (how, write) in [
        ("through one descriptor", &through_one_descriptor as &dyn Fn(u32)),
        ("opening it each time", &opening_each_time),
    ] {
        tokio::time::sleep(Duration::from_secs(3)).await;
        let (memory, cpu, started) = (mebibytes(&server, "VmRSS"), cpu_time(&server), Instant::now());
        (0..1_000_000).for_each(write);
        let cores = cpu_time(&server).saturating_sub(cpu).div_duration_f64(started.elapsed());
        report.at_most(&format!("cores during a million writes, {how}"), cores, 0.1);
        report.at_most(
            &format!("MiB more after a million writes, {how}"),
            mebibytes(&server, "VmRSS") - memory,
            1.0,
        );
        assert_eq!(endpoint.told().await, ["updated 0/0/0.txt"]);
    }
}
