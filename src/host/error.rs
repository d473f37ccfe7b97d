//! Why a host could not be set up, changed or asked.

use crate::{common::failure::BoxError, journal::JournalError, roots::AccessError, watch::WatchError};

/// A failure, with a message that names the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    source: Option<BoxError>,
}

// It is never changed once made, whatever its source is.
impl std::panic::UnwindSafe for Error {}
impl std::panic::RefUnwindSafe for Error {}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The [`App`](crate::App) already has a resource or an action of that name.
    DuplicateName,
    /// A name, a schema or an option cannot be used.
    Invalid,
    /// There is no room for another resource.
    Limit,
    /// The address cannot be listened on.
    Listen,
    /// The data folder or NATS cannot be used.
    Store,
    /// The operating system refused something else that the host needs.
    Io,
    /// The host has stopped.
    Stopped,
    /// There is no such file or folder.
    NotFound,
    /// The path is outside the roots, or cannot be read.
    Denied,
}

impl Error {
    pub(super) fn new(kind: ErrorKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string(), source: None }
    }

    pub(super) fn caused_by(self, cause: impl Into<BoxError>) -> Self {
        Self { source: Some(cause.into()), ..self }
    }

    pub(super) fn io(doing: &str, cause: impl Into<BoxError>) -> Self {
        let cause = cause.into();
        Self::new(ErrorKind::Io, format!("{doing}: {cause}")).caused_by(cause)
    }

    pub(super) fn of_watch(uri: &str, cause: WatchError) -> Self {
        let kind = match cause {
            WatchError::Access(AccessError::Missing | AccessError::LinkLoop) => ErrorKind::NotFound,
            WatchError::Access(AccessError::Outside | AccessError::Unreadable) => ErrorKind::Denied,
            WatchError::Access(AccessError::NotAFileUri) | WatchError::Filter(_) => ErrorKind::Invalid,
            _ => ErrorKind::Io,
        };
        Self::new(kind, format!("cannot watch {uri}: {cause}")).caused_by(cause)
    }

    #[cfg(feature = "news")]
    pub(super) fn of_news(cause: crate::news::NewsError) -> Self {
        let kind = match cause {
            crate::news::NewsError::Seen(_, AccessError::Outside | AccessError::Unreadable) => {
                ErrorKind::Denied
            }
            crate::news::NewsError::Unavailable(_) => ErrorKind::Io,
            _ => ErrorKind::Invalid,
        };
        Self::new(kind, &cause).caused_by(cause)
    }

    pub(super) fn of_journal(cause: JournalError) -> Self {
        let kind = if matches!(cause, JournalError::Watch(_)) { ErrorKind::Io } else { ErrorKind::Invalid };
        Self::new(kind, &cause).caused_by(cause)
    }

    pub(super) fn invalid(message: impl ToString) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(super) fn stopped() -> Self {
        Self::new(ErrorKind::Stopped, "the host has stopped")
    }

    pub(super) fn too_many_resources() -> Self {
        Self::new(
            ErrorKind::Limit,
            format!(
                "{}, or of 8 MiB of names and descriptions",
                crate::resources::store::WriteError::TooMany
            ),
        )
    }

    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What [`Display`](std::fmt::Display) prints.
    pub fn message(&self) -> &str {
        &self.message
    }
}
