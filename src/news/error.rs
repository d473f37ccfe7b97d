//! Why a call for news can fail.

use std::{path::PathBuf, sync::Arc};

use crate::{
    access::OverShare,
    roots::AccessError,
    watch::{FilterError, WatchError, WatchFailure},
};

#[derive(Debug, thiserror::Error)]
pub enum NewsError {
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Filter(#[from] FilterError),
    #[error("the seen path {0:?} cannot be used: {1}")]
    Seen(PathBuf, #[source] AccessError),
    #[error("{0}; forget a reader that it no longer needs")]
    OverShare(#[from] OverShare),
    #[error("news is not to be had: {0}")]
    Unavailable(#[from] Unavailable),
}

/// A failure of the server's, after which the same call may well succeed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Unavailable {
    #[error("the call was interrupted, and nothing was lost; ask again")]
    Interrupted,
    #[error("the roots cannot be watched: {0}")]
    Unwatchable(Arc<WatchError>),
    #[error("a watch on a root failed, and nothing was lost; ask again")]
    WatchFailed(#[from] WatchFailure),
    #[error("the reader was forgotten during the call")]
    ReaderForgotten,
    #[error("it is not known which replica the reader last spoke to: {0}")]
    NoReplicas(Arc<str>),
    #[error("this replica cannot reach NATS, so it may not have the newest values; ask again")]
    NotCurrent,
}

impl From<WatchError> for Unavailable {
    fn from(cause: WatchError) -> Self {
        Self::Unwatchable(cause.into())
    }
}

impl From<actix::MailboxError> for Unavailable {
    fn from(_: actix::MailboxError) -> Self {
        Self::Interrupted
    }
}

impl From<actix::MailboxError> for NewsError {
    fn from(cause: actix::MailboxError) -> Self {
        Self::Unavailable(cause.into())
    }
}
