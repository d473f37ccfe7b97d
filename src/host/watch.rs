//! A watch on the host's own roots, without a socket.

use std::{
    pin::Pin,
    task::{self, Poll},
};

use futures_util::{Stream, StreamExt};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{
    error::{Error, ErrorKind},
    runtime::Running,
};
use crate::{
    access::Principal,
    roots::uri,
    supervise::Kind,
    watch::{DEFAULT_MAX_LATENCY, Descriptor, FileChange, WatchSubscription},
};

const CHANGES_PER_BATCH: usize = 4096;

/// The batches of changes to a path in a root. If you are slow to take them, later changes are coalesced.
///
/// It ends when the host stops, or after an error. Dropping it releases the watch.
#[derive(Debug)]
pub struct HostWatch {
    batches: Option<mpsc::Receiver<Vec<FileChange>>>,
    stopping: CancellationToken,
}

/// Returns when the watch fails, or nobody takes its batches any more.
async fn forward(subscription: &WatchSubscription, batches: &mpsc::Sender<Vec<FileChange>>) {
    let root = &subscription.watch.descriptor.uri;
    while let Ok((mut batch, Ok(room))) =
        subscription.next_batch(DEFAULT_MAX_LATENCY, batches.reserve()).await
    {
        let count = batch.changes.len().min(CHANGES_PER_BATCH);
        if count > 0 {
            let taken = batch.changes.drain(..count);
            room.send(taken.map(|change| FileChange::new(uri::join(root, &change.path), &change)).collect());
        }
    }
}

impl HostWatch {
    pub(super) async fn start(
        running: &Running,
        principal: &Principal,
        descriptor: Descriptor,
    ) -> Result<Self, Error> {
        let core = &running.parts.core;
        let uri = descriptor.uri.clone();
        let following = core.watches.follow(principal.clone(), descriptor);
        let subscription = following.await.map_err(|cause| Error::of_watch(&uri, cause))?;
        let (sender, batches) = mpsc::channel(1);
        let stopping = running.stopping.clone();
        let tracked = core.supervisor.track(&core.supervisor.metrics().subscriptions);
        running.parts.arbiter.spawn(core.supervisor.catch_panics(Kind::Task, async move {
            let _tracked = tracked;
            tokio::select! {
                () = forward(&subscription, &sender) => {}
                () = sender.closed() => {}
                () = stopping.cancelled() => {}
            }
        }));
        Ok(Self { batches: Some(batches), stopping: running.stopping.clone() })
    }

    /// The next batch.
    pub async fn next(&mut self) -> Option<Result<Vec<FileChange>, Error>> {
        StreamExt::next(self).await
    }
}

impl Stream for HostWatch {
    type Item = Result<Vec<FileChange>, Error>;

    fn poll_next(mut self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Option<Self::Item>> {
        let Some(batches) = &mut self.batches else { return Poll::Ready(None) };
        if let Some(batch) = task::ready!(batches.poll_recv(task)) {
            return Poll::Ready(Some(Ok(batch)));
        }
        self.batches = None;
        if self.stopping.is_cancelled() {
            return Poll::Ready(None);
        }
        let cause = "the watch failed, and changes may be missing; watch and list again";
        Poll::Ready(Some(Err(Error::new(ErrorKind::Io, cause))))
    }
}
