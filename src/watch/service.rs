//! Creates watches, and finds them by their channel.

use std::{sync::Arc, time::Duration};

use actix::{Addr, Arbiter, ArbiterHandle};
use futures_util::future::join_all;
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use super::{
    filter::{Filter, FilterError},
    handles::{ChannelKey, ChannelListing, Channels, Claim, Watch},
    links::LinkedPath,
    messages::{Arm, ToTree, ToWatcher, WatchError},
    quota::WatchQuota,
    request::{Descriptor, WatchRequest},
    scan::{Detection, Hints, Polling},
    scope::{Folders, Scope},
    subscription::WatchSubscription,
    tree::Tree,
    watcher::Watcher,
};
use crate::{
    access::Principal,
    common::{
        ids::WatcherId,
        metrics::Counted,
        report::{RootReport, RootState, Sample},
    },
    roots::{Follow, RelPath, Root, Roots, spelling::Speller, uri},
    supervise::{Kind, Supervisor},
};

pub struct Watches {
    roots: Arc<Roots>,
    /// One for each of the outermost roots.
    trees: Vec<(Addr<Tree>, Arc<Hints>)>,
    channels: Channels,
    /// Where the server's own watchers run.
    core: ArbiterHandle,
    supervisor: Supervisor,
}

/// Where a watch is, and what it covers there.
struct WatchTarget {
    root_index: usize,
    scope: Scope,
    linked_path: Option<LinkedPath>,
}

fn scope(descriptor: &Descriptor, root: &Root, base: RelPath) -> Result<Scope, FilterError> {
    let mut bases = root.absolute_paths(&base);
    bases.extend(uri::to_path(descriptor.uri.trim_end_matches('/')));
    let includes = descriptor.includes.as_deref().unwrap_or_default();
    let excludes = descriptor.excludes.as_deref().unwrap_or_default();
    Ok(Scope {
        base: Some(base),
        folders: if descriptor.recursive { Folders::All } else { Folders::OnlyTheBase },
        filter: Arc::new(Filter::at(&bases, includes, excludes)?),
    })
}

/// It blocks on the disk.
fn locate(
    roots: Arc<Roots>,
    principal: Principal,
    descriptor: &Descriptor,
) -> Result<WatchTarget, WatchError> {
    let located =
        roots.locate(&principal, &descriptor.uri, Follow::Link)?.into_listed(&mut Speller::default());
    let located = if descriptor.may_be_missing { located.or_missing()? } else { located.existing()? };
    let root_index = located.root_index;
    Ok(WatchTarget {
        root_index,
        scope: scope(descriptor, &located.root, located.path)?,
        linked_path: located.through_link.then(|| LinkedPath {
            roots,
            root_index,
            principal,
            uri: descriptor.uri.clone(),
        }),
    })
}

impl Watches {
    /// Starts each root's tree on a thread of its own. This arbiter is taken for the core's.
    pub async fn start(
        roots: Arc<Roots>,
        polling: Polling,
        may_roots_move: bool,
        supervisor: &Supervisor,
    ) -> Option<Self> {
        let mut trees = Vec::new();
        for root in roots.outermost() {
            let hints = Arc::<Hints>::default();
            let (started, address) = oneshot::channel();
            let root = root.clone();
            let tree_hints = hints.clone();
            let supervisor = supervisor.clone();
            Arbiter::new().spawn_fn(move || {
                let tree = Tree::new(root, polling, may_roots_move, tree_hints, supervisor.clone());
                let _ = started.send(supervisor.keep_alive(Kind::Tree, tree));
            });
            trees.push((address.await.ok()?, hints));
        }
        let channels = Channels::default();
        Some(Self { roots, trees, channels, core: Arbiter::current(), supervisor: supervisor.clone() })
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
        quota: &WatchQuota,
        channel: Option<Arc<str>>,
        descriptor: Descriptor,
    ) -> Result<Claim, WatchError> {
        let descriptor = Arc::new(descriptor);
        let roots = self.roots.clone();
        let asker = principal.clone();
        let asked = descriptor.clone();
        let locating =
            AbortOnDropHandle::new(tokio::task::spawn_blocking(move || locate(roots, asker, &asked)));
        let target = locating.await.map_err(|_| WatchError::Ended)??;
        let key = channel.map(|channel| (principal.owner(), channel));
        let claim = self.arm(target, descriptor, quota, key).await?;
        claim.0.watcher.do_send(ToWatcher::Offered);
        Ok(claim)
    }

    /// Watches a path and subscribes to it, from any thread.
    pub async fn follow(
        self: &Arc<Self>,
        principal: Principal,
        descriptor: Descriptor,
    ) -> Result<WatchSubscription, WatchError> {
        let watches = self.clone();
        self.on_core(async move {
            let claim = watches.create(&principal, &WatchQuota::default(), None, descriptor).await?;
            watches.subscribe(claim).await
        })
        .await
    }

