//! Ids that are unique in the process, each of a type of its own so that two cannot be mixed up.

use std::sync::atomic::{AtomicU64, Ordering};

static NEXT: AtomicU64 = AtomicU64::new(0);

macro_rules! id_types {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(u64);

        impl $name {
            pub fn next() -> Self {
                Self(NEXT.fetch_add(1, Ordering::Relaxed))
            }
        }
    )*};
}

id_types! {
    /// A subscription to a resource or to a watch.
    SubscriptionId;
    /// The actor behind one watch.
    WatcherId;
    /// The watchers of one tree that have equal scopes.
    GroupId;
    /// Whom a watch's work and memory are charged to.
    QuotaId;
    /// One of those who want to be told of something.
    ListenerId;
}
