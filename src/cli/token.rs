//! `token`.

use std::path::PathBuf;

use tidings::ScopedToken;

use crate::{Outcome, args::Token, output};

pub fn token(options: Token) -> Outcome {
    let absolute = |paths: Vec<PathBuf>| paths.iter().map(std::path::absolute).collect::<Result<Vec<_>, _>>();
    let mut token = ScopedToken::new(options.sub, options.ttl);
    token = options.audience.into_iter().fold(token, ScopedToken::audience);
    token = options.issuer.into_iter().fold(token, ScopedToken::issuer);
    token = absolute(options.read)?.into_iter().fold(token, ScopedToken::read);
    token = absolute(options.write)?.into_iter().fold(token, ScopedToken::write);
    token = options.follow.into_iter().fold(token, ScopedToken::follow);
    token = options.publish.into_iter().fold(token, ScopedToken::publish);
    token = options.invoke.into_iter().fold(token, ScopedToken::invoke);
    if options.metrics {
        token = token.metrics();
    }
    output::line(&token.sign_with_file(options.signing_key_file)?);
    Ok(())
}
