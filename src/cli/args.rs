//! The command line. Every option also reads `TIDINGS_<OPTION>` from the environment.

use std::{ffi::OsString, path::PathBuf, time::Duration};

use clap::{
    Arg, ArgAction, Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum,
    builder::{BoolishValueParser, PathBufValueParser, TypedValueParser},
};
use humantime::parse_duration;
use tidings::Polling;

use crate::hooks::Agent;

#[derive(Parser)]
#[command(
    name = "tidings",
    version,
    about = "Lets AI agents read and follow live state: files and named resources"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Have coding agents told what changes in this project, and stopped from overwriting it
    Init(Init),
    /// Answer one of an agent's events; `init` makes the agent run it
    Hook(Hook),
    /// End this project's server
    Stop,
    #[command(hide = true)]
    ProjectServer(ProjectServer),
    /// Serve folders and resources
    Serve(Serve),
    /// Serve, speaking MCP on stdin and stdout; listens only with --listen
    #[cfg(feature = "mcp")]
    Mcp(Serve),
    /// Print a token that expires, and grants only what it names
    Token(Token),
    /// Print file changes as they happen
    Watch(Watch),
    /// List the resources
    List(Remote),
    /// Print a resource's value
    Read(Named),
    /// Print a resource's value, and then each update
    Follow(Named),
    /// Publish a value, or each JSON value on stdin as it arrives
    Publish(Publish),
    /// Remove a published resource
    Remove(Named),
    /// Print what has really changed since a reader was last told
    News(News),
    /// Print every change since a cursor
    Changes(Changes),
    /// Print what the server is doing, and for whom
    Status(Remote),
    /// Say whether a change at a path reaches watches, the journal and news, and why not
    Explain(Explain),
    /// Open the inspector in a browser, with a link that works once
    Ui(Ui),
    /// Exit 0 if the server is ready
    Health(Remote),
}

#[derive(Args)]
pub struct Init {
    /// [default: those that are installed, or set up here]
    #[arg(value_name = "AGENT")]
    pub agents: Vec<Agent>,
    /// Change the user's settings, for all projects
    #[arg(long)]
    pub user: bool,
    /// Take the hooks out
    #[arg(long)]
    pub remove: bool,
    /// Show the change, and write nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Tell the news, but never block a call
    #[arg(long)]
    pub no_guard: bool,
}

