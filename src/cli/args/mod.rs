//! The command line. Most options also read `TIDINGS_<OPTION>` from the environment.

mod groups;
mod history;
mod resources;
mod serve;
mod values;

use std::{ffi::OsString, path::PathBuf, time::Duration};

use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};
pub use history::{Confirmation, History, Redo, Restore, Undo};
use humantime::parse_duration;
pub use resources::{Follow, List, Publish, Read, Remove};
pub use serve::{LogFormat, Serve};
use tidings::project::hooks::agents::Agent;
use values::{path, read_environment};

const GRANTS: &str = "Grants";

/// A variable that is set for some other reason must not decide what a token grants, what is restored or what expires.
fn reads_environment(command: &str, option: &clap::Arg) -> bool {
    match (command, option.get_id().as_str()) {
        ("history" | "restore" | "undo" | "redo" | "stop", _)
        | ("token", "audience" | "issuer")
        | ("publish", "ttl")
        | (_, "if_revision" | "revision" | "stale")
        | ("follow", "pattern")
        | ("run", "include" | "exclude" | "watch")
        | ("wait", "timeout") => false,
        _ => option.get_help_heading() != Some(GRANTS),
    }
}

macro_rules! example {
    ($($line:literal),+) => { concat!("Example:" $(, "\n  ", $line)+) };
}

#[derive(Parser)]
#[command(
    name = "tidings",
    version,
    about = "A real-time state server: AI agents read and follow named resources and files",
    after_help = example!(
        "tidings serve .         # Serves this folder to any client.",
        "tidings init            # Sets up this project's coding agents.",
        "tidings watch --help    # Explains one command."
    )
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Set up the hooks that tell coding agents what changed, and guard uncommitted work
    #[command(after_help = example!("tidings init claude --dry-run"))]
    Init(Init),
    /// Answer a hook's event (the agent runs this, and you never need to)
    #[command(after_help = example!("tidings hook claude <event.json"))]
    Hook(Hook),
    /// List the changes to this project's uncommitted work, by turn and newest first
    #[command(after_help = example!("tidings history --lost", "tidings history --diff src/main.rs"))]
    History(History),
    /// Put back what an entry of the history changed or deleted
    #[command(after_help = example!("tidings restore 7 --lost"))]
    Restore(Restore),
    /// Take back what an agent changed in one turn, and keep everyone else's changes
    #[command(after_help = example!("tidings undo --dry-run", "tidings undo 12 --session"))]
    Undo(Undo),
    /// Apply an undone turn again
    #[command(after_help = example!("tidings redo 12"))]
    Redo(Redo),
    /// Stop this project's server
    #[command(after_help = example!("tidings stop", "tidings stop --forget"))]
    Stop(Stop),
    #[command(hide = true)]
    ProjectServer(ProjectServer),
    /// Serve folders and resources over WebSocket, HTTP and MCP
    #[command(after_help = example!("tidings serve . --data ~/tidings-data"))]
    Serve(Serve),
    /// Serve MCP on stdin and stdout (it opens a port only with --listen)
    #[cfg(feature = "mcp")]
    #[command(after_help = example!("tidings mcp ~/project"))]
    Mcp(Serve),
    /// Print a scoped token, which expires and grants only what you name
    #[command(after_help = example!("tidings token --signing-key-file ~/tidings-key --sub agent-7 --ttl 1h --read /workspace/app"))]
    Token(Token),
    /// Print file changes as they happen
    #[command(after_help = example!("tidings watch src -r --include '**/*.rs'"))]
    Watch(Watch),
    /// List the resources
    #[command(after_help = example!("tidings list --json"))]
    List(List),
    /// Print a resource's value
    #[command(after_help = example!("tidings read build", "tidings read lock --revision"))]
    Read(Read),
    /// Print a resource's value, and then each update
    #[command(after_help = example!("tidings follow build", "tidings follow 'agents/*' --pattern"))]
    Follow(Follow),
    /// Publish a value, or each JSON value on stdin as it arrives
    #[command(after_help = example!("tidings publish build '{\"passing\": true}'", "tidings publish lock '\"mine\"' --if-revision 0 --ttl 30s"))]
    Publish(Publish),
    /// Remove a published resource
    #[command(after_help = example!("tidings remove build"))]
    Remove(Remove),
    /// Run a command, and keep its result, which becomes stale when files change
    #[command(after_help = example!("tidings run -p tests --watch -- pytest -q"))]
    Run(Run),
    /// Wait for a result, and exit 0 (passed), 1 (failed), 2 (cannot say) or 3 (stale)
    #[command(after_help = example!("tidings wait -p tests --timeout 5min"))]
    Wait(Wait),
    #[command(hide = true)]
    Janitor,
    /// Print the net changes since a reader last asked, as text for a model
    #[command(after_help = example!("tidings news -p --seen README.md"))]
    News(News),
    /// Print every change since a cursor
    #[command(after_help = example!("tidings changes", "tidings changes --since CURSOR --wait 30s"))]
    Changes(Changes),
    /// Print the server's sessions, watches, resources and limits
    #[command(after_help = example!("tidings status -p"))]
    Status(Remote),
    /// Say whether changes to a path are reported, and if not, why
    #[command(after_help = example!("tidings explain -p debug.log"))]
    Explain(Explain),
    /// Open the inspector in a browser, with a link that works once
    #[command(after_help = example!("tidings ui -p"))]
    Ui(Ui),
    /// Exit 0 if the server is ready
    #[command(after_help = example!("tidings health --url http://127.0.0.1:7480"))]
    Health(Remote),
    /// Print the script that completes these commands in a shell
    #[command(after_help = example!("source <(tidings completions bash)"))]
    Completions { shell: Shell },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Shell {
    Bash,
    Zsh,
    Fish,
}

