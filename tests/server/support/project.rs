//! A project with a home of its own, in which `tidings hook` runs as an agent would run it.

use std::{
    collections::BTreeMap,
    fs,
    io::Write,
    os::unix::fs::MetadataExt,
    path::PathBuf,
    process::{Command, Output, Stdio},
    time::{Duration, SystemTime},
};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{Value, coding_agent::CodingAgent, lacks_git, news, process, until};

const AGENTS_VARIABLES: [&str; 7] = [
    "CLAUDE_PROJECT_DIR",
    "GEMINI_PROJECT_DIR",
    "COPILOT_PROJECT_DIR",
    "CLAUDE_CONFIG_DIR",
    "CODEX_HOME",
    "GEMINI_CLI_HOME",
    "COPILOT_HOME",
];

/// The `git` that the project's server finds. The file `state` beside it says how it behaves.
const UNRELIABLE_GIT: &str = r#"#!/bin/sh
here=$(dirname "$0")
case $(cat "$here/state" 2>/dev/null) in
    Failing) echo 'fatal: dubious ownership' >&2; exit 128;;
    Hanging) echo $$ >>"$here/hung"; sleep 30;;
    Old) case " $* " in *" --version "*) echo 'git version 2.34.1'; exit;; *" merge-tree "*) exit 129;; esac;;
esac
PATH=${PATH#*:} exec git "$@"
"#;

#[derive(Debug)]
pub enum Git {
    Sound,
    Failing,
    Hanging,
    /// It cannot merge without a work tree.
    Old,
}

/// A small disk of its own for a project's state.
pub struct StateDisk<'a>(&'a Project);

/// The present time, for `restore --at`. Whatever is written from now on has a later ctime.
pub fn moment() -> String {
    let now = SystemTime::now();
    // A file's times come from a clock that can be a tick behind.
    let probe = tempfile::tempfile().unwrap();
    while probe.metadata().unwrap().modified().unwrap() <= now + Duration::from_millis(1) {
        (&probe).write_all(b".").unwrap();
        std::thread::sleep(Duration::from_millis(1));
    }
    humantime::format_rfc3339_nanos(now).to_string()
}

impl StateDisk<'_> {
    pub fn fill(&self) {
        self.0.sh("cat /dev/zero >../.local/state/fill 2>/dev/null || :");
    }

    /// Resolves once a running server has written what it could not.
    pub async fn make_room(&self) {
        self.0.sh("rm -f ../.local/state/fill");
        until("room", async || !self.0.tidings(&["status", "-p"]).contains("history cannot be stored")).await;
    }
}

impl Drop for StateDisk<'_> {
    fn drop(&mut self) {
        self.0.kill_servers();
        self.0.check_logs();
        self.0.sh("umount -l ../.local/state");
    }
}

/// Its servers are stopped when it is dropped.
pub struct Project {
    pub root: PathBuf,
    pub home: PathBuf,
    /// The `tidings` that is run.
    pub program: PathBuf,
    /// A hook that fails is silent, like one with nothing to say. So a test fails if one does, unless it sets this.
    expects_failing_hooks: bool,
    _scratch: Option<TempDir>,
}

impl Project {
    pub fn new(script: &str) -> Self {
        let scratch = TempDir::new().unwrap();
        let home = scratch.path().canonicalize().unwrap();
        let project = Self {
            root: home.join("my project"),
            home,
            program: process::BINARY.into(),
            expects_failing_hooks: false,
            _scratch: Some(scratch),
        };
        fs::create_dir(&project.root).unwrap();
        project.sh(script);
        project
    }

    /// A repository in which what the script makes is committed. `None` where git is not installed.
    pub fn committed(script: &str) -> Option<Self> {
        let script = format!("git init -qb main\n{script}\ngit add -A\ngit commit -qm first --allow-empty");
        (!lacks_git()).then(|| Self::new(&script))
    }

    pub fn at(root: PathBuf, home: PathBuf) -> Self {
        Self { root, home, program: process::BINARY.into(), expects_failing_hooks: false, _scratch: None }
    }

    pub fn expecting_failing_hooks(mut self) -> Self {
        self.expects_failing_hooks = true;
        self
    }

    /// Sets how git behaves for the server and the commands. The test's own scripts always get the real git.
    ///
    /// The first call has to come before the server starts.
    pub fn set_git(&self, state: Git) {
        // A shell writes the program, or a test on another thread could inherit the open file and keep it from running.
        if !self.home.join("git").exists() {
            self.sh(&format!(
                "mkdir ../git; cat >../git/git <<'END'\n{UNRELIABLE_GIT}END\nchmod +x ../git/git"
            ));
        }
        fs::write(self.home.join("git/state"), format!("{state:?}")).unwrap();
    }

