//! Gathers the parts' reports.

use std::{cmp::Reverse, time::Duration};

use serde::Serialize;
use tokio::time::{Instant, timeout_at};

use crate::{
    apps::Apps,
    common::{
        limits::{APPS, RESOURCE_LIST_BYTES, RESOURCES},
        report::{
            AppReport, Broadcast, HistoryReport, ReaderReport, ResultReport, RootReport, Sample,
            SessionReport, Timestamp, WorktreeReport,
        },
    },
    core::Core,
    resources::store::StoreReport,
};

/// A part that is stuck must not keep the status from saying so.
const TIMEOUT: Duration = Duration::from_secs(1);
const MAX_SESSIONS: usize = 200;

#[derive(Serialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub version: &'static str,
    pub now: Timestamp,
    /// What readers were last told, and their blocked calls, are known only since then.
    pub started: Timestamp,
    /// This is a project's own server, which commands reach with `-p`.
    pub is_of_project: bool,
    pub roots: Vec<RootReport>,
    /// News has listed the files, and is reading them for its first baseline.
    pub is_hashing: bool,
    /// What is wrong, each as a sentence.
    pub troubles: Vec<String>,
    /// `None` unless this is a project's own server, and its history has answered in time.
    pub history: Option<HistoryReport>,
    /// The checkouts of the project's repository, if it has several. `None` if they were not listed in time.
    pub worktrees: Option<Vec<WorktreeReport>>,
    pub limits: Vec<Limit>,
    pub store: StoreReport,
    pub apps: Vec<AppReport>,
    pub results: Vec<ResultReport>,
    /// Those last heard from come first, as with the readers.
    pub sessions: Sample<SessionReport>,
    /// `None` if news did not answer in time.
    pub readers: Option<Sample<ReaderReport>>,
}

#[derive(Serialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Limit {
    pub name: &'static str,
    pub used: usize,
    pub limit: usize,
    pub is_near: bool,
}

impl Limit {
    pub fn new(name: &'static str, used: usize, limit: usize) -> Self {
        Self { name, used, limit, is_near: used > 0 && used >= limit - limit / 5 }
    }
}

async fn sessions(core: &Core) -> Sample<SessionReport> {
    let (sender, mut reports) = tokio::sync::mpsc::unbounded_channel();
    core.sessions.tell(move || Broadcast::Report(sender));
    let deadline = Instant::now() + TIMEOUT;
    let mut items = Vec::new();
    while let Ok(Some(report)) = timeout_at(deadline, reports.recv()).await {
        items.push(report);
    }
    items.sort_unstable_by_key(|session| Reverse(session.last_heard));
    // One whose thread is held up is counted, though it cannot be shown.
    let total = items.len().max(core.sessions.len());
    items.truncate(MAX_SESSIONS);
    Sample { total, items }
}

/// What news and the history say of themselves.
#[derive(Default)]
struct OfNews {
    readers: Option<Sample<ReaderReport>>,
    is_hashing: bool,
    history: Option<HistoryReport>,
    troubles: Vec<String>,
    results: Vec<ResultReport>,
    is_of_project: bool,
}

#[cfg(feature = "news")]
async fn of_news(core: &Core) -> OfNews {
    let history = async { core.hooks.as_ref()?.work.status().await.ok() };
    let (news, history) = tokio::join!(
        tokio::time::timeout(TIMEOUT, core.news.report()),
        tokio::time::timeout(TIMEOUT, history)
    );
    let mut all =
        OfNews { results: core.results.report(), is_of_project: core.hooks.is_some(), ..OfNews::default() };
    if let Ok(Some(report)) = news {
        all.readers = Some(report.readers);
        all.is_hashing = report.is_hashing;
        all.troubles.extend(report.failure.map(|cause| format!("readers cannot be stored: {cause}")));
    }
    if let Ok(Some((report, troubles))) = history {
        all.history = Some(report);
        all.troubles.extend(troubles);
    }
    all
}

#[cfg(not(feature = "news"))]
async fn of_news(_: &Core) -> OfNews {
    OfNews { readers: Some(Sample::EMPTY), ..OfNews::default() }
}

#[cfg(feature = "news")]
async fn worktrees(core: &Core) -> Option<Vec<WorktreeReport>> {
    let Some(hooks) = &core.hooks else { return Some(Vec::new()) };
    tokio::time::timeout(TIMEOUT, hooks.worktrees.report()).await.ok()?
}

#[cfg(not(feature = "news"))]
async fn worktrees(_: &Core) -> Option<Vec<WorktreeReport>> {
    Some(Vec::new())
}

/// `limits` are those that only the HTTP server knows.
pub async fn status(core: &Core, apps: &Apps, mut limits: Vec<Limit>) -> Status {
    let (roots, sessions, news, worktrees) =
        tokio::join!(core.watches.report(TIMEOUT), sessions(core), of_news(core), worktrees(core));
    let OfNews { readers, is_hashing, history, troubles, results, is_of_project } = news;
    let store = core.publisher.report();
    let apps = apps.report();
    let (resources, list_bytes) = core.resources.size();
    limits.extend([
        Limit::new("resources", resources, RESOURCES),
        Limit::new("bytes of resources' names and descriptions", list_bytes, RESOURCE_LIST_BYTES),
        Limit::new("stored bytes (--max-stored)", store.bytes, store.max_bytes),
        Limit::new("apps", apps.iter().filter(|app| app.absence.is_none()).count(), APPS),
    ]);
    #[cfg(feature = "news")]
    limits.extend(
        readers.as_ref().map(|readers| Limit::new("readers", readers.total, crate::common::limits::READERS)),
    );
    let kernel_limit = std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").ok();
    limits.extend(kernel_limit.and_then(|limit| limit.trim().parse().ok()).map(|limit| {
        let watched = roots.iter().map(|root| root.watched_folders).sum();
        Limit::new("kernel watches (fs.inotify.max_user_watches)", watched, limit)
    }));
    Status {
        version: env!("CARGO_PKG_VERSION"),
        now: Timestamp::now(),
        started: core.started,
        is_of_project,
        results,
        roots,
        is_hashing,
        troubles,
        history,
        worktrees,
        limits,
        store,
        apps,
        sessions,
        readers,
    }
}
