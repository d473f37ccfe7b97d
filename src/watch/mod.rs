//! Watching the roots, such that a client which applies every change ends up with the disk.
//!
//! Kernel events are only hints of where to look. A change is a difference between the disk and
//! the index, so a lost event costs a rescan and nothing more.

mod change;
mod coverage;
mod disk;
mod filter;
mod handles;
mod hints;
mod index;
mod listing;
mod scanner;
mod scope;
mod seat;
mod subscription;
mod tree;
mod watcher;

use std::{collections::HashMap, sync::Arc, time::Duration};

use actix::{Addr, Arbiter};
pub use change::{Change, ChangeKind, FileChange, Fold};
pub use filter::{Filter, FilterError};
pub use handles::{Claim, Membership, Watch};
use parking_lot::Mutex;
use scope::Scope;
pub use seat::{Nudge, Seat};
pub use subscription::{ChangeSink, DEFAULT_MAX_LATENCY, Subscribed};
use tokio::sync::oneshot;

use self::{hints::Hints, tree::Tree, watcher::Watcher};
use crate::{
    metrics::Counted,
    roots::{AccessError, Follow, Located, RelPath, Roots},
    supervise::{Kind, Supervisor},
};

/// Where changes are found by scanning again and again, rather than from the kernel's events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Polling {
    /// Each second, in folders that the kernel refuses to watch and on network mounts.
    #[default]
    Auto,
    /// Nowhere. A watch that the kernel cannot cover is refused.
    Never,
    /// Everywhere, at this interval or as often as a tenth of a core allows.
    Every(Duration),
}

/// A watch as its creator asked for it.
#[derive(Clone, Debug)]
pub struct Descriptor {
    pub uri: String,
    pub recursive: bool,
    pub includes: Option<Vec<String>>,
    pub excludes: Option<Vec<String>>,
}

#[derive(Debug, thiserror::Error)]
pub enum WatchError {
    #[error(transparent)]
    Access(#[from] AccessError),
    #[error(transparent)]
    Filter(#[from] FilterError),
    #[error("cannot open the root: {0}")]
    Root(std::io::Error),
    #[error("polling is off, and {0}")]
    Unwatchable(String),
    #[error("the watch ended before it was armed")]
    Ended,
}

type Directory = Arc<Mutex<HashMap<Arc<str>, Watch>>>;

/// Creates watches, and finds them by their channel.
pub struct Watches {
    roots: Arc<Roots>,
    /// One for each of the outermost roots.
    trees: Vec<(Addr<Tree>, Arc<Hints>)>,
    directory: Directory,
    supervisor: Supervisor,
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
        Some(Self { roots, trees, directory: Directory::default(), supervisor: supervisor.clone() })
    }

    pub fn find(&self, channel: &str) -> Option<Watch> {
        self.directory.lock().get(channel).cloned()
    }

    /// Starts a watcher on this arbiter, and resolves once it is armed.
    pub async fn create(&self, channel: Arc<str>, descriptor: Descriptor) -> Result<Claim, WatchError> {
        let (roots, descriptor) = (self.roots.clone(), Arc::new(descriptor));
        let asked = descriptor.clone();
        let prepare = tokio::task::spawn_blocking(move || {
            let located = roots.locate(&asked.uri, Follow::Link).and_then(Located::existing)?;
            Ok::<_, WatchError>((located.root_index, asked.scope(located.path)?))
        });
        let (root_index, scope) = prepare.await.map_err(|_| WatchError::Ended)??;
        let claim = self.arm(root_index, scope, descriptor, Some(channel)).await?;
        claim.0.watcher.do_send(watcher::Offered);
        Ok(claim)
    }

    /// Subscribes to the whole of every root, for the server's own use.
    pub async fn follow_roots(&self, excludes: &[String]) -> Result<Vec<Membership>, WatchError> {
        let mut memberships = Vec::new();
        for (root_index, root) in self.roots.outermost().iter().enumerate() {
            let excludes = Some(excludes.to_vec());
            let descriptor = Descriptor { uri: root.uri(), recursive: true, includes: None, excludes };
            let scope = descriptor.scope(RelPath::default())?;
            let membership = self.arm(root_index, scope, descriptor.into(), None).await?.0.join();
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
        channel: Option<Arc<str>>,
    ) -> Result<Claim, WatchError> {
        let (id, (tree, _)) = (handles::next_id(), &self.trees[root_index]);
        let counted = || Counted::new(&self.supervisor.metrics().watches);
        let watcher = Watcher {
            id,
            base: scope.base.clone(),
            tree: tree.clone(),
            listing: channel.clone().map(|channel| (self.directory.clone(), channel, counted())),
            members: HashMap::new(),
            supervisor: self.supervisor.clone(),
        };
        let watcher = self.supervisor.start(Kind::Watcher, watcher);
        let watch =
            Watch { channel: channel.clone().unwrap_or_default(), descriptor, watcher: watcher.clone() };
        self.directory.lock().extend(channel.map(|channel| (channel, watch.clone())));
        let (claim, (armed, outcome)) = (Claim(watch), oneshot::channel());
        tree.do_send(tree::Arm { id, scope: scope.into(), watcher, armed });
        outcome.await.map_err(|_| WatchError::Ended)??;
        Ok(claim)
    }

    /// Makes every tree act as if the kernel's queue had overflowed.
    #[cfg(debug_assertions)]
    pub fn force_rescan(&self) {
        self.trees.iter().for_each(|(_, hints)| hints.overflow());
    }
}

impl Descriptor {
    fn scope(&self, base: RelPath) -> Result<Scope, FilterError> {
        let filter = Filter::new(
            self.includes.as_deref().unwrap_or_default(),
            self.excludes.as_deref().unwrap_or_default(),
        )?;
        Ok(Scope { base, recursive: self.recursive, filter })
    }
}
