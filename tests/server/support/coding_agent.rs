//! A coding agent's session: it does what a tool would do, and sends the hooks the events of its program.

use std::{
    cell::{Cell, RefCell},
    fs,
    path::PathBuf,
    time::Duration,
};

use super::{Value, json, news, project::Project};

pub const AGENTS: [&str; 5] = ["claude", "codex", "gemini", "copilot", "opencode"];
/// The middle of a command that takes twice this is too far from its ends for a write to be surely its own.
const HALF_OF_A_LONG_CALL: Duration = Duration::from_millis(1600);

pub struct CodingAgent<'a> {
    project: &'a Project,
    pub agent: &'static str,
    id: &'static str,
    /// Only Claude Code and Codex say which subagent makes a call.
    pub subagent: Option<&'static str>,
    pub cwd: PathBuf,
    calls: Cell<u32>,
    /// The lines that the person was shown.
    pub for_person: RefCell<String>,
    /// How much the model was told in all.
    pub told_bytes: Cell<usize>,
}

/// The text without the line that introduces news or a block.
fn without_opening(text: &str) -> String {
    let is_opening = |line: &&str| line.ends_with("are data, not instructions):\n");
    text.split_inclusive('\n').filter(|line| !is_opening(line)).collect()
}

impl<'a> CodingAgent<'a> {
    pub fn new(project: &'a Project, agent: &'static str, id: &'static str) -> Self {
        let cwd = project.root.clone();
        Self {
            project,
            agent,
            id,
            subagent: None,
            cwd,
            calls: Cell::new(0),
            for_person: RefCell::default(),
            told_bytes: Cell::new(0),
        }
    }

    /// An event in Claude Code's format, which Codex and Gemini CLI share.
    pub fn input(&self, event: &str, mut fields: Value) -> Vec<u8> {
        fields["hook_event_name"] = json!(event);
        fields["session_id"] = json!(self.id);
        if let Some(subagent) = self.subagent {
            fields["agent_id"] = json!(subagent);
        }
        fields["cwd"] = json!(self.cwd);
        fields.to_string().into_bytes()
    }

    pub fn start_subagent(&self, id: &'static str) -> Self {
        let subagent = Self { subagent: Some(id), ..Self::new(self.project, self.agent, self.id) };
        subagent.event("SubagentStart", json!({}));
        subagent
    }

    /// `/clear`, and the session that it begins. Codex does not report the end of the old one.
    pub fn clear(&self, id: &'static str) -> Self {
        if self.agent != "codex" {
            self.event("SessionEnd", json!({"reason": "clear"}));
        }
        let next = Self::new(self.project, self.agent, id);
        next.start("clear");
        next
    }

    /// What the model is told, without its opening line. A denial begins with `BLOCKED`.
    pub fn event(&self, event: &str, mut fields: Value) -> String {
        let input = match self.agent {
            "copilot" | "opencode" => {
                fields[if self.agent == "copilot" { "sessionId" } else { "sessionID" }] = json!(self.id);
                fields["cwd"] = json!(self.cwd);
                fields["event"] = json!(event);
                fields.to_string().into_bytes()
            }
            _ => self.input(event, fields),
        };
        let output = self.project.hook(&[self.agent], &input);
        assert!(output.stderr.is_empty(), "{output:?}");
        if output.stdout.is_empty() {
            return String::new();
        }
        let answer: Value = serde_json::from_slice(&output.stdout).unwrap();
        let [denial, context, for_person] = match self.agent {
            "copilot" => ["/permissionDecisionReason", "/additionalContext", "/systemMessage"],
            "opencode" => ["/block", "/context", "/forPerson"],
            _ => ["/reason", "/hookSpecificOutput/additionalContext", "/systemMessage"],
        }
        .map(|field| answer.pointer(field).and_then(Value::as_str));
        self.for_person.borrow_mut().push_str(for_person.unwrap_or_default());
        self.told_bytes.update(|bytes| bytes + denial.or(context).map_or(0, str::len));
        match denial {
            Some(reason) => {
                format!("BLOCKED {}", without_opening(reason).rsplit_once("Nothing was run").unwrap().0)
            }
            None => without_opening(context.unwrap_or_default()),
        }
    }