    /// Subscribes to every root, for the server's own use, from any thread.
    pub async fn follow_roots(
        self: &Arc<Self>,
        excludes: Vec<String>,
        folders: Folders,
    ) -> Result<Vec<WatchSubscription>, WatchError> {
        let watches = self.clone();
        self.on_core(async move {
            let quota = WatchQuota::default();
            let mut subscriptions = Vec::new();
            for (root_index, root) in watches.roots.outermost().iter().enumerate() {
                let descriptor =
                    Descriptor { excludes: Some(excludes.clone()), ..WatchRequest::new(root.uri()).0 };
                let scope = Scope { folders, ..scope(&descriptor, root, RelPath::default())? };
                let target = WatchTarget { root_index, scope, linked_path: None };
                let claim = watches.arm(target, descriptor.into(), &quota, None).await?;
                subscriptions.push(watches.subscribe(claim).await?);
            }
            Ok(subscriptions)
        })
        .await
    }

    /// A tree waits for the watchers and subscriptions that it reports to. On the core's thread, a
    /// subscriber that is busy cannot hold it up.
    async fn on_core<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, WatchError>> + Send + 'static,
    ) -> Result<T, WatchError> {
        let (answer, answered) = oneshot::channel();
        self.core.spawn(self.supervisor.catch_panics(Kind::Task, async move {
            let _ = answer.send(work.await);
        }));
        answered.await.map_err(|_| WatchError::Ended)?
    }

    async fn subscribe(&self, claim: Claim) -> Result<WatchSubscription, WatchError> {
        let subscription = WatchSubscription::start(&claim.0, &WatchQuota::default(), &self.supervisor);
        subscription.joined().await.map_err(|_| WatchError::Ended)?;
        Ok(subscription)
    }

    pub async fn report(&self, timeout: Duration) -> Vec<RootReport> {
        let reports = self.trees.iter().zip(self.roots.outermost()).map(async |((tree, _), root)| {
            let (answer, answered) = oneshot::channel();
            tree.do_send(ToTree::Report(answer));
            match tokio::time::timeout(timeout, answered).await {
                Ok(Ok(report)) => report,
                _ => RootReport {
                    path: root.absolute(b"").display().to_string(),
                    state: RootState::Busy,
                    files: 0,
                    folders: 0,
                    watched_folders: 0,
                    polled: Vec::new(),
                    unreadable: Sample::EMPTY,
                },
            }
        });
        join_all(reports).await
    }

    /// Watches a folder for a moment, to learn how its changes are noticed.
    pub async fn detection(&self, root_index: usize, folder: RelPath) -> Result<Detection, WatchError> {
        let root = &self.roots.outermost()[root_index];
        let descriptor = WatchRequest::new(uri::join(&root.uri(), &folder)).0;
        let target =
            WatchTarget { root_index, scope: scope(&descriptor, root, folder.clone())?, linked_path: None };
        let _claim = self.arm(target, descriptor.into(), &WatchQuota::default(), None).await?;
        let (answer, answered) = oneshot::channel();
        self.trees[root_index].0.do_send(ToTree::AskDetection(folder, answer));
        answered.await.map_err(|_| WatchError::Ended)
    }

    async fn arm(
        &self,
        WatchTarget { root_index, scope, linked_path }: WatchTarget,
        descriptor: Arc<Descriptor>,
        quota: &WatchQuota,
        key: Option<ChannelKey>,
    ) -> Result<Claim, WatchError> {
        let id = WatcherId::next();
        let (tree, _) = &self.trees[root_index];
        let listing = key.clone().map(|key| ChannelListing {
            channels: self.channels.clone(),
            key,
            _counted: Counted::new(&self.supervisor.metrics().watches),
        });
        let watcher = Watcher::new(id, tree.clone().recipient(), listing, self.supervisor.clone());
        let watcher = self.supervisor.start(Kind::Watcher, watcher).recipient();
        let channel = key.as_ref().map(|(_, channel)| channel.clone()).unwrap_or_default();
        let watch = Watch { channel, descriptor, watcher: Arc::new(watcher.clone()) };
        if let Some(key) = key {
            self.channels.lock().insert(key, watch.clone());
        }
        // If the caller goes away from here on, the claim ends the watcher.
        let claim = Claim(watch);
        let (armed, outcome) = oneshot::channel();
        tree.do_send(ToTree::Arm(Arm {
            id,
            quota: quota.id,
            scope: scope.into(),
            linked_path,
            watcher,
            armed,
        }));
        outcome.await.map_err(|_| WatchError::Ended)??;
        Ok(claim)
    }

    /// Makes every tree act as if the kernel's queue had overflowed.
    #[cfg(all(feature = "fault-injection", debug_assertions))]
    pub fn force_rescan(&self) {
        for (_, hints) in &self.trees {
            hints.overflow();
        }
    }
}
