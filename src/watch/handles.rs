//! What others hold of a watch. Each lets go when it is dropped.

use std::{collections::HashMap, sync::Arc};

use actix::Recipient;
use parking_lot::Mutex;

use super::{messages::ToWatcher, request::Descriptor};
use crate::{access::Owner, common::metrics::Counted};

pub type ChannelKey = (Owner, Arc<str>);
pub type Channels = Arc<Mutex<HashMap<ChannelKey, Watch>>>;

/// A watch's place among the channels.
pub struct ChannelListing {
    pub channels: Channels,
    pub key: ChannelKey,
    pub _counted: Counted,
}

impl Drop for ChannelListing {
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
    pub fn is_alive(&self) -> bool {
        self.watcher.connected()
    }

    /// Resolves once the folders to enter are watched and listed.
    #[cfg(feature = "news")]
    pub async fn choose_folders(
        &self,
        choice: super::messages::FolderChoice,
    ) -> Result<super::messages::FolderEntries, super::messages::WatchError> {
        let (answer, answered) = tokio::sync::oneshot::channel();
        self.watcher.do_send(ToWatcher::Choose(choice, answer));
        answered.await.map_err(|_| super::messages::WatchError::Ended)?
    }
}

/// The creator's hold on a watch that nobody has subscribed to yet.
pub struct Claim(pub Watch);

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.watcher.do_send(ToWatcher::Abandoned);
    }
}
