//! From the tokens that a caller presents to who it is.

use subtle::ConstantTimeEq;

use super::Principal;

pub struct Tokens {
    pub agents: Option<String>,
    pub publishers: Option<String>,
}

impl Tokens {
    /// Whether anyone who can connect may read.
    pub fn are_optional(&self) -> bool {
        self.agents.is_none()
    }

    pub fn identify(&self, presented: &[impl AsRef<[u8]>]) -> Principal {
        let has = |token: &Option<String>| {
            let is_token =
                |token: &String| presented.iter().any(|one| one.as_ref().ct_eq(token.as_bytes()).into());
            token.as_ref().is_some_and(is_token)
        };
        if has(&self.publishers) || (self.are_optional() && self.publishers.is_none()) {
            Principal::Publisher
        } else if has(&self.agents) || self.are_optional() {
            Principal::Agent
        } else {
            Principal::Stranger
        }
    }
}
