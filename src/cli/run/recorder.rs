//! Tells the server about runs.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::sleep,
    time::{Duration, Instant},
};

use serde::{Serialize, de::DeserializeOwned};
use tidings::wire::results::{BeginRun, EndRun, Heartbeat, HeartbeatAnswer, RunBegun, RunEnded, RunId};
use ureq::http::Method;

use crate::{
    Outcome,
    args::Run,
    http::{Server, encode, is_passing},
    output,
};

const RETRY: Duration = Duration::from_millis(250);
/// A server that is restarting gets this long to come back for the end of a run.
const TIME_TO_RETURN: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Recorder(pub Arc<Run>);

/// Heartbeats are sent until this is dropped.
pub struct Heartbeats(Arc<AtomicBool>);

impl Drop for Heartbeats {
    fn drop(&mut self) {
        self.0.store(false, Ordering::Relaxed);
    }
}

impl Recorder {
    /// It finds the server anew each time, since a project's own comes back on another port.
    fn call<T: DeserializeOwned>(&self, method: Method, body: &impl Serialize) -> Outcome<T> {
        let route = format!("/runs/{}", encode(&self.0.resource.name));
        let answer =
            Server::new(&self.0.resource.remote)?.send(method, &route, &serde_json::to_string(body)?)?;
        Ok(serde_json::from_str(&answer)?)
    }

    pub fn begin(&self) -> Outcome<RunId> {
        let Run { command, patterns, watch, .. } = &*self.0;
        let begin = BeginRun {
            command: command.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
            include: patterns.include.clone(),
            exclude: patterns.exclude.clone(),
            is_watching: *watch,
        };
        Ok(self.call::<RunBegun>(Method::POST, &begin)?.run)
    }

    pub fn end(&self, end: &EndRun) -> Outcome<RunEnded> {
        let began = Instant::now();
        loop {
            match self.call(Method::PUT, end) {
                Err(cause) if is_passing(&cause) && began.elapsed() < TIME_TO_RETURN => sleep(RETRY),
                outcome => return outcome,
            }
        }
    }

    /// Says that this run goes on. `on_stale` is called each second once the run is sure to end stale.
    pub fn keep_alive(&self, run: RunId, on_stale: impl Fn() + Send + 'static) -> Heartbeats {
        let is_wanted = Arc::new(AtomicBool::new(true));
        let heartbeats = Heartbeats(is_wanted.clone());
        let recorder = self.clone();
        let beat = Heartbeat { run: Some(run), is_watching: self.0.watch };
        std::thread::spawn(move || {
            while is_wanted.load(Ordering::Relaxed) {
                match recorder.call(Method::PATCH, &beat) {
                    Ok(HeartbeatAnswer { is_due: true }) => on_stale(),
                    Ok(_) => {}
                    Err(_) => sleep(RETRY),
                }
            }
        });
        heartbeats
    }

    /// Blocks until the next run is due. It outlasts the server's absence, and ends with a refusal.
    pub fn wait_until_due(&self) -> Outcome {
        let mut is_away = false;
        loop {
            match self.call(Method::PATCH, &Heartbeat { run: None, is_watching: true }) {
                Ok(HeartbeatAnswer { is_due: true }) => return Ok(()),
                Ok(_) => is_away = false,
                Err(cause) if is_passing(&cause) => {
                    if !std::mem::replace(&mut is_away, true) {
                        output::note(&format!("tidings: waiting for the server: {cause}"));
                    }
                    sleep(RETRY);
                }
                Err(refusal) => return Err(refusal),
            }
        }
    }
}
