//! What is refused before anything starts.

use std::{
    net::{SocketAddr, ToSocketAddrs},
    path::Path,
    time::Duration,
};

use indexmap::IndexMap;
use rustix::process::{Resource::Nofile, Rlimit, getrlimit, setrlimit};

use super::{Error, ErrorKind, options::Options};
use crate::{
    Action, Polling, Resource,
    actions::Compiled,
    common::limits::{NAME_BYTES, RESOURCE_LIST_BYTES, RESOURCES},
    http::origin_text,
    resources::store::{Location, StoreOptions},
    roots::Roots,
    watch::Filter,
    wire::tesseron::is_valid_app_id,
};

/// MCP lists actions among its tools, beside these.
const BUILT_IN_TOOLS: [&str; 3] = ["changes_since", "list_resources", "read_resource"];
const DEFAULT_SESSIONS: usize = 20_000;
const MAX_WORKERS: usize = 512;
const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);

pub fn name(name: &str) -> Result<(), Error> {
    if name.is_empty() || name.len() > NAME_BYTES {
        return Err(Error::invalid(format!("a name is empty, or over the limit of {NAME_BYTES} bytes")));
    }
    Ok(())
}

pub fn add_resource(options: &mut Options, resource: Resource) -> Result<(), Error> {
    name(&resource.descriptor.name)?;
    options.list_bytes += resource.descriptor.bytes();
    if options.resources.len() >= RESOURCES || options.list_bytes > RESOURCE_LIST_BYTES {
        options.list_bytes -= resource.descriptor.bytes();
        return Err(Error::too_many_resources());
    }
    insert_new(&mut options.resources, "resource", resource.descriptor.name.to_string(), resource)
}

pub fn insert_new<T>(
    registered: &mut IndexMap<String, T>,
    kind: &str,
    name: String,
    item: T,
) -> Result<(), Error> {
    if registered.contains_key(&name) {
        return Err(Error::new(
            ErrorKind::DuplicateName,
            format!("the {kind} {name:?} is registered twice; give each its own name"),
        ));
    }
    registered.insert(name, item);
    Ok(())
}

pub fn action(action: Action) -> Result<Compiled, Error> {
    let label = action.name.clone();
    name(&label)?;
    if BUILT_IN_TOOLS.contains(&&*label) {
        return Err(Error::invalid(format!(
            "the action {label:?} has the name of a built-in MCP tool; give it another"
        )));
    }
    action
        .compile()
        .map_err(|cause| Error::invalid(format!("the input schema of {label:?} cannot be used: {cause}")))
}

pub fn address(address: impl ToSocketAddrs, has_token: bool) -> Result<SocketAddr, Error> {
    let unusable = |cause: &dyn std::fmt::Display| {
        Error::new(
            ErrorKind::Listen,
            format!("cannot use the address to listen on: {cause}; write it as HOST:PORT"),
        )
    };
    let resolved = address
        .to_socket_addrs()
        .map_err(|cause| unusable(&cause).caused_by(cause))?
        .min_by_key(SocketAddr::is_ipv6);
    let address = resolved.ok_or_else(|| unusable(&"it names nothing"))?;
    if !has_token && !address.ip().to_canonical().is_loopback() {
        return Err(Error::invalid(format!(
            "cannot listen on {address} without a token, because it is not loopback; set --token, --token-file, --signing-key-file or --jwks-file"
        )));
    }
    Ok(address)
}

