//! The tokens that a server takes, which change while it runs, and how long a caller's holds.

use std::{
    mem::{Discriminant, discriminant},
    path::Path,
    sync::Arc,
    time::{Duration, SystemTime},
};

use tokio::sync::watch;

use super::{
    error::TokenError,
    grants::{Grants, Place},
    principal::Principal,
    tokens::{Identity, RefusedToken, Tokens},
};
use crate::common::log_limit::LogLimit;

type PlacesOf = Box<dyn Fn(&Path) -> Vec<Place> + Send + Sync>;

pub struct Keyring {
    tokens: watch::Sender<Arc<Tokens>>,
    /// Where a granted path lies in the roots.
    places_of: PlacesOf,
    refusals: LogLimit,
}

pub struct Caller {
    pub principal: Principal,
    /// `None` if it presented nothing that could expire or be revoked.
    pub credential: Option<Credential>,
}

/// What a caller presented, kept for as long as its session or its response lasts.
pub struct Credential {
    presented: Vec<Vec<u8>>,
    kind: Discriminant<Identity>,
    pub expiry: Option<SystemTime>,
    checked_against: Arc<Tokens>,
    tokens: watch::Sender<Arc<Tokens>>,
}

impl Keyring {
    pub fn new(tokens: Tokens, places_of: PlacesOf) -> Arc<Self> {
        Arc::new(Self {
            tokens: watch::Sender::new(tokens.into()),
            places_of,
            refusals: LogLimit::per_second(10),
        })
    }

    pub fn tokens(&self) -> Arc<Tokens> {
        self.tokens.borrow().clone()
    }

    /// Every credential is then checked again.
    pub fn replace(&self, tokens: Tokens) {
        self.tokens.send_replace(tokens.into());
    }

    /// Timers stand still while a machine is suspended, so each credential has to look at the clock again.
    pub fn notice_clock_jump(&self) {
        self.tokens.send_modify(|_| {});
    }

    pub fn identify(&self, presented: Vec<Vec<u8>>) -> Result<Caller, TokenError> {
        let tokens = self.tokens();
        let identity = tokens.identify(&presented).map_err(|refused| self.log(refused))?;
        let kind = discriminant(&identity);
        let principal = match identity {
            Identity::Stranger if presented.is_empty() => Principal::Stranger,
            Identity::Stranger => {
                return Err(self.log(RefusedToken { cause: TokenError::Unknown, subject: None }));
            }
            Identity::Agent => Principal::Agent,
            Identity::Publisher => Principal::Publisher,
            Identity::Scoped(claims) => Principal::Scoped(Grants::new(*claims, &self.places_of).into()),
        };
        let credential = (!presented.is_empty()).then(|| Credential {
            presented,
            kind,
            expiry: principal.grants().map(|grants| grants.expiry),
            checked_against: tokens,
            tokens: self.tokens.clone(),
        });
        Ok(Caller { principal, credential })
    }

    fn log(&self, RefusedToken { cause, subject }: RefusedToken) -> TokenError {
        if let Some(not_logged) = self.refusals.allow() {
            let sub = subject.map(|subject| format!("{subject:.200}"));
            tracing::info!(
                sub,
                cause = format!("{:.300}", cause.to_string()),
                not_logged,
                "a token is refused"
            );
        }
        cause
    }
}

impl Credential {
    /// Resolves when the token no longer holds, with the cause.
    pub async fn lapse(mut self) -> TokenError {
        let mut changes = self.tokens.subscribe();
        loop {
            let tokens = changes.borrow_and_update().clone();
            if !Arc::ptr_eq(&tokens, &self.checked_against) {
                match tokens.identify(&self.presented) {
                    Ok(identity) if discriminant(&identity) == self.kind => self.checked_against = tokens,
                    Ok(_) => return TokenError::Unknown,
                    Err(refused) => return refused.cause,
                }
            }
            let time_left = match self.expiry.map(|expiry| expiry.duration_since(SystemTime::now())) {
                Some(Ok(left)) => left,
                Some(Err(_)) => return TokenError::Expired,
                None => Duration::MAX,
            };
            let _ = tokio::time::timeout(time_left, changes.changed()).await;
        }
    }
}
