//! From a token that a caller presents to who it is.

use subtle::ConstantTimeEq;

use super::{
    claims::Claims,
    error::TokenError,
    keys::{VerifyingKey, verify},
};

/// All that a server takes, at one moment.
#[derive(Default)]
pub struct Tokens {
    pub agents: Option<String>,
    pub publishers: Option<String>,
    /// `None` if the server takes no scoped tokens. Otherwise every caller needs some token.
    pub keys: Option<Vec<VerifyingKey>>,
    pub audience: Option<String>,
    pub issuer: Option<String>,
}

pub(super) enum Identity {
    Stranger,
    Agent,
    Publisher,
    Scoped(Box<Claims>),
}

pub(super) struct RefusedToken {
    pub cause: TokenError,
    /// Known only if the signature is good.
    pub subject: Option<String>,
}

fn is_among(token: &Option<String>, presented: &[Vec<u8>]) -> bool {
    token.as_ref().is_some_and(|token| presented.iter().any(|one| one.ct_eq(token.as_bytes()).into()))
}

impl Tokens {
    /// Whether anyone who can connect may read.
    pub fn are_optional(&self) -> bool {
        self.agents.is_none() && self.keys.is_none()
    }

    pub fn has_publishers_token(&self, presented: &[Vec<u8>]) -> bool {
        is_among(&self.publishers, presented)
    }

    /// A caller can present one token in a header and another in the URL.
    pub(super) fn identify(&self, presented: &[Vec<u8>]) -> Result<Identity, RefusedToken> {
        if self.has_publishers_token(presented) || (self.are_optional() && self.publishers.is_none()) {
            return Ok(Identity::Publisher);
        }
        if is_among(&self.agents, presented) || self.are_optional() {
            return Ok(Identity::Agent);
        }
        let Some(keys) = &self.keys else { return Ok(Identity::Stranger) };
        let mut outcome = Ok(Identity::Stranger);
        for token in presented {
            match self.claims_of(&String::from_utf8_lossy(token), keys) {
                Ok(claims) => return Ok(Identity::Scoped(claims.into())),
                Err(RefusedToken { cause: TokenError::Unknown, .. }) => {}
                Err(refused) => outcome = Err(refused),
            }
        }
        outcome
    }

    fn claims_of(&self, token: &str, keys: &[VerifyingKey]) -> Result<Claims, RefusedToken> {
        let of_nobody = |cause| RefusedToken { cause, subject: None };
        let signed = verify(token, keys).map_err(of_nobody)?;
        let claims: Claims = serde_json::from_slice(&signed).map_err(|cause| of_nobody(cause.into()))?;
        match claims.check_for(self.audience.as_deref(), self.issuer.as_deref()) {
            Ok(()) => Ok(claims),
            Err(cause) => Err(RefusedToken { cause, subject: Some(claims.sub) }),
        }
    }
}