pub fn options(options: &Options) -> Result<(), Error> {
    let require = |holds: bool, otherwise: &str| holds.then_some(()).ok_or_else(|| Error::invalid(otherwise));
    let is_sane = |duration| (Duration::from_millis(1)..=MAX_DURATION).contains(&duration);
    let bad_id = format!(
        "the app id {:?} must match ^[a-z][a-z0-9_]*$, and be none of tesseron, mcp and system",
        options.id
    );
    require(is_valid_app_id(&options.id), &bad_id)?;
    require((1..=MAX_WORKERS).contains(&options.workers), "--workers must be from 1 to 512")?;
    require(options.max_sessions != Some(0), "--max-sessions must be at least 1")?;
    require((1..=100).contains(&options.max_share), "--max-share must be from 1 to 100")?;
    require(is_sane(options.stall_timeout), "--stall-timeout must be from 1ms to a year")?;
    require(
        !matches!(options.polling, Polling::Every(interval) if !is_sane(interval)),
        "--poll must be from 1ms to a year",
    )?;
    require(options.stores.len() <= 1, "--data and --nats cannot be used together; choose one store")?;
    Filter::new(&[], &options.journal_excludes)
        .map(drop)
        .map_err(|cause| Error::invalid(format!("--journal-exclude: {cause}")))
}

pub fn store(options: &Options, roots: &Roots) -> Result<StoreOptions, Error> {
    let location = options.stores.first().cloned().unwrap_or(Location::Memory);
    if let Location::Disk(folder) = &location {
        outside_roots("data folder (--data)", folder, roots)?;
    }
    Ok(StoreOptions {
        location,
        #[cfg(feature = "nats")]
        nats_credentials: options
            .nats_credentials
            .as_ref()
            .map(|file| nats_credentials(file, roots))
            .transpose()?,
        max_bytes: options.max_stored,
    })
}

#[cfg(feature = "nats")]
fn nats_credentials(file: &Path, roots: &Roots) -> Result<String, Error> {
    outside_roots("credentials file", file, roots)?;
    let content = read_file("credentials file", file, "--nats-creds")?;
    Ok(crate::common::json::decode_text(&content).unwrap_or_default().trim().to_owned())
}

pub fn outside_roots(what: &str, path: &Path, roots: &Roots) -> Result<(), Error> {
    roots.keep_out(path).map_err(|root| {
        Error::invalid(format!(
            "the {what} {path:?} is inside the root {root:?}, where agents could read it; move it outside"
        ))
    })
}

pub fn origins(options: &Options) -> Result<Vec<String>, Error> {
    let origins = options.origins.iter().map(|origin| {
        let parsed = url::Url::parse(origin).ok().and_then(|url| origin_text(&url));
        parsed.ok_or_else(|| {
            Error::invalid(format!(
                "--allow-origin {origin:?} is not an origin; write it as https://HOST[:PORT]"
            ))
        })
    });
    origins.collect()
}

pub fn read_file(noun: &str, file: &Path, option: &str) -> Result<Vec<u8>, Error> {
    std::fs::read(file).map_err(|cause| {
        Error::new(ErrorKind::Io, format!("cannot read the {noun} {file:?}: {cause}; check {option}"))
            .caused_by(cause)
    })
}

/// Raises the limit on descriptors, and returns how many sessions fit under it, and how many
/// connections with them.
pub fn fit_sessions(wanted: Option<usize>, workers: usize) -> (usize, usize) {
    let wanted = wanted.unwrap_or(DEFAULT_SESSIONS);
    let limit = getrlimit(Nofile);
    let _ = setrlimit(Nofile, Rlimit { current: limit.maximum, ..limit });
    let descriptors = getrlimit(Nofile).current.map_or(usize::MAX, |limit| limit as usize);
    // The rest are for scans, file reads, HTTP requests and the runtime.
    let fitting = descriptors.saturating_sub(64 + 16 * workers).max(1);
    (wanted.min(fitting), wanted.saturating_mul(2).saturating_add(1024).min(fitting))
}

/// Warns if fewer sessions fit than the user asked for. The default is more than many machines allow, so it gets no warning.
///
/// The warning comes after every check that can refuse a start, so that a refusal stays one line.
pub fn warn_if_capped(wanted: Option<usize>, fitting: usize) {
    if wanted.is_some_and(|wanted| fitting < wanted) {
        let descriptors = getrlimit(Nofile).current.unwrap_or_default();
        tracing::warn!(
            "the limit of {descriptors} open files caps --max-sessions at {fitting}; raise it with ulimit -n"
        );
    }
}
