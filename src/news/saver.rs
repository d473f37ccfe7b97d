//! The task that stores the ledger and the readers: once a second, when asked, and at the end.

use std::{path::PathBuf, sync::Arc, time::Duration};

use actix::Addr;
use tokio::sync::{mpsc, oneshot};
use tokio_util::{sync::CancellationToken, task::task_tracker::TaskTrackerToken};

use super::{
    actor::{
        NewsActor,
        saving::{Committed, TakeUnsaved},
    },
    archive::Archive,
    stored::RootNumbers,
};
use crate::supervise::{Kind, Supervisor, blocking};

const SAVE_INTERVAL: Duration = Duration::from_secs(1);

/// Asks for a commit now, and is answered when that is over.
pub struct Save(pub oneshot::Sender<()>);

pub struct Saver {
    actor: Addr<NewsActor>,
    folder: PathBuf,
    /// It is away while a commit runs.
    archive: Option<Archive>,
    numbers: Arc<RootNumbers>,
    requests: mpsc::UnboundedReceiver<Save>,
    stopping: CancellationToken,
    _shutdown_waits: TaskTrackerToken,
}

impl Saver {
    pub fn start(
        actor: Addr<NewsActor>,
        archive: Archive,
        numbers: Arc<RootNumbers>,
        stopping: CancellationToken,
        supervisor: &Supervisor,
    ) -> mpsc::UnboundedSender<Save> {
        let (address, requests) = mpsc::unbounded_channel();
        let saver = Self {
            actor,
            folder: archive.folder.clone(),
            archive: Some(archive),
            numbers,
            requests,
            stopping,
            _shutdown_waits: supervisor.hold_shutdown(),
        };
        supervisor.keep_running(Kind::Archive, saver, Self::run);
        address
    }

    async fn run(&mut self) {
        loop {
            let mut asking = Vec::new();
            tokio::select! {
                () = self.stopping.cancelled() => break,
                () = tokio::time::sleep(SAVE_INTERVAL) => {}
                1.. = self.requests.recv_many(&mut asking, usize::MAX) => {}
            }
            self.commit().await;
            for Save(done) in asking {
                let _ = done.send(());
            }
        }
        // This lets the answers that have just been delivered move their readers on.
        tokio::task::yield_now().await;
        self.commit().await;
    }

    async fn commit(&mut self) {
        let Ok(Some((unsaved, log))) = self.actor.send(TakeUnsaved).await else { return };
        let mut archive = self.archive.take().unwrap_or_else(|| Archive::closed(self.folder.clone()));
        let numbers = self.numbers.clone();
        let (archive, committed) = blocking(move || {
            let outcome = archive.commit(&unsaved, &numbers, log);
            (archive, Committed { unsaved, log, outcome })
        })
        .await;
        self.archive = Some(archive);
        self.actor.do_send(committed);
    }
}
