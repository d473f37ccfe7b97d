//! A tree's watchers, and handing each its view of the changes.
//!
//! Watchers of equal scope form a group, which is filtered for once. Filtering is done in slices,
//! for one session after another, so that many or costly filters delay only whoever asked for them.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use actix::Recipient;
use indexmap::IndexMap;
use tokio::sync::OwnedSemaphorePermit;

use super::{
    change::{Change, ChangeKind},
    messages::{Arm, FolderChoice, Report, Settled, ToWatcher},
    scope::{Folders, Scope},
    view::{Picking, View},
};
use crate::{
    common::ids::{GroupId, QuotaId, WatcherId},
    roots::{
        RelPath,
        path::{ancestors, below},
    },
};

const SLICE: Duration = Duration::from_micros(500);
const CHANGES_PER_CLOCK_CHECK: usize = 8;
/// A group with this many changes waiting behind the report in hand will never catch up.
const MAX_UNFILTERED: usize = 2_000_000;

/// Groups with the same key share one turn. A group that two sessions use gets a key of its own, so that
/// it does not wait behind all the other groups of the first.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct FairnessKey {
    first: QuotaId,
    second: Option<QuotaId>,
}

#[derive(Default)]
pub struct Distribution {
    groups: HashMap<GroupId, Group>,
    by_base: BTreeMap<RelPath, Vec<GroupId>>,
    group_of_watcher: HashMap<WatcherId, GroupId>,
    /// The folders of the groups that choose their own. Each has one watcher, whose base is the root.
    chosen: HashMap<GroupId, BTreeSet<RelPath>>,
    /// The groups that have a backlog.
    waiting: IndexMap<FairnessKey, VecDeque<GroupId>>,
    next_in_line: usize,
    /// Whose changes would be lost by a panic now.
    at_risk: AtRisk,
}

#[derive(Default)]
enum AtRisk {
    #[default]
    Nobody,
    Group(GroupId),
    Everybody,
}

struct Group {
    scope: Arc<Scope>,
    fairness_key: FairnessKey,
    /// False if its scope may change with its one watcher's links or choices.
    is_shareable: bool,
    watchers: BTreeMap<WatcherId, Recipient<ToWatcher>>,
    backlog: VecDeque<Owed>,
    backlog_changes: usize,
}

enum Owed {
    Whole(Arc<[Change]>),
    Filtered(Picking),
    Settled(WatcherId, Settled),
}

/// The group that a watcher has come into, by its scope.
pub enum JoinedGroup {
    New(Arc<Scope>),
    Existing(Arc<Scope>),
}

