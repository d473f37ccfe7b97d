//! A project with a home of its own, in which `tidings hook` runs as an agent would run it.

use std::{
    fs,
    io::Write,
    path::PathBuf,
    process::{Command, Output, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{Value, coding_agent::CodingAgent, lacks_git, news, process};

const AGENTS_VARIABLES: [&str; 7] = [
    "CLAUDE_PROJECT_DIR",
    "GEMINI_PROJECT_DIR",
    "COPILOT_PROJECT_DIR",
    "CLAUDE_CONFIG_DIR",
    "CODEX_HOME",
    "GEMINI_CLI_HOME",
    "COPILOT_HOME",
];

/// Its servers are stopped when it is dropped.
pub struct Project {
    pub root: PathBuf,
    pub home: PathBuf,
    /// The `tidings` that is run.
    pub program: PathBuf,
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

    #[allow(dead_code, reason = "for the benchmark")]
    pub fn at(root: PathBuf, home: PathBuf) -> Self {
        Self { root, home, program: process::BINARY.into(), _scratch: None }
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
        for server in self.servers() {
            let _ = kill_process(server, Signal::KILL);
        }
        while !self.servers().is_empty() {
            std::thread::yield_now();
        }
    }

    pub fn text_of(&self, name: &str) -> String {
        fs::read_to_string(self.root.join(name)).unwrap_or_default()
    }

    /// The entries of `tidings history --json`, newest first.
    pub fn history(&self, arguments: &[&str]) -> Vec<Value> {
        let lines = self.tidings(&[&["history", "--json"], arguments].concat());
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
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
}

impl Drop for Project {
    fn drop(&mut self) {
        self.kill_servers();
        if std::thread::panicking() {
            let logs = self.state_files("server.log").into_iter().chain([self.state().join("hooks.log")]);
            logs.for_each(|log| eprintln!("{}", fs::read_to_string(log).unwrap_or_default()));
        }
    }
}
