//! One line on a terminal, while a command waits for a large tree to be listed.

use std::{
    io::{IsTerminal, Write},
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    time::Duration,
};

use parking_lot::Mutex;
use serde::Deserialize;

use crate::{args::Remote, http::Server};

const QUIET_START: Duration = Duration::from_secs(1);
const INTERVAL: Duration = Duration::from_millis(200);
const CLEAR_LINE: &str = "\r\x1b[K";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ServerProgress {
    roots: Vec<RootProgress>,
    is_hashing: bool,
}

#[derive(Deserialize)]
struct RootProgress {
    state: ProgressState,
    files: usize,
    folders: usize,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
enum ProgressState {
    Listing,
    Busy,
    #[serde(other)]
    Settled,
}

/// `None` if the wait is for something else.
fn describe(server: &Server) -> Option<String> {
    let ServerProgress { roots, is_hashing } = serde_json::from_str(&server.get("/status").ok()?).ok()?;
    let (files, folders) = roots.iter().fold((0, 0), |sum, root| (sum.0 + root.files, sum.1 + root.folders));
    match roots.iter().map(|root| &root.state).find(|state| **state != ProgressState::Settled) {
        Some(ProgressState::Listing) => Some(format!("listing: {files} files in {folders} folders so far")),
        Some(_) => Some("listing: the disk is slow to answer".into()),
        None => is_hashing.then(|| format!("reading {files} files for the first baseline")),
    }
}

#[derive(PartialEq)]
enum ProgressLine {
    Blank,
    Shown,
    Over,
}

/// Takes its line away when dropped.
pub struct Progress {
    line: Arc<Mutex<ProgressLine>>,
    _stop: mpsc::Sender<()>,
}

impl Progress {
    pub fn start(remote: &Remote) -> Option<Self> {
        let server = std::io::stderr().is_terminal().then(|| Server::new(remote))?.ok()?;
        let line = Arc::new(Mutex::new(ProgressLine::Blank));
        let (_stop, stopped) = mpsc::channel();
        let shown = line.clone();
        let mut pause = QUIET_START;
        std::thread::spawn(move || {
            while stopped.recv_timeout(std::mem::replace(&mut pause, INTERVAL))
                == Err(RecvTimeoutError::Timeout)
            {
                let text = describe(&server);
                let mut line = shown.lock();
                if *line == ProgressLine::Shown || (*line == ProgressLine::Blank && text.is_some()) {
                    let _ = write!(std::io::stderr(), "{CLEAR_LINE}{}", text.as_deref().unwrap_or_default());
                    *line = ProgressLine::Shown;
                }
                if text.is_none() {
                    return;
                }
            }
        });
        Some(Self { line, _stop })
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if std::mem::replace(&mut *self.line.lock(), ProgressLine::Over) == ProgressLine::Shown {
            let _ = write!(std::io::stderr(), "{CLEAR_LINE}");
        }
    }
}
