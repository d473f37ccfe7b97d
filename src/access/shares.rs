//! How much of each server-wide limit one subject holds, so that no tenant can take it all.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use crate::common::limits::{ALL_APPS_ACTION_BYTES, APPS, RESOURCE_LIST_BYTES, RESOURCES};

pub struct Shares {
    #[cfg(feature = "news")]
    pub percent: u8,
    pub sessions: Share,
    #[cfg(feature = "mcp")]
    pub mcp_sessions: Share,
    /// Sessions, streams and other calls in progress.
    pub connections: Share,
    pub names: Share,
    pub list_bytes: Share,
    pub stored_bytes: Share,
    pub apps: Share,
    pub action_bytes: Share,
}

impl Shares {
    pub fn new(percent: u8, sessions: usize, connections: usize, stored_bytes: usize) -> Arc<Self> {
        let share = |what, whole| Share::new(what, whole, percent);
        Arc::new(Self {
            #[cfg(feature = "news")]
            percent,
            sessions: share("sessions", sessions),
            #[cfg(feature = "mcp")]
            mcp_sessions: share("MCP sessions", sessions),
            connections: share("sessions, streams and calls", connections),
            names: share("resources", RESOURCES),
            list_bytes: share("bytes of names and descriptions", RESOURCE_LIST_BYTES),
            stored_bytes: share("stored bytes", stored_bytes),
            apps: share("apps", APPS),
            action_bytes: share("bytes of actions", ALL_APPS_ACTION_BYTES),
        })
    }
}

/// One limit, with what each subject holds of it. Callers that have no subject are not counted.
#[derive(Clone)]
pub struct Share(Arc<Tally>);

struct Tally {
    what: &'static str,
    limit: usize,
    held: Mutex<HashMap<Arc<str>, usize>>,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("this token's subject is at its share of {limit} {what} (--max-share)")]
pub struct OverShare {
    what: &'static str,
    limit: usize,
}

/// An amount that counts against its subject until this is dropped.
#[derive(Default)]
pub struct Held(Option<Box<Holding>>);

struct Holding {
    share: Share,
    subject: Arc<str>,
    amount: usize,
}

impl Share {
    pub fn new(what: &'static str, whole: usize, percent: u8) -> Self {
        let limit = (whole as u128 * u128::from(percent)).div_ceil(100) as usize;
        Self(Arc::new(Tally { what, limit, held: Mutex::default() }))
    }

    /// For a subject whose total is counted elsewhere.
    pub fn check(&self, total: usize) -> Result<(), OverShare> {
        let Tally { what, limit, .. } = *self.0;
        if total > limit { Err(OverShare { what, limit }) } else { Ok(()) }
    }

    pub fn take(&self, subject: Option<&Arc<str>>, amount: usize) -> Result<Held, OverShare> {
        let (held, total) = self.add(subject, amount);
        self.check(total).map(|()| held)
    }

    /// Counts what is there already, even beyond the share.
    pub fn count(&self, subject: Option<&Arc<str>>, amount: usize) -> Held {
        self.add(subject, amount).0
    }

    /// Takes a new amount in place of `held`, which stays if that is refused. Less is never refused.
    pub fn exchange(
        &self,
        held: &mut Held,
        subject: Option<&Arc<str>>,
        amount: usize,
    ) -> Result<(), OverShare> {
        let before = held.0.as_ref().map_or(0, |holding| holding.amount);
        let _growth = self.take(subject, amount.saturating_sub(before))?;
        *held = self.count(subject, amount);
        Ok(())
    }

    fn add(&self, subject: Option<&Arc<str>>, amount: usize) -> (Held, usize) {
        let Some(subject) = subject.filter(|_| amount > 0) else { return (Held(None), 0) };
        let mut held = self.0.held.lock();
        let total = held.entry(subject.clone()).or_default();
        *total += amount;
        (Held(Some(Box::new(Holding { share: self.clone(), subject: subject.clone(), amount }))), *total)
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        let mut held = self.share.0.held.lock();
        if let Some(total) = held.get_mut(&self.subject) {
            *total -= self.amount;
            if *total == 0 {
                held.remove(&self.subject);
            }
        }
    }
}

#[test]
fn a_subject_is_refused_at_its_share_and_nobody_else_is() {
    let share = Share::new("things", 10, 50);
    let [one, other] = ["one", "other"].map(Arc::from);
    let mut held = share.take(Some(&one), 5).unwrap();
    assert!(share.take(Some(&one), 1).is_err() && share.exchange(&mut held, Some(&one), 6).is_err());
    assert!(share.take(Some(&other), 5).is_ok() && share.take(None, 50).is_ok());
    share.exchange(&mut held, Some(&one), 4).unwrap();
    assert!(share.take(Some(&one), 1).is_ok());
    drop(held);
    assert!(share.0.held.lock().is_empty());
}
