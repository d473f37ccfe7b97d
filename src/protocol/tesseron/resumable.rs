//! What each gateway needs to resume its session, under the key that it dials with.

use std::{sync::Arc, time::Duration};

use indexmap::IndexMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{OwnedRwLockReadGuard, RwLock};

use crate::{access::Owner, limits::NAME_BYTES};

const MOST_KEYS: usize = 1024;
/// A gateway that redials at once can get here before its old socket is seen to have closed.
const HANDOVER: Duration = Duration::from_millis(250);

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Credentials {
    session_id: String,
    resume_token: String,
}

/// Least recently used first. Each live session holds a read lock on its key.
#[derive(Default)]
pub struct Resumable(Mutex<IndexMap<Key, Arc<RwLock<Kept>>>>);

type Key = (Owner, Arc<str>);

type Kept = Mutex<Option<Credentials>>;

pub struct Hold(OwnedRwLockReadGuard<Kept>);

impl Resumable {
    /// Holds the key, and gives what is kept under it unless another session holds it too.
    pub fn hold(
        &self,
        owner: Owner,
        key: Arc<str>,
    ) -> impl Future<Output = (Hold, Option<Credentials>)> + use<> {
        let (mut keys, key) = (self.0.lock(), (owner, key));
        let kept = keys.shift_remove(&key).unwrap_or_default();
        if keys.len() >= MOST_KEYS {
            keys.shift_remove_index(0);
        }
        keys.insert(key, kept.clone());
        async move {
            match tokio::time::timeout(HANDOVER, kept.clone().write_owned()).await {
                Ok(alone) => {
                    let credentials = alone.lock().clone();
                    (Hold(alone.downgrade()), credentials)
                }
                Err(_) => (Hold(kept.read_owned().await), None),
            }
        }
    }
}

impl Hold {
    pub fn keep(&self, credentials: Option<Credentials>) {
        let fits = |kept: &Credentials| kept.session_id.len().max(kept.resume_token.len()) <= NAME_BYTES;
        *self.0.lock() = credentials.filter(fits);
    }
}
