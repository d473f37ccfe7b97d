//! Scoped tokens: JSON Web Tokens that are signed with HS256.

use std::{
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use hmac::{Hmac, Mac};
use jwt::{SignWithKey, VerifyWithKey};
use serde::{Deserialize, Serialize};
use sha2::Sha256;

use crate::limits::NAME_BYTES;

const LEAST_KEY_BYTES: usize = 32;
/// Each is tried for each change that a caller may be told.
const MOST_GRANTS: usize = 256;

pub struct SigningKey(Hmac<Sha256>);

impl SigningKey {
    pub fn new(bytes: &[u8]) -> Result<Self, String> {
        let key = Hmac::new_from_slice(bytes).ok().filter(|_| bytes.len() >= LEAST_KEY_BYTES);
        key.map(Self).ok_or_else(|| {
            format!(
                "a signing key needs at least {LEAST_KEY_BYTES} bytes; make one with `openssl rand -hex 32`"
            )
        })
    }

    /// What an editor adds around the key is no part of it.
    pub fn in_file(content: &[u8]) -> &[u8] {
        let content = content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(content);
        content.strip_suffix(b"\r\n").or(content.strip_suffix(b"\n")).unwrap_or(content)
    }

    pub fn sign(&self, ScopedToken(claims): &ScopedToken) -> Result<String, String> {
        claims.check()?;
        claims.sign_with_key(&self.0).map_err(|cause| format!("the token cannot be written: {cause}"))
    }

    /// `None` if this key did not sign it. Only a token that it did sign is told what is wrong with it.
    pub(super) fn verify(&self, token: &str) -> Option<Result<Claims, String>> {
        let payload: Box<serde_json::value::RawValue> = token.verify_with_key(&self.0).ok()?;
        let claims = serde_json::from_str::<Claims>(payload.get()).map_err(|cause| cause.to_string());
        Some(claims.and_then(|claims| claims.check().and(claims.check_time()).map(|()| claims)))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Claims {
    pub sub: String,
    /// Seconds since 1970, which may have a fraction.
    exp: serde_json::Number,
    #[serde(skip_serializing_if = "Option::is_none")]
    nbf: Option<serde_json::Number>,
    #[serde(default)]
    pub tidings: Granted,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Granted {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub follow: Vec<String>,
    pub publish: Vec<String>,
    pub invoke: Vec<String>,
}

fn time_of(seconds: &serde_json::Number) -> SystemTime {
    // Any later time is as good as never, and this one can be added to.
    SystemTime::UNIX_EPOCH + Duration::from_secs_f64(seconds.as_f64().unwrap_or(0.0).clamp(0.0, 1e11))
}

impl Claims {
    pub fn expiry(&self) -> SystemTime {
        time_of(&self.exp)
    }

    fn check(&self) -> Result<(), String> {
        let Granted { read, write, follow, publish, invoke } = &self.tidings;
        let is_plain = |path: &&PathBuf| path.is_absolute() && !path.iter().any(|name| name == "..");
        if self.sub.is_empty() || self.sub.len() > NAME_BYTES {
            Err(format!("sub is empty, or over the limit of {NAME_BYTES} bytes"))
        } else if read.len() + write.len() + follow.len() + publish.len() + invoke.len() > MOST_GRANTS {
            Err(format!("it is over the limit of {MOST_GRANTS} grants"))
        } else if let Some(path) = read.iter().chain(write).find(|path| !is_plain(path)) {
            Err(format!("the granted path {path:?} must be absolute, and without .."))
        } else {
            Ok(())
        }
    }

    fn check_time(&self) -> Result<(), String> {
        match SystemTime::now() {
            now if now >= self.expiry() => Err("it has expired".into()),
            now if self.nbf.as_ref().is_some_and(|start| now < time_of(start)) => {
                Err("its nbf is still to come".into())
            }
            _ => Ok(()),
        }
    }
}

/// A token that expires, and grants only what it names. A server takes it if it has the
/// [signing key](crate::App::signing_key).
#[derive(Clone, Debug)]
#[must_use]
pub struct ScopedToken(Claims);

impl ScopedToken {
    /// It grants nothing yet. Watches, readers and sessions belong to its subject.
    pub fn new(subject: impl Into<String>, lifetime: Duration) -> Self {
        let expiry = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_add(lifetime);
        let exp = (expiry.as_secs_f64().ceil() as u64).into();
        Self(Claims { sub: subject.into(), exp, nbf: None, tidings: Granted::default() })
    }

    /// Grants reading and watching at and below an absolute path.
    pub fn read(mut self, path: impl AsRef<Path>) -> Self {
        self.0.tidings.read.push(path.as_ref().into());
        self
    }

    /// Grants reading and, on a [writable](crate::App::writable) server, writing at and below an absolute path.
    pub fn write(mut self, path: impl AsRef<Path>) -> Self {
        self.0.tidings.write.push(path.as_ref().into());
        self
    }

    /// Grants reading and following the resources of this name, in which `*` stands for any text.
    pub fn follow(mut self, name: impl Into<String>) -> Self {
        self.0.tidings.follow.push(name.into());
        self
    }

    /// Grants publishing the resources of this name, in which `*` stands for any text.
    pub fn publish(mut self, name: impl Into<String>) -> Self {
        self.0.tidings.publish.push(name.into());
        self
    }

    /// Grants invoking the actions of this name, in which `*` stands for any text.
    pub fn invoke(mut self, name: impl Into<String>) -> Self {
        self.0.tidings.invoke.push(name.into());
        self
    }
}
