//! What the parts of a server say of themselves, for `/status`.

use std::{sync::Arc, time::SystemTime};

use serde::{Serialize, Serializer};

use crate::access::Owner;

/// In JSON, an RFC 3339 time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub SystemTime);

impl Moment {
    pub fn now() -> Self {
        Self(SystemTime::now())
    }
}

impl Serialize for Moment {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(&format_args!("{:.3}", jiff::Timestamp::try_from(self.0).unwrap_or_default()))
    }
}

/// The start of a list that may be long, and its whole length.
#[derive(Default, Serialize)]
pub struct Sample<T> {
    pub total: usize,
    pub items: Vec<T>,
}

impl<T> Sample<T> {
    pub const EMPTY: Self = Self { total: 0, items: Vec::new() };
    /// For the lists within a session or a reader.
    const MOST_NAMES: usize = 20;

    pub fn of<S>(mut all: impl Iterator<Item = S>, show: impl FnMut(S) -> T) -> Self {
        let items = Vec::from_iter(all.by_ref().take(Self::MOST_NAMES).map(show));
        Self { total: items.len() + all.count(), items }
    }
}

/// The `sub` of a scoped token.
pub fn subject(owner: &Owner) -> Option<Arc<str>> {
    if let Owner::Subject(subject) = owner { Some(subject.clone()) } else { None }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RootReport {
    pub path: String,
    pub state: RootState,
    /// Only what some watch covers is counted.
    pub files: usize,
    pub folders: usize,
    pub watched_folders: usize,
    pub polled: Vec<FolderGroup>,
    pub unreadable: Sample<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum RootState {
    Idle,
    Listing,
    Watching,
    Missing,
    /// Its tree did not answer in time, and the counts are unknown.
    Busy,
}

/// Folders that are polled for one reason.
#[derive(Serialize)]
pub struct FolderGroup {
    pub why: Arc<str>,
    pub folders: usize,
    pub first: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AppReport {
    /// Its id, or what `--attach` names while it is away.
    pub name: String,
    /// Why it is not attached.
    pub absence: Option<String>,
    pub last_heard: Option<Moment>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionReport {
    pub client_id: Option<Arc<str>>,
    pub protocol: &'static str,
    pub subject: Option<Arc<str>>,
    pub last_heard: Moment,
    pub resources: Sample<Arc<str>>,
    pub watches: Sample<String>,
    /// What waits for the client to take it.
    pub behind_bytes: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReaderReport {
    pub name: Arc<str>,
    pub subject: Option<Arc<str>>,
    pub last_heard: Moment,
    pub follows: Sample<String>,
    /// Files and resources that it has yet to be told of. Unknown for a scoped reader until it calls.
    pub behind: Option<usize>,
    pub stale: Sample<String>,
    pub last_told: Option<Told>,
    /// The newest first.
    pub blocked: Vec<BlockedCall>,
}

#[derive(Clone, Serialize)]
pub struct Told {
    pub at: Moment,
    pub text: String,
}

#[derive(Clone, Serialize)]
pub struct BlockedCall {
    pub at: Moment,
    pub files: Vec<String>,
    pub omitted: usize,
}

/// What all sessions hear at once.
pub enum Broadcast {
    Shutdown,
    /// Each is to send its report.
    Report(ReportSender),
}

pub type ReportSender = tokio::sync::mpsc::UnboundedSender<SessionReport>;
