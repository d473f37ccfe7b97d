//! The actor that keeps the log, from a watch on each root and the changes to resources.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use actix::{Actor, AsyncContext, Context, Handler, Message, Supervised};
use indexmap::IndexSet;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{
    ChangesPage,
    log::{Entry, Log},
};
use crate::{
    access::Principal,
    delivery::{Audience, Listening},
    json::escaped_length,
    roots::uri,
    supervise::{Kind, Supervisor},
    watch::{FileChange, Membership, Nudge, RootFilter},
};

const KEPT_CHANGES: usize = 200_000;
/// What a change takes in a page, beside its URI.
const ITEM_BYTES: usize = 32;
/// Costly filters make pages shorter, and keep nobody else waiting.
const TIME_A_PAGE: Duration = Duration::from_millis(200);

pub struct Keeper {
    log: Log,
    /// Tells this log's cursors from those of any other.
    epoch: String,
    roots: Vec<Membership>,
    /// Names pile up here rather than in the mailbox, where a busy publisher would flood it.
    touched: Arc<Mutex<IndexSet<Arc<str>>>>,
    resource_changes: Audience<Arc<str>>,
    listening: Option<Listening<Arc<str>>>,
    end: watch::Sender<u64>,
    supervisor: Supervisor,
}

/// What one caller may see, and has asked for.
pub struct Wanted {
    pub principal: Principal,
    pub filter: RootFilter,
    pub has_resources: bool,
}

impl Wanted {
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

/// Answers `None` once a watch has failed, after which the log is incomplete.
#[derive(Message)]
#[rtype("Option<ChangesPage>")]
pub struct Read {
    pub wanted: Arc<Wanted>,
    pub since: Option<String>,
    pub limit: usize,
    /// A larger page is cut down, whatever its limit.
    pub most_bytes: usize,
}

#[derive(Message)]
#[rtype("()")]
pub struct Stop;

impl Keeper {
    pub fn new(
        roots: Vec<Membership>,
        resource_changes: Audience<Arc<str>>,
        end: watch::Sender<u64>,
        supervisor: Supervisor,
    ) -> Self {
        let (log, epoch) =
            (Log::new(KEPT_CHANGES), uuid::Uuid::new_v4().simple().to_string()[..12].to_owned());
        Self {
            log,
            epoch,
            roots,
            touched: Arc::default(),
            resource_changes,
            listening: None,
            end,
            supervisor,
        }
    }

    fn collect(&mut self) {
        for (root, membership) in self.roots.iter().enumerate() {
            for change in membership.seat.take(std::mem::take).unwrap_or_default() {
                self.log.push(Entry::File(change.at((root, change.path.clone()))));
            }
        }
        let touched = std::mem::take(&mut *self.touched.lock());
        touched.into_iter().for_each(|name| self.log.push(Entry::Resource(name)));
        let end = self.log.end();
        self.end.send_if_modified(|known| std::mem::replace(known, end) != end || self.has_failed());
    }

    fn has_failed(&self) -> bool {
        self.roots.iter().any(|membership| membership.seat.has_failed())
    }

    fn empty_page(&self, position: u64) -> ChangesPage {
        let (cursor, more) = (format!("{}-{position}", self.epoch), position < self.log.end());
        ChangesPage { cursor, changes: Vec::new(), resources: Vec::new(), more, reset: false }
    }

    fn page(&self, wanted: &Wanted, cursor: &str, limit: usize, most_bytes: usize) -> Option<ChangesPage> {
        let position = cursor.strip_prefix(&self.epoch)?.strip_prefix('-')?.parse().ok()?;
        let (started, mut looked) = (Instant::now(), 0);
        let (stretch, end) = self.log.page_of(position, limit, |entry| {
            looked += 1;
            (looked % 16 != 0 || started.elapsed() < TIME_A_PAGE).then(|| wanted.takes(entry))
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
        if items > 1 && bytes > most_bytes {
            return self.page(wanted, cursor, (items * most_bytes / bytes * 9 / 10).max(1), most_bytes);
        }
        Some(page)
    }
}

impl Actor for Keeper {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        for membership in &self.roots {
            let keeper = ctx.address();
            membership.seat.attend(move || keeper.do_send(Nudge));
        }
        let (touched, keeper) = (self.touched.clone(), ctx.address());
        self.listening = Some(self.resource_changes.listen(move |name| {
            let mut touched = touched.lock();
            if touched.insert(name.clone()) && touched.len() == 1 {
                keeper.do_send(Nudge);
            }
        }));
        ctx.notify(Nudge);
    }
}

impl Supervised for Keeper {}

impl Handler<Nudge> for Keeper {
    type Result = ();

    fn handle(&mut self, _: Nudge, _: &mut Context<Self>) {
        self.supervisor.fault_point(Kind::Journal);
        self.collect();
    }
}

impl Handler<Stop> for Keeper {
    type Result = ();

    fn handle(&mut self, _: Stop, ctx: &mut Context<Self>) {
        actix::ActorContext::stop(ctx);
    }
}

impl Handler<Read> for Keeper {
    type Result = Option<ChangesPage>;

    fn handle(
        &mut self,
        Read { wanted, since, limit, most_bytes }: Read,
        ctx: &mut Context<Self>,
    ) -> Option<ChangesPage> {
        if self.has_failed() {
            actix::ActorContext::stop(ctx);
            return None;
        }
        self.collect();
        let now = self.empty_page(self.log.end());
        Some(match since {
            Some(cursor) => {
                self.page(&wanted, &cursor, limit, most_bytes).unwrap_or(ChangesPage { reset: true, ..now })
            }
            None => now,
        })
    }
}