impl Distribution {
    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    pub fn has_backlog(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn insert(&mut self, arm: &Arm) -> JoinedGroup {
        let is_shareable = arm.linked_path.is_none() && arm.scope.folders != Folders::Chosen;
        if is_shareable && let Some(scope) = self.join_equal_group(arm) {
            return JoinedGroup::Existing(scope);
        }
        let id = GroupId::next();
        let group = Group {
            scope: arm.scope.clone(),
            fairness_key: FairnessKey { first: arm.quota, second: None },
            is_shareable,
            watchers: BTreeMap::from([(arm.id, arm.watcher.clone())]),
            backlog: VecDeque::new(),
            backlog_changes: 0,
        };
        self.groups.insert(id, group);
        self.group_of_watcher.insert(arm.id, id);
        self.list(&arm.scope, id);
        JoinedGroup::New(arm.scope.clone())
    }

    fn join_equal_group(&mut self, arm: &Arm) -> Option<Arc<Scope>> {
        let at_base = self.by_base.get(arm.scope.base.as_ref()?)?;
        let is_equal = |group: &Group| group.is_shareable && group.scope == arm.scope;
        let id = *at_base.iter().find(|id| is_equal(&self.groups[id]))?;
        let group = self.groups.get_mut(&id)?;
        group.watchers.insert(arm.id, arm.watcher.clone());
        self.group_of_watcher.insert(arm.id, id);
        if group.fairness_key.first != arm.quota && group.fairness_key.second.is_none() {
            group.fairness_key.second = Some(arm.quota);
            // It may be in two queues now, which is harmless: a group without a backlog is passed over.
            self.waiting.entry(group.fairness_key).or_default().push_back(id);
        }
        Some(group.scope.clone())
    }

    /// Returns the scope, if this was the last watcher that had it.
    pub fn remove(&mut self, watcher: WatcherId) -> Option<Arc<Scope>> {
        let id = self.group_of_watcher.remove(&watcher)?;
        let watchers = &mut self.groups.get_mut(&id)?.watchers;
        watchers.remove(&watcher);
        if !watchers.is_empty() {
            return None;
        }
        let scope = self.groups.remove(&id)?.scope;
        self.chosen.remove(&id);
        self.unlist(&scope, id);
        Some(scope)
    }

    fn list(&mut self, scope: &Scope, group: GroupId) {
        if let Some(base) = &scope.base {
            self.by_base.entry(base.clone()).or_default().push(group);
        }
    }

    fn unlist(&mut self, scope: &Scope, group: GroupId) {
        let Some(base) = &scope.base else { return };
        let Some(at_base) = self.by_base.get_mut(base) else { return };
        at_base.retain(|other| *other != group);
        if at_base.is_empty() {
            self.by_base.remove(base);
        }
    }

    /// Notes a watcher's choice of folders. Returns its scope and fairness, and the folders that it has left.
    pub fn choose(
        &mut self,
        watcher: WatcherId,
        choice: &FolderChoice,
    ) -> Option<(Arc<Scope>, QuotaId, Vec<RelPath>)> {
        let id = self.group_of_watcher.get(&watcher)?;
        let group = self.groups.get(id)?;
        let chosen = self.chosen.entry(*id).or_default();
        let mut left = Vec::new();
        for folder in &choice.leave {
            if chosen.remove(folder) {
                chosen.extract_if(folder.descendants(), |_| true).for_each(drop);
                left.push(folder.clone());
            }
        }
        chosen.extend(choice.enter.iter().cloned());
        Some((group.scope.clone(), group.fairness_key.first, left))
    }

    /// Moves a watcher to another base. `differences` gets the old scope and the new, and says what
    /// that comes to for the watcher. Returns the old scope.
    pub fn relocate(
        &mut self,
        watcher: WatcherId,
        base: Option<RelPath>,
        differences: impl FnOnce(&Scope, &Scope) -> Vec<Change>,
    ) -> Option<Arc<Scope>> {
        let id = *self.group_of_watcher.get(&watcher)?;
        let group = self.groups.get_mut(&id)?;
        self.at_risk = AtRisk::Group(id);
        let new = Arc::new(Scope { base, ..Scope::clone(&group.scope) });
        let old = std::mem::replace(&mut group.scope, new.clone());
        // The move goes into one report with the end of the old place, so that the two fold into an update.
        let mut report = Vec::new();
        if let Some(last) = group.backlog.pop_back_if(|owed| owed.unstarted_report().is_some()) {
            group.backlog_changes -= last.changes();
            report.extend_from_slice(last.unstarted_report().unwrap_or_default());
        }
        self.unlist(&old, id);
        self.list(&new, id);
        report.extend(differences(&old, &new));
        self.owe(id, Owed::Filtered(Picking::new(report.into())));
        self.at_risk = AtRisk::Nobody;
        Some(old)
    }

    /// Whether any watch needs the entries of a folder.
    pub fn any_enters(&self, folder: &RelPath) -> bool {
        let mut covering = ancestors(folder).filter_map(|base| self.by_base.get(base)).flatten();
        self.chosen.values().any(|chosen| chosen.contains(folder))
            || self.by_base.range(folder.descendants()).next().is_some()
            || covering.any(|group| self.groups[group].scope.enters(folder))
    }

    /// Queues the changes that `take` hands over for the groups that they may concern.
    pub fn report(&mut self, take: impl FnOnce() -> Vec<Change>) {
        self.at_risk = AtRisk::Everybody;
        let mut by_base = BTreeMap::<_, Vec<_>>::new();
        for change in take() {
            if change.kind == ChangeKind::Deleted || !change.is_folder {
                for chosen in self.chosen.values_mut() {
                    chosen.remove(&change.path);
                }
            }
            for (base, _) in ancestors(&change.path).filter_map(|base| self.by_base.get_key_value(base)) {
                let inside = match below(&change.path, base) {
                    Some(inside) if !base.is_empty() => inside.into(),
                    _ => change.path.clone(),
                };
                by_base.entry(base.clone()).or_default().push(change.at(inside));
            }
        }
        for (base, report) in by_base {
            let report: Arc<[Change]> = report.into();
            for group in self.by_base[&base].clone() {
                if self.groups[&group].scope.reports_everything() {
                    self.owe(group, Owed::Whole(report.clone()));
                } else {
                    self.owe(group, Owed::Filtered(Picking::new(report.clone())));
                }
            }
        }
        self.at_risk = AtRisk::Nobody;
    }

    /// Sends `settled` to the watcher, behind all that has been reported.
    pub fn settle(&mut self, watcher: WatcherId, settled: Settled) {
        if let Some(&group) = self.group_of_watcher.get(&watcher) {
            self.owe(group, Owed::Settled(watcher, settled));
        }
    }

    fn owe(&mut self, id: GroupId, owed: Owed) {
        let Some(group) = self.groups.get_mut(&id) else { return };
        if group.backlog.is_empty() {
            self.waiting.entry(group.fairness_key).or_default().push_back(id);
        }
        let in_hand = group.backlog.front().map_or(0, Owed::changes);
        if group.backlog_changes - in_hand > MAX_UNFILTERED {
            tracing::warn!(
                "a watch is ended: its filters are over the limit of {MAX_UNFILTERED} changes behind"
            );
            return group.fail();
        }
        group.backlog_changes += owed.changes();
        group.backlog.push_back(owed);
    }

    /// Works on the backlogs until they are gone, or the time is up.
    pub fn work(&mut self, until: Instant, in_flight: &Arc<OwnedSemaphorePermit>) {
        while self.has_backlog() {
            self.next_in_line = (self.next_in_line + 1) % self.waiting.len();
            let queue = &mut self.waiting[self.next_in_line];
            let slice_end = Instant::now() + SLICE;
            while let Some(&id) = queue.front() {
                self.at_risk = AtRisk::Group(id);
                if let Some(group) = self.groups.get_mut(&id) {
                    group.work(slice_end, in_flight);
                }
                self.at_risk = AtRisk::Nobody;
                if self.groups.get(&id).is_none_or(|group| group.backlog.is_empty()) {
                    queue.pop_front();
                }
                if Instant::now() >= slice_end {
                    break;
                }
            }
            if queue.is_empty() {
                self.waiting.swap_remove_index(self.next_in_line);
            }
            if Instant::now() >= until {
                return;
            }
        }
    }

    /// After a panic, ends the watches that may have lost changes to it.
    pub fn recover(&mut self) {
        let at_risk = std::mem::take(&mut self.at_risk);
        for (id, group) in &mut self.groups {
            match at_risk {
                AtRisk::Everybody => group.fail(),
                AtRisk::Group(failed) if failed == *id => group.fail(),
                AtRisk::Group(_) | AtRisk::Nobody => {}
            }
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
    fn work(&mut self, until: Instant, in_flight: &Arc<OwnedSemaphorePermit>) {
        while let Some(owed) = self.backlog.front_mut() {
            if let Owed::Filtered(picking) = owed {
                while picking.left() > 0 {
                    self.backlog_changes -= picking.left().min(CHANGES_PER_CLOCK_CHECK);
                    picking.advance(CHANGES_PER_CLOCK_CHECK, |change| self.scope.reports(&change.path));
                    if picking.left() > 0 && Instant::now() >= until {
                        return;
                    }
                }
            }
            if let Some(owed) = self.backlog.pop_front() {
                self.send(owed, in_flight);
            }
        }
    }

    fn send(&self, owed: Owed, in_flight: &Arc<OwnedSemaphorePermit>) {
        let view = match owed {
            Owed::Whole(report) => Some(View::whole(report)),
            Owed::Filtered(picking) => picking.view(),
            Owed::Settled(id, settled) => {
                if let Some(watcher) = self.watchers.get(&id) {
                    watcher.do_send(ToWatcher::Settled(settled));
                }
                None
            }
        };
        let Some(view) = view else { return };
        let report = Report { view, _in_flight: in_flight.clone() };
        for watcher in self.watchers.values() {
            watcher.do_send(ToWatcher::Changed(report.clone()));
        }
    }

    fn fail(&mut self) {
        for watcher in self.watchers.values() {
            watcher.do_send(ToWatcher::Failed);
        }
        self.backlog = VecDeque::new();
        self.backlog_changes = 0;
    }
}