    /// The test must have mounts of its own.
    pub fn small_state_disk(&self) -> StateDisk<'_> {
        self.sh("mkdir -p ../.local/state; mount -t tmpfs -o size=16m tmpfs ../.local/state");
        StateDisk(self)
    }

    pub fn sh(&self, script: &str) -> String {
        news::output_of(&self.root, &self.home, script)
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = process::command(&self.program);
        command.args(arguments);
        for variable in AGENTS_VARIABLES {
            command.env_remove(variable);
        }
        if self.home.join("git").exists() {
            command.env("PATH", format!("{}/git:{}", self.home.display(), std::env::var("PATH").unwrap()));
        }
        news::isolate(&mut command, &self.home).current_dir(&self.root);
        command
    }

    pub fn tidings(&self, arguments: &[&str]) -> String {
        let output = self.command(arguments).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn hook(&self, arguments: &[&str], input: &[u8]) -> Output {
        let mut hook = self.command(&[&["hook"], arguments].concat());
        let mut hook =
            hook.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let _ = hook.stdin.take().unwrap().write_all(input);
        let output = hook.wait_with_output().unwrap();
        assert!(output.status.success(), "{output:?}");
        output
    }

    pub fn state(&self) -> PathBuf {
        self.home.join(".local/state/tidings")
    }

    /// The files of this name in its servers' state folders.
    pub fn state_files(&self, name: &str) -> Vec<PathBuf> {
        let folders = fs::read_dir(self.state()).into_iter().flatten().flatten();
        folders.map(|folder| folder.path().join(name)).filter(|file| file.exists()).collect()
    }

    /// The processes of its servers that run.
    pub fn servers(&self) -> Vec<Pid> {
        let live = self
            .state_files("server.json")
            .into_iter()
            .filter(|file| fs::File::open(file).unwrap().try_lock_shared().is_err());
        let pid = |file: PathBuf| {
            serde_json::from_slice::<Value>(&fs::read(file).unwrap()).unwrap()["pid"].as_i64().unwrap()
        };
        live.map(|file| Pid::from_raw(pid(file) as i32).unwrap()).collect()
    }

    /// Ends its servers with no warning.
    pub fn kill_servers(&self) {
        // One worktree's server may just have started another's.
        while let [server, ..] = self.servers()[..] {
            let _ = kill_process(server, Signal::KILL);
            std::thread::yield_now();
        }
    }

    pub fn text_of(&self, name: &str) -> String {
        fs::read_to_string(self.root.join(name)).unwrap_or_default()
    }

    /// Each file and link outside `.git`, with its mode and its bytes or target.
    pub fn tree(&self) -> BTreeMap<String, (u32, Vec<u8>)> {
        let mut tree = BTreeMap::new();
        for name in self.sh("find . -name .git -prune -o ! -type d -print").lines() {
            let path = self.root.join(name);
            let bytes = match path.read_link() {
                Ok(target) => target.into_os_string().into_encoded_bytes(),
                Err(_) => fs::read(&path).unwrap(),
            };
            tree.insert(name[2..].to_owned(), (path.symlink_metadata().unwrap().mode(), bytes));
        }
        tree
    }

    /// The entries of `tidings history --json`, newest first.
    pub fn history(&self, arguments: &[&str]) -> Vec<Value> {
        let lines = self.tidings(&[&["history", "--json"], arguments].concat());
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The files of `tidings history --lost`, newest first.
    pub fn lost_files(&self) -> Vec<String> {
        let mut files = Vec::new();
        for entry in self.history(&["--lost"]) {
            for file in entry["files"].as_array().unwrap() {
                let mark = if file["probablyOwn"] == true { " (probably own)" } else { "" };
                files.push(format!("{}{mark}", file["path"].as_str().unwrap()));
            }
        }
        files
    }

    /// A session that has begun. The server is started first, since a hook waits only two seconds for it.
    pub fn session(&self, agent: &'static str, id: &'static str) -> CodingAgent<'_> {
        self.tidings(&["news", "-p"]);
        let session = self.unbegun(agent, id);
        assert_eq!(session.start("startup"), "");
        session
    }

    pub fn unbegun(&self, agent: &'static str, id: &'static str) -> CodingAgent<'_> {
        CodingAgent::new(self, agent, id)
    }

    fn check_logs(&self) {
        if std::thread::panicking() {
            let logs = self.state_files("server.log").into_iter().chain([self.state().join("hooks.log")]);
            logs.for_each(|log| eprintln!("{}", fs::read_to_string(log).unwrap_or_default()));
        } else if !self.expects_failing_hooks {
            let log = fs::read_to_string(self.state().join("hooks.log")).unwrap_or_default();
            assert_eq!(log, "", "a hook failed, and may have passed for one with nothing to say");
        }
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        self.kill_servers();
        self.check_logs();
    }
}
