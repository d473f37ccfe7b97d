//! The mounts inside a root. No event tells when one comes or goes, and one that is served from
//! afar can leave any call waiting for ever.

use std::{
    fs::File,
    io::{Read, Seek},
    os::fd::AsFd,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering},
        mpsc,
    },
    time::Duration,
};

use parking_lot::Mutex;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{Mode, OFlags, Stat},
    io::{Errno, Result},
};

use super::{
    RelPath,
    open::{PASS_THROUGH, file_type},
    path::below,
};

/// A mount that gets no further for this long is taken to hang.
const TIMEOUT: Duration = Duration::from_secs(1);

/// The kernel's list, for one root.
pub struct MountTable {
    list: Option<File>,
    root: Vec<u8>,
    mounts: Mounts,
}

/// Those strictly below a root, the last one on each path.
#[derive(Clone, Default)]
pub struct Mounts(Arc<[Arc<Mount>]>);

pub struct Mount {
    /// Its id and device, as the list gives them.
    identity: Vec<u8>,
    pub path: RelPath,
    absolute: Vec<u8>,
    kind: OnceLock<MountKind>,
    /// Calls that were given up, and have yet to return.
    stuck: Arc<AtomicUsize>,
    last_stat: Mutex<Option<Stat>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum MountKind {
    Folder,
    /// Writes to it are reported to the folder that it came from, and not to the one that it is in.
    File,
    Remote(&'static str),
}

impl MountTable {
    pub fn open() -> Self {
        Self { list: File::open("/proc/self/mountinfo").ok(), root: Vec::new(), mounts: Mounts::default() }
    }

    pub fn below(&mut self, root: &[u8]) -> Mounts {
        let Some(list) = &mut self.list else { return Mounts::default() };
        let has_changed = poll(&mut [PollFd::new(list, PollFlags::PRI)], Some(&Timespec::default())) != Ok(0);
        let mut text = Vec::new();
        if (has_changed || self.root != root)
            && list.rewind().and_then(|()| list.read_to_end(&mut text)).is_ok()
        {
            let mut by_path = indexmap::IndexMap::new();
            for mount in text.split(|&byte| byte == b'\n').filter_map(|line| Mount::parse(line, root)) {
                let is_same = |known: &&Arc<Mount>| {
                    known.identity == mount.identity && known.absolute == mount.absolute
                };
                let mount = self.mounts.0.iter().find(is_same).cloned().unwrap_or_else(|| mount.into());
                by_path.insert(mount.path.clone(), mount);
            }
            self.root = root.into();
            self.mounts = Mounts(by_path.into_values().collect());
        }
        self.mounts.clone()
    }
}

impl Mounts {
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Mount>> {
        self.0.iter()
    }

    pub fn at(&self, path: &[u8]) -> Option<&Arc<Mount>> {
        self.iter().find(|mount| *mount.path == *path)
    }

    /// The outermost remote mount that the way to this path leads into.
    pub fn remote_above(&self, path: &[u8]) -> Option<&Arc<Mount>> {
        let above = self.iter().filter(|mount| below(path, &mount.path).is_some());
        above
            .filter(|mount| matches!(mount.kind(), MountKind::Remote(_)))
            .min_by_key(|mount| mount.path.len())
    }

    /// The paths at which one of the two has a mount that the other lacks.
    pub fn differences(&self, other: &Self) -> Vec<RelPath> {
        if Arc::ptr_eq(&self.0, &other.0) {
            return Vec::new();
        }
        let only_in = |one: &Self, other: &Self| {
            let lacking =
                one.iter().filter(|mount| other.at(&mount.path).is_none_or(|twin| !Arc::ptr_eq(twin, mount)));
            lacking.map(|mount| mount.path.clone()).collect::<Vec<_>>()
        };
        [only_in(self, other), only_in(other, self)].concat()
    }
}

impl Mount {
    /// The format is in proc_pid_mountinfo(5).
    fn parse(line: &[u8], root: &[u8]) -> Option<Self> {
        let [id, _, device, _, escaped, ..] = Vec::from_iter(line.split(|&byte| byte == b' '))[..] else {
            return None;
        };
        let mut pieces = escaped.split(|&byte| byte == b'\\');
        let mut absolute = pieces.next()?.to_vec();
        for piece in pieces {
            let (octal, rest) = piece.split_at_checked(3)?;
            absolute.push(u8::from_str_radix(str::from_utf8(octal).ok()?, 8).ok()?);
            absolute.extend_from_slice(rest);
        }
        Some(Self {
            identity: [id, device].join(&b' '),
            path: below(&absolute, root).filter(|inside| !inside.is_empty())?.into(),
            absolute,
            kind: OnceLock::new(),
            stuck: Arc::default(),
            last_stat: Mutex::default(),
        })
    }

    pub fn kind(&self) -> MountKind {
        let look = || match self.probe() {
            Ok((_, Some(remote))) => MountKind::Remote(remote),
            Ok((stat, None)) if file_type(&stat).is_dir() => MountKind::Folder,
            Ok(_) => MountKind::File,
            Err(_) => MountKind::Remote("broken"),
        };
        *self.kind.get_or_init(look)
    }

    /// Whether it answers just now.
    pub fn check(&self) -> Result<()> {
        self.probe().map(drop)
    }

    /// While it does not answer, this is what it said last.
    pub fn stat(&self) -> Option<Stat> {
        let _ = self.probe();
        *self.last_stat.lock()
    }

    fn probe(&self) -> Result<(Stat, Option<&'static str>)> {
        let path = self.absolute.clone();
        let probe = move |_: &dyn Fn()| {
            let point =
                rustix::fs::open(path, PASS_THROUGH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
            Ok((rustix::fs::fstat(&point)?, remote_file_system(&point)?))
        };
        self.run(probe).inspect(|(stat, _)| *self.last_stat.lock() = Some(*stat))
    }

    /// Runs a call on a thread that can be left behind. The call says when it has got further.
    pub fn run<T: Send + 'static>(
        &self,
        call: impl FnOnce(&dyn Fn()) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if self.stuck.load(Ordering::Acquire) > 0 {
            return Err(Errno::TIMEDOUT);
        }
        let (sender, outcome) = mpsc::channel();
        let steps = Arc::new(AtomicUsize::new(0));
        let own_steps = steps.clone();
        let left_behind = Arc::new(Mutex::new(None));
        let held_by_thread = left_behind.clone();
        let thread = move || {
            let _ = sender.send(call(&|| _ = own_steps.fetch_add(1, Ordering::Relaxed)));
            drop(held_by_thread);
        };
        std::thread::Builder::new().name("tidings-mount".into()).spawn(thread).map_err(|_| Errno::AGAIN)?;
        loop {
            match outcome.recv_timeout(TIMEOUT) {
                Ok(outcome) => return outcome,
                Err(mpsc::RecvTimeoutError::Timeout) if steps.swap(0, Ordering::Relaxed) > 0 => {}
                Err(_) => break,
            }
        }
        tracing::warn!(
            mount = &*String::from_utf8_lossy(&self.path),
            "a mount does not answer, and is left out until it does"
        );
        self.stuck.fetch_add(1, Ordering::AcqRel);
        *left_behind.lock() = Some(Stuck(self.stuck.clone()));
        Err(Errno::TIMEDOUT)
    }
}

/// Lives until the call that was given up has returned.
struct Stuck(Arc<AtomicUsize>);

impl Drop for Stuck {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::AcqRel);
    }
}

