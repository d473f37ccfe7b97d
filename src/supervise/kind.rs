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
    /// Owns the ledger of news, and its readers.
    News,
    /// Keeps the ledger current.
    Ledger,
    /// One call of a reader's.
    Reader,
    /// Stores the ledger and the readers.
    Archive,
    /// Knows what coding agents are in the middle of.
    Hooks,
    /// Keeps a project's uncommitted work, and knows whose it is.
    Work,
    /// Compares a project with the repository's other checkouts.
    Worktrees,
    /// Keeps one result true.
    Result,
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
            Self::News => "news",
            Self::Hooks => "hooks",
            Self::Work => "work",
            Self::Worktrees => "worktrees",
            Self::Reader => "reader",
            Self::Archive => "archive",
            Self::Result => "result",
            Self::App => "app",
            Self::File => "file",
            Self::Task => "task",
        }
    }
}
