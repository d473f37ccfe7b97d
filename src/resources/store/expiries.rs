//! When each published resource that has a `ttl` is due to go.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use crate::{common::report::Timestamp, resources::messages::Event};

/// Timers stand still while a machine is suspended, so the clock is looked at this often.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Expiries {
    by_name: HashMap<Arc<str>, Timestamp>,
    by_time: BTreeSet<(Timestamp, Arc<str>)>,
}

impl Expiries {
    pub fn note(&mut self, event: &Event) {
        if let Some((name, time)) = self.by_name.remove_entry(event.name()) {
            self.by_time.remove(&(time, name));
        }
        if let Event::Stored(record) = event
            && let Some(time) = record.terms.expires
        {
            self.by_name.insert(record.name.clone(), time);
            self.by_time.insert((time, record.name.clone()));
        }
    }

    /// `None` if nothing expires.
    pub fn time_to_next_look(&self) -> Option<Duration> {
        let (time, _) = self.by_time.first()?;
        Some(time.since(Timestamp::now()).min(LONGEST_WAIT))
    }

    pub fn due(&self) -> impl Iterator<Item = &Arc<str>> {
        let now = Timestamp::now();
        self.by_time.iter().take_while(move |(time, _)| *time <= now).map(|(_, name)| name)
    }
}
