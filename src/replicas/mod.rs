//! What replicas do together beyond sharing published values: each serves the apps of all, and they agree
//! on which of them a reader of news last spoke to. All of it goes through NATS.
//!
//! The replica that has an app plays that app to each of the others, in Tesseron's own messages. So on
//! the other side it is an attached app like any other, only with a [channel] in place of a socket.

mod channel;
mod export;
mod gossip;
mod import;
mod leases;
#[cfg(feature = "news")]
mod readers;
mod subjects;

use std::{sync::Arc, time::Duration};

use crate::{
    apps::Apps,
    common::{failure::BoxError, report::Broadcast},
    resources::store::NatsConnection,
    supervise::Kind,
};

const CUT_OFF_CHECK_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
#[error("cannot open the helper buckets in NATS, whose names begin with that of --nats-bucket: {0}")]
pub struct JoinError(#[from] BoxError);

/// Must come before any app is attached.
pub async fn join(nats: Arc<NatsConnection>, apps: &Arc<Apps>) -> Result<(), JoinError> {
    let replica = Arc::new(subjects::Replica::new(nats));
    let leases = leases::Leases::open(replica.clone(), apps.core.supervisor.clone()).await?;
    let _ = apps.replicas.set(Box::new(leases));
    #[cfg(feature = "news")]
    apps.core.news.share_readers(Arc::new(readers::SharedReaders::open(replica.clone()).await?));
    apps.core.supervisor.keep_running(Kind::Task, apps.core.clone(), async |core| {
        loop {
            tokio::time::sleep(CUT_OFF_CHECK_INTERVAL).await;
            // It is repeated, for the sessions that begin to follow meanwhile.
            if core.resources.is_cut_off() {
                core.sessions.tell(|| Broadcast::CutOff);
            }
        }
    });
    let apps = apps.clone();
    actix::Arbiter::new().spawn_fn(move || gossip::start(replica, apps));
    Ok(())
}
