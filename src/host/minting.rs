//! Signing a scoped token.

use std::path::Path;

use super::Error;
use crate::access::{ScopedToken, SigningKey};

impl ScopedToken {
    /// Signs the token, and returns its text. The key must have at least 32 bytes.
    pub fn sign(&self, key: impl AsRef<[u8]>) -> Result<String, Error> {
        self.signed_with(key.as_ref()).map_err(Error::invalid)
    }

    /// Signs the token with the key in a file, which is read as [`App::signing_key_file`](crate::App::signing_key_file) reads it.
    pub fn sign_with_file(&self, file: impl AsRef<Path>) -> Result<String, Error> {
        let content = std::fs::read(&file)
            .map_err(|cause| Error::io(&format!("cannot read the signing key {:?}", file.as_ref()), cause))?;
        self.sign(SigningKey::in_file(&content))
    }
}
