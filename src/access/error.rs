//! What can be wrong with a key or a token.

use std::path::PathBuf;

use crate::common::limits::{NAME_BYTES, TOKEN_GRANTS};

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("a signing key needs at least 32 bytes; make one with `openssl rand -hex 32`")]
    Short,
    #[error(
        "it is a PEM, SSH or JSON key, and as a shared secret it would let anyone who has it mint tokens; \
         give public keys with --jwks-file, or make a secret with `openssl rand -hex 32`"
    )]
    NotASecret,
    #[error("it is not a JWKS: {0}")]
    NotAJwks(#[from] serde_json::Error),
    #[error("it holds a private key, with which tokens can be minted; give only the public keys")]
    Private,
    #[error("none of its keys is for RS256 (with 2048 bits or more), ES256 or EdDSA")]
    NoneUsable,
    #[error(transparent)]
    Unusable(#[from] jsonwebtoken::errors::Error),
}

#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error("the token cannot be written: {0}")]
    Unwritable(#[from] jsonwebtoken::errors::Error),
    #[error("it is none of this server's")]
    Unknown,
    #[error("its algorithm does not fit a key of this server")]
    Algorithm,
    #[error("its signature fits no key of this server")]
    Signature,
    #[error("its header has a critical extension (crit), and this server knows none")]
    Critical,
    #[error(transparent)]
    Malformed(#[from] serde_json::Error),
    #[error("sub is empty, or over the limit of {NAME_BYTES} bytes")]
    BadSubject,
    #[error("it is over the limit of {TOKEN_GRANTS} grants")]
    ManyGrants,
    #[error("the granted path {0:?} must be absolute, and without ..")]
    BadPath(PathBuf),
    #[error("it has expired")]
    Expired,
    #[error("it is not yet valid, since its nbf is still to come")]
    NotYetValid,
    #[error("its audience (aud) is not the one that this server is given with --audience")]
    Audience,
    #[error("its issuer (iss) is not the one that this server is given with --issuer")]
    Issuer,
}