#[derive(Args)]
pub struct Init {
    /// The agents to set up [default: those that are installed, or have settings here]
    #[arg(value_name = "AGENT")]
    pub agents: Vec<Agent>,
    /// Change your own settings, for all projects, instead of the project's
    #[arg(long)]
    pub user: bool,
    /// Remove the hooks
    #[arg(long)]
    pub remove: bool,
    /// Show the change, and write nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Report news, but never block a call
    #[arg(long)]
    pub no_guard: bool,
}

#[derive(Args)]
pub struct Hook {
    /// The agent whose event is on stdin
    pub agent: Agent,
    /// Never block a call
    #[arg(long)]
    pub no_guard: bool,
}

#[derive(Args)]
pub struct ProjectServer {
    #[arg(long, default_value = "30min", value_parser = parse_duration)]
    pub idle_limit: Duration,
    #[command(flatten)]
    pub serve: Serve,
}

#[derive(Args)]
pub struct Token {
    /// The file that holds one of the server's signing keys
    #[arg(long, value_name = "FILE", value_parser = path())]
    pub signing_key_file: PathBuf,
    /// The tenant that the token belongs to
    #[arg(long, value_name = "NAME")]
    pub sub: String,
    /// How long the token lasts
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub ttl: Duration,
    /// The token's aud claim, for a server that has --audience
    #[arg(long)]
    pub audience: Option<String>,
    /// The token's iss claim, for a server that has --issuer
    #[arg(long)]
    pub issuer: Option<String>,
    /// A path that it may read, as the server spells it; repeatable
    #[arg(help_heading = GRANTS, long, value_name = "PATH")]
    pub read: Vec<PathBuf>,
    /// A path that it may read and write; repeatable
    #[arg(help_heading = GRANTS, long, value_name = "PATH")]
    pub write: Vec<PathBuf>,
    /// Resources that it may read and follow, where * stands for any text; repeatable
    #[arg(help_heading = GRANTS, long, value_name = "NAME")]
    pub follow: Vec<String>,
    /// Resources that it may publish; repeatable
    #[arg(help_heading = GRANTS, long, value_name = "NAME")]
    pub publish: Vec<String>,
    /// Actions that it may invoke; repeatable
    #[arg(help_heading = GRANTS, long, value_name = "NAME")]
    pub invoke: Vec<String>,
    /// Let it read /metrics
    #[arg(help_heading = GRANTS, long)]
    pub metrics: bool,
}

#[derive(Args)]
pub struct Remote {
    /// The server's URL
    #[arg(help_heading = "Server", long, default_value = "http://127.0.0.1:7480")]
    pub url: String,
    /// Use this project's server instead of --url, and start it if necessary
    #[arg(help_heading = "Server", short, long)]
    pub project: bool,
    /// The token to present
    #[arg(help_heading = "Server", long)]
    pub token: Option<String>,
    /// Print one JSON value per line
    #[arg(long)]
    pub json: bool,
}

// The commands that always mean the project take `-p` too, as those do that have a choice.
#[derive(Args)]
pub struct AlwaysProject {
    /// Has no effect, because this command always means the project
    #[arg(short = 'p')]
    _p: bool,
}

#[derive(Args)]
pub struct Stop {
    /// Also delete the project's state: its history, its news readers and its published values
    #[arg(long)]
    pub forget: bool,
    #[command(flatten)]
    _project: AlwaysProject,
}

