//! The caller of a core call.

use std::{sync::Arc, time::Duration};

use super::Grants;

/// Every call into the core takes one, so that no way in can forget a check.
#[derive(Clone, Debug)]
pub enum Principal {
    /// It presented no token that the server takes.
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

    /// `None` if it does not expire.
    pub fn time_left(&self) -> Option<Duration> {
        self.grants()
            .map(|grants| grants.expiry.duration_since(std::time::SystemTime::now()).unwrap_or_default())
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
