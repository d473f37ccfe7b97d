//! Going through all that is below a folder, parents first, following no link.

use std::os::fd::OwnedFd;

use rustix::{
    fs::{AtFlags, Dir, Stat},
    io::{Errno, Result},
};

use crate::roots::{
    RelPath,
    open::{file_type, open_to_list, pass_to},
    path::{is_temporary, split},
};

type Enters = dyn Fn(&[u8]) -> bool + Send;

/// It holds two descriptors, however deep it goes. Paths are relative to the folder.
pub struct Walk {
    top: OwnedFd,
    current: Option<(RelPath, Dir)>,
    waiting: Vec<RelPath>,
    enters: Box<Enters>,
    /// Otherwise it takes what a listing shows: no temporary file, and nothing in a folder that cannot be read.
    is_complete: bool,
}

impl Walk {
    pub fn for_listing(top: OwnedFd, enters: impl Fn(&[u8]) -> bool + Send + 'static) -> Result<Self> {
        let current = Some((RelPath::default(), Dir::new(open_to_list(&top, b".")?)?));
        Ok(Self { top, current, waiting: Vec::new(), enters: Box::new(enters), is_complete: false })
    }

    pub(super) fn complete(top: OwnedFd) -> Result<Self> {
        Ok(Self { is_complete: true, ..Self::for_listing(top, |_| true)? })
    }

    /// Where a link that the walk has found leads, unless it has gone since.
    pub fn link_target(&self, path: &[u8]) -> Option<String> {
        let (parent, name) = split(path)?;
        let target = rustix::fs::readlinkat(pass_to(&self.top, parent).ok()?, name, Vec::new()).ok()?;
        Some(target.to_string_lossy().into_owned())
    }

    fn advance(&mut self) -> Result<Option<(RelPath, Stat)>> {
        loop {
            let Some((folder, entries)) = &mut self.current else {
                let Some(folder) = self.waiting.pop() else { return Ok(None) };
                let (parent, name) = split(&folder).unwrap_or_default();
                match pass_to(&self.top, parent).and_then(|parent| open_to_list(parent, name)) {
                    Ok(opened) => self.current = Some((folder, Dir::new(opened)?)),
                    Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => {}
                    Err(Errno::ACCESS) if !self.is_complete => {}
                    Err(errno) => return Err(errno),
                }
                continue;
            };
            let Some(entry) = entries.read().transpose()? else {
                self.current = None;
                continue;
            };
            let name = entry.file_name().to_bytes();
            if matches!(name, b"." | b"..") || (is_temporary(name) && !self.is_complete) {
                continue;
            }
            let (path, stat) =
                match rustix::fs::statat(entries.fd()?, entry.file_name(), AtFlags::SYMLINK_NOFOLLOW) {
                    Ok(stat) => (folder.join(name), stat),
                    Err(Errno::NOENT) => continue,
                    Err(Errno::ACCESS | Errno::NOTCONN) if !self.is_complete => continue,
                    Err(errno) => return Err(errno),
                };
            if file_type(&stat).is_dir() && (self.enters)(&path) {
                self.waiting.push(path.clone());
            }
            return Ok(Some((path, stat)));
        }
    }
}

impl Iterator for Walk {
    type Item = Result<(RelPath, Stat)>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance().transpose()
    }
}
