//! Why a run is not recorded, or a result cannot be waited for.

use std::sync::Arc;

use crate::{
    access::OverShare,
    common::limits::{IGNORED_FILES_PER_RESULT, RESULTS, RUN_DESCRIPTION_BYTES},
    news::Unavailable,
    resources::store::WriteError,
    watch::FilterError,
};

#[derive(Debug, thiserror::Error)]
pub enum ResultError {
    #[error("there is no result named {0}; `tidings run` makes one")]
    Unknown(Arc<str>),
    #[error("another run has begun under this name since, or the result was replaced")]
    Superseded,
    #[error("a replica keeps no results, because the others could not tell when one is stale")]
    #[cfg_attr(not(feature = "nats"), expect(dead_code))]
    Replicated,
    #[error("over the limit of {RESULTS} results")]
    TooMany,
    #[error("the includes are over the limit of {IGNORED_FILES_PER_RESULT} ignored files")]
    TooManyIgnored,
    #[error("the command is empty, or with its patterns is over the limit of {RUN_DESCRIPTION_BYTES} bytes")]
    BadCommand,
    #[error(transparent)]
    Pattern(#[from] FilterError),
    #[error(transparent)]
    OverShare(#[from] OverShare),
    #[error(transparent)]
    Store(#[from] WriteError),
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
}
