//! What each gateway needs to resume its session, under the key that it dials with.

use std::{sync::Arc, time::Duration};

use indexmap::IndexMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedMutexGuard;

use crate::{access::Owner, common::limits::NAME_BYTES};

const MAX_KEYS: usize = 1024;
/// A gateway that redials at once can get here before its old socket is seen to have closed.
const HANDOVER: Duration = Duration::from_millis(250);

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Credentials {
    session_id: String,
    resume_token: String,
}

/// Least recently used first. A live session holds the lock of its key.
#[derive(Default)]
pub struct Resumable(Mutex<IndexMap<SessionKey, Arc<Kept>>>);

type SessionKey = (Owner, Arc<str>);

type Kept = tokio::sync::Mutex<Option<Credentials>>;

pub struct Hold(OwnedMutexGuard<Option<Credentials>>);

impl Resumable {
    /// `None` if another session holds the key. This one then neither resumes nor can be resumed.
    pub fn hold(&self, owner: Owner, key: Arc<str>) -> impl Future<Output = Option<Hold>> + use<> {
        let mut keys = self.0.lock();
        let key = (owner, key);
        let kept = keys.shift_remove(&key).unwrap_or_default();
        if keys.len() >= MAX_KEYS {
            keys.shift_remove_index(0);
        }
        keys.insert(key, kept.clone());
        async move { tokio::time::timeout(HANDOVER, kept.lock_owned()).await.ok().map(Hold) }
    }
}

impl Hold {
    pub fn credentials(&self) -> Option<Credentials> {
        self.0.clone()
    }

    pub fn keep(&mut self, credentials: Option<Credentials>) {
        let fits = |kept: &Credentials| kept.session_id.len().max(kept.resume_token.len()) <= NAME_BYTES;
        *self.0 = credentials.filter(fits);
    }
}
