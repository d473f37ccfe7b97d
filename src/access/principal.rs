//! The caller of a core call.

use std::sync::Arc;

use super::Grants;

/// Every call into the core takes one, so that no way in can forget a check.
#[derive(Clone, Debug, Default)]
pub enum Principal {
    /// It presented no token that the server takes.
    #[default]
    Stranger,
    /// It reads, follows and invokes.
    Agent,
    /// It also publishes and, where the roots are writable, writes. The application itself is one.
    Publisher,
    /// It may do what its token grants, and to it nothing else exists.
    Scoped(Arc<Grants>),
}

/// Whose a watch channel, a client id or a resume key is. To another owner they do not exist.
/// The order of the variants is part of the news file's format.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Owner {
    Nobody,
    /// The agents' token, the publishers' token, and local callers where none is needed.
    Shared,
    /// All scoped tokens with this `sub`.
    Subject(Arc<str>),
}

impl Owner {
    /// The `sub` of a scoped token.
    pub fn subject(&self) -> Option<Arc<str>> {
        if let Self::Subject(subject) = self { Some(subject.clone()) } else { None }
    }
}

impl Principal {
    pub fn owner(&self) -> Owner {
        match self {
            Self::Stranger => Owner::Nobody,
            Self::Agent | Self::Publisher => Owner::Shared,
            Self::Scoped(grants) => Owner::Subject(grants.subject.clone()),
        }
    }

    pub fn grants(&self) -> Option<&Grants> {
        if let Self::Scoped(grants) = self { Some(grants) } else { None }
    }

    pub fn subject(&self) -> Option<&Arc<str>> {
        self.grants().map(|grants| &grants.subject)
    }

    /// Whether this is the same caller as the other, and may do all that the other may.
    pub fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Scoped(own), Self::Scoped(others)) => own.cover(others),
            (Self::Publisher, Self::Publisher | Self::Agent) | (Self::Agent, Self::Agent) => true,
            _ => false,
        }
    }

    pub fn reads_everything(&self) -> bool {
        matches!(self, Self::Agent | Self::Publisher)
    }

    fn writes_everything(&self) -> bool {
        matches!(self, Self::Publisher)
    }

    pub fn may_follow(&self, name: &str) -> bool {
        self.grants().map_or(self.reads_everything(), |grants| grants.follow.has(name))
    }

    pub fn may_invoke(&self, name: &str) -> bool {
        self.grants().map_or(self.reads_everything(), |grants| grants.invoke.has(name))
    }

    pub fn may_publish(&self, name: &str) -> bool {
        self.grants().map_or(self.writes_everything(), |grants| grants.publish.has(name))
    }

    /// Paths are relative to the root of that index, and free of links.
    pub fn may_read(&self, root: usize, path: &[u8]) -> bool {
        self.grants().map_or(self.reads_everything(), |grants| grants.may_read(root, path))
    }

    /// Whether a folder lies on the way to something that it may read.
    pub fn may_pass(&self, root: usize, folder: &[u8]) -> bool {
        self.grants().map_or(self.reads_everything(), |grants| grants.may_pass(root, folder))
    }

    pub fn may_write(&self, root: usize, path: &[u8]) -> bool {
        self.grants().map_or(self.writes_everything(), |grants| grants.may_write(root, path))
    }
}
