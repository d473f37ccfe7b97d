//! The actor that keeps the log, from a watch on each root and the changes to resources.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use actix::{Actor, ActorContext, AsyncContext, Context, Handler, Message, Supervised};
use futures_util::stream;
use tokio::sync::watch;

use super::{
    log::{Entry, Log},
    page::ChangesPage,
};
use crate::{
    access::Principal,
    common::{json::escaped_length, listeners::Listeners},
    resources::TouchedNames,
    roots::uri,
    supervise::{Kind, Supervisor},
    watch::{ChangeBatch, FileChange, RootFilter, WatchFailure, WatchSubscription},
};

const KEPT_CHANGES: usize = 200_000;
/// What a change takes in a page, beside its URI.
const ITEM_BYTES: usize = 32;
/// Costly filters make pages shorter, and keep nobody else waiting.
const TIME_PER_PAGE: Duration = Duration::from_millis(200);

pub struct JournalActor {
    log: Log,
    /// Tells this log's cursors from those of any other.
    epoch: String,
    roots: Arc<[WatchSubscription]>,
    resource_changes: Listeners<Arc<str>>,
    touched: Option<TouchedNames>,
    end: watch::Sender<u64>,
    supervisor: Supervisor,
}

/// What one caller may see, and has asked for.
pub struct PageQuery {
    pub principal: Principal,
    pub filter: RootFilter,
    pub has_resources: bool,
}

impl PageQuery {
    fn takes(&self, entry: &Entry) -> bool {
        match entry {
            Entry::File(change) => {
                self.principal.may_read(change.path.0, &change.path.1)
                    && self.filter.passes(change.path.0, &change.path.1)
            }
            Entry::Resource(name) => self.has_resources && self.principal.may_follow(name),
        }
    }
}

/// What a root's subscription has given. A failure stops the actor, since its log is then incomplete.
#[derive(Message)]
#[rtype("()")]
pub struct Append {
    pub root: usize,
    pub batch: Result<ChangeBatch, WatchFailure>,
}

#[derive(Message)]
#[rtype("ChangesPage")]
pub struct ReadPage {
    pub wanted: Arc<PageQuery>,
    pub since: Option<String>,
    pub limit: usize,
    /// A larger page is cut down, whatever its limit.
    pub max_bytes: usize,
}

#[derive(Message)]
#[rtype("()")]
pub struct Stop;

/// Says that the inbox of resources' names is no longer empty.
#[derive(Message)]
#[rtype("()")]
struct NamesTouched;

impl JournalActor {
    pub fn new(
        roots: Arc<[WatchSubscription]>,
        resource_changes: Listeners<Arc<str>>,
        end: watch::Sender<u64>,
        supervisor: Supervisor,
    ) -> Self {
        let log = Log::new(KEPT_CHANGES);
        let epoch = uuid::Uuid::new_v4().simple().to_string()[..12].to_owned();
        Self { log, epoch, roots, resource_changes, touched: None, end, supervisor }
    }

    fn append_touched_names(&mut self) {
        for name in self.touched.iter().flat_map(TouchedNames::take) {
            self.log.push(Entry::Resource(name));
        }
        self.announce_end();
    }

    fn announce_end(&self) {
        let end = self.log.end();
        self.end.send_if_modified(|known| std::mem::replace(known, end) != end);
    }

    fn empty_page(&self, position: u64) -> ChangesPage {
        let cursor = format!("{}-{position}", self.epoch);
        let more = position < self.log.end();
        ChangesPage { cursor, changes: Vec::new(), resources: Vec::new(), more, reset: false }
    }

    fn page(&self, wanted: &PageQuery, cursor: &str, limit: usize, max_bytes: usize) -> Option<ChangesPage> {
        let position = cursor.strip_prefix(&self.epoch)?.strip_prefix('-')?.parse().ok()?;
        let started = Instant::now();
        let mut looked = 0;
        let (stretch, end) = self.log.page_of(position, limit, |entry| {
            looked += 1;
            (looked % 16 != 0 || started.elapsed() < TIME_PER_PAGE).then(|| wanted.takes(entry))
        })?;
        let items = stretch.len();
        let changes = stretch.files.into_ordered().into_iter().map(|change| {
            let (root, path) = &change.path;
            FileChange::new(uri::join(&self.roots[*root].watch.descriptor.uri, path), &change)
        });
        let page = ChangesPage {
            changes: changes.collect(),
            resources: stretch.resources.iter().map(|name| name.to_string()).collect(),
            ..self.empty_page(end)
        };
        let texts =
            page.changes.iter().map(|change| &*change.uri).chain(page.resources.iter().map(|name| &**name));
        let bytes: usize = texts.map(|text| escaped_length(text.as_bytes()) + ITEM_BYTES).sum();
        if items > 1 && bytes > max_bytes {
            return self.page(wanted, cursor, (items * max_bytes / bytes * 9 / 10).max(1), max_bytes);
        }
        Some(page)
    }
}

impl Actor for JournalActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        for root in 0..self.roots.len() {
            ctx.add_message_stream(stream::unfold(self.roots.clone(), move |roots| async move {
                let next = roots[root].next_batch(Duration::ZERO, std::future::ready(())).await;
                Some((Append { root, batch: next.map(|(batch, ())| batch) }, roots))
            }));
        }
        // After a restart the inbox is still there, with what it holds.
        if self.touched.is_none() {
            let address = ctx.address();
            self.touched =
                Some(TouchedNames::listen(&self.resource_changes, move || address.do_send(NamesTouched)));
        }
        self.append_touched_names();
    }
}

impl Supervised for JournalActor {}

impl Handler<Append> for JournalActor {
    type Result = ();

    fn handle(&mut self, Append { root, batch }: Append, ctx: &mut Context<Self>) {
        let Ok(mut batch) = batch else { return ctx.stop() };
        self.supervisor.fault_point(Kind::Journal);
        for change in batch.changes.drain(..) {
            self.log.push(Entry::File(change.at((root, change.path.clone()))));
        }
        self.announce_end();
    }
}

impl Handler<NamesTouched> for JournalActor {
    type Result = ();

    fn handle(&mut self, _: NamesTouched, _: &mut Context<Self>) {
        self.append_touched_names();
    }
}

impl Handler<Stop> for JournalActor {
    type Result = ();

    fn handle(&mut self, _: Stop, ctx: &mut Context<Self>) {
        ctx.stop();
    }
}

impl Handler<ReadPage> for JournalActor {
    type Result = actix::MessageResult<ReadPage>;

    fn handle(
        &mut self,
        ReadPage { wanted, since, limit, max_bytes }: ReadPage,
        _: &mut Context<Self>,
    ) -> Self::Result {
        self.append_touched_names();
        let now = self.empty_page(self.log.end());
        actix::MessageResult(match since {
            Some(cursor) => {
                self.page(&wanted, &cursor, limit, max_bytes).unwrap_or(ChangesPage { reset: true, ..now })
            }
            None => now,
        })
    }
}
