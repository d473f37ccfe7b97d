//! Creates watches, and finds them by their channel.

use std::{collections::HashMap, sync::Arc, time::Duration};

use actix::{Addr, Arbiter};
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Account, Claim, Cover, Descriptor, Filter, FilterError, Membership, Polling, Watch, WatchError,
    account::next_id,
    handles::{ChannelKey, Channels, Listed},
    hints::Hints,
    links::Resolver,
    messages::{Arm, ToTree, ToWatcher},
    scope::{Scope, Selection},
    tree::Tree,
    watcher::Watcher,
};
use crate::{
    access::Principal,
    metrics::Counted,
    report::{RootReport, RootState, Sample},
    roots::{Follow, Located, RelPath, Root, Roots, uri},
    supervise::{Kind, Supervisor},
};

pub struct Watches {
    roots: Arc<Roots>,
    /// One for each of the outermost roots.
    trees: Vec<(Addr<Tree>, Arc<Hints>)>,
    channels: Channels,
    supervisor: Supervisor,
}

/// Where a watch is, and what it covers there.
struct Target {
    root_index: usize,
    scope: Scope,
    resolver: Option<Resolver>,
}

fn scope(descriptor: &Descriptor, root: &Root, base: RelPath) -> Result<Scope, FilterError> {
    let Descriptor { includes, excludes, recursive, .. } = descriptor;
    let mut bases = root.spellings(&base);
    bases.extend(uri::to_path(descriptor.uri.trim_end_matches('/')));
    let filter =
        Filter::at(&bases, includes.as_deref().unwrap_or_default(), excludes.as_deref().unwrap_or_default())?;
    Ok(Scope { base, recursive: *recursive, filter: filter.into(), selection: Selection::default() })
}

/// Blocks on the disk.
fn target(
    roots: Arc<Roots>,
    principal: Principal,
    descriptor: Arc<Descriptor>,
) -> Result<Target, WatchError> {
    let located = roots.locate(&principal, &descriptor.uri, Follow::Link)?;
    let Located { root_index, root, path, through_link, .. } =
        if descriptor.may_be_missing { located.or_missing()? } else { located.existing()? };
    let scope = scope(&descriptor, &root, path)?;
    let resolve = move || {
        let found = roots.locate(&principal, &descriptor.uri, Follow::Link).ok()?;
        (found.root_index == root_index).then_some(found.path)
    };
    Ok(Target { root_index, scope, resolver: through_link.then(|| Box::new(resolve) as Resolver) })
}

impl Watches {
    pub async fn start(roots: Arc<Roots>, polling: Polling, supervisor: &Supervisor) -> Option<Self> {
        let mut trees = Vec::new();
        for root in roots.outermost() {
            let (hints, (started, address)) = (Arc::<Hints>::default(), oneshot::channel());
            let (root, for_tree, supervisor) = (root.clone(), hints.clone(), supervisor.clone());
            Arbiter::new().spawn_fn(move || {
                let tree = Tree::new(root, polling, for_tree, supervisor.clone());
                let _ = started.send(supervisor.keep_alive(Kind::Tree, tree));
            });
            trees.push((address.await.ok()?, hints));
        }
        Some(Self { roots, trees, channels: Channels::default(), supervisor: supervisor.clone() })
    }

    pub fn roots(&self) -> &Arc<Roots> {
        &self.roots
    }

    pub fn find(&self, principal: &Principal, channel: &Arc<str>) -> Option<Watch> {
        self.channels.lock().get(&(principal.owner(), channel.clone())).cloned()
    }

    /// Starts a watcher on this arbiter, and resolves once it is armed. Without a channel, nobody
    /// else can find it.
    pub async fn create(
        &self,
        principal: &Principal,
        account: &Account,
        channel: Option<Arc<str>>,
        descriptor: Descriptor,
    ) -> Result<Claim, WatchError> {
        let (roots, descriptor, asker) = (self.roots.clone(), Arc::new(descriptor), principal.clone());
        let asked = descriptor.clone();
        let locating =
            AbortOnDropHandle::new(tokio::task::spawn_blocking(move || target(roots, asker, asked)));
        let target = locating.await.map_err(|_| WatchError::Ended)??;
        let key = channel.map(|channel| (principal.owner(), channel));
        let claim = self.arm(target, descriptor, account, key).await?;
        claim.0.watcher.do_send(ToWatcher::Offered);
        Ok(claim)
    }

