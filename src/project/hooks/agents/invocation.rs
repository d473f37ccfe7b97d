//! The command that an agent's settings hold for each hook.
//!
//! Settings are committed, so the command has to do no harm on any colleague's machine: without Tidings,
//! and on Windows, where some agents give it to PowerShell and deny the call if it fails.

/// How an agent is to run the hook.
pub struct Invocation {
    /// Where to look for `tidings` after the `PATH`. A leading `~` stands for the home folder.
    pub folders: Vec<String>,
    pub has_guard: bool,
}

/// A backslash escapes a quote only in sh. So sh takes this for one word, which it prints to nowhere, while
/// PowerShell runs it, and then skips sh's part as a comment. That part could not even be parsed there.
const OPENING: &str = r#"echo "\" | Out-Null"#;
const START_FOR_SH: &str = r#" <#" >/dev/null; "#;
const END_FOR_SH: &str = " #>";

/// Cursor runs the hooks in Claude Code's settings, and blocks a call unless they print JSON.
pub const NO_DECISION: &str = "{}";

impl Invocation {
    pub fn shell_command(&self, agent: &str, is_before_tool: bool) -> String {
        let path = if agent == "gemini" { self.path_without_variables() } else { self.path() };
        // Codex asks again about each hook that changes, so only the one that guards has the flag.
        let flag = if is_before_tool && !self.has_guard { " --no-guard" } else { "" };
        let hook = format!("PATH={path} tidings hook {agent}{flag} 2>/dev/null");
        if agent == "claude" {
            let answer = format!("echo '{NO_DECISION}'");
            return format!("{OPENING}; {answer}{START_FOR_SH}{hook} || {answer}{END_FOR_SH}");
        }
        format!("{OPENING}{START_FOR_SH}{hook} || true{END_FOR_SH}")
    }

    fn path(&self) -> String {
        let mut path = String::from("\"$PATH");
        for folder in &self.folders {
            path += &match folder.strip_prefix('~') {
                Some(inside) => format!(":$HOME{inside}"),
                None => format!(":{}", within_quotes(folder)),
            };
        }
        path + "\""
    }

    /// Gemini CLI expands variables in its settings, and asks for trust again whenever the outcome changes.
    fn path_without_variables(&self) -> String {
        // An empty entry would stand for the project's folder.
        let mut path = String::from("\"$(printenv PATH || echo /bin)\"");
        for folder in &self.folders {
            if folder.starts_with('~') {
                path += &format!(":{folder}");
            } else {
                path += &format!(":\"{}\"", within_quotes(folder).replace('$', "$\"\""));
            }
        }
        path
    }
}

fn within_quotes(folder: &str) -> String {
    let escaped = folder.replace('\\', "\\\\").replace('"', "\\\"").replace('$', "\\$").replace('`', "\\`");
    // This would end PowerShell's comment.
    escaped.replace("#>", "#\"\">")
}

/// What sh runs of a hook's command. A command that `init` has not written is given whole.
pub fn part_for_sh(command: &str) -> &str {
    let inside = command.strip_prefix(OPENING).and_then(|rest| rest.strip_suffix(END_FOR_SH));
    inside.and_then(|inside| inside.split_once(START_FOR_SH)).map_or(command, |(_, for_sh)| for_sh)
}
