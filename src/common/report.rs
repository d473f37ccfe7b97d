//! What the parts of a server say of themselves, for `/status`.

use std::{sync::Arc, time::SystemTime};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A number with its noun, as in "1 file" or "2 files".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// In JSON, an RFC 3339 time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp(pub SystemTime);

impl Timestamp {
    /// Its age in words, as in "5 min ago".
    pub fn ago(self) -> String {
        match self.0.elapsed().unwrap_or_default().as_secs() {
            seconds @ ..120 => format!("{seconds} s ago"),
            seconds @ ..7200 => format!("{} min ago", seconds / 60),
            seconds @ ..172_800 => format!("{} h ago", seconds / 3600),
            seconds => format!("{} days ago", seconds / 86_400),
        }
    }

    /// By the system's clock.
    pub fn now() -> Self {
        Self(SystemTime::now())
    }

    /// In whole milliseconds, so that it equals what its JSON is read as.
    #[cfg(feature = "news")]
    pub fn now_as_stored() -> Self {
        let millis = Self::now().since(Self(SystemTime::UNIX_EPOCH)).as_millis();
        Self(SystemTime::UNIX_EPOCH + std::time::Duration::from_millis(millis as u64))
    }

    /// It is zero if `earlier` is not earlier, as after the clock was set back.
    pub fn since(self, earlier: Self) -> std::time::Duration {
        self.0.duration_since(earlier.0).unwrap_or_default()
    }

    /// The time in whole milliseconds, as its JSON has it.
    #[cfg(feature = "news")]
    pub fn as_stored(self) -> Self {
        let nanos = self.0.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().subsec_nanos();
        Self(self.0 - std::time::Duration::from_nanos(u64::from(nanos % 1_000_000)))
    }

    /// Whether so much time has passed since `start`. Also true after the clock was set back, so that no wait is endless.
    #[cfg(feature = "news")]
    pub fn has_passed(self, start: Self, wait: std::time::Duration) -> bool {
        self < start || self.since(start) >= wait
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl std::fmt::Display for Timestamp {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{:.3}", jiff::Timestamp::try_from(self.0).unwrap_or_default())
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let time: jiff::Timestamp = String::deserialize(from)?.parse().map_err(serde::de::Error::custom)?;
        SystemTime::try_from(time).map(Self).map_err(serde::de::Error::custom)
    }
}

impl JsonSchema for Timestamp {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Timestamp".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": "string", "format": "date-time"})
    }
}

/// The start of a list that may be long, and its whole length.
#[derive(Default, Serialize, JsonSchema)]
pub struct Sample<T> {
    pub total: usize,
    pub items: Vec<T>,
}

impl<T> Sample<T> {
    pub const EMPTY: Self = Self { total: 0, items: Vec::new() };
    /// For the lists within a session or a reader.
    const MAX_NAMES: usize = 20;

    pub fn of<S>(mut all: impl Iterator<Item = S>, show: impl FnMut(S) -> T) -> Self {
        let items = Vec::from_iter(all.by_ref().take(Self::MAX_NAMES).map(show));
        Self { total: items.len() + all.count(), items }
    }
}

#[derive(Serialize, JsonSchema)]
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

