//! `token`.

use std::path::PathBuf;

use tidings::ScopedToken;

use crate::{Outcome, args::Token, output};

pub fn token(Token { signing_key_file, sub, ttl, read, write, follow, publish, invoke }: Token) -> Outcome {
    let absolute = |paths: Vec<PathBuf>| paths.iter().map(std::path::absolute).collect::<Result<Vec<_>, _>>();
    let mut token = ScopedToken::new(sub, ttl);
    token = absolute(read)?.into_iter().fold(token, ScopedToken::read);
    token = absolute(write)?.into_iter().fold(token, ScopedToken::write);
    token = follow.into_iter().fold(token, ScopedToken::follow);
    token = publish.into_iter().fold(token, ScopedToken::publish);
    token = invoke.into_iter().fold(token, ScopedToken::invoke);
    output::line(&token.sign_with_file(signing_key_file)?);
    Ok(())
}
