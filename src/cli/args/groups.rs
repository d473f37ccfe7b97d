//! The list of commands in `tidings --help`, grouped by who needs them. clap itself prints one flat list.

use std::fmt::Write;

const GROUPS: [(&str, &[&str]); 7] = [
    ("Running a server", &["serve", "mcp", "token"]),
    ("Resources", &["list", "read", "follow", "publish", "remove"]),
    ("Changes to files", &["watch", "changes", "news"]),
    ("Coding agents", &["init", "history", "undo", "redo", "restore", "stop", "hook"]),
    ("Test results", &["run", "wait"]),
    ("Looking at a server", &["status", "explain", "ui", "health"]),
    ("Your shell", &["completions"]),
];

pub fn with_grouped_help(tidings: clap::Command) -> clap::Command {
    let heading = tidings.get_styles().get_header();
    let literal = tidings.get_styles().get_literal();
    let mut template = String::from("{about}\n\n{usage-heading} {usage}\n");
    for (title, names) in GROUPS {
        let _ = writeln!(template, "\n{heading}{title}:{heading:#}");
        // A build without the `mcp` feature lacks that command.
        for command in names.iter().filter_map(|name| tidings.find_subcommand(name)) {
            let name = command.get_name();
            let about = command.get_about().unwrap_or_default();
            let _ = writeln!(template, "  {literal}{name:12}{literal:#} {about}");
        }
    }
    let _ = write!(template, "\n{heading}Options:{heading:#}\n{{options}}{{after-help}}");
    tidings.help_template(template)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn each_command_is_in_one_group() {
        let grouped: Vec<&str> = GROUPS.iter().flat_map(|(_, names)| names.iter().copied()).collect();
        for command in super::super::Cli::command().get_subcommands() {
            let times = grouped.iter().filter(|name| **name == command.get_name()).count();
            assert_eq!(times, usize::from(!command.is_hide_set()), "{}", command.get_name());
        }
    }
}