#[derive(Clone, Copy, PartialEq, Serialize, JsonSchema)]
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
#[derive(Serialize, JsonSchema)]
pub struct FolderGroup {
    pub why: Arc<str>,
    pub folders: usize,
    pub first: String,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AppReport {
    /// Its id, or what `--attach` names while it is away.
    pub name: String,
    /// Why it is not attached.
    pub absence: Option<String>,
    pub last_heard: Option<Timestamp>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SessionReport {
    pub client_id: Option<Arc<str>>,
    pub protocol: &'static str,
    pub subject: Option<Arc<str>>,
    pub last_heard: Timestamp,
    pub resources: Sample<Arc<str>>,
    pub watches: Sample<String>,
    /// What waits for the client to take it.
    pub behind_bytes: usize,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReaderReport {
    pub name: Arc<str>,
    pub subject: Option<Arc<str>>,
    pub last_heard: Timestamp,
    pub started: Timestamp,
    /// When a coding agent said that its session was over.
    pub ended: Option<Timestamp>,
    pub follows: Sample<String>,
    /// Files and resources that it has yet to be told of. Unknown for a scoped reader until it calls.
    pub behind: Option<usize>,
    pub stale: Sample<String>,
    pub last_told: Option<Told>,
    /// The newest first.
    pub blocked: Vec<BlockedCall>,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct Told {
    pub at: Timestamp,
    pub text: String,
}

#[derive(Clone, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BlockedCall {
    pub at: Timestamp,
    /// Its first line, or only its first word where that may hold a secret.
    pub call: Option<String>,
    /// What the agent was told. Only the newest blocked call has it.
    pub reason: Option<String>,
    pub files: Vec<String>,
    pub omitted: usize,
    /// The agent repeated the call, and it went ahead.
    pub is_repeated: bool,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HistoryReport {
    pub uncommitted_files: usize,
    pub bytes: u64,
    pub max_bytes: u64,
    /// The id of the newest entry.
    pub last_entry: Option<u64>,
    /// Uncommitted files that could not be brought back.
    pub not_kept: Sample<NotKeptFile>,
    /// Null if the guard has checked every call of the last 14 days.
    pub unguarded: Option<UnguardedCalls>,
}

/// The calls that went ahead although the guard could not check them.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UnguardedCalls {
    pub count: usize,
    pub last_at: Timestamp,
    pub last_cause: String,
}

#[derive(Serialize, JsonSchema)]
pub struct NotKeptFile {
    pub path: String,
    pub why: String,
}

/// One checkout of a project's repository.
#[derive(Clone, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorktreeReport {
    /// Its folder's name, or its path if another checkout's folder has that name too.
    pub name: String,
    pub path: String,
    pub is_main: bool,
    /// It is the main checkout, or has a live session. Only live checkouts are compared.
    pub is_live: bool,
    /// Null while HEAD is detached, or cannot be read.
    pub branch: Option<String>,
    /// The program of each live session.
    pub agents: Vec<Arc<str>>,
    /// Null unless its server runs, and has looked at every file.
    pub uncommitted_files: Option<usize>,
    pub conflicts: Vec<ConflictReport>,
    /// What may conflict without being listed, each with the reason.
    pub not_compared: Vec<String>,
}

/// A file at which merging two checkouts would stop.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConflictReport {
    /// The other checkout's name.
    pub with: String,
    pub path: String,
    /// In this checkout's version of the file. There are none if the conflict is not about lines.
    pub lines: Vec<LineRange>,
    /// There would be no conflict without the other checkout's uncommitted changes.
    pub is_uncommitted: bool,
}

/// Lines are counted from 1, and `last` is one of them.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LineRange {
    pub first: usize,
    pub last: usize,
}

impl LineRange {
    /// What follows a file's name, such as `, lines 5, 30-32`. It is empty if there are no lines.
    pub fn after_name(ranges: &[Self]) -> String {
        const MAX_NAMED: usize = 3;
        let word = |Self { first, last }: &Self| {
            if first == last { first.to_string() } else { format!("{first}-{last}") }
        };
        let named = Vec::from_iter(ranges.iter().take(MAX_NAMED).map(word)).join(", ");
        match ranges {
            [] => String::new(),
            [only] if only.first == only.last => format!(", line {named}"),
            _ if ranges.len() > MAX_NAMED => format!(", lines {named} and others"),
            _ => format!(", lines {named}"),
        }
    }
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResultReport {
    pub name: Arc<str>,
    /// In words.
    pub outcome: String,
    pub started_at: Timestamp,
    pub has_passed: bool,
    pub is_running: bool,
    pub is_stale: bool,
    /// `tidings run --watch` will run it again.
    pub is_watched: bool,
}

/// What all sessions hear at once.
#[derive(Clone, actix::Message)]
#[rtype("()")]
pub enum Broadcast {
    Shutdown,
    /// This replica hears nothing from NATS, so it cannot keep published values current.
    #[cfg_attr(not(feature = "nats"), expect(dead_code))]
    CutOff,
    /// Each is to send its report.
    Report(ReportSender),
}

pub type ReportSender = tokio::sync::mpsc::UnboundedSender<SessionReport>;
