//! What others hold of a watch. Each lets go when it is dropped.

use std::{collections::HashMap, sync::Arc};

use actix::Recipient;
use futures_util::{FutureExt, future::Shared};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{Account, Descriptor, Seat, account::next_id, messages::ToWatcher};
use crate::{access::Owner, metrics::Counted};

pub type ChannelKey = (Owner, Arc<str>);
pub type Channels = Arc<Mutex<HashMap<ChannelKey, Watch>>>;

/// A watch's place among the channels.
pub struct Listed {
    pub channels: Channels,
    pub key: ChannelKey,
    pub _counted: Counted,
}

impl Drop for Listed {
    fn drop(&mut self) {
        self.channels.lock().remove(&self.key);
    }
}

/// A way to subscribe to a watch. It does not keep the watch alive.
#[derive(Clone)]
pub struct Watch {
    pub channel: Arc<str>,
    pub descriptor: Arc<Descriptor>,
    pub(super) watcher: Arc<Recipient<ToWatcher>>,
}

impl Watch {
    pub fn join(&self, account: &Account) -> Membership {
        let (id, seat, (done, joined)) = (next_id(), Arc::new(Seat::new(account)), oneshot::channel());
        self.watcher.do_send(ToWatcher::Join { member: id, seat: seat.clone(), done });
        Membership { watch: self.clone(), seat, id, joined: joined.shared() }
    }

    pub fn is_alive(&self) -> bool {
        self.watcher.connected()
    }

    /// The files at and below a path, once the folders there are those that the selection wants.
    /// `None` if the watch is gone.
    #[cfg(feature = "news")]
    pub fn inventory(
        &self,
        path: crate::roots::RelPath,
    ) -> impl Future<Output = Option<super::messages::Inventory>> + use<> {
        let (answer, answered) = oneshot::channel();
        self.watcher.do_send(ToWatcher::Inventory(path, answer));
        answered.map(Result::ok)
    }

    /// Resolves once every change made before the call is in the seats, or the watch is gone.
    pub fn catch_up(&self) -> impl Future<Output = ()> + use<> {
        let (done, caught_up) = oneshot::channel();
        self.watcher.do_send(ToWatcher::CatchUp(done));
        caught_up.map(drop)
    }
}

/// The creator's hold on a watch that nobody has subscribed to yet.
pub struct Claim(pub Watch);

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.watcher.do_send(ToWatcher::Abandoned);
    }
}

/// A subscriber's hold on a watch.
pub struct Membership {
    pub watch: Watch,
    pub seat: Arc<Seat>,
    id: u64,
    joined: Shared<oneshot::Receiver<()>>,
}

impl Membership {
    /// True once the seat takes every change from now on; false if the watch was gone first.
    pub fn joined(&self) -> impl Future<Output = bool> + use<> {
        self.joined.clone().map(|joined| joined.is_ok())
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.watch.watcher.do_send(ToWatcher::Leave(self.id));
    }
}
