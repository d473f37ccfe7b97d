//! A session's token: its end is the session's, unless it is renewed first.

use std::time::SystemTime;

use actix::Recipient;
use tokio_util::task::AbortOnDropHandle;

use super::close::Close;
use crate::{
    access::{Caller, Credential, Keyring, Principal, TokenError},
    common::failure::ActionError,
};

const POLICY_VIOLATION: u16 = 1008;

pub struct TokenWatch {
    expiry: Option<SystemTime>,
    /// The wait is a task of its own, so that a session's turns do not pay for it.
    _waiting: AbortOnDropHandle<()>,
}

fn close_for(cause: &TokenError) -> Close {
    match cause {
        TokenError::Expired => Close::new(POLICY_VIOLATION, "the token has expired"),
        _ => Close { code: POLICY_VIOLATION, reason: format!("the token no longer holds: {cause}").into() },
    }
}

impl TokenWatch {
    pub fn start(credential: Credential, session: Recipient<Close>) -> Box<Self> {
        let expiry = credential.expiry;
        let waiting = tokio::spawn(async move { session.do_send(close_for(&credential.lapse().await)) });
        Box::new(Self { expiry, _waiting: AbortOnDropHandle::new(waiting) })
    }

    /// After a suspend, a request can come before the wait has noticed the time.
    pub fn check(&self, now: SystemTime) -> Result<(), Close> {
        if self.expiry.is_some_and(|expiry| expiry <= now) {
            Err(close_for(&TokenError::Expired))
        } else {
            Ok(())
        }
    }
}

/// The `data` of a refusal that trying again cannot cure, although the token is valid.
#[derive(serde::Serialize)]
struct NeedsNewSession {
    reconnect: bool,
}

/// Checks the token of `tidings/renew`.
pub fn renewal(keyring: &Keyring, present: &Principal, token: String) -> Result<Caller, ActionError> {
    let caller = keyring
        .identify(vec![token.into_bytes()])
        .map_err(|cause| ActionError::invalid_params(format!("the token is refused: {cause}")))?;
    if !caller.principal.covers(present) {
        let cause = "the token is of another sub, or its grants are narrower; connect again with it";
        return Err(ActionError::invalid_params(cause).data(NeedsNewSession { reconnect: true }));
    }
    Ok(caller)
}
