//! Decides when a peer is to be pinged, and when it has stalled.

/// The stall timeout is this many ticks.
pub const TICKS: u32 = 4;

#[derive(Debug, PartialEq, Eq)]
pub enum Liveness {
    Fine,
    Ping,
    Stalled,
}

/// What happened since the last tick.
pub struct Signs {
    pub was_heard: bool,
    /// Its answers are not being read, through no fault of its own.
    pub is_paused: bool,
    pub written: u64,
    pub has_unsent: bool,
}

#[derive(Default)]
pub struct Heartbeat {
    /// How much had been written at the last tick, if more was waiting.
    waiting_at: Option<u64>,
    stuck_ticks: u32,
    unanswered_ticks: Option<u32>,
}

impl Heartbeat {
    pub fn tick(&mut self, signs: Signs) -> Liveness {
        let waited_at = std::mem::replace(&mut self.waiting_at, signs.has_unsent.then_some(signs.written));
        self.stuck_ticks = if waited_at == Some(signs.written) { self.stuck_ticks + 1 } else { 0 };
        // A slow reader cannot answer a ping that is still behind its backlog.
        let is_alive = signs.was_heard || waited_at.is_some_and(|then| then < signs.written);
        self.unanswered_ticks = match self.unanswered_ticks {
            _ if is_alive => None,
            Some(ticks) if !signs.is_paused => Some(ticks + 1),
            _ => Some(0),
        };
        match self.unanswered_ticks {
            _ if self.stuck_ticks >= TICKS => Liveness::Stalled,
            Some(TICKS..) => Liveness::Stalled,
            Some(0) => Liveness::Ping,
            _ => Liveness::Fine,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Liveness::*, *};

    fn verdicts(signs: impl Fn(u64) -> Signs) -> Vec<Liveness> {
        let mut heartbeat = Heartbeat::default();
        (0..5).map(|tick| heartbeat.tick(signs(tick))).collect()
    }

    const SILENT: Signs = Signs { was_heard: false, is_paused: false, written: 0, has_unsent: false };

    #[test]
    fn an_unanswered_ping_is_a_stall() {
        assert_eq!(verdicts(|tick| Signs { written: tick, ..SILENT }), [Ping, Fine, Fine, Fine, Stalled]);
    }

    #[test]
    fn talking_does_not_excuse_not_reading() {
        assert_eq!(
            verdicts(|_| Signs { was_heard: true, has_unsent: true, ..SILENT }),
            [Fine, Fine, Fine, Fine, Stalled]
        );
    }

    #[test]
    fn a_slow_reader_and_a_paused_peer_are_not_stalled() {
        assert!(!verdicts(|tick| Signs { written: tick, has_unsent: true, ..SILENT }).contains(&Stalled));
        assert!(!verdicts(|_| Signs { is_paused: true, ..SILENT }).contains(&Stalled));
    }
}
