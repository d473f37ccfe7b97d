//! The kinds of actor and task, as metrics and the log name them.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Session,
    /// Drains a session's outbox into its socket, in the session's task.
    Writer,
    Subscription,
    Watcher,
    Tree,
    /// The part of a tree's turn in which it hands changes to its watchers.
    Distribution,
    Registry,
    Resource,
    Relay,
    Journal,
    Store,
    /// Keeps the ledger of news current.
    Ledger,
    /// Passes calls for news on to their readers.
    Desk,
    Reader,
    Archive,
    /// The connection to an attached app.
    App,
    /// Follows a file that is a resource.
    File,
    /// Short work that nobody awaits, such as a timer.
    Task,
}

impl Kind {
    pub(super) fn label(self) -> &'static str {
        match self {
            Self::Session => "session",
            Self::Writer => "writer",
            Self::Subscription => "subscription",
            Self::Watcher => "watcher",
            Self::Tree => "tree",
            Self::Distribution => "distribution",
            Self::Registry => "registry",
            Self::Resource => "resource",
            Self::Relay => "relay",
            Self::Journal => "journal",
            Self::Store => "store",
            Self::Ledger => "ledger",
            Self::Desk => "desk",
            Self::Reader => "reader",
            Self::Archive => "archive",
            Self::App => "app",
            Self::File => "file",
            Self::Task => "task",
        }
    }
}
