//! The options of the commands that read and write resources.

use std::time::Duration;

use clap::Args;
use humantime::parse_duration;

use super::{Named, Remote};

#[derive(Args)]
pub struct List {
    #[command(flatten)]
    pub remote: Remote,
    /// Take a replica's last known list, even while it cannot reach NATS
    #[arg(long)]
    pub stale: bool,
}

#[derive(Args)]
pub struct Read {
    #[command(flatten)]
    pub resource: Named,
    /// Print {"value": ..., "revision": ...} instead of the value alone
    #[arg(long)]
    pub revision: bool,
    /// Take a replica's last known value, even while it cannot reach NATS
    #[arg(long)]
    pub stale: bool,
}

#[derive(Args)]
pub struct Follow {
    #[command(flatten)]
    pub resource: Named,
    /// Follow every name that matches, where * stands for any text
    #[arg(long)]
    pub pattern: bool,
}

#[derive(Args)]
pub struct Publish {
    #[command(flatten)]
    pub resource: Named,
    /// The value to publish [default: each JSON value on stdin]
    #[arg(value_name = "JSON", allow_negative_numbers = true)]
    pub value: Option<String>,
    /// Say what the resource holds; a different description replaces the resource
    #[arg(long, value_name = "TEXT")]
    pub description: Option<String>,
    /// Remove the resource unless it is published again within this time
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub ttl: Option<Duration>,
    /// Publish only if the resource has this revision, or with 0, only if it does not exist; print the new revision
    #[arg(long, value_name = "REVISION", requires = "value")]
    pub if_revision: Option<u64>,
}

#[derive(Args)]
pub struct Remove {
    #[command(flatten)]
    pub resource: Named,
    /// Remove the resource only if it has this revision
    #[arg(long, value_name = "REVISION")]
    pub if_revision: Option<u64>,
}
