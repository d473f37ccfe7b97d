//! How the inspector gets in without a token: a ticket that works once buys a pass that only reads.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant, UNIX_EPOCH},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use crate::access::{Keyring, SigningKey, verify};

/// It tells a pass from any other token.
const PREFIX: &str = "inspector-";

const TICKET_LIFETIME: Duration = Duration::from_secs(300);
const MAX_TICKETS: usize = 64;
const PASS_LIFETIME: Duration = Duration::from_secs(24 * 3600);

pub struct Passes {
    keyring: Arc<Keyring>,
    /// For a server that has no token of its own.
    random_secret: String,
    tickets: Mutex<VecDeque<(String, Instant)>>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct PassClaims {
    exp: u64,
}

fn random() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

impl Passes {
    pub fn new(keyring: Arc<Keyring>) -> Self {
        Self { keyring, random_secret: random(), tickets: Mutex::default() }
    }

    /// It comes from a token, so that a pass outlives a restart, and ends with the token.
    fn key(&self) -> Option<SigningKey> {
        let tokens = self.keyring.tokens();
        let secret = tokens.agents.as_ref().or(tokens.publishers.as_ref()).unwrap_or(&self.random_secret);
        SigningKey::of_any_length(format!("{PREFIX}{secret}").as_bytes()).ok()
    }

    pub fn new_ticket(&self) -> String {
        let mut tickets = self.tickets.lock();
        let ticket = random();
        tickets.push_front((ticket.clone(), Instant::now()));
        tickets.truncate(MAX_TICKETS);
        ticket
    }

    /// Takes the ticket, and gives a pass.
    pub fn redeem(&self, ticket: &[u8]) -> Option<String> {
        let mut tickets = self.tickets.lock();
        let found = tickets.iter().position(|(known, _)| known.as_bytes().ct_eq(ticket).into())?;
        tickets.remove(found).filter(|(_, issued)| issued.elapsed() < TICKET_LIFETIME)?;
        self.pass((UNIX_EPOCH.elapsed().ok()? + PASS_LIFETIME).as_secs())
    }

    fn pass(&self, exp: u64) -> Option<String> {
        Some(format!("{PREFIX}{}", self.key()?.sign(&PassClaims { exp }).ok()?))
    }

    /// `None` unless it is a pass of this server that has not expired.
    pub fn time_left(&self, authorization: &[u8]) -> Option<Duration> {
        let token = str::from_utf8(authorization).ok()?.strip_prefix("Bearer ")?.strip_prefix(PREFIX)?;
        let PassClaims { exp } =
            serde_json::from_slice(&verify(token, &[self.key()?.verifying]).ok()?).ok()?;
        Duration::from_secs(exp).checked_sub(UNIX_EPOCH.elapsed().ok()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pass_holds_until_its_expiry_and_only_with_its_token() {
        let with = |token: &str| {
            let tokens = crate::access::Tokens { agents: Some(token.into()), ..Default::default() };
            Passes::new(Keyring::new(tokens, Box::new(|_| Vec::new())))
        };
        let now = UNIX_EPOCH.elapsed().unwrap().as_secs();
        let header = |expiry| format!("Bearer {}", with("one").pass(expiry).unwrap());
        assert!(with("one").time_left(header(now + 60).as_bytes()).is_some());
        assert!(with("two").time_left(header(now + 60).as_bytes()).is_none());
        assert!(with("one").time_left(header(now - 1).as_bytes()).is_none());
        let [old, new] = [now - 1, now + 60].map(header);
        let prolonged = format!("{}.{}", new.rsplit_once('.').unwrap().0, old.rsplit_once('.').unwrap().1);
        assert!(with("one").time_left(prolonged.as_bytes()).is_none());
    }
}
