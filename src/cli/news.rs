//! `news`.

use std::time::{Duration, Instant};

use tidings::NewsRequest;
use ureq::http::Method;

use crate::{Outcome, TIMED_OUT, args::News, http::Server, output, progress::Progress};

/// The server waits no longer in one call.
const MAX_WAIT: Duration = Duration::from_secs(50);

pub fn news(News { reader, seen, patterns, wait, peek, max_bytes, remote }: &News) -> Outcome {
    let server = Server::new(remote)?;
    let started = Instant::now();
    let mut was_fresh = false;
    let mut seen = seen.iter().map(std::path::absolute).collect::<Result<Vec<_>, _>>()?;
    let mut progress = Progress::start(remote);
    loop {
        let left = wait.unwrap_or_default().saturating_sub(started.elapsed());
        let mut request = NewsRequest::reader(reader).wait(left.min(MAX_WAIT));
        for path in seen.drain(..) {
            request = request.seen(path);
        }
        for pattern in &patterns.include {
            request = request.include(pattern);
        }
        for pattern in &patterns.exclude {
            request = request.exclude(pattern);
        }
        if let Some(bytes) = max_bytes {
            request = request.max_bytes(*bytes);
        }
        if *peek {
            request = request.peek();
        }
        let mut news: tidings::News =
            serde_json::from_str(&server.send(Method::POST, "/news", &serde_json::to_string(&request)?)?)?;
        progress.take();
        was_fresh |= news.fresh;
        if news.text.is_empty() && left > MAX_WAIT {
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
