//! Creates watches, and finds them by their channel.

use std::{collections::HashMap, sync::Arc};

use actix::{Addr, Arbiter};
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Account, Claim, Descriptor, Filter, FilterError, Membership, Polling, Watch, WatchError,
    handles::{ChannelKey, Channels, Listed},
    hints::Hints,
    messages::{Arm, ToTree, ToWatcher, next_id},
    scope::Scope,
    tree::Tree,
    watcher::Watcher,
};
use crate::{
    access::Principal,
    metrics::Counted,
    roots::{Follow, Located, RelPath, Roots},
    supervise::{Kind, Supervisor},
};

pub struct Watches {
    roots: Arc<Roots>,
    /// One for each of the outermost roots.
    trees: Vec<(Addr<Tree>, Arc<Hints>)>,
    channels: Channels,
    supervisor: Supervisor,
}

fn scope(descriptor: &Descriptor, base: RelPath) -> Result<Scope, FilterError> {
    let Descriptor { includes, excludes, recursive, .. } = descriptor;
    let filter =
        Filter::new(includes.as_deref().unwrap_or_default(), excludes.as_deref().unwrap_or_default())?;
    Ok(Scope { base, recursive: *recursive, filter })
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
        let prepare = AbortOnDropHandle::new(tokio::task::spawn_blocking(move || {
            let located = roots.locate(&asker, &asked.uri, Follow::Link).and_then(Located::existing)?;
            Ok::<_, WatchError>((located.root_index, scope(&asked, located.path)?))
        }));
        let (root_index, scope) = prepare.await.map_err(|_| WatchError::Ended)??;
        let key = channel.map(|channel| (principal.owner(), channel));
        let claim = self.arm(root_index, scope, descriptor, account, key).await?;
        claim.0.watcher.do_send(ToWatcher::Offered);
        Ok(claim)
    }

    /// Subscribes to the whole of every root, for the server's own use.
    pub async fn follow_roots(&self, excludes: &[String]) -> Result<Vec<Membership>, WatchError> {
        let (mut memberships, account) = (Vec::new(), Account::default());
        for (root_index, root) in self.roots.outermost().iter().enumerate() {
            let excludes = Some(excludes.to_vec());
            let descriptor = Descriptor { uri: root.uri(), recursive: true, includes: None, excludes };
            let scope = scope(&descriptor, RelPath::default())?;
            let membership = self.arm(root_index, scope, descriptor.into(), &account, None).await?.0.join();
            if !membership.joined().await {
                return Err(WatchError::Ended);
            }
            memberships.push(membership);
        }
        Ok(memberships)
    }

    async fn arm(
        &self,
        root_index: usize,
        scope: Scope,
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
        tree.do_send(ToTree::Arm(Arm { id, account: account.id, scope: scope.into(), watcher, armed }));
        outcome.await.map_err(|_| WatchError::Ended)??;
        Ok(claim)
    }

    /// Makes every tree act as if the kernel's queue had overflowed.
    #[cfg(all(feature = "fault-injection", debug_assertions))]
    pub fn force_rescan(&self) {
        self.trees.iter().for_each(|(_, hints)| hints.overflow());
    }
}