#[derive(Args)]
pub struct Named {
    /// The resource's name
    pub name: String,
    #[command(flatten)]
    pub remote: Remote,
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub resource: Named,
    #[command(flatten)]
    pub patterns: Patterns,
    /// Run the command again whenever the result is stale, once the files stop changing
    #[arg(long)]
    pub watch: bool,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct Wait {
    #[command(flatten)]
    pub resource: Named,
    /// Exit 124 after this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
}

#[derive(Args)]
pub struct Watch {
    /// What to watch; a relative path starts at the server's first root
    #[arg(value_name = "PATH_OR_URI")]
    pub target: OsString,
    /// Watch everything below the folder, and not only its direct children
    #[arg(short, long)]
    pub recursive: bool,
    #[command(flatten)]
    pub patterns: Patterns,
    /// Exit after the first batch of changes
    #[arg(long)]
    pub once: bool,
    /// Exit 124 after this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
    /// Wait for a path that does not exist yet
    #[arg(long)]
    pub allow_missing: bool,
    #[command(flatten)]
    pub remote: Remote,
}

#[derive(Args)]
pub struct Patterns {
    /// Include only the paths that match; repeatable
    #[arg(help_heading = "Filters", long, value_name = "GLOB")]
    pub include: Vec<String>,
    /// Leave out the paths that match; repeatable
    #[arg(help_heading = "Filters", long, value_name = "GLOB")]
    pub exclude: Vec<String>,
}

#[derive(Args)]
pub struct News {
    /// Whose news to print; a new reader hears of the changes from now on
    #[arg(long, value_name = "NAME", default_value = "cli")]
    pub reader: String,
    /// A file whose current content you know, so that its changes come as diffs; repeatable
    #[arg(long, value_name = "PATH")]
    pub seen: Vec<PathBuf>,
    #[command(flatten)]
    pub patterns: Patterns,
    /// Wait this long for news, and exit 124 if none comes
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub wait: Option<Duration>,
    /// Print the news without consuming it
    #[arg(long)]
    pub peek: bool,
    /// The size limit of the text, from 200 to 100000 [default: 4000]
    #[arg(long, value_name = "N")]
    pub max_bytes: Option<usize>,
    #[command(flatten)]
    pub remote: Remote,
}

#[derive(Args)]
pub struct Changes {
    /// The cursor that the previous call printed; without it, you get only a cursor
    #[arg(long, value_name = "CURSOR")]
    pub since: Option<String>,
    /// Wait this long for a first change, at most 60s
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = parse_duration)]
    pub wait: Duration,
    #[command(flatten)]
    pub patterns: Patterns,
    #[command(flatten)]
    pub remote: Remote,
}

#[derive(Args)]
pub struct Explain {
    /// A file or folder, which need not exist
    pub path: PathBuf,
    #[command(flatten)]
    pub remote: Remote,
}

#[derive(Args)]
pub struct Ui {
    /// Only print the link
    #[arg(long)]
    pub no_open: bool,
    #[command(flatten)]
    pub remote: Remote,
}

pub fn parse() -> Result<Command, clap::Error> {
    // An agent waits for a hook at every step, so a valid hook is parsed without building the other commands.
    let hook_alone = clap::Command::new("tidings").subcommand(Hook::augment_args(clap::Command::new("hook")));
    parse_with(hook_alone).or_else(|_| parse_with(groups::with_grouped_help(Cli::command())))
}

fn parse_with(definition: clap::Command) -> Result<Command, clap::Error> {
    let command = definition.mut_subcommands(|command| {
        let name = command.get_name().to_owned();
        command.mut_args(
            |option| if reads_environment(&name, &option) { read_environment(option) } else { option },
        )
    });
    Ok(Cli::from_arg_matches(&command.try_get_matches()?)?.command)
}

/// The script for a shell. It holds nothing of this environment.
pub fn completions(shell: Shell) -> Vec<u8> {
    let all = Cli::command();
    let mut script = Vec::new();
    let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut command = clap::Command::new("tidings").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
    let shell = match shell {
        Shell::Bash => clap_complete::Shell::Bash,
        Shell::Zsh => clap_complete::Shell::Zsh,
        Shell::Fish => clap_complete::Shell::Fish,
    };
    clap_complete::generate(shell, &mut command, "tidings", &mut script);
    script
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_command_has_an_example_that_it_takes() {
        for command in Cli::command().get_subcommands().filter(|command| !command.is_hide_set()) {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            assert!(help.lines().count() > 1, "{} has no example", command.get_name());
            for line in help.lines().skip(1) {
                let call = line[line.find("tidings").unwrap()..].split(['<', ')']).next().unwrap();
                let call = call.replace(r#"'{"passing": true}'"#, "{}");
                let matches = Cli::command().try_get_matches_from(call.split_whitespace()).expect(line);
                assert_eq!(matches.subcommand_name(), Some(command.get_name()));
            }
        }
    }
}
