//! Gathers the parts' reports.

use std::{cmp::Reverse, time::Duration};

use serde::Serialize;
use tokio::time::{Instant, timeout, timeout_at};

use crate::{
    apps::Apps,
    limits::{APPS, RESOURCE_LIST_BYTES, RESOURCES},
    protocol::Services,
    report::{AppReport, Broadcast, Moment, ReaderReport, RootReport, Sample, SessionReport},
    resources::store::{Publisher, StoreReport},
};

/// A part that is stuck must not keep the status from saying so.
const PATIENCE: Duration = Duration::from_secs(1);
const MOST_SESSIONS: usize = 200;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub version: &'static str,
    pub now: Moment,
    pub roots: Vec<RootReport>,
    /// News has listed the files, and is reading them for its first baseline.
    pub is_hashing: bool,
    pub limits: Vec<Limit>,
    pub store: StoreReport,
    pub apps: Vec<AppReport>,
    /// Those last heard from come first, as with the readers.
    pub sessions: Sample<SessionReport>,
    /// `None` if news did not answer in time.
    pub readers: Option<Sample<ReaderReport>>,
}

#[derive(Serialize)]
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

async fn sessions(services: &Services) -> Sample<SessionReport> {
    let (sender, mut reports) = tokio::sync::mpsc::unbounded_channel();
    services.sessions.tell(move || Broadcast::Report(sender));
    let (deadline, mut items) = (Instant::now() + PATIENCE, Vec::new());
    while let Ok(Some(report)) = timeout_at(deadline, reports.recv()).await {
        items.push(report);
    }
    items.sort_unstable_by_key(|session| Reverse(session.last_heard));
    // One whose thread is held up is counted, though it cannot be shown.
    let total = items.len().max(services.sessions.len());
    items.truncate(MOST_SESSIONS);
    Sample { total, items }
}

/// `limits` are those that only the HTTP server knows.
pub async fn status(
    services: &Services,
    publisher: &Publisher,
    apps: &Apps,
    mut limits: Vec<Limit>,
) -> Status {
    #[cfg(feature = "news")]
    let news = services.news.report();
    #[cfg(not(feature = "news"))]
    let news = std::future::ready(Some((Sample::EMPTY, false)));
    let (roots, sessions, news) =
        tokio::join!(services.ahp.watches.report(PATIENCE), sessions(services), timeout(PATIENCE, news));
    let (readers, is_hashing) = news.ok().flatten().unzip();
    let (store, apps, (resources, list_bytes)) =
        (publisher.report(), apps.report(), services.resources.size());
    limits.extend([
        Limit::new("resources", resources, RESOURCES),
        Limit::new("bytes of resources' names and descriptions", list_bytes, RESOURCE_LIST_BYTES),
        Limit::new("stored bytes (--max-stored)", store.bytes, store.most_bytes),
        Limit::new("apps", apps.iter().filter(|app| app.absence.is_none()).count(), APPS),
    ]);
    #[cfg(feature = "news")]
    limits
        .extend(readers.as_ref().map(|readers| Limit::new("readers", readers.total, crate::limits::READERS)));
    let kernel_limit = std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").ok();
    limits.extend(kernel_limit.and_then(|limit| limit.trim().parse().ok()).map(|limit| {
        let watched = roots.iter().map(|root| root.watched_folders).sum();
        Limit::new("kernel watches (fs.inotify.max_user_watches)", watched, limit)
    }));
    Status {
        version: env!("CARGO_PKG_VERSION"),
        now: Moment::now(),
        roots,
        is_hashing: is_hashing == Some(true),
        limits,
        store,
        apps,
        sessions,
        readers,
    }
}