/// The name of a file's file system, if that is one whose remote changes raise no events.
#[cfg(target_os = "linux")]
pub fn remote_file_system(file: impl AsFd) -> Result<Option<&'static str>> {
    Ok(silent_by_magic(rustix::fs::fstatfs(file)?.f_type as u32))
}

#[cfg(not(target_os = "linux"))]
pub fn remote_file_system(_: impl AsFd) -> Result<Option<&'static str>> {
    Ok(None)
}

/// By the magic numbers of statfs(2), and of the file systems that are not in the kernel's tree.
#[cfg(target_os = "linux")]
fn silent_by_magic(magic: u32) -> Option<&'static str> {
    Some(match magic {
        0x6969 => "NFS",
        0x0102_1997 => "9p",
        0x517b | 0xff53_4d42 | 0xfe53_4d42 => "CIFS",
        0x6573_5546 => "FUSE",
        0x00c3_6400 => "Ceph",
        0x786f_4256 => "VirtualBox",
        0x6a65_6a63 => "Docker Desktop",
        0x0bd0_0bd0 => "Lustre",
        0x4750_4653 => "GPFS",
        0x0116_1970 => "GFS2",
        0x7461_636f => "OCFS2",
        0x5346_414f | 0x6b41_4653 => "AFS",
        _ => return None,
    })
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn shared_file_systems_are_known_by_their_magic_and_local_ones_are_not() {
        let ascii = |magic: &[u8; 4]| u32::from_be_bytes(*magic);
        for shared in [
            ascii(b"jejc"),
            ascii(b"GPFS"),
            ascii(b"taco"),
            ascii(b"SFAO"),
            ascii(b"kAFS"),
            0xbd00bd0,
            0x1161970,
        ] {
            assert!(silent_by_magic(shared).is_some(), "{shared:x}");
        }
        let ext4 = 0xef53;
        let tmpfs = 0x1021994;
        let overlay = 0x794c7630;
        assert_eq!([ext4, tmpfs, overlay].map(silent_by_magic), [None; 3]);
    }

    #[test]
    fn a_mount_point_is_unescaped_and_must_lie_below_the_root() {
        let line = br"36 35 98:0 / /w/a\040b\134c rw shared:1 - ext4 /dev/root rw";
        assert_eq!(Mount::parse(line, b"/w").unwrap().path, r"a b\c".into());
        assert!(Mount::parse(line, br"/w/a b\c").is_none() && Mount::parse(line, b"/w/a").is_none());
    }
}
