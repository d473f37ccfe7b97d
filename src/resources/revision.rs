//! The number that tells one write of a published value from every other.

use std::{fmt, time::SystemTime};

use serde::{Deserialize, Serialize};

/// Each write gives a higher revision, and no revision is given twice.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(transparent)]
#[schemars(inline)]
pub struct Revision(pub u64);

impl Revision {
    /// How the protocols write the revision of a name that does not exist.
    pub const ABSENT: Self = Self(0);

    /// The microseconds since 1970. A store takes less than one write per microsecond, so a store that
    /// counts on from here stays above every store before it.
    pub(super) fn from_clock() -> Self {
        Self(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64)
    }

    pub(super) fn plus(self, writes: u64) -> Self {
        Self(self.0.saturating_add(writes))
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

impl std::str::FromStr for Revision {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self)
    }
}