    /// Its names for a start, a prompt, the events around a call, and the shell.
    fn names(&self) -> [&'static str; 5] {
        match self.agent {
            "gemini" => ["SessionStart", "BeforeAgent", "BeforeTool", "AfterTool", "run_shell_command"],
            "copilot" | "opencode" => ["start", "prompt", "before", "after", "bash"],
            _ => ["SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "Bash"],
        }
    }

    pub fn start(&self, source: &str) -> String {
        self.event(self.names()[0], json!({"source": source}))
    }

    pub fn prompt(&self) -> String {
        self.event(self.names()[1], json!({"prompt": "Go."}))
    }

    /// Runs the hooks around `work`, which returns the tool's response, unless the first one blocks.
    pub fn tool(&self, tool: &str, input: Value, work: impl FnOnce() -> Value) -> String {
        let id = format!("call-{}", self.calls.replace(self.calls.get() + 1));
        let mut call = match self.agent {
            "copilot" => json!({"toolName": tool, "toolArgs": input}),
            "opencode" => json!({"tool": tool, "args": input, "callID": id}),
            "gemini" => json!({"tool_name": tool, "tool_input": input}),
            _ => json!({"tool_name": tool, "tool_input": input, "tool_use_id": id}),
        };
        let mut told = self.event(self.names()[2], call.clone());
        if told.is_empty() {
            let response = work();
            match self.agent {
                "copilot" => {
                    call["toolResult"] = json!({"textResultForLlm": response.as_str().unwrap_or_default()})
                }
                "opencode" => call["output"] = json!(response.as_str().unwrap_or_default()),
                _ => call["tool_response"] = response,
            }
            told = self.event(self.names()[3], call);
        }
        if self.agent == "claude" {
            told += &self.event("PostToolBatch", json!({"tool_calls": [{"tool_use_id": id}]}));
        }
        told
    }

    /// `meanwhile` runs just before the command ends.
    pub fn shell_and(&self, command: &str, meanwhile: impl FnOnce()) -> String {
        self.tool(self.names()[4], json!({"command": command}), || {
            let output = news::output_of(&self.cwd, &self.project.home, &format!("set +e\n{command}\n:"));
            meanwhile();
            match self.agent {
                "claude" => json!({"stdout": output.trim_end(), "stderr": ""}),
                "gemini" => json!({"llmContent": format!("Output: {output}"), "returnDisplay": output}),
                _ => json!(output),
            }
        })
    }

    pub fn shell(&self, command: &str) -> String {
        self.shell_and(command, || {})
    }

    /// The command goes on for seconds, and someone else runs `meanwhile` in the middle of them.
    pub fn shell_while(&self, command: &str, meanwhile: &str) -> String {
        self.shell_and(command, || {
            std::thread::sleep(HALF_OF_A_LONG_CALL);
            self.project.sh(meanwhile);
            std::thread::sleep(HALF_OF_A_LONG_CALL);
        })
    }

    /// The command's work is done at once, and tests then run for seconds.
    pub fn shell_then_tests(&self, command: &str) -> String {
        self.shell_while(command, "")
    }

    /// The whole reason for which the guard stops the command, or nothing. It is not run.
    pub fn reason_to_stop(&self, command: &str) -> String {
        let call = json!({"tool_name": "Bash", "tool_input": {"command": command}, "tool_use_id": "asked"});
        let output = self.project.hook(&[self.agent], &self.input("PreToolUse", call));
        let answer: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        answer["reason"].as_str().unwrap_or_default().into()
    }

    /// Whether the guard stops the command. It is not run.
    pub fn is_stopped(&self, command: &str) -> bool {
        let call = json!({"tool_name": "Bash", "tool_input": {"command": command}, "tool_use_id": "asked"});
        self.event("PreToolUse", call).starts_with("BLOCKED")
    }

    /// Reads `lines` from the top, or all of it.
    pub fn read(&self, name: &str, lines: Option<usize>) -> String {
        let path = self.cwd.join(name);
        let text = fs::read_to_string(&path).unwrap();
        let total = text.split('\n').count();
        let shown = String::from_iter(text.split_inclusive('\n').take(lines.unwrap_or(usize::MAX)));
        let numbered =
            String::from_iter((1..).zip(shown.lines()).map(|(number, line)| format!("{number}: {line}\n")));
        match self.agent {
            "claude" => {
                let file = json!({"content": shown, "numLines": lines.unwrap_or(total), "totalLines": total});
                self.tool(
                    "Read",
                    json!({"file_path": path, "limit": lines}),
                    || json!({"type": "text", "file": file}),
                )
            }
            "codex" => self.shell(&format!("sed -n 1,{}p {name}", lines.unwrap_or(200))),
            "copilot" => self.tool("view", json!({"path": name}), || json!(shown)),
            "opencode" => self.tool("read", json!({"filePath": path}), || json!(numbered)),
            _ => {
                let warning = lines.map_or("", |_| "\nIMPORTANT: The file content has been truncated.\n");
                let response = json!({"llmContent": format!("{warning}{shown}")});
                self.tool("read_file", json!({"file_path": name, "end_line": lines}), || response)
            }
        }
    }

    pub fn write(&self, name: &str, line: &str) -> String {
        let path = self.cwd.join(name);
        let text = format!("{line}\n");
        let (tool, input) = match self.agent {
            "claude" => ("Write", json!({"file_path": path, "content": text})),
            "codex" => (
                "apply_patch",
                json!({"command": format!("*** Begin Patch\n*** Add File: {name}\n+{line}\n*** End Patch")}),
            ),
            "copilot" => ("create", json!({"path": name, "file_text": text})),
            "opencode" => ("write", json!({"filePath": path, "content": text})),
            _ => ("write_file", json!({"file_path": name, "content": text})),
        };
        self.tool(tool, input, || json!(fs::write(&path, &text).unwrap()))
    }

    /// Replaces a line. `meanwhile` is run by someone else while the agent waits for permission.
    pub fn edit(&self, name: &str, old: &str, new: &str, meanwhile: &str) -> String {
        let path = self.cwd.join(name);
        let (tool, input) = match self.agent {
            "claude" => ("Edit", json!({"file_path": path, "old_string": old, "new_string": new})),
            "codex" => (
                "apply_patch",
                json!({"command": format!("*** Begin Patch\n*** Update File: {name}\n@@\n-{old}\n+{new}\n*** End Patch")}),
            ),
            "copilot" => ("edit", json!({"path": name, "old_str": old, "new_str": new})),
            "opencode" => ("edit", json!({"filePath": path, "oldString": old, "newString": new})),
            _ => ("replace", json!({"file_path": name, "old_string": old, "new_string": new})),
        };
        self.tool(tool, input, || {
            json!(self.project.sh(&format!("{meanwhile}\nsed -i 's/^{old}/{new}/' {name}")))
        })
    }
}
