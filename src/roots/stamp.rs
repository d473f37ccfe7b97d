//! What tells one state of a file from another without reading it.

#[cfg(feature = "news")]
use std::time::Duration;
use std::time::SystemTime;

use rustix::fs::Stat;
use xxhash_rust::xxh3::xxh3_64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileStamp {
    pub inode: u64,
    pub size: u64,
    /// With the kind of file, as `stat` has it.
    pub mode: u32,
    /// How many names the file has. A write through one of them raises no event for the others.
    pub links: u64,
    /// Seconds and nanoseconds.
    pub mtime: (i64, u32),
    pub ctime: (i64, u32),
}

/// The same in every build, so that it can be stored.
pub fn digest<const N: usize>(fields: [u64; N]) -> u64 {
    xxh3_64(fields.map(u64::to_le_bytes).as_flattened())
}

impl FileStamp {
    #[allow(clippy::unnecessary_cast, reason = "the fields' types differ between systems")]
    pub fn of(stat: &Stat) -> Self {
        Self {
            inode: stat.st_ino as u64,
            size: stat.st_size as u64,
            mode: stat.st_mode as u32,
            links: stat.st_nlink as u64,
            mtime: (stat.st_mtime as i64, stat.st_mtime_nsec as u32),
            ctime: (stat.st_ctime as i64, stat.st_ctime_nsec as u32),
        }
    }

    /// Of whatever `path` leads to. `None` if that cannot be looked at.
    pub fn at(path: &std::path::Path) -> Option<Self> {
        rustix::fs::stat(path).ok().map(|stat| Self::of(&stat))
    }

    pub fn digest(&self) -> u64 {
        let Self { inode, size, mode, mtime, ctime, .. } = *self;
        digest([inode, size, mode.into(), mtime.0 as u64, mtime.1.into(), ctime.0 as u64, ctime.1.into()])
    }

    /// Unlike `digest`, this stays the same when the file is renamed.
    #[cfg(feature = "news")]
    pub fn identity(&self) -> u64 {
        digest([self.inode, self.size, self.mtime.0 as u64, self.mtime.1.into()])
    }

    pub fn etag(&self) -> String {
        format!("{:x}-{:x}-{:x}", self.inode, self.size, self.digest())
    }

    pub fn modified(&self) -> Option<jiff::Timestamp> {
        jiff::Timestamp::new(self.mtime.0, self.mtime.1 as i32).ok()
    }

    #[cfg(feature = "news")]
    pub fn is_file(&self) -> bool {
        rustix::fs::FileType::from_raw_mode(self.mode as _).is_file()
    }

    /// Whether the file changed so recently that a write now could get the same times.
    #[cfg(feature = "news")]
    pub fn is_racy(&self) -> bool {
        // A time far in the future says nothing of now, and would stay racy for ever.
        self.changed().elapsed().unwrap_or_else(|ahead| ahead.duration()) < self.clock_tick()
    }

    /// How coarse the file system's clock may be.
    #[cfg(feature = "news")]
    fn clock_tick(&self) -> Duration {
        Duration::from_millis(if self.ctime.1 == 0 { 2000 } else { 50 })
    }

    /// The ctime, which no program can set.
    pub fn changed(&self) -> SystemTime {
        let time = jiff::Timestamp::new(self.ctime.0, self.ctime.1 as i32);
        time.and_then(SystemTime::try_from).unwrap_or(SystemTime::UNIX_EPOCH)
    }
}
