//! A watch on the host's own roots, without a socket.

use std::{
    collections::VecDeque,
    pin::Pin,
    task::{self, Poll},
};

use futures_util::{Stream, StreamExt};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::{CancellationToken, PollSender};

use super::{Error, ErrorKind, runtime::Running};
use crate::{
    access::Principal,
    delivery::Sink,
    roots::uri,
    supervise::Kind,
    watch::{
        Account, Change, ChangeSink, DEFAULT_MAX_LATENCY, Descriptor, FileChange, Subscribed, WatchError,
    },
};

const CHANGES_A_BATCH: usize = 4096;

/// The batches of changes to a path in a root. While they are not taken, later changes fold.
///
/// It ends when the host stops, or after an error. Dropping it releases the watch.
#[derive(Debug)]
pub struct HostWatch {
    batches: Option<mpsc::Receiver<Vec<FileChange>>>,
    stopping: CancellationToken,
}

impl HostWatch {
    pub(super) async fn start(
        running: &Running,
        principal: &Principal,
        descriptor: Descriptor,
    ) -> Result<Self, Error> {
        let (shared, principal, uri) =
            (running.parts.services.ahp.clone(), principal.clone(), descriptor.uri.clone());
        let ((sender, batches), (answer, answered)) = (mpsc::channel(1), oneshot::channel());
        let (stopping, sink) = (
            running.stopping.clone(),
            BatchSink {
                uri: uri.clone(),
                batches: PollSender::new(sender.clone()),
                failed: CancellationToken::new(),
            },
        );
        let hold = async move {
            let join = async {
                let account = Account::default();
                let membership =
                    shared.watches.create(&principal, &account, None, descriptor).await?.0.join(&account);
                if membership.joined().await { Ok(membership) } else { Err(WatchError::Ended) }
            };
            let membership = match join.await {
                Ok(membership) => membership,
                Err(cause) => return drop(answer.send(Err(cause))),
            };
            let failed = sink.failed.clone();
            let _subscribed =
                Subscribed::start(&membership.seat, sink, DEFAULT_MAX_LATENCY, &shared.supervisor);
            let _ = answer.send(Ok(()));
            tokio::select! {
                () = sender.closed() => {}
                () = failed.cancelled() => {}
                () = stopping.cancelled() => {}
            }
        };
        running.parts.core.spawn(running.parts.services.supervisor.contain(Kind::Task, hold));
        answered.await.map_err(|_| Error::stopped())?.map_err(|cause| Error::of_watch(&uri, cause))?;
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
        let failure = || {
            Err(Error::new(
                ErrorKind::Io,
                "the watch failed, and changes may be missing; watch and list again",
            ))
        };
        Poll::Ready((!self.stopping.is_cancelled()).then(failure))
    }
}

struct BatchSink {
    uri: String,
    batches: PollSender<Vec<FileChange>>,
    failed: CancellationToken,
}

impl Sink for BatchSink {
    fn has_room(&mut self, task: &mut task::Context<'_>) -> bool {
        matches!(self.batches.poll_reserve(task), Poll::Ready(Ok(())))
    }

    fn fail(&mut self) {
        self.failed.cancel();
    }
}

impl ChangeSink for BatchSink {
    fn deliver(&mut self, changes: &mut VecDeque<Change>) {
        let batch = changes.drain(..changes.len().min(CHANGES_A_BATCH));
        let _ = self.batches.send_item(
            batch.map(|change| FileChange::new(uri::join(&self.uri, &change.path), &change)).collect(),
        );
    }
}
