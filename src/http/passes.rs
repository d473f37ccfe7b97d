//! How the inspector gets in without a token: a ticket that works once buys a pass that only reads.

use std::{
    collections::VecDeque,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use hmac::{Hmac, Mac};
use parking_lot::Mutex;
use sha2::Sha256;
use subtle::ConstantTimeEq;

use crate::access::Tokens;

const TICKET_LIFETIME: Duration = Duration::from_secs(300);
const MOST_TICKETS: usize = 64;
const PASS_LIFETIME: Duration = Duration::from_secs(24 * 3600);

pub struct Passes {
    /// From a token, so that a pass outlives a restart, and ends with the token.
    key: Option<Hmac<Sha256>>,
    tickets: Mutex<VecDeque<(String, Instant)>>,
}

fn random() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

impl Passes {
    pub fn new(tokens: &Tokens) -> Self {
        let secret = tokens.agents.clone().or(tokens.publishers.clone()).unwrap_or_else(random);
        Self { key: Hmac::new_from_slice(secret.as_bytes()).ok(), tickets: Mutex::default() }
    }

    pub fn new_ticket(&self) -> String {
        let (mut tickets, ticket) = (self.tickets.lock(), random());
        tickets.push_front((ticket.clone(), Instant::now()));
        tickets.truncate(MOST_TICKETS);
        ticket
    }

    /// Takes the ticket, and gives a pass.
    pub fn redeem(&self, ticket: &[u8]) -> Option<String> {
        let mut tickets = self.tickets.lock();
        let found = tickets.iter().position(|(known, _)| known.as_bytes().ct_eq(ticket).into())?;
        tickets.remove(found).filter(|(_, issued)| issued.elapsed() < TICKET_LIFETIME)?;
        self.pass((SystemTime::now() + PASS_LIFETIME).duration_since(UNIX_EPOCH).ok()?.as_secs())
    }

    fn pass(&self, expiry: u64) -> Option<String> {
        let claim = format!("inspector-{expiry}");
        let signature = self.key.clone()?.chain_update(&claim).finalize().into_bytes();
        Some(format!("{claim}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
    }

    /// `None` unless it is a pass of this server that has not expired.
    pub fn time_left(&self, authorization: &[u8]) -> Option<Duration> {
        let pass = str::from_utf8(authorization).ok()?.strip_prefix("Bearer ")?;
        let expiry = pass.strip_prefix("inspector-")?.split_once('.')?.0.parse().ok()?;
        self.pass(expiry).filter(|genuine| genuine.as_bytes().ct_eq(pass.as_bytes()).into())?;
        Duration::from_secs(expiry).checked_sub(UNIX_EPOCH.elapsed().ok()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pass_holds_until_its_expiry_and_only_with_its_token() {
        let with = |token: &str| {
            Passes::new(&Tokens { agents: Some(token.into()), publishers: None, keys: Vec::new() })
        };
        let now = UNIX_EPOCH.elapsed().unwrap().as_secs();
        let header = |expiry| format!("Bearer {}", with("one").pass(expiry).unwrap());
        assert!(with("one").time_left(header(now + 60).as_bytes()).is_some());
        assert!(with("two").time_left(header(now + 60).as_bytes()).is_none());
        assert!(with("one").time_left(header(now - 1).as_bytes()).is_none());
        let prolonged = header(now - 1).replace(&(now - 1).to_string(), &(now + 60).to_string());
        assert!(with("one").time_left(prolonged.as_bytes()).is_none());
    }
}
