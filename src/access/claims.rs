//! What a scoped token says: the claims of a JSON Web Token.

use std::{
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Deserializer, Serialize};

use super::{error::TokenError, keys::SigningKey};
use crate::common::limits::{NAME_BYTES, TOKEN_GRANTS};

/// Issuers set `nbf` to their own present, and their clock may be this far ahead.
const CLOCK_SKEW: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Claims {
    pub sub: String,
    /// Seconds since 1970, which may have a fraction.
    exp: serde_json::Number,
    #[serde(skip_serializing_if = "Option::is_none")]
    nbf: Option<serde_json::Number>,
    #[serde(skip_serializing_if = "Option::is_none")]
    aud: Option<Audience>,
    #[serde(skip_serializing_if = "Option::is_none")]
    iss: Option<String>,
    #[serde(default, deserialize_with = "null_as_empty")]
    pub tidings: Granted,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
enum Audience {
    One(String),
    Several(Vec<String>),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Granted {
    #[serde(deserialize_with = "null_as_empty")]
    pub read: Vec<PathBuf>,
    #[serde(deserialize_with = "null_as_empty")]
    pub write: Vec<PathBuf>,
    #[serde(deserialize_with = "null_as_empty")]
    pub follow: Vec<String>,
    #[serde(deserialize_with = "null_as_empty")]
    pub publish: Vec<String>,
    #[serde(deserialize_with = "null_as_empty")]
    pub invoke: Vec<String>,
    #[serde(deserialize_with = "null_as_empty", skip_serializing_if = "std::ops::Not::not")]
    pub metrics: bool,
}

/// Go, among others, writes an empty list as null.
fn null_as_empty<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(from: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

fn time_of(seconds: &serde_json::Number) -> SystemTime {
    // Any later time is as good as never, and this one can be added to.
    SystemTime::UNIX_EPOCH + Duration::from_secs_f64(seconds.as_f64().unwrap_or(0.0).clamp(0.0, 1e11))
}

impl Claims {
    pub fn expiry(&self) -> SystemTime {
        time_of(&self.exp)
    }

    /// Whether the token holds now, at a server that has this audience and issuer.
    pub fn check_for(&self, audience: Option<&str>, issuer: Option<&str>) -> Result<(), TokenError> {
        self.check()?;
        let now = SystemTime::now();
        let is_addressed = match &self.aud {
            None => audience.is_none(),
            Some(Audience::One(only)) => audience == Some(only),
            Some(Audience::Several(all)) => all.iter().any(|one| audience == Some(one)),
        };
        if now >= self.expiry() {
            Err(TokenError::Expired)
        } else if self.nbf.as_ref().is_some_and(|start| now + CLOCK_SKEW < time_of(start)) {
            Err(TokenError::NotYetValid)
        } else if !is_addressed {
            Err(TokenError::Audience)
        } else if issuer.is_some() && issuer != self.iss.as_deref() {
            Err(TokenError::Issuer)
        } else {
            Ok(())
        }
    }

    fn check(&self) -> Result<(), TokenError> {
        let Granted { read, write, follow, publish, invoke, .. } = &self.tidings;
        if self.sub.is_empty() || self.sub.len() > NAME_BYTES {
            return Err(TokenError::BadSubject);
        }
        if read.len() + write.len() + follow.len() + publish.len() + invoke.len() > TOKEN_GRANTS {
            return Err(TokenError::ManyGrants);
        }
        for path in read.iter().chain(write) {
            if !path.is_absolute() || path.iter().any(|name| name == "..") {
                return Err(TokenError::BadPath(path.clone()));
            }
        }
        Ok(())
    }
}

/// A token that expires, and grants only what it names. A server accepts it if the server has the
/// [signing key](crate::App::signing_key).
#[derive(Clone, Debug)]
#[must_use]
pub struct ScopedToken(Claims);

impl ScopedToken {
    pub(crate) fn signed_with(&self, key: &[u8]) -> Result<String, TokenError> {
        let key = SigningKey::new(key)?;
        self.0.check()?;
        key.sign(&self.0)
    }

    /// Makes a token that grants nothing yet. Its subject is the tenant that owns its watches, news readers and sessions.
    pub fn new(subject: impl Into<String>, lifetime: Duration) -> Self {
        let expiry = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_add(lifetime);
        let exp = (expiry.as_secs_f64().ceil() as u64).into();
        Self(Claims {
            sub: subject.into(),
            exp,
            nbf: None,
            aud: None,
            iss: None,
            tidings: Granted::default(),
        })
    }

    /// Makes it a token for servers that have this [audience](crate::App::audience).
    pub fn audience(mut self, audience: impl Into<String>) -> Self {
        self.0.aud = Some(Audience::One(audience.into()));
        self
    }

    /// Names its issuer, for servers that [ask for one](crate::App::issuer).
    pub fn issuer(mut self, issuer: impl Into<String>) -> Self {
        self.0.iss = Some(issuer.into());
        self
    }

    /// Grants reading `/metrics`.
    pub fn metrics(mut self) -> Self {
        self.0.tidings.metrics = true;
        self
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
