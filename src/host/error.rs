//! Why a host could not be set up or changed.

/// A failure, with a message that names the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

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
}

impl Error {
    pub(super) fn new(kind: ErrorKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub(super) fn invalid(message: impl ToString) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(super) fn stopped() -> Self {
        Self::new(ErrorKind::Stopped, "the host has stopped")
    }

    pub(super) fn too_many_resources() -> Self {
        Self::new(ErrorKind::Limit, crate::resources::store::WriteError::TooMany)
    }

    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}
