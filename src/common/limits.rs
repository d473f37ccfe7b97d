//! The limits that a peer can run into. Each refusal names its limit, and the manual lists them.

use std::{ops::RangeInclusive, time::Duration};

pub const KIB: usize = 1024;
pub const MIB: usize = 1024 * KIB;

pub const INBOUND_MESSAGE_BYTES: usize = 4 * MIB;
/// Stock clients drop the connection at 16 MiB.
pub const OUTBOUND_MESSAGE_BYTES: usize = 15 * MIB;
pub const PUBLISHED_VALUE_BYTES: usize = 8 * MIB;
pub const JSON_NESTING: usize = 100;
/// Objects and arrays in an action's input. Parsed, each takes some hundred times its text.
pub const INPUT_CONTAINERS: usize = 100_000;

pub const RESOURCES: usize = 10_000;
/// Their names and descriptions as JSON, so that a list always fits in a message.
pub const RESOURCE_LIST_BYTES: usize = 8 * MIB;
/// Names of resources and actions, and the ids that clients choose.
pub const NAME_BYTES: usize = 1024;

/// With this much in flight a session is busy, and further requests queue.
pub const REQUESTS_IN_FLIGHT: usize = 1024;
pub const REQUEST_BYTES_IN_FLIGHT: usize = 16 * MIB;
/// With this much queued, its socket is not read.
pub const QUEUED_REQUESTS: usize = 1024;
pub const QUEUED_REQUEST_BYTES: usize = 4 * MIB;
/// The bodies that publishers are sending, and the values that wait for the store.
pub const UPLOAD_BYTES: usize = 64 * MIB;

pub const SESSION_SUBSCRIPTIONS: usize = 10_000;
pub const SESSION_PATTERNS: usize = 100;
/// The names that a session's patterns match, all together.
pub const SESSION_MATCHED_NAMES: usize = 20_000;
pub const SESSION_WATCHES: usize = 1024;
pub const SESSION_INVOCATIONS: usize = 256;
pub const WATCH_PATTERNS: usize = 1024;
pub const PATTERN_BYTES: usize = 4 * KIB;
/// The patterns of all of a session's watches together.
pub const SESSION_PATTERN_BYTES: usize = 4 * MIB;
/// Matching takes time in proportion to these.
pub const WATCH_WILDCARDS: usize = 16_384;
/// The changes that a session's watches hold unsent, beside the one that holds most.
pub const SESSION_UNSENT_CHANGE_BYTES: usize = 64 * MIB;
/// The longest path that the kernel takes, with every byte escaped, and some to spare.
pub const URI_BYTES: usize = 16 * KIB;

/// A session further behind than this skips to the newest value.
pub const LAG_BYTES: usize = 8 * MIB;
/// With this much of its replies unsent, a session's requests and further replies wait.
pub const WAITING_REPLY_BYTES: usize = 16 * MIB;
/// Only what cannot wait, such as pongs, gets a session this far. It is then closed.
pub const UNSENT_REPLY_BYTES: usize = 32 * MIB;

/// The defaults of `--max-stored` and `--max-unsent`.
pub const STORED_BYTES: usize = 512 * MIB;
/// Each is tried for each change that a caller may be told.
pub const TOKEN_GRANTS: usize = 256;
pub const TTLS: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_secs(365 * 24 * 3600);
pub const APPS: usize = 256;
/// An app's resources, and its actions.
pub const APP_NAMES: usize = 1000;
pub const APP_ACTION_BYTES: usize = MIB;
pub const ALL_APPS_ACTION_BYTES: usize = 8 * MIB;
pub const APP_CALLS: usize = 10_000;
pub const APP_UNSENT_BYTES: usize = 16 * MIB;
/// A progress message, or a question.
pub const APP_REMARK_BYTES: usize = 16 * KIB;
pub const WRITTEN_FILE_BYTES: u64 = 1024 * MIB as u64;
pub const ALL_UNSENT_BYTES: usize = 256 * MIB;

#[cfg(feature = "news")]
pub use news::*;

#[cfg(feature = "news")]
mod news {
    use super::{Duration, KIB, MIB};

    pub const READERS: usize = 10_000;
    pub const READERS_PER_SUBJECT: usize = 1000;
    pub const READER_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);
    /// A coding agent's session is live for so long after its last step, unless it ends.
    pub const LIVE_SESSION_TIME: Duration = Duration::from_secs(3600);
    pub const SEEN_FILES: usize = 10_000;
    /// What an agent has read or made, and what has blocked it, each.
    pub const GUARDED_FILES: usize = 100_000;
    pub const UNFINISHED_CALLS: usize = 32;
    pub const MAX_FILES_PER_CALL: usize = 1000;
    /// Old versions, and paths that readers know differently, over all readers.
    pub const KEPT_VERSIONS: usize = 2_000_000;
    pub const KEPT_TEXT_BYTES: usize = 256 * MIB;
    /// A larger file is compared by its stamp.
    pub const HASHED_FILE_BYTES: u64 = 16 * MIB as u64;
    pub const DIFFED_FILE_BYTES: u64 = 256 * KIB as u64;

    pub const RESULTS: usize = 256;
    /// The ignored files that a run's includes name. Each is looked at once a second.
    pub const IGNORED_FILES_PER_RESULT: usize = 100;
    /// A run's command and patterns.
    pub const RUN_DESCRIPTION_BYTES: usize = 64 * KIB;

    pub const HISTORY_FILE_BYTES: u64 = 16 * MIB as u64;
    pub const HISTORY_BYTES: u64 = 1024 * MIB as u64;
    pub const HISTORY_LIFETIME: Duration = Duration::from_secs(14 * 24 * 3600);
    /// Changed files, over all entries.
    pub const HISTORY_CHANGES: usize = 200_000;
}

pub const READER_TIMEOUT: Duration = Duration::from_secs(60);
pub const APP_SCHEMA_DEPTH: usize = 100;
