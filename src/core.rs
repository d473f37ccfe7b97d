//! The parts of a server that do the work. Every protocol and route is a way in to these.

use std::sync::Arc;

use crate::{
    access::{Keyring, Shares},
    actions::Actions,
    common::{
        listeners::Listeners,
        report::{Broadcast, Timestamp},
    },
    files::Files,
    journal::Journal,
    resources::{Resources, store::Publisher},
    roots::Roots,
    supervise::Supervisor,
    watch::Watches,
};

pub struct Core {
    pub keyring: Arc<Keyring>,
    pub shares: Arc<Shares>,
    pub roots: Arc<Roots>,
    pub files: Arc<Files>,
    pub watches: Arc<Watches>,
    pub resources: Arc<Resources>,
    pub publisher: Arc<Publisher>,
    pub actions: Arc<Actions>,
    pub journal: Arc<Journal>,
    #[cfg(feature = "news")]
    pub news: Arc<crate::news::NewsService>,
    #[cfg(feature = "news")]
    pub results: Arc<crate::results::Results>,
    /// Only a project's own server has them.
    #[cfg(feature = "news")]
    pub hooks: Option<crate::project::hooks::Hooks>,
    /// Every agent's session, of any protocol.
    pub sessions: Listeners<Broadcast>,
    pub supervisor: Supervisor,
    pub started: Timestamp,
}
