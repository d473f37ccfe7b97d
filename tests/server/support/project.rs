//! A project with a home of its own, in which `tidings hook` runs as an agent would run it.

use std::{
    cell::Cell,
    fs,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{Value, json, news, process};

/// Its servers are stopped when it is dropped.
pub struct Project {
    pub root: PathBuf,
    pub home: PathBuf,
    _scratch: Option<TempDir>,
}

impl Project {
    pub fn new(script: &str) -> Self {
        let scratch = TempDir::new().unwrap();
        let home = scratch.path().canonicalize().unwrap();
        let project = Self { root: home.join("my project"), home, _scratch: Some(scratch) };
        fs::create_dir(&project.root).unwrap();
        project.sh(script);
        project
    }

    #[allow(dead_code, reason = "for the benchmark")]
    pub fn at(root: PathBuf, home: PathBuf) -> Self {
        Self { root, home, _scratch: None }
    }

    pub fn sh(&self, script: &str) -> String {
        news::output_of(&self.root, &self.home, script)
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = process::tidings(arguments);
        for variable in
            ["CLAUDE_PROJECT_DIR", "GEMINI_PROJECT_DIR", "CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"]
        {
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

    /// A session that has begun. The server is started first, since a hook waits only two seconds for it.
    pub fn session(&self, agent: &'static str, id: &'static str) -> Session<'_> {
        self.tidings(&["news", "-p"]);
        let session = self.unbegun(agent, id);
        assert_eq!(session.event("SessionStart", json!({"source": "startup"})), "");
        session
    }

    pub fn unbegun(&self, agent: &'static str, id: &'static str) -> Session<'_> {
        Session { project: self, agent, id, cwd: self.root.clone(), calls: Cell::new(0) }
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        self.servers().into_iter().for_each(|server| _ = kill_process(server, Signal::KILL));
        if std::thread::panicking() {
            let logs = self.state_files("server.log").into_iter().chain([self.state().join("hooks.log")]);
            logs.for_each(|log| eprintln!("{}", fs::read_to_string(log).unwrap_or_default()));
        }
    }
}

pub struct Session<'a> {
    project: &'a Project,
    pub agent: &'static str,
    id: &'static str,
    pub cwd: PathBuf,
    calls: Cell<u32>,
}

/// What follows the opening line.
fn body(text: &Value) -> &str {
    text.as_str()
        .unwrap()
        .split_once('\n')
        .filter(|(_, rest)| !rest.is_empty())
        .map_or(text.as_str().unwrap(), |(_, rest)| rest)
}

impl Session<'_> {
    pub fn input(&self, event: &str, mut fields: Value) -> Vec<u8> {
        (fields["hook_event_name"], fields["session_id"], fields["cwd"]) =
            (json!(event), json!(self.id), json!(self.cwd));
        fields.to_string().into_bytes()
    }

    /// What the model is told, without its opening line. A denial begins with `BLOCKED`.
    pub fn event(&self, event: &str, fields: Value) -> String {
        let output = self.project.hook(&[self.agent], &self.input(event, fields));
        assert!(output.stderr.is_empty(), "{output:?}");
        let Ok(answer) = serde_json::from_slice::<Value>(&output.stdout) else {
            return String::from_utf8(output.stdout).unwrap();
        };
        if answer["decision"] == "block" {
            return format!("BLOCKED {}", body(&answer["reason"]).rsplit_once("Nothing was run").unwrap().0);
        }
        assert_eq!(answer["hookSpecificOutput"]["hookEventName"], event);
        body(&answer["hookSpecificOutput"]["additionalContext"]).into()
    }

    fn names(&self) -> [&'static str; 4] {
        match self.agent {
            "gemini" => ["BeforeAgent", "BeforeTool", "AfterTool", "run_shell_command"],
            _ => ["UserPromptSubmit", "PreToolUse", "PostToolUse", "Bash"],
        }
    }

    pub fn prompt(&self) -> String {
        self.event(self.names()[0], json!({"prompt": "Go."}))
    }

    /// Runs the hooks around `work`, which returns the tool's response, unless the first one blocks.
    pub fn tool(&self, tool: &str, input: Value, work: impl FnOnce() -> Value) -> String {
        let mut call = json!({"tool_name": tool, "tool_input": input});
        if self.agent != "gemini" {
            call["tool_use_id"] = json!(format!("call-{}", self.calls.replace(self.calls.get() + 1)));
        }
        let denial = self.event(self.names()[1], call.clone());
        if !denial.is_empty() {
            return denial;
        }
        call["tool_response"] = work();
        self.event(self.names()[2], call)
    }

    /// `meanwhile` is run by someone else, just before the command ends.
    pub fn shell_while(&self, command: &str, meanwhile: &str) -> String {
        self.tool(self.names()[3], json!({"command": command}), || {
            let output = news::output_of(&self.cwd, &self.project.home, &format!("set +e\n{command}\n:"));
            self.project.sh(meanwhile);
            match self.agent {
                "claude" => json!({"stdout": output.trim_end(), "stderr": ""}),
                "codex" => json!(output),
                _ => json!({"llmContent": format!("Output: {output}"), "returnDisplay": output}),
            }
        })
    }

    pub fn shell(&self, command: &str) -> String {
        self.shell_while(command, "")
    }

    fn path(&self, name: &str) -> PathBuf {
        if self.agent == "claude" { self.cwd.join(name) } else { Path::new(name).into() }
    }

    /// Reads `lines` from the top, or all of it.
    pub fn read(&self, name: &str, lines: Option<usize>) -> String {
        let text = fs::read_to_string(self.cwd.join(name)).unwrap();
        let (total, shown) = (
            text.split('\n').count(),
            String::from_iter(text.split_inclusive('\n').take(lines.unwrap_or(usize::MAX))),
        );
        let warning = lines.map_or("", |_| "\nIMPORTANT: The file content has been truncated.\n");
        match self.agent {
            "claude" => self.tool("Read", json!({"file_path": self.path(name), "limit": lines}), || json!({"type": "text", "file": {"content": shown, "numLines": lines.unwrap_or(total), "totalLines": total}})),
            "codex" => self.shell(&format!("sed -n 1,{}p {name}", lines.unwrap_or(200))),
            _ => self.tool("read_file", json!({"file_path": name, "end_line": lines}), || json!({"llmContent": format!("{warning}{shown}")})),
        }
    }

    pub fn write(&self, name: &str, line: &str) -> String {
        let work = || json!(fs::write(self.cwd.join(name), format!("{line}\n")).unwrap());
        let input = json!({"file_path": self.path(name), "content": format!("{line}\n")});
        match self.agent {
            "claude" => self.tool("Write", input, work),
            "codex" => self.tool(
                "apply_patch",
                json!({"command": format!("*** Begin Patch\n*** Add File: {name}\n+{line}\n*** End Patch")}),
                work,
            ),
            _ => self.tool("write_file", input, work),
        }
    }

    /// Replaces a line. `meanwhile` is run by someone else while the agent waits for permission.
    pub fn edit(&self, name: &str, old: &str, new: &str, meanwhile: &str) -> String {
        let work = || json!(self.project.sh(&format!("{meanwhile}\nsed -i 's/^{old}/{new}/' {name}")));
        let input = json!({"file_path": self.path(name), "old_string": old, "new_string": new});
        match self.agent {
            "claude" => self.tool("Edit", input, work),
            "codex" => self.tool("apply_patch", json!({"command": format!("*** Begin Patch\n*** Update File: {name}\n@@\n-{old}\n+{new}\n*** End Patch")}), work),
            _ => self.tool("replace", input, work),
        }
    }
}
