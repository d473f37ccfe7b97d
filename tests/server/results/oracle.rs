//! A fresh result is what running the command again gives, whatever happens around the run.
//!
//! The command prints all that it reads, so any difference shows in its output. `RESULT_SEEDS` sets the number of seeds.

use rustix::process::Signal;

use super::*;

const ROUNDS: usize = 12;
const FILES: [&str; 5] = ["a", "d/b", "d/e/c", "new", ".env"];
const SETUP: &str = "git init -q; mkdir -p d/e; for f in a d/b d/e/c .env; do echo 0 >$f; done
    echo .env >.gitignore; git add -A; git commit -qm first";
const DATA: [&str; 2] = ["--data", "out/data"];

fn check() -> String {
    let describe = "if test -f $f; then echo $f $(cat $f) $(test -x $f && echo x); fi";
    format!("for f in {}; do {describe}; done; ! grep -qs 2 a", FILES.join(" "))
}

struct Step {
    forth: String,
    back: String,
}

/// `number` makes the step's own place outside the root.
fn random_step(random: &mut fastrand::Rng, number: usize, may_move_folders: bool) -> Step {
    let file = FILES[random.usize(..FILES.len())];
    let kept = format!("../out/kept-{number}");
    let keep = format!("if test -f {file}; then cp -p {file} {kept}; fi");
    let put_back = format!("if test -f {kept}; then mv {kept} {file}; else rm -f {file}; fi");
    let text = random.u8(..3);
    let (forth, back) = match random.u8(..if may_move_folders { 8 } else { 7 }) {
        0 | 1 => (format!("{keep}; echo {text} >{file}"), put_back),
        2 => (format!("{keep}; echo {text} >../out/next; mv ../out/next {file}"), put_back),
        3 => (format!("{keep}; rm -f {file}"), put_back),
        4 => (format!("{keep}; chmod {} {file}", if random.bool() { "+x" } else { "-x" }), put_back),
        5 | 6 => ("git stash clear; git stash -qu".into(), "git stash pop -q".into()),
        _ => (format!("mv d {kept}"), format!("rm -rf d; mv {kept} d")),
    };
    // A step may find nothing to work on.
    Step { forth: format!("({forth}) >/dev/null 2>&1 || :"), back: format!("({back}) >/dev/null 2>&1 || :") }
}

struct Player {
    server: Server,
    random: fastrand::Rng,
    /// The steps that can still be taken back, the oldest first.
    taken: Vec<Step>,
    steps: usize,
    /// No stamp shows that a folder was away while no server ran, so a round has either restarts or moved folders.
    may_restart: bool,
    log: Vec<String>,
}

impl Player {
    /// Runs scripts in the root, perhaps while the server is dead.
    async fn play(&mut self, scripts: Vec<String>) {
        let is_down = self.may_restart && self.random.u8(..3) == 0;
        if is_down {
            self.log.push("kill".into());
            self.server.process.signal(Signal::KILL);
        }
        for script in scripts {
            self.server.run(&script);
            self.log.push(script);
        }
        if is_down {
            self.server.restart(&DATA).await;
        }
    }

    async fn go_forth(&mut self) {
        let mut scripts = Vec::new();
        for _ in 0..[0, 0, 1, 1, 2][self.random.usize(..5)] {
            self.steps += 1;
            let step = random_step(&mut self.random, self.steps, !self.may_restart);
            scripts.push(step.forth.clone());
            self.taken.push(step);
        }
        self.play(scripts).await;
    }

    async fn mostly_go_back(&mut self) {
        if self.random.u8(..4) > 0 {
            let scripts = self.taken.drain(..).rev().map(|step| step.back).collect();
            self.play(scripts).await;
        }
    }

    fn present_files(&self) -> Vec<&'static str> {
        FILES.into_iter().filter(|file| self.server.root.join(file).exists()).collect()
    }

    /// Returns whether the result was fresh at the end.
    async fn play_round(&mut self) -> bool {
        self.may_restart = self.random.u8(..3) == 0;
        self.server.run("mkdir -p d/e");
        self.go_forth().await;
        self.taken.clear();
        let mut counted = self.present_files();
        let steps_before = self.steps;

        self.log.push("the run begins".into());
        let script = format!("{HOLD}; ({}) >../out/read; code=$?; {HOLD}; exit $code", check());
        let mut process = held(&self.server, &["--include=**", "--include=.env"], &script).await;
        // A new reader is stored at once, and the run's baseline with it.
        self.server.news(json!({"reader": format!("at-{}", self.log.len())})).await;
        self.go_forth().await;
        self.log.push("it reads".into());
        release(&self.server);
        assert_eq!(process.line().await, "held");
        self.mostly_go_back().await;
        counted.extend(self.present_files());
        let was_left_alone = self.steps == steps_before;
        self.log.push("it ends".into());
        release(&self.server);
        process.exit().await;
        if was_left_alone {
            assert_eq!(result(&self.server).await["stale"], false, "{:#?}", self.log);
        }

        self.compare(&counted);
        self.go_forth().await;
        self.compare(&counted);
        self.mostly_go_back().await;
        self.compare(&counted)
    }

    /// A file that was absent both before and after the run does not count, so its line is left out.
    fn compare(&self, counted: &[&str]) -> bool {
        let (code, printed) = wait(&self.server, &[]);
        if code == 3 {
            return false;
        }
        let read = self.server.run("cat ../out/read");
        let read =
            Vec::from_iter(read.lines().filter(|line| counted.contains(&line.split(' ').next().unwrap())));
        let again =
            process::command("sh").args(["-c", &check()]).current_dir(&self.server.root).output().unwrap();
        let read_again = String::from_utf8(again.stdout).unwrap();
        assert_eq!(read, Vec::from_iter(read_again.lines()), "{printed}{:#?}", self.log);
        if counted.contains(&"a") {
            assert_eq!(Some(code), again.status.code(), "{printed}{:#?}", self.log);
        }
        true
    }
}

#[tokio::test]
async fn wait_never_reports_what_running_the_command_again_would_not_give() {
    if lacks_git() {
        return;
    }
    let seeds = std::env::var("RESULT_SEEDS").map_or(3, |count| count.parse().unwrap());
    let mut fresh = 0;
    for seed in 0..seeds {
        let mut player = Player {
            server: Server::with_reader(&DATA, SETUP).await,
            random: fastrand::Rng::with_seed(seed),
            taken: Vec::new(),
            steps: 0,
            may_restart: false,
            log: vec![format!("seed {seed}")],
        };
        for _ in 0..ROUNDS {
            fresh += usize::from(player.play_round().await);
        }
    }
    let runs = seeds as usize * ROUNDS;
    println!("{fresh} of {runs} runs ended fresh");
    assert!(fresh > runs / 10 && fresh < runs * 9 / 10);
}
