//! What it takes to restore a session over HTTP that has gone quiet. Many clients make no new one
//! after a 404, and a live one costs far more than this.

use std::{collections::HashSet, sync::Arc};

use indexmap::IndexMap;
use parking_lot::Mutex;
use rmcp::transport::streamable_http_server::session::{SessionState, SessionStore, SessionStoreError};

use crate::common::{json::Json, limits::MIB};

const MAX_BYTES: usize = 32 * MIB;
/// What an entry costs beside its text.
const ENTRY_BYTES: usize = 256;

#[derive(Default)]
pub struct Remembered(Mutex<Sessions>);

#[derive(Default)]
struct Sessions {
    /// The one that was made or restored longest ago comes first, and is forgotten first.
    by_id: IndexMap<String, Session>,
    bytes: usize,
}

struct Session {
    opening: Json,
    subscriptions: HashSet<Arc<str>>,
    bytes: usize,
}

impl Remembered {
    pub fn subscriptions(&self, id: &str) -> Vec<Arc<str>> {
        self.0
            .lock()
            .by_id
            .get(id)
            .into_iter()
            .flat_map(|session| session.subscriptions.iter().cloned())
            .collect()
    }

    pub fn set_subscribed(&self, id: &str, uri: &str, is_subscribed: bool) {
        let sessions = &mut *self.0.lock();
        let Some(session) = sessions.by_id.get_mut(id) else { return };
        let bytes = (uri.len() + ENTRY_BYTES / 4).cast_signed();
        let more = if is_subscribed {
            isize::from(session.subscriptions.insert(uri.into())) * bytes
        } else {
            -isize::from(session.subscriptions.remove(uri)) * bytes
        };
        session.bytes = session.bytes.saturating_add_signed(more);
        sessions.bytes = sessions.bytes.saturating_add_signed(more);
        sessions.trim();
    }
}

impl Sessions {
    fn trim(&mut self) {
        while self.bytes > MAX_BYTES
            && let Some((_, oldest)) = self.by_id.shift_remove_index(0)
        {
            self.bytes -= oldest.bytes;
        }
    }
}

#[async_trait::async_trait]
impl SessionStore for Remembered {
    async fn load(&self, id: &str) -> Result<Option<SessionState>, SessionStoreError> {
        let sessions = &mut self.0.lock().by_id;
        let Some((id, session)) = sessions.shift_remove_entry(id) else { return Ok(None) };
        Ok(Some(serde_json::from_slice(sessions.entry(id).or_insert(session).opening.bytes())?))
    }

    async fn store(&self, id: &str, state: &SessionState) -> Result<(), SessionStoreError> {
        let opening = Json::of(state)?;
        let sessions = &mut *self.0.lock();
        let bytes = opening.len() + ENTRY_BYTES;
        if bytes < MAX_BYTES / 1000 && !sessions.by_id.contains_key(id) {
            sessions.by_id.insert(id.into(), Session { opening, subscriptions: HashSet::new(), bytes });
            sessions.bytes += bytes;
            sessions.trim();
        }
        Ok(())
    }

    async fn delete(&self, id: &str) -> Result<(), SessionStoreError> {
        let sessions = &mut *self.0.lock();
        sessions.bytes -= sessions.by_id.shift_remove(id).map_or(0, |session| session.bytes);
        Ok(())
    }
}
