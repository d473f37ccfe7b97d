//! A tree's watchers, and handing each its view of the changes.
//!
//! Watchers of equal scope form a group, which is filtered for once. Filtering is done in slices,
//! for one account after another, so that many or costly filters delay only whoever asked for them.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use actix::Recipient;
use indexmap::IndexMap;
use tokio::sync::OwnedSemaphorePermit;

use super::{
    Change,
    account::next_id,
    filter::EFFORT_A_FOLDER,
    glob::Effort,
    messages::{Settled, ToWatcher},
    scope::Scope,
    view::{Picking, View},
};
use crate::roots::{
    RelPath,
    path::{ancestors, below},
};

const SLICE: Duration = Duration::from_micros(500);
const CHANGES_BETWEEN_LOOKS_AT_THE_CLOCK: usize = 8;
/// A group with this many changes waiting behind the report in hand will never catch up.
const MOST_UNFILTERED: usize = 2_000_000;

/// The account of a group's first watcher, and the first other one. A group that is shared must
/// not wait behind all the rest of one account's groups.
type Payer = (u64, Option<u64>);

#[derive(Default)]
pub struct Distribution {
    groups: HashMap<u64, Group>,
    by_base: BTreeMap<RelPath, Vec<u64>>,
    group_of_watcher: HashMap<u64, u64>,
    /// The groups that have a backlog.
    waiting: IndexMap<Payer, VecDeque<u64>>,
    next_payer: usize,
    /// Whose changes would be lost by a panic now.
    at_risk: AtRisk,
}

#[derive(Default)]
enum AtRisk {
    #[default]
    Nobody,
    Group(u64),
    Everybody,
}

struct Group {
    scope: Arc<Scope>,
    payer: Payer,
    /// Its one watcher follows links, and so may take the group elsewhere.
    is_movable: bool,
    watchers: BTreeMap<u64, Recipient<ToWatcher>>,
    backlog: VecDeque<Owed>,
    backlog_changes: usize,
}

enum Owed {
    Whole(Arc<[Change]>),
    Filtered(Picking),
    Settled(u64, Settled),
}

