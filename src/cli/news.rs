//! `news`.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use serde::Serialize;
use ureq::http::Method;

use crate::{Outcome, TIMED_OUT, args::News, http::Server, output, progress::Progress};

/// The server waits no longer in one call.
const LONGEST_WAIT: Duration = Duration::from_secs(50);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Request<'a> {
    reader: &'a str,
    seen: Vec<PathBuf>,
    include: &'a [String],
    exclude: &'a [String],
    wait_ms: u128,
    max_bytes: Option<usize>,
    peek: bool,
}

pub fn news(News { reader, seen, patterns, wait, peek, max_bytes, remote }: &News) -> Outcome {
    let (server, started, mut was_fresh) = (Server::new(remote)?, Instant::now(), false);
    let mut seen = seen.iter().map(std::path::absolute).collect::<Result<Vec<_>, _>>()?;
    let mut progress = Progress::start(remote);
    loop {
        let left = wait.unwrap_or_default().saturating_sub(started.elapsed());
        let request = Request {
            reader,
            seen: std::mem::take(&mut seen),
            include: &patterns.include,
            exclude: &patterns.exclude,
            wait_ms: left.min(LONGEST_WAIT).as_millis(),
            max_bytes: *max_bytes,
            peek: *peek,
        };
        let mut news: tidings::News =
            serde_json::from_str(&server.send(Method::POST, "/news", &serde_json::to_string(&request)?)?)?;
        progress.take();
        was_fresh |= news.fresh;
        if news.text.is_empty() && left > LONGEST_WAIT {
            continue;
        }
        news.fresh = was_fresh;
        if remote.json {
            output::json(&news)?;
        } else {
            if was_fresh {
                output::note(&format!("the reader {reader} is fresh: it is told what changes from now on"));
            }
            output::lines(&news.text);
        }
        if news.text.is_empty() && wait.is_some() {
            std::process::exit(TIMED_OUT);
        }
        return Ok(());
    }
}
