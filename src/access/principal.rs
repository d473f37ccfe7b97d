//! The caller of a core call.

/// Every call into the core takes one, so that no way in can forget a check.
#[derive(Clone, Debug)]
pub enum Principal {
    /// It presented no token that the server takes.
    Stranger,
    /// It reads, follows and invokes.
    Agent,
    /// It also publishes. The application itself is one.
    Publisher,
}

/// Whose a watch channel, a client id or a resume key is. To another owner they do not exist.
/// The order of the variants is part of the news file's format.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Owner {
    Nobody,
    /// The agents' token, the publishers' token, and local callers where none is needed.
    Shared,
}

impl Principal {
    pub fn owner(&self) -> Owner {
        if self.is_admitted() { Owner::Shared } else { Owner::Nobody }
    }

    pub fn is_admitted(&self) -> bool {
        !matches!(self, Self::Stranger)
    }

    pub fn may_follow(&self, _name: &str) -> bool {
        self.is_admitted()
    }

    pub fn may_invoke(&self, _name: &str) -> bool {
        self.is_admitted()
    }

    pub fn may_publish(&self, _name: &str) -> bool {
        matches!(self, Self::Publisher)
    }
}
