//! Where a reader was last heard, if there are several replicas.

use futures_util::future::BoxFuture;

use super::reader::ReaderId;
use crate::common::failure::BoxError;

#[derive(Clone, Copy, PartialEq)]
#[cfg_attr(not(feature = "nats"), expect(dead_code))]
pub enum LastHeard {
    Here,
    Elsewhere,
    Nowhere,
}

pub trait ReaderPlaces: Send + Sync {
    /// Notes that the reader is heard here now, and says where it was before.
    fn note_call<'a>(&'a self, reader: &'a ReaderId) -> BoxFuture<'a, Result<LastHeard, BoxError>>;
}
