//! Decides when a copy of the bucket is current. It does no I/O.
//!
//! A barrier is a message that a replica writes only to see it arrive. The stream is in order, so every write
//! that was acknowledged before the barrier was sent has a lower sequence. Asking NATS for its last sequence
//! would not do: a leader that has been paused and replaced still answers, with an old one.
//!
//! The arrival alone proves nothing, because NATS never delivers a message that has been replaced. If write 10
//! is replaced by write 12, then barrier 11 can arrive while the copy has neither. Such a gap in the sequences
//! shows that the replacement exists already, so it lies before the next barrier that is sent. Hence the rule:
//! a barrier is a proof if no gap is seen between its sending and its arrival.

#[derive(Default)]
pub struct Barriers {
    /// The sequence of the last message that has arrived.
    position: u64,
    /// The first sequence that has been found missing since the last barrier was sent.
    first_gap: Option<u64>,
    /// The barrier's own sequence, once NATS has acknowledged it.
    awaited: Option<u64>,
}

#[derive(Debug, PartialEq)]
pub enum Arrival {
    /// The copy has every write that was acknowledged before the barrier was sent, or a later one.
    Proof,
    /// Another barrier is needed.
    AfterGap,
}

impl Barriers {
    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn note_sent(&mut self) {
        self.first_gap = None;
    }

    pub fn note_acknowledged(&mut self, sequence: u64) {
        self.awaited = Some(sequence);
    }

    pub fn note_message(&mut self, sequence: u64) {
        if sequence != self.position + 1 {
            self.first_gap.get_or_insert(self.position + 1);
        }
        self.position = sequence;
    }

    /// `None` unless the barrier has been both acknowledged and reached, which can happen in either order.
    pub fn take_arrival(&mut self) -> Option<Arrival> {
        let barrier = self.awaited.take_if(|barrier| *barrier <= self.position)?;
        match self.first_gap {
            Some(gap) if gap <= barrier => Some(Arrival::AfterGap),
            _ => Some(Arrival::Proof),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEYS: usize = 4;

    /// The model of a stream is the sequence of each key's last message. The last key is the barrier's.
    #[test]
    fn after_a_proof_the_copy_has_every_write_from_before_the_barrier() {
        let mut proofs = 0;
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut barriers = Barriers::default();
            let mut stream = [0; KEYS + 1];
            let mut copy = [0; KEYS + 1];
            let mut last_sequence = 0;
            let mut in_transit = std::collections::VecDeque::new();
            let mut last_sent = 0;
            let mut owed = None;
            let mut unacknowledged = None;
            for _ in 0..200 {
                match random.u8(..8) {
                    0 => {
                        last_sequence += 1;
                        stream[random.usize(..KEYS)] = last_sequence;
                    }
                    1 if owed.is_none() => {
                        barriers.note_sent();
                        owed = Some(stream);
                        last_sequence += 1;
                        stream[KEYS] = last_sequence;
                        unacknowledged = Some(last_sequence);
                    }
                    2 => {
                        if let Some(sequence) = unacknowledged.take() {
                            barriers.note_acknowledged(sequence);
                        }
                    }
                    3..=5 => {
                        let unsent = (0..=KEYS).filter(|key| stream[*key] > last_sent);
                        if let Some(key) = unsent.min_by_key(|key| stream[*key]) {
                            last_sent = stream[key];
                            in_transit.push_back((key, last_sent));
                        }
                    }
                    _ => {
                        if let Some((key, sequence)) = in_transit.pop_front() {
                            copy[key] = sequence;
                            barriers.note_message(sequence);
                        }
                    }
                }
                let Some(arrival) = barriers.take_arrival() else { continue };
                let owed = owed.take().unwrap();
                if arrival == Arrival::Proof {
                    proofs += 1;
                    assert!(
                        (0..KEYS).all(|key| copy[key] >= owed[key]),
                        "seed {seed}: {copy:?} lacks {owed:?}"
                    );
                }
            }
        }
        assert!(proofs > 2000, "only {proofs} barriers were proofs");
    }
}
