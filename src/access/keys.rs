//! The keys that tokens are signed with, and checking a signature.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::value::RawValue;

use super::error::{KeyError, TokenError};
use crate::common::failure::BoxError;

const MIN_SECRET_BYTES: usize = 32;
/// 2048 bits, in base64.
const MIN_MODULUS_LENGTH: usize = 342;

/// A key is for one algorithm only, so that a token cannot choose how it is checked.
#[derive(Clone)]
pub struct VerifyingKey {
    algorithm: Algorithm,
    id: Option<String>,
    key: DecodingKey,
}

/// A shared secret, for HS256.
pub struct SigningKey {
    encoding: EncodingKey,
    pub verifying: VerifyingKey,
}

/// Whether these are a key pair's bytes, which may well be public.
fn is_key_file(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    text.contains("-----BEGIN ")
        || text.contains("\"kty\"")
        || text.starts_with("ssh-")
        || text.starts_with("ecdsa-sha2-")
}

impl SigningKey {
    pub fn new(bytes: &[u8]) -> Result<Self, KeyError> {
        if is_key_file(bytes) {
            return Err(KeyError::NotASecret);
        }
        if bytes.len() < MIN_SECRET_BYTES {
            return Err(KeyError::Short);
        }
        Self::of_any_length(bytes)
    }

    pub fn of_any_length(bytes: &[u8]) -> Result<Self, KeyError> {
        let verifying =
            VerifyingKey { algorithm: Algorithm::HS256, id: None, key: DecodingKey::from_secret(bytes)? };
        Ok(Self { encoding: EncodingKey::from_secret(bytes)?, verifying })
    }

    /// What an editor adds around the key is no part of it.
    pub fn in_file(content: &[u8]) -> &[u8] {
        let content = content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(content);
        content.strip_suffix(b"\r\n").or(content.strip_suffix(b"\n")).unwrap_or(content)
    }

    pub fn sign(&self, claims: &impl Serialize) -> Result<String, TokenError> {
        Ok(jsonwebtoken::encode(&Header::new(Algorithm::HS256), claims, &self.encoding)?)
    }
}

#[derive(Deserialize)]
struct KeySet {
    keys: Vec<Box<RawValue>>,
}

/// What decides whether a key of a set is used.
#[derive(Deserialize)]
struct KeyFacts {
    kty: String,
    crv: Option<String>,
    alg: Option<String>,
    kid: Option<String>,
    r#use: Option<String>,
    /// An RSA key's modulus.
    n: Option<String>,
}

#[derive(Deserialize)]
struct PrivatePart {
    d: Option<IgnoredAny>,
}

impl KeyFacts {
    fn algorithm(&self) -> Option<Algorithm> {
        let is_long = self.n.as_ref().is_some_and(|modulus| modulus.len() >= MIN_MODULUS_LENGTH);
        let is_for_signatures = self.r#use.as_ref().is_none_or(|purpose| purpose == "sig");
        match (&*self.kty, self.crv.as_deref(), self.alg.as_deref()) {
            _ if !is_for_signatures => None,
            ("RSA", _, None | Some("RS256")) if is_long => Some(Algorithm::RS256),
            ("EC", Some("P-256"), None | Some("ES256")) => Some(Algorithm::ES256),
            ("OKP", Some("Ed25519"), None | Some("EdDSA" | "Ed25519")) => Some(Algorithm::EdDSA),
            _ => None,
        }
    }
}

/// `None` for a key of another kind.
fn read_key(written: &str) -> Result<Option<VerifyingKey>, BoxError> {
    let facts: KeyFacts = serde_json::from_str(written)?;
    let Some(algorithm) = facts.algorithm() else { return Ok(None) };
    // The facts have settled the algorithm, which the library may know only by another name.
    let mut members: BTreeMap<String, Box<RawValue>> = serde_json::from_str(written)?;
    members.remove("alg");
    let key = DecodingKey::from_jwk(&serde_json::from_str(&serde_json::to_string(&members)?)?)?;
    Ok(Some(VerifyingKey { algorithm, id: facts.kid, key }))
}

/// Keys that cannot be used are passed over, as RFC 7517 has it. An empty set takes no token.
pub fn read_jwks(text: &str) -> Result<Vec<VerifyingKey>, KeyError> {
    let KeySet { keys } = serde_json::from_str(text)?;
    let mut usable = Vec::new();
    for (index, written) in keys.iter().enumerate() {
        if let Ok(PrivatePart { d: Some(_) }) = serde_json::from_str(written.get()) {
            return Err(KeyError::Private);
        }
        match read_key(written.get()) {
            Ok(key) => usable.extend(key),
            Err(cause) => {
                tracing::warn!(index, %cause, "a key of the JWKS cannot be used, and is passed over")
            }
        }
    }
    if usable.is_empty() && !keys.is_empty() { Err(KeyError::NoneUsable) } else { Ok(usable) }
}

/// The library's own type fails on an algorithm that it does not know, and the caller is to hear that cause.
#[derive(Deserialize)]
struct TokenHeader {
    alg: String,
    kid: Option<String>,
    crit: Option<IgnoredAny>,
}

fn header_of(token: &str) -> Option<TokenHeader> {
    let (header, _) = token.split_once('.')?;
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(header).ok()?).ok()
}

/// The claims, if one of the keys signed the token. They are not checked here.
pub fn verify(token: &str, keys: &[VerifyingKey]) -> Result<Vec<u8>, TokenError> {
    let TokenHeader { alg, kid, crit } = header_of(token).ok_or(TokenError::Unknown)?;
    if crit.is_some() {
        return Err(TokenError::Critical);
    }
    let algorithm = match &*alg {
        // RFC 9864 gives it this name.
        "Ed25519" => Algorithm::EdDSA,
        other => other.parse().map_err(|_| TokenError::Algorithm)?,
    };
    let is_named = |key: &&VerifyingKey| kid.is_some() && key.id == kid;
    let has_named_key = keys.iter().any(|key| is_named(&key));
    let candidates = keys.iter().filter(|key| !has_named_key || is_named(key));

    let (signed, signature) = token.rsplit_once('.').ok_or(TokenError::Unknown)?;
    let (_, claims) = signed.split_once('.').ok_or(TokenError::Signature)?;
    let mut refusal = if keys.is_empty() { TokenError::Signature } else { TokenError::Algorithm };
    for candidate in candidates.filter(|key| key.algorithm == algorithm) {
        if let Ok(true) =
            jsonwebtoken::crypto::verify(signature, signed.as_bytes(), &candidate.key, algorithm)
        {
            return BASE64_URL_SAFE_NO_PAD.decode(claims).map_err(|_| TokenError::Signature);
        }
        refusal = TokenError::Signature;
    }
    Err(refusal)
}
