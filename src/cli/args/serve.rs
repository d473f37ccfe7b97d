//! The options of `serve` and `mcp`.

use std::{path::PathBuf, time::Duration};

use clap::{Args, ValueEnum};
use humantime::parse_duration;
use tidings::Polling;

use super::values::{named_file, path, polling, size, umask};

#[derive(Args)]
pub struct Serve {
    /// The folders to serve
    #[arg(default_value = ".", value_parser = path())]
    pub root: Vec<PathBuf>,
    /// Where to listen; port 0 picks a free one [serve's default: 127.0.0.1:7480]
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<String>,
    /// The read token, which agents present; an address other than loopback needs a token
    #[arg(help_heading = "Access", long, conflicts_with = "token_file")]
    pub token: Option<String>,
    /// Take the read token from a file
    #[arg(help_heading = "Access", long, value_name = "FILE", value_parser = path())]
    pub token_file: Option<PathBuf>,
    /// The publish token, which allows publishing as well as reading
    #[arg(help_heading = "Access", long, value_name = "TOKEN", conflicts_with = "publish_token_file")]
    pub publish_token: Option<String>,
    /// Take the publish token from a file
    #[arg(help_heading = "Access", long, value_name = "FILE", value_parser = path())]
    pub publish_token_file: Option<PathBuf>,
    /// Accept scoped tokens that are signed with the key in this file; repeatable
    #[arg(help_heading = "Access", long, value_name = "FILE", value_parser = path())]
    pub signing_key_file: Vec<PathBuf>,
    /// Accept scoped tokens that are signed by a key of this JWKS; repeatable
    #[arg(help_heading = "Access", long, value_name = "FILE", value_parser = path())]
    pub jwks_file: Vec<PathBuf>,
    /// The aud claim that scoped tokens must have; without this option, a token with an aud is refused
    #[arg(help_heading = "Access", long)]
    pub audience: Option<String>,
    /// The iss claim that scoped tokens must have
    #[arg(help_heading = "Access", long)]
    pub issuer: Option<String>,
    /// A browser origin that may connect; repeatable
    #[arg(help_heading = "Access", long, value_name = "URL")]
    pub allow_origin: Vec<String>,
    /// Allow changes to files, with the publish token or a scoped token's write grant
    #[arg(help_heading = "Files", long)]
    pub writable: bool,
    /// The umask for new files and folders; 002 lets their group write [default: the process's umask]
    #[arg(help_heading = "Files", long, value_name = "OCTAL", value_parser = umask)]
    pub umask: Option<rustix::fs::Mode>,
    /// Find changes by rescanning: only where events do not work (auto), never, or everywhere at this interval
    #[arg(help_heading = "Files", long, value_name = "auto|never|INTERVAL", default_value = "auto", value_parser = polling)]
    pub poll: Polling,
    /// Paths that the journal of changes leaves out; repeatable [default: **/.git **/node_modules **/target]
    #[arg(help_heading = "Files", long, value_name = "GLOB")]
    pub journal_exclude: Vec<String>,
    /// Keep a disconnected client's watches this long, so that it can replay what it missed
    #[arg(help_heading = "Files", long, value_name = "DURATION", default_value = "0s", value_parser = parse_duration)]
    pub reconnect_grace: Duration,
    /// Serve a file's content as a resource; repeatable
    #[arg(help_heading = "Resources and apps", long, value_name = "NAME=PATH", value_parser = named_file)]
    pub file: Vec<(String, PathBuf)>,
    /// A Tesseron app to serve: a ws:// URL, or a name in ~/.tesseron/instances; repeatable
    #[arg(help_heading = "Resources and apps", long, value_name = "APP")]
    pub attach: Vec<String>,
    /// The app's id in the Tesseron hello
    #[arg(help_heading = "Resources and apps", long, value_name = "ID", default_value = "tidings")]
    pub app_id: String,
    /// The app's name in the Tesseron hello
    #[arg(help_heading = "Resources and apps", long, value_name = "NAME", default_value = "Tidings")]
    pub app_name: String,
    /// Write a manifest, so that a Tesseron gateway on this machine finds the server
    #[arg(help_heading = "Resources and apps", long)]
    pub announce: bool,
    /// Keep published resources in this folder
    #[arg(help_heading = "Storage", long, value_name = "DIR", value_parser = path())]
    pub data: Option<PathBuf>,
    /// Share published resources through this NATS server
    #[cfg(feature = "nats")]
    #[arg(help_heading = "Storage", long, value_name = "URL")]
    pub nats: Option<String>,
    /// The JetStream key-value bucket
    #[cfg(feature = "nats")]
    #[arg(help_heading = "Storage", long, value_name = "BUCKET", default_value = "tidings")]
    pub nats_bucket: String,
    /// Sign in to NATS with this credentials file, or nkey seed
    #[cfg(feature = "nats")]
    #[arg(help_heading = "Storage", long, value_name = "FILE", value_parser = path())]
    pub nats_creds: Option<PathBuf>,
    /// The number of threads that serve sessions [default: one per core]
    #[arg(help_heading = "Limits", long, value_name = "N")]
    pub workers: Option<usize>,
    /// Disconnect a client that takes no bytes, or answers no ping, for this long
    #[arg(help_heading = "Limits", long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    pub stall_timeout: Duration,
    /// Refuse sessions beyond this many [default: 20000, or as many as the limit on open files allows]
    #[arg(help_heading = "Limits", long, value_name = "N")]
    pub max_sessions: Option<usize>,
    /// The share of each limit that one tenant (a token's sub) may hold
    #[arg(help_heading = "Limits", long, value_name = "PERCENT", default_value_t = 50)]
    pub max_share: u8,
    /// The size limit of a file that is written, or of a copy
    #[arg(help_heading = "Limits", long, value_name = "SIZE", default_value = "1GiB", value_parser = size)]
    pub max_upload: usize,
    /// The size limit of all published values together
    #[arg(help_heading = "Limits", long, value_name = "SIZE", default_value = "512MiB", value_parser = size)]
    pub max_stored: usize,
    /// The size limit of large replies that clients have not taken yet; further ones wait
    #[arg(help_heading = "Limits", long, value_name = "SIZE", default_value = "256MiB", value_parser = size)]
    pub max_unsent: usize,
    /// The format of the log on stderr
    #[arg(help_heading = "Log", long, value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
    /// The least important messages to log: error, warn, info or debug
    #[arg(help_heading = "Log", long, value_name = "LEVEL", default_value = "info")]
    pub log_level: tracing::Level,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}