    /// Subscribes to the whole of every root, for the server's own use.
    pub async fn follow_roots(
        &self,
        excludes: &[String],
        selection: impl Fn(usize) -> Selection,
    ) -> Result<Vec<Membership>, WatchError> {
        let (mut memberships, account) = (Vec::new(), Account::default());
        for (root_index, root) in self.roots.outermost().iter().enumerate() {
            let excludes = Some(excludes.to_vec());
            let descriptor = Descriptor {
                uri: root.uri(),
                recursive: true,
                includes: None,
                excludes,
                may_be_missing: false,
            };
            let target = Target {
                root_index,
                scope: Scope {
                    selection: selection(root_index),
                    ..scope(&descriptor, root, RelPath::default())?
                },
                resolver: None,
            };
            let membership =
                self.arm(target, descriptor.into(), &account, None).await?.0.join(&Account::default());
            if !membership.joined().await {
                return Err(WatchError::Ended);
            }
            memberships.push(membership);
        }
        Ok(memberships)
    }

    pub async fn report(&self, patience: Duration) -> Vec<RootReport> {
        let reports = self.trees.iter().zip(self.roots.outermost()).map(async |((tree, _), root)| {
            let (answer, answered) = oneshot::channel();
            tree.do_send(ToTree::Report(answer));
            tokio::time::timeout(patience, answered).await.ok().and_then(Result::ok).unwrap_or_else(|| {
                RootReport {
                    path: root.absolute(b"").display().to_string(),
                    state: RootState::Busy,
                    files: 0,
                    folders: 0,
                    watched_folders: 0,
                    polled: Vec::new(),
                    unreadable: Sample::EMPTY,
                }
            })
        });
        futures_util::future::join_all(reports).await
    }

    /// Watches a folder for a moment, to learn how its changes are noticed.
    pub async fn cover(&self, root_index: usize, folder: RelPath) -> Result<Cover, WatchError> {
        let root = &self.roots.outermost()[root_index];
        let uri = uri::join(&root.uri(), &folder);
        let descriptor =
            Descriptor { uri, recursive: false, includes: None, excludes: None, may_be_missing: true };
        let target = Target { root_index, scope: scope(&descriptor, root, folder.clone())?, resolver: None };
        let _claim = self.arm(target, descriptor.into(), &Account::default(), None).await?;
        let (answer, answered) = oneshot::channel();
        self.trees[root_index].0.do_send(ToTree::Cover(folder, answer));
        answered.await.map_err(|_| WatchError::Ended)
    }

    async fn arm(
        &self,
        Target { root_index, scope, resolver }: Target,
        descriptor: Arc<Descriptor>,
        account: &Account,
        key: Option<ChannelKey>,
    ) -> Result<Claim, WatchError> {
        let (id, (tree, _)) = (next_id(), &self.trees[root_index]);
        let list = |key| Listed {
            channels: self.channels.clone(),
            key,
            _counted: Counted::new(&self.supervisor.metrics().watches),
        };
        let watcher = Watcher {
            id,
            tree: tree.clone(),
            listed: key.clone().map(list),
            members: HashMap::new(),
            supervisor: self.supervisor.clone(),
        };
        let watcher = self.supervisor.start(Kind::Watcher, watcher).recipient();
        let channel = key.as_ref().map(|(_, channel)| channel.clone()).unwrap_or_default();
        let watch = Watch { channel, descriptor, watcher: Arc::new(watcher.clone()) };
        self.channels.lock().extend(key.map(|key| (key, watch.clone())));
        let (claim, (armed, outcome)) = (Claim(watch), oneshot::channel());
        tree.do_send(ToTree::Arm(Arm {
            id,
            account: account.id,
            scope: scope.into(),
            resolver,
            watcher,
            armed,
        }));
        outcome.await.map_err(|_| WatchError::Ended)??;
        Ok(claim)
    }

    /// Makes every tree act as if the kernel's queue had overflowed.
    #[cfg(all(feature = "fault-injection", debug_assertions))]
    pub fn force_rescan(&self) {
        self.trees.iter().for_each(|(_, hints)| hints.overflow());
    }
}
