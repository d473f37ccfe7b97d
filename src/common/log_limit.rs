//! A bound on how often a peer can make the server log one kind of message.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub struct LogLimit {
    per_second: u32,
    window: Mutex<LogWindow>,
}

struct LogWindow {
    began: Instant,
    logged: u32,
    not_logged: u64,
}

impl LogLimit {
    pub fn per_second(per_second: u32) -> Self {
        Self { per_second, window: Mutex::new(LogWindow { began: Instant::now(), logged: 0, not_logged: 0 }) }
    }

    /// `None` if this message is to be left out. Otherwise, how many were since the last one.
    pub fn allow(&self) -> Option<u64> {
        let mut window = self.window.lock();
        if window.began.elapsed() >= Duration::from_secs(1) {
            window.began = Instant::now();
            window.logged = 0;
        }
        if window.logged >= self.per_second {
            window.not_logged += 1;
            return None;
        }
        window.logged += 1;
        Some(std::mem::take(&mut window.not_logged))
    }
}