#[derive(Args)]
pub struct Hook {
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
pub struct Serve {
    /// The folders to serve
    #[arg(default_value = ".", value_parser = path())]
    pub root: Vec<PathBuf>,
    /// Where to listen; port 0 picks a free one [serve's default: 127.0.0.1:7480]
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<String>,
    /// What agents present; needed beyond loopback
    #[arg(long, conflicts_with = "token_file")]
    pub token: Option<String>,
    /// Read --token from a file
    #[arg(long, value_name = "FILE", value_parser = path())]
    pub token_file: Option<PathBuf>,
    /// What publishers present; it also reads
    #[arg(long, value_name = "TOKEN", conflicts_with = "publish_token_file")]
    pub publish_token: Option<String>,
    /// Read --publish-token from a file
    #[arg(long, value_name = "FILE", value_parser = path())]
    pub publish_token_file: Option<PathBuf>,
    /// Also take scoped tokens that are signed with the key in this file; repeatable
    #[arg(long, value_name = "FILE", value_parser = path())]
    pub signing_key_file: Vec<PathBuf>,
    /// Let publishers, and scoped tokens that grant it, change files
    #[arg(long)]
    pub writable: bool,
    /// Refuse to write a file, or to make a copy, that is larger
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = size)]
    pub max_upload: usize,
    /// A browser origin that may connect; repeatable
    #[arg(long, value_name = "URL")]
    pub allow_origin: Vec<String>,
    /// A resource backed by a file; repeatable
    #[arg(long, value_name = "NAME=PATH", value_parser = named_file)]
    pub file: Vec<(String, PathBuf)>,
    /// A Tesseron app to serve: a ws:// URL, or a name in ~/.tesseron/instances; repeatable
    #[arg(long, value_name = "APP")]
    pub attach: Vec<String>,
    /// The app's id in the Tesseron hello
    #[arg(long, value_name = "ID", default_value = "tidings")]
    pub app_id: String,
    /// The app's name in the Tesseron hello
    #[arg(long, value_name = "NAME", default_value = "Tidings")]
    pub app_name: String,
    /// Publish the manifest that a Tesseron gateway on this machine discovers
    #[arg(long)]
    pub announce: bool,
    /// Threads that carry sessions [default: one a core]
    #[arg(long, value_name = "N")]
    pub workers: Option<usize>,
    /// Where to find changes by rescanning: where events fail, nowhere, or everywhere
    #[arg(long, value_name = "auto|never|INTERVAL", default_value = "auto", value_parser = polling)]
    pub poll: Polling,
    /// Keep a dropped client's watches this long, for replay
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = parse_duration)]
    pub reconnect_grace: Duration,
    /// Reset a peer that takes no bytes, or answers no ping, for this long
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    pub stall_timeout: Duration,
    /// Refuse sessions beyond this many
    #[arg(long, value_name = "N", default_value_t = 20_000)]
    pub max_sessions: usize,
    /// Refuse published values beyond this much in all
    #[arg(long, value_name = "SIZE", default_value = "512MiB", value_parser = size)]
    pub max_stored: usize,
    /// Make large replies wait while this much of them is unsent
    #[arg(long, value_name = "SIZE", default_value = "256MiB", value_parser = size)]
    pub max_unsent: usize,
    /// What the journal leaves out; repeatable [default: **/.git **/node_modules **/target]
    #[arg(long, value_name = "GLOB")]
    pub journal_exclude: Vec<String>,
    /// Keep published resources in this folder
    #[arg(long, value_name = "DIR", value_parser = path())]
    pub data: Option<PathBuf>,
    /// Share published resources through this NATS server
    #[cfg(feature = "nats")]
    #[arg(long, value_name = "URL")]
    pub nats: Option<String>,
    /// The JetStream key-value bucket
    #[cfg(feature = "nats")]
    #[arg(long, value_name = "BUCKET", default_value = "tidings")]
    pub nats_bucket: String,
    /// Sign in to NATS with this credentials file, or nkey seed
    #[cfg(feature = "nats")]
    #[arg(long, value_name = "FILE", value_parser = path())]
    pub nats_creds: Option<PathBuf>,
    /// How the log on stderr is written
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
    /// The least important messages to log: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    pub log_level: tracing::Level,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Args)]
pub struct Token {
    /// The file that holds one of the server's signing keys
    #[arg(long, value_name = "FILE", value_parser = path())]
    pub signing_key_file: PathBuf,
    /// Whose it is
    #[arg(long, value_name = "NAME")]
    pub sub: String,
    /// How long it lasts
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub ttl: Duration,
    /// A path that it may read, as the server spells it; repeatable
    #[arg(long, value_name = "PATH")]
    pub read: Vec<PathBuf>,
    /// A path that it may read and write; repeatable
    #[arg(long, value_name = "PATH")]
    pub write: Vec<PathBuf>,
    /// Resources that it may read and follow, where * stands for any text; repeatable
    #[arg(long, value_name = "NAME")]
    pub follow: Vec<String>,
    /// Resources that it may publish; repeatable
    #[arg(long, value_name = "NAME")]
    pub publish: Vec<String>,
    /// Actions that it may invoke; repeatable
    #[arg(long, value_name = "NAME")]
    pub invoke: Vec<String>,
}

