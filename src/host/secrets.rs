//! Reading the tokens and keys that a server takes, and reading them again when their files change.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use tokio::sync::Notify;

use super::{
    Error,
    checks::{outside_roots, read_file},
    options::{Options, Secret},
};
use crate::{
    access::{Keyring, SigningKey, Tokens, read_jwks},
    common::json::decode_text,
    roots::Roots,
    supervise::blocking,
};

const LOOK_INTERVAL: Duration = Duration::from_millis(500);
/// The wall clock has jumped if it differs by this much from what the timers have counted.
const CLOCK_JUMP: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq)]
enum SecretKind {
    Token,
    PublishToken,
    SigningKey,
    Jwks,
}

impl SecretKind {
    fn noun_and_option(self) -> (&'static str, &'static str) {
        match self {
            Self::Token => ("token file", "--token-file"),
            Self::PublishToken => ("token file", "--publish-token-file"),
            Self::SigningKey => ("signing key", "--signing-key-file"),
            Self::Jwks => ("JWKS file", "--jwks-file"),
        }
    }
}

struct SecretSource {
    kind: SecretKind,
    file: Option<PathBuf>,
    /// The last content that could be used.
    content: Vec<u8>,
    /// What was last logged as wrong with the file.
    complaint: Option<String>,
}

pub struct Secrets {
    sources: Vec<SecretSource>,
    audience: Option<String>,
    issuer: Option<String>,
}

impl SecretSource {
    fn open(kind: SecretKind, secret: &Secret, roots: &Roots) -> Result<Self, Error> {
        let (noun, option) = kind.noun_and_option();
        let source = match secret {
            Secret::Given(bytes) => Self { kind, file: None, content: bytes.clone(), complaint: None },
            Secret::InFile(file) => {
                // Even a file of public keys must be out of reach of those who can write to the roots.
                outside_roots(noun, file, roots)?;
                Self {
                    kind,
                    file: Some(file.clone()),
                    content: read_file(noun, file, option)?,
                    complaint: None,
                }
            }
        };
        source.warn_of_white_space();
        Ok(source)
    }

    fn signing_key(&self) -> &[u8] {
        if self.file.is_some() { SigningKey::in_file(&self.content) } else { &self.content }
    }

    fn warn_of_white_space(&self) {
        let key = self.signing_key();
        if let Some(file) = &self.file
            && self.kind == SecretKind::SigningKey
            && key.is_ascii()
            && key.trim_ascii() != key
        {
            tracing::warn!(
                file = &*file.to_string_lossy(),
                "the signing key begins or ends with a space or a blank line, which is part of the key"
            );
        }
    }

    fn token(&self, option: &str) -> Result<String, Error> {
        let token = decode_text(&self.content).unwrap_or_default().trim().to_owned();
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ') {
            return Err(Error::invalid(format!(
                "the token for {option} is empty, or is not one line of ASCII, which a header needs; set it to a random string"
            )));
        }
        Ok(token)
    }

    fn add_to(&self, tokens: &mut Tokens) -> Result<(), Error> {
        let keys = match self.kind {
            SecretKind::Token => return self.token("--token").map(|token| tokens.agents = Some(token)),
            SecretKind::PublishToken => {
                return self.token("--publish-token").map(|token| tokens.publishers = Some(token));
            }
            SecretKind::SigningKey => SigningKey::new(self.signing_key()).map(|key| vec![key.verifying]),
            SecretKind::Jwks => read_jwks(&decode_text(&self.content).unwrap_or_default()),
        };
        let keys = keys.map_err(|cause| match &self.file {
            Some(file) => Error::invalid(format!("{file:?}: {cause}")),
            None => Error::invalid(cause),
        })?;
        tokens.keys.get_or_insert_default().extend(keys);
        Ok(())
    }
}

impl Secrets {
    pub fn open(options: &Options, roots: &Roots) -> Result<Self, Error> {
        let mut sources = Vec::new();
        for (kind, secrets) in [
            (SecretKind::Token, options.token.as_slice()),
            (SecretKind::PublishToken, options.publish_token.as_slice()),
            (SecretKind::SigningKey, &options.signing_keys),
            (SecretKind::Jwks, &options.key_sets),
        ] {
            for secret in secrets {
                sources.push(SecretSource::open(kind, secret, roots)?);
            }
        }
        Ok(Self { sources, audience: options.audience.clone(), issuer: options.issuer.clone() })
    }

    pub fn tokens(&self) -> Result<Tokens, Error> {
        let mut tokens =
            Tokens { audience: self.audience.clone(), issuer: self.issuer.clone(), ..Tokens::default() };
        for source in &self.sources {
            source.add_to(&mut tokens)?;
        }
        if tokens.agents.is_some() && tokens.agents == tokens.publishers {
            return Err(Error::invalid(
                "--token and --publish-token are the same, which would let agents publish; make them differ",
            ));
        }
        if tokens.keys.is_none() && (tokens.audience.is_some() || tokens.issuer.is_some()) {
            return Err(Error::invalid(
                "--audience and --issuer are for scoped tokens; add --jwks-file or --signing-key-file",
            ));
        }
        Ok(tokens)
    }

    /// Each file is taken or left by itself, so that a bad one holds up no revocation in another.
    async fn reload(&mut self, index: usize, keyring: &Keyring) -> Result<(), Error> {
        let Some(file) = self.sources[index].file.clone() else { return Ok(()) };
        let (noun, option) = self.sources[index].kind.noun_and_option();
        let content = blocking(move || read_file(noun, &file, option)).await?;
        if content == self.sources[index].content {
            return Ok(());
        }
        let before = std::mem::replace(&mut self.sources[index].content, content);
        let tokens = self.tokens().inspect_err(|_| self.sources[index].content = before)?;
        keyring.replace(tokens);
        tracing::info!(
            file = self.sources[index].file.as_deref().and_then(Path::to_str),
            "the {noun} is read again"
        );
        self.sources[index].warn_of_white_space();
        Ok(())
    }

    /// Keeps the keyring in step with the files and with the wall clock. `asked` makes it look at once.
    pub async fn keep_current(&mut self, keyring: &Arc<Keyring>, asked: &Notify) {
        if !self.sources.iter().any(|source| source.file.is_some() || source.kind == SecretKind::SigningKey) {
            return;
        }
        let mut clocks = (SystemTime::now(), Instant::now());
        loop {
            let _ = tokio::time::timeout(LOOK_INTERVAL, asked.notified()).await;
            let (wall, steady) = std::mem::replace(&mut clocks, (SystemTime::now(), Instant::now()));
            if wall.elapsed().unwrap_or_default() > steady.elapsed() + CLOCK_JUMP {
                keyring.notice_clock_jump();
            }
            for index in 0..self.sources.len() {
                let complaint = self.reload(index, keyring).await.err().map(|cause| cause.to_string());
                if let Some(cause) = complaint.as_ref().filter(|_| complaint != self.sources[index].complaint)
                {
                    tracing::error!(
                        cause,
                        "a file of keys cannot be used, so what it held before still holds"
                    );
                }
                self.sources[index].complaint = complaint;
            }
        }
    }
}
