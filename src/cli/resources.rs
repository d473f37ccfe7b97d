//! `list`, `read`, `publish` and `remove`.

use std::{io::BufRead, sync::mpsc};

use serde_json::value::RawValue;
use tidings::wire::tesseron::ResourceList;
use ureq::http::Method;

use crate::{
    Outcome,
    args::{List, Named, Publish, Read, Remove},
    http::{Answer, Server, encode},
    output,
};

/// Values that pile up during one request go into the next, up to this many.
const VALUES_PER_REQUEST: usize = 1024;

fn route(resource: &Named) -> String {
    format!("/resources/{}", encode(&resource.name))
}

fn stale_query(is_stale: bool) -> &'static str {
    if is_stale { "?stale=true" } else { "" }
}

fn condition(if_revision: Option<u64>) -> Option<String> {
    if_revision.map(|revision| format!("ifRevision={revision}"))
}

pub fn list(List { remote, stale }: &List) -> Outcome {
    let listed = Server::new(remote)?.get(&format!("/resources{}", stale_query(*stale)))?;
    let ResourceList { resources } = serde_json::from_str(&listed)?;
    let width = resources.iter().map(|resource| resource.name.chars().count()).max().unwrap_or(0);
    for resource in resources {
        if remote.json {
            output::json(&resource)?
        } else {
            output::line(format!("{:width$}  {}", resource.name, resource.description).trim_end())
        }
    }
    Ok(())
}

pub fn read(Read { resource, revision: wants_revision, stale }: &Read) -> Outcome {
    #[derive(serde::Serialize)]
    struct Reading {
        value: Box<RawValue>,
        revision: Option<u64>,
    }
    let route = route(resource) + stale_query(*stale);
    let Answer { text, revision } = Server::new(&resource.remote)?.exchange(Method::GET, &route, "")?;
    if *wants_revision {
        output::json(&Reading { value: RawValue::from_string(text)?, revision })?;
    } else {
        output::line(&text);
    }
    Ok(())
}

pub fn remove(Remove { resource, if_revision }: &Remove) -> Outcome {
    let route = format!("{}?{}", route(resource), condition(*if_revision).unwrap_or_default());
    Server::new(&resource.remote)?.send(Method::DELETE, &route, "").map(drop)
}

pub fn publish(Publish { resource, value, description, ttl, if_revision }: &Publish) -> Outcome {
    let description = description.as_ref().map(|text| format!("description={}", encode(text)));
    let ttl = ttl.map(|ttl| format!("ttl={}ms", ttl.as_millis()));
    let query = Vec::from_iter(description.into_iter().chain(ttl).chain(condition(*if_revision))).join("&");
    let server = Server::new(&resource.remote)?;
    let route = format!("{}?{query}", route(resource));
    if let Some(value) = value {
        let answer = server.exchange(Method::PUT, &route, value)?;
        if let (Some(_), Some(revision)) = (if_revision, answer.revision) {
            output::line(&revision.to_string());
        }
        return Ok(());
    }
    let (sender, values) = mpsc::sync_channel(VALUES_PER_REQUEST);
    let reading = std::thread::spawn(move || read_values(&sender));
    let mut has_published = false;
    while let Ok(first) = values.recv() {
        has_published = true;
        let lines: String =
            std::iter::once(first).chain(values.try_iter()).take(VALUES_PER_REQUEST).collect();
        server.send(Method::POST, &route, &lines)?;
    }
    reading.join().map_err(|_| "cannot read stdin")??;
    if !has_published {
        output::note("nothing was published: stdin held no value");
    }
    Ok(())
}

/// Sends each value on stdin as one line, however many it took there.
fn read_values(lines: &mpsc::SyncSender<String>) -> Outcome {
    const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
    let mut stdin = std::io::stdin().lock();
    if stdin.fill_buf()?.starts_with(BYTE_ORDER_MARK) {
        stdin.consume(BYTE_ORDER_MARK.len());
    }
    for value in serde_json::Deserializer::from_reader(stdin).into_iter::<Box<RawValue>>() {
        let value = value
            .map_err(|cause| format!("stdin is not JSON: {cause}; the values before that were published"))?;
        lines.send(value.get().replace('\n', " ") + "\n")?;
    }
    Ok(())
}