impl Distribution {
    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    pub fn has_backlog(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Returns the scope of the watcher's group, and whether that is a new one.
    pub fn insert(
        &mut self,
        scope: &Arc<Scope>,
        id: u64,
        account: u64,
        is_movable: bool,
        watcher: Recipient<ToWatcher>,
    ) -> (Arc<Scope>, bool) {
        let at_base = self.by_base.entry(scope.base.clone()).or_default();
        let is_equal = |group: &Group| !is_movable && !group.is_movable && group.scope == *scope;
        let equal = at_base.iter().copied().find(|group| is_equal(&self.groups[group]));
        let group_id = equal.unwrap_or_else(next_id);
        at_base.extend(equal.is_none().then_some(group_id));
        self.group_of_watcher.insert(id, group_id);
        let group = self.groups.entry(group_id).or_insert_with(|| Group {
            scope: scope.clone(),
            payer: (account, None),
            is_movable,
            watchers: BTreeMap::new(),
            backlog: VecDeque::new(),
            backlog_changes: 0,
        });
        group.watchers.insert(id, watcher);
        if group.payer.0 != account && group.payer.1.is_none() {
            group.payer.1 = Some(account);
            // Now in two queues, which is harmless: a group without a backlog is passed over.
            self.waiting.entry(group.payer).or_default().push_back(group_id);
        }
        (group.scope.clone(), equal.is_none())
    }

    /// Returns the scope, if this was the last watcher that had it.
    pub fn remove(&mut self, id: u64) -> Option<Arc<Scope>> {
        let group_id = self.group_of_watcher.remove(&id)?;
        let watchers = &mut self.groups.get_mut(&group_id)?.watchers;
        watchers.remove(&id);
        let scope = watchers.is_empty().then(|| self.groups.remove(&group_id))??.scope;
        self.unlist(&scope.base, group_id);
        Some(scope)
    }

    pub fn scope_of(&self, watcher: u64) -> Option<Arc<Scope>> {
        Some(self.groups.get(self.group_of_watcher.get(&watcher)?)?.scope.clone())
    }

    fn unlist(&mut self, base: &RelPath, group: u64) {
        let Some(at_base) = self.by_base.get_mut(base) else { return };
        at_base.retain(|other| *other != group);
        if at_base.is_empty() {
            self.by_base.remove(base);
        }
    }

    /// Moves a watcher to another base. `differences` gets the old scope and the new, and says what
    /// that comes to for the watcher. Returns the old scope.
    pub fn relocate(
        &mut self,
        watcher: u64,
        base: RelPath,
        differences: impl FnOnce(&Scope, &Scope) -> Vec<Change>,
    ) -> Option<Arc<Scope>> {
        let id = *self.group_of_watcher.get(&watcher)?;
        let group = self.groups.get_mut(&id)?;
        self.at_risk = AtRisk::Group(id);
        let new = Arc::new(Scope { base, ..Scope::clone(&group.scope) });
        let old = std::mem::replace(&mut group.scope, new.clone());
        // In one report with the end of the old place, so that the two fold into an update.
        let last = group.backlog.pop_back_if(|owed| owed.unstarted_report().is_some());
        group.backlog_changes -= last.as_ref().map_or(0, Owed::changes);
        let mut report = last.as_ref().and_then(Owed::unstarted_report).unwrap_or_default().to_vec();
        self.unlist(&old.base, id);
        self.by_base.entry(new.base.clone()).or_default().push(id);
        report.extend(differences(&old, &new));
        self.owe(id, Owed::Filtered(Picking::new(report.into())));
        self.at_risk = AtRisk::Nobody;
        Some(old)
    }

    /// Whether any watch needs the entries of a folder.
    pub fn any_enters(&self, folder: &RelPath) -> bool {
        let mut covering = ancestors(folder).filter_map(|base| self.by_base.get(base)).flatten();
        let mut effort = Effort(EFFORT_A_FOLDER);
        covering.any(|group| self.groups[group].scope.enters_within(folder, &mut effort))
            || self.by_base.range(folder.descendants()).next().is_some()
    }

    /// Queues the changes that `take` hands over for the groups that they may concern.
    pub fn report(&mut self, take: impl FnOnce() -> Vec<Change>) {
        self.at_risk = AtRisk::Everybody;
        let mut by_base = BTreeMap::<_, Vec<_>>::new();
        for change in take() {
            for (base, _) in ancestors(&change.path).filter_map(|base| self.by_base.get_key_value(base)) {
                let inside = below(&change.path, base).filter(|_| !base.is_empty());
                by_base
                    .entry(base.clone())
                    .or_default()
                    .push(change.at(inside.map_or_else(|| change.path.clone(), Into::into)));
            }
        }
        for (base, report) in by_base {
            let report: Arc<[Change]> = report.into();
            for group in self.by_base[&base].clone() {
                let owed = match self.groups[&group].scope.reports_everything() {
                    true => Owed::Whole(report.clone()),
                    false => Owed::Filtered(Picking::new(report.clone())),
                };
                self.owe(group, owed);
            }
        }
        self.at_risk = AtRisk::Nobody;
    }

    /// Sends `settled` to the watcher, behind all that has been reported.
    pub fn settle(&mut self, watcher: u64, settled: Settled) {
        if let Some(&group) = self.group_of_watcher.get(&watcher) {
            self.owe(group, Owed::Settled(watcher, settled));
        }
    }

    fn owe(&mut self, id: u64, owed: Owed) {
        let Some(group) = self.groups.get_mut(&id) else { return };
        let in_hand = match group.backlog.front() {
            Some(first) => first.changes(),
            None => {
                self.waiting.entry(group.payer).or_default().push_back(id);
                0
            }
        };
        if group.backlog_changes - in_hand > MOST_UNFILTERED {
            tracing::warn!(
                "a watch is ended: its filters are over the limit of {MOST_UNFILTERED} changes behind"
            );
            return group.fail();
        }
        group.backlog_changes += owed.changes();
        group.backlog.push_back(owed);
    }

    /// Works on the backlogs until they are gone, or the time is up.
    pub fn work(&mut self, until: Instant, in_flight: &Arc<OwnedSemaphorePermit>) {
        while self.has_backlog() {
            self.next_payer = (self.next_payer + 1) % self.waiting.len();
            let (queue, slice_end) = (&mut self.waiting[self.next_payer], Instant::now() + SLICE);
            while let Some(&id) = queue.front() {
                self.at_risk = AtRisk::Group(id);
                let is_done = self.groups.get_mut(&id).is_none_or(|group| group.work(slice_end, in_flight));
                self.at_risk = AtRisk::Nobody;
                queue.pop_front_if(|_| is_done);
                if Instant::now() >= slice_end {
                    break;
                }
            }
            if queue.is_empty() {
                self.waiting.swap_remove_index(self.next_payer);
            }
            if Instant::now() >= until {
                return;
            }
        }
    }

    /// After a panic, ends the watches that may have lost changes to it.
    pub fn recover(&mut self) {
        match std::mem::take(&mut self.at_risk) {
            AtRisk::Nobody => {}
            AtRisk::Group(id) => self.groups.get_mut(&id).into_iter().for_each(Group::fail),
            AtRisk::Everybody => self.groups.values_mut().for_each(Group::fail),
        }
    }
}

impl Owed {
    fn unstarted_report(&self) -> Option<&[Change]> {
        match self {
            Self::Whole(report) => Some(report),
            Self::Filtered(picking) => picking.unstarted_report(),
            Self::Settled(..) => None,
        }
    }

    fn changes(&self) -> usize {
        match self {
            Self::Filtered(picking) => picking.left(),
            Self::Whole(_) | Self::Settled(..) => 0,
        }
    }
}

impl Group {
    /// True once the backlog is gone.
    fn work(&mut self, until: Instant, in_flight: &Arc<OwnedSemaphorePermit>) -> bool {
        while let Some(owed) = self.backlog.front_mut() {
            if let Owed::Filtered(picking) = owed
                && picking.left() > 0
            {
                self.backlog_changes -= picking.left().min(CHANGES_BETWEEN_LOOKS_AT_THE_CLOCK);
                picking
                    .advance(CHANGES_BETWEEN_LOOKS_AT_THE_CLOCK, |change| self.scope.reports(&change.path));
                if picking.left() > 0 && Instant::now() >= until {
                    return false;
                }
                continue;
            }
            let view = match self.backlog.pop_front() {
                Some(Owed::Whole(report)) => Some(View::whole(report)),
                Some(Owed::Filtered(picking)) => picking.view(),
                Some(Owed::Settled(watcher, settled)) => {
                    if let Some(watcher) = self.watchers.get(&watcher) {
                        watcher.do_send(ToWatcher::Settled(settled));
                    }
                    None
                }
                None => None,
            };
            for (view, watcher) in
                view.iter().flat_map(|view| std::iter::repeat(view).zip(self.watchers.values()))
            {
                watcher.do_send(ToWatcher::Changed { view: view.clone(), _in_flight: in_flight.clone() });
            }
        }
        true
    }

    fn fail(&mut self) {
        self.watchers.values().for_each(|watcher| watcher.do_send(ToWatcher::Failed));
        (self.backlog, self.backlog_changes) = (VecDeque::new(), 0);
    }
}
