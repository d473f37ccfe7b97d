//! The manifests that running Tesseron apps leave in `~/.tesseron/instances`. It blocks on the disk.

use std::{collections::BTreeSet, fs};

use rustix::process::{Pid, test_kill_process};
use serde::Deserialize;
use url::{Host, Url};

use crate::common::{json::decode_text, limits::KIB};

const MANIFEST_BYTES: u64 = 64 * KIB as u64;
const LISTED_NAMES: usize = 20;

/// Where an app listens, with the claim code that it asks for, if it mints its own.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct AppEndpoint {
    pub url: Url,
    pub claim_code: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AppManifest {
    app_name: String,
    added_at: Option<f64>,
    pid: Option<i32>,
    transport: AppTransport,
    host_minted_claim: Option<MintedClaim>,
}

#[derive(Deserialize)]
struct AppTransport {
    url: Option<String>,
}

#[derive(Deserialize)]
struct MintedClaim {
    code: String,
}

fn read_manifest(file: &fs::DirEntry) -> Option<AppManifest> {
    let about = file.metadata().ok()?;
    if !about.is_file() || about.len() > MANIFEST_BYTES {
        return None;
    }
    let bytes = fs::read(file.path()).ok()?;
    serde_json::from_str(&decode_text(&bytes)?).ok()
}

/// The port of an app that has ended may be another program's by now.
fn is_running(pid: i32) -> bool {
    pid > 0
        && pid.unsigned_abs() != std::process::id()
        && Pid::from_raw(pid).is_some_and(|pid| test_kill_process(pid) != Err(rustix::io::Errno::SRCH))
}

fn is_on_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

/// The running apps that have a WebSocket on loopback, each with its name, the newest first.
fn running_apps() -> Vec<(String, AppEndpoint)> {
    let Some(home) = std::env::home_dir() else { return Vec::new() };
    let Ok(files) = fs::read_dir(home.join(".tesseron/instances")) else { return Vec::new() };
    let mut manifests: Vec<_> = files.flatten().filter_map(|file| read_manifest(&file)).collect();
    manifests.retain(|manifest| manifest.pid.is_none_or(is_running));
    manifests.sort_by(|one, other| other.added_at.unwrap_or(0.0).total_cmp(&one.added_at.unwrap_or(0.0)));
    let mut apps = Vec::new();
    for AppManifest { app_name, transport, host_minted_claim, .. } in manifests {
        let url = transport.url.and_then(|url| Url::parse(&url).ok());
        if let Some(url) = url.filter(|url| url.scheme() == "ws" && is_on_loopback(url)) {
            apps.push((app_name, AppEndpoint { url, claim_code: host_minted_claim.map(|claim| claim.code) }));
        }
    }
    apps
}

/// If there is none, the error tells which names there are. An SDK may take the name from its program.
pub fn named(name: &str) -> Result<Vec<AppEndpoint>, String> {
    let mut endpoints = Vec::new();
    let mut other_names = BTreeSet::new();
    for (app_name, endpoint) in running_apps() {
        if app_name == name {
            endpoints.push(endpoint);
        } else {
            other_names.insert(format!("{:?}", format!("{app_name:.100}")));
        }
    }
    if !endpoints.is_empty() {
        return Ok(endpoints);
    }
    let found = match Vec::from_iter(other_names.into_iter().take(LISTED_NAMES)).join(", ") {
        names if names.is_empty() => "none was found".to_owned(),
        names => format!("those that were found are named {names}"),
    };
    Err(format!(
        "no running app in ~/.tesseron/instances has that name, and a WebSocket on loopback; {found}"
    ))
}

pub fn at(url: Url) -> AppEndpoint {
    let is_same =
        |other: &Url| is_on_loopback(&url) && other.port() == url.port() && other.path() == url.path();
    let claim_code =
        running_apps().into_iter().find(|(_, app)| is_same(&app.url)).and_then(|(_, app)| app.claim_code);
    AppEndpoint { url, claim_code }
}
