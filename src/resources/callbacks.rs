//! The threads on which the application's `subscribe` callbacks and their cleanups run, so that one
//! which blocks holds up no session. A cleanup need not be `Send`, so it stays on the thread that made it.

use std::{collections::HashMap, sync::mpsc};

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::definition::{Cleanup, Emitter, OnSubscribe};
use crate::{
    common::{
        ids::SubscriptionId,
        metrics::{Slots, TakenSlot},
    },
    supervise::Application,
};

const MAX_THREADS: usize = 8;

pub struct Callbacks {
    /// Another is started only while all of these are busy.
    threads: Mutex<Vec<CallbackThread>>,
    application: Application,
}

#[derive(Clone)]
struct CallbackThread {
    jobs: mpsc::Sender<(SubscriptionId, Job, TakenSlot)>,
    unfinished: Slots,
}

enum Job {
    /// Dropping `succeeded` says that it failed.
    Start {
        callback: OnSubscribe,
        emitter: Emitter,
        succeeded: oneshot::Sender<()>,
    },
    CleanUp {
        _done: oneshot::Sender<()>,
        _shutdown_hold: TaskTrackerToken,
    },
}

/// One subscriber's callback. Its cleanup runs when this is dropped.
pub struct StartedCallback {
    thread: CallbackThread,
    id: SubscriptionId,
    cleanup: Option<Job>,
}

/// What a subscription hears of its callback.
pub struct CallbackSignals {
    pub succeeded: oneshot::Receiver<()>,
    pub cleaned_up: oneshot::Receiver<()>,
}

impl Callbacks {
    pub fn new(application: Application) -> Self {
        Self { threads: Mutex::default(), application }
    }

    pub fn start(
        &self,
        id: SubscriptionId,
        callback: OnSubscribe,
        emitter: Emitter,
        shutdown_hold: TaskTrackerToken,
    ) -> (StartedCallback, CallbackSignals) {
        let (succeeded, has_succeeded) = oneshot::channel();
        let (done, cleaned_up) = oneshot::channel();
        let thread = self.least_busy_thread();
        thread.send(id, Job::Start { callback, emitter, succeeded });
        let cleanup = Some(Job::CleanUp { _done: done, _shutdown_hold: shutdown_hold });
        (StartedCallback { thread, id, cleanup }, CallbackSignals { succeeded: has_succeeded, cleaned_up })
    }

    fn least_busy_thread(&self) -> CallbackThread {
        let mut threads = self.threads.lock();
        let best = threads.iter().min_by_key(|thread| thread.unfinished.in_use());
        if let Some(best) = best.filter(|best| best.unfinished.in_use() == 0 || threads.len() >= MAX_THREADS)
        {
            return best.clone();
        }
        let (jobs, waiting) = mpsc::channel();
        let application = self.application.clone();
        let thread = CallbackThread { jobs, unfinished: Slots::default() };
        // If it cannot be started, its jobs are dropped, and so fail.
        if std::thread::Builder::new()
            .name("callbacks".into())
            .spawn(move || run(&application, waiting))
            .is_ok()
        {
            threads.push(thread.clone());
        }
        thread
    }
}

impl CallbackThread {
    fn send(&self, id: SubscriptionId, job: Job) {
        let _ = self.jobs.send((id, job, self.unfinished.take()));
    }
}

impl Drop for StartedCallback {
    fn drop(&mut self) {
        if let Some(cleanup) = self.cleanup.take() {
            self.thread.send(self.id, cleanup);
        }
    }
}

fn run(application: &Application, jobs: mpsc::Receiver<(SubscriptionId, Job, TakenSlot)>) {
    let mut cleanups = HashMap::<SubscriptionId, Cleanup>::new();
    for (id, job, _unfinished) in jobs {
        match job {
            Job::Start { callback, emitter, succeeded } => match application.call(|| callback(emitter)) {
                Ok(cleanup) => {
                    cleanups.insert(id, cleanup);
                    let _ = succeeded.send(());
                }
                Err(cause) => tracing::error!(cause = cause.to_string(), "a subscribe callback failed"),
            },
            Job::CleanUp { .. } => {
                let Some(cleanup) = cleanups.remove(&id) else { continue };
                let outcome = application.call(|| {
                    cleanup();
                    Ok(())
                });
                if let Err(cause) = outcome {
                    tracing::error!(cause = cause.to_string(), "a subscriber's cleanup panicked");
                }
            }
        }
    }
}