#[derive(Args)]
pub struct Remote {
    /// The server
    #[arg(long, default_value = "http://127.0.0.1:7480")]
    pub url: String,
    /// Use this project's server in place of --url, and start it if need be
    #[arg(short, long)]
    pub project: bool,
    /// The server's token
    #[arg(long)]
    pub token: Option<String>,
    /// Print one JSON value a line
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Named {
    /// The resource
    pub name: String,
    #[command(flatten)]
    pub remote: Remote,
}

#[derive(Args)]
pub struct Publish {
    #[command(flatten)]
    pub resource: Named,
    /// The value
    #[arg(value_name = "JSON", allow_negative_numbers = true)]
    pub value: Option<String>,
    /// What the resource holds; a different one replaces the resource
    #[arg(long, value_name = "TEXT")]
    pub description: Option<String>,
}

#[derive(Args)]
pub struct Watch {
    /// What to watch; a relative path is taken from the server's first root
    #[arg(value_name = "PATH_OR_URI")]
    pub target: OsString,
    /// Watch all that is below the folder
    #[arg(short, long)]
    pub recursive: bool,
    #[command(flatten)]
    pub patterns: Patterns,
    /// End after the first batch of changes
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
    /// Report only what matches; repeatable
    #[arg(long, value_name = "GLOB")]
    pub include: Vec<String>,
    /// Leave out what matches; repeatable
    #[arg(long, value_name = "GLOB")]
    pub exclude: Vec<String>,
}

#[derive(Args)]
pub struct News {
    /// Whose news; an unknown reader is made, with now as its baseline
    #[arg(long, value_name = "NAME", default_value = "cli")]
    pub reader: String,
    /// A file whose present content the reader knows; its changes then come as diffs; repeatable
    #[arg(long, value_name = "PATH")]
    pub seen: Vec<PathBuf>,
    #[command(flatten)]
    pub patterns: Patterns,
    /// Wait this long for news, and exit 124 if none comes
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub wait: Option<Duration>,
    /// Tell the same again next time
    #[arg(long)]
    pub peek: bool,
    /// The size of the text, from 200 to 100000 [default: 4000]
    #[arg(long, value_name = "N")]
    pub max_bytes: Option<usize>,
    #[command(flatten)]
    pub remote: Remote,
}

#[derive(Args)]
pub struct Changes {
    /// The cursor that the last call printed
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

/// MCP clients start a server without a shell, so nothing else would do this.
fn expand_home(path: PathBuf) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(inside), Some(home)) if !path.exists() => home.join(inside),
        _ => path,
    }
}

fn path() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().map(expand_home)
}

fn size(text: &str) -> Result<usize, &'static str> {
    let bytes = text.parse::<bytesize::ByteSize>().ok().and_then(|size| size.as_u64().try_into().ok());
    bytes.ok_or("write a size such as 500MB or 2GiB")
}

fn named_file(text: &str) -> Result<(String, PathBuf), &'static str> {
    let pair = text.split_once('=').filter(|(name, path)| !name.is_empty() && !path.is_empty());
    pair.map(|(name, path)| (name.into(), expand_home(path.into()))).ok_or("write it as NAME=PATH")
}

fn polling(text: &str) -> Result<Polling, &'static str> {
    match text {
        "auto" => Ok(Polling::Auto),
        "never" => Ok(Polling::Never),
        interval => parse_duration(interval)
            .map(Polling::Every)
            .map_err(|_| "write auto, never, or an interval such as 200ms"),
    }
}

pub fn parse() -> Result<Command, clap::Error> {
    let command = Cli::command().mut_subcommands(|command| command.mut_args(read_environment));
    Ok(Cli::from_arg_matches(&command.try_get_matches()?)?.command)
}

fn read_environment(arg: Arg) -> Arg {
    let Some(option) = arg.get_long().or((arg.get_id() == "root").then_some("root")) else { return arg };
    let variable = format!("TIDINGS_{}", option.to_uppercase().replace('-', "_"));
    match (arg.get_action(), std::env::var(&variable)) {
        // Compose files leave what is not set empty. An empty list of excludes has a meaning, though.
        (_, Ok(empty)) if empty.is_empty() && option != "journal-exclude" => arg,
        (ArgAction::SetTrue, _) => arg.value_parser(BoolishValueParser::new()).env(variable),
        // Only here does a comma separate: on the command line it is part of a path or a glob.
        (ArgAction::Append, Ok(list)) => arg.default_values(split_list(&list)),
        _ => arg.env(variable),
    }
    .hide_env_values(true)
}

/// Splits at the commas that are not inside a glob's braces.
fn split_list(list: &str) -> Vec<String> {
    let mut depth = 0i32;
    let is_separator = |character| {
        depth += i32::from(character == '{') - i32::from(character == '}');
        character == ',' && depth <= 0
    };
    list.split(is_separator).map(|item| item.trim().to_owned()).collect()
}
