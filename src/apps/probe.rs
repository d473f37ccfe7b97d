//! Finding out whether an app's link is still alive, when another app asks for its id.

use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use crate::supervise::{Timer, Wake};

const TIME_TO_ANSWER: Duration = Duration::from_secs(2);

/// Dropping it tells those who asked that the app has gone.
pub struct Probe {
    pub askers: Vec<oneshot::Sender<()>>,
    deadline: Instant,
    timer: Timer,
}

impl Default for Probe {
    fn default() -> Self {
        Self { askers: Vec::new(), deadline: Instant::now() + TIME_TO_ANSWER, timer: Timer::default() }
    }
}

impl Probe {
    pub fn has_failed(&mut self, wake: &mut Wake<'_>) -> bool {
        wake.is_due(&mut self.timer, self.deadline)
    }

    pub fn succeed(self) {
        for asker in self.askers {
            let _ = asker.send(());
        }
    }
}
