//! `wait`.

use std::time::{Duration, Instant};

use tidings::wire::results::{Awaited, RunState};

use crate::{
    Outcome, TIMED_OUT,
    args::Wait,
    http::{Server, encode, is_passing},
    output,
};

/// The server waits no longer in one call.
const MAX_WAIT: Duration = Duration::from_secs(50);
const RETRY: Duration = Duration::from_millis(250);
/// A server that goes away during the wait gets this many tries to come back.
const RETRIES: u32 = 20;

const FAILED: i32 = 1;
const CANNOT_ASK: i32 = 2;
const STALE: i32 = 3;

pub fn wait(options: &Wait) -> ! {
    let code = await_result(options).and_then(|awaited| show(options, &awaited));
    std::process::exit(code.unwrap_or_else(|cause| {
        output::note(&format!("error: {cause}"));
        CANNOT_ASK
    }))
}

fn await_result(Wait { resource, timeout }: &Wait) -> Outcome<Awaited> {
    let started = Instant::now();
    let ask = |longest: Duration| -> Outcome<Awaited> {
        let route = format!("/results/{}?waitMs={}", encode(&resource.name), longest.as_millis());
        Ok(serde_json::from_str(&Server::new(&resource.remote)?.get(&route)?)?)
    };
    // A server that is not there at the start is an error at once.
    let mut awaited = ask(Duration::ZERO)?;
    let mut failures = 0;
    loop {
        let left = timeout.map_or(MAX_WAIT, |timeout| timeout.saturating_sub(started.elapsed()));
        if awaited.is_settled || left.is_zero() {
            return Ok(awaited);
        }
        match ask(left.min(MAX_WAIT)) {
            Ok(answer) => {
                awaited = answer;
                failures = 0;
            }
            Err(cause) if is_passing(&cause) && failures < RETRIES => {
                failures += 1;
                std::thread::sleep(RETRY);
            }
            Err(cause) => return Err(cause),
        }
    }
}

/// Returns the exit code.
fn show(Wait { resource, .. }: &Wait, Awaited { is_settled, result }: &Awaited) -> Outcome<i32> {
    let line = format!("{} {}", resource.name, result.outcome());
    let (line, code) = match (result.state, result.staleness(usize::MAX, str::to_owned)) {
        (RunState::Running, _) => (line, TIMED_OUT),
        _ if !is_settled => (format!("{} is about to run again", resource.name), TIMED_OUT),
        (_, Some(staleness)) => (format!("{line}, but {staleness}, and nothing will run it again"), STALE),
        (RunState::Passed, None) => (line, 0),
        (_, None) => (line, FAILED),
    };
    if resource.remote.json {
        output::json(result)?;
    } else {
        output::line(&line);
        if *is_settled && result.state == RunState::Failed {
            output::lines(&result.output.replace("\r\n", "\n"));
        }
    }
    Ok(code)
}
