//! The limits that a peer can run into. Each refusal names its limit, and the manual lists them.

use std::time::Duration;

pub const KIB: usize = 1024;
pub const MIB: usize = 1024 * KIB;

pub const INBOUND_MESSAGE_BYTES: usize = 4 * MIB;
/// Stock clients drop the connection at 16 MiB.
pub const OUTBOUND_MESSAGE_BYTES: usize = 15 * MIB;
pub const PUBLISHED_VALUE_BYTES: usize = 8 * MIB;
pub const JSON_NESTING: usize = 100;

pub const RESOURCES: usize = 10_000;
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
pub const SESSION_WATCHES: usize = 1024;
pub const SESSION_INVOCATIONS: usize = 256;
pub const WATCH_PATTERNS: usize = 1024;
pub const PATTERN_BYTES: usize = 4 * KIB;
/// The patterns of all of a session's watches together.
pub const SESSION_PATTERN_BYTES: usize = 4 * MIB;
/// The longest path that the kernel takes, with every byte escaped, and some to spare.
pub const WATCH_URI_BYTES: usize = 16 * KIB;

/// A session further behind than this skips to the newest value.
pub const LAG_BYTES: usize = 8 * MIB;
/// A session with more replies unsent than this is closed.
pub const UNSENT_REPLY_BYTES: usize = 32 * MIB;

pub const READER_TIMEOUT: Duration = Duration::from_secs(60);
