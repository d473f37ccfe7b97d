//! From a client's URI to a place in a root.
//!
//! A name that the client chose is looked up on the disk only inside a root, so the answer never
//! depends on what exists outside.

use std::{os::fd::OwnedFd, sync::Arc};

use rustix::io::Errno;

use super::{
    AccessError, RelPath, Root, Roots,
    mounts::{MountKind, Mounts},
    open::pass_to,
    path,
    root::bytes,
    spelling::Speller,
    uri,
};
use crate::{access::Principal, common::limits::URI_BYTES};

const MAX_LINKS: usize = 40;
/// Going down a path opens each folder once. Only one that keeps turning back gets this far.
const MAX_OPENS: usize = 2 * URI_BYTES;

/// What to do when the last name in the path is a link.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Follow {
    Link,
    NoLink,
}

pub struct Located {
    /// The root's place in [`Roots::outermost`].
    pub root_index: usize,
    pub root: Arc<Root>,
    pub path: RelPath,
    pub through_link: bool,
    /// Why the path could not be followed to its end.
    obstacle: Option<AccessError>,
}

impl Located {
    /// The place, whether or not anything is there yet.
    pub fn or_missing(mut self) -> Result<Self, AccessError> {
        self.obstacle.take_if(|obstacle| matches!(obstacle, AccessError::Missing));
        self.existing()
    }

    /// The same place, under the name that listings and events give it. Blocks on the disk.
    pub fn into_listed(mut self, speller: &mut Speller) -> Self {
        if matches!(self.obstacle, None | Some(AccessError::Missing)) {
            self.path = (*speller.on_disk(&self.root.path(), &self.path)).into();
        }
        self
    }

    pub fn existing(mut self) -> Result<Self, AccessError> {
        self.obstacle.take().map_or(Ok(self), Err)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Author {
    Client,
    Link,
}

impl Roots {
    /// Blocks on the disk.
    pub fn locate(&self, principal: &Principal, uri: &str, follow: Follow) -> Result<Located, AccessError> {
        if !principal.reads_everything() && principal.grants().is_none() {
            return Err(AccessError::Outside);
        }
        if uri.len() > URI_BYTES {
            return Err(AccessError::LongUri);
        }
        let requested = uri::to_path(uri).ok_or(AccessError::NotAFileUri)?;
        for root in &self.outermost {
            root.refresh();
        }
        let mut walk = Resolver {
            roots: self,
            principal,
            at: Vec::new(),
            entered: None,
            links: 0,
            opens: 0,
            obstacle: None,
        };
        walk.along(&requested, Author::Client, follow)?;
        let (root_index, path) = self
            .containing(&walk.at)
            .filter(|(root, path)| principal.may_read(*root, path))
            .ok_or(AccessError::Outside)?;
        let root = self.outermost[root_index].clone();
        if path.is_empty() && walk.obstacle.is_none() {
            walk.obstacle = root.open().err().map(Into::into);
        }
        let path = path.into();
        let through_link = walk.links > 0;
        Ok(Located { root_index, root, path, through_link, obstacle: walk.obstacle })
    }
}

struct Resolver<'a> {
    roots: &'a Roots,
    principal: &'a Principal,
    /// Absolute; `/` is the empty path.
    at: Vec<u8>,
    /// The last folder that a name was looked up in.
    entered: Option<Entered>,
    links: usize,
    opens: usize,
    /// Past an obstacle the walk goes on by the names alone, to learn if it ends outside.
    obstacle: Option<AccessError>,
}

struct Entered {
    root_index: usize,
    path: Vec<u8>,
    folder: OwnedFd,
    mounts: Mounts,
}

impl Resolver<'_> {
    fn along(&mut self, route: &[u8], author: Author, follow: Follow) -> Result<(), AccessError> {
        if route.starts_with(b"/") {
            self.at.clear();
        }
        let mut names = path::names(route).filter(|name| *name != b".").peekable();
        while let Some(name) = names.next() {
            if name == b".." {
                self.go_up();
                continue;
            }
            self.at.push(b'/');
            self.at.extend_from_slice(name);
            let Some(target) = self.link_here(author)? else { continue };
            if names.peek().is_none() && follow == Follow::NoLink {
                break;
            }
            self.links += 1;
            if self.links > MAX_LINKS {
                self.obstacle = Some(AccessError::LinkLoop);
                continue;
            }
            self.go_up();
            self.along(&target, Author::Link, Follow::Link)?;
        }
        Ok(())
    }

    fn go_up(&mut self) {
        self.at.truncate(memchr::memrchr(b'/', &self.at).unwrap_or(0));
    }

    /// The target of the link at the current place, if it is one.
    fn link_here(&mut self, author: Author) -> Result<Option<Vec<u8>>, AccessError> {
        if let Some((index, inside)) = self.roots.containing(&self.at) {
            // Outside what the caller may read, the disk is not asked either.
            if !self.principal.may_read(index, inside) {
                let may_go_on = author == Author::Link || self.principal.may_pass(index, inside);
                return may_go_on.then_some(None).ok_or(AccessError::Outside);
            }
            if inside.is_empty() || self.obstacle.is_some() {
                return Ok(None);
            }
            return Ok(self.read_link(index, self.at.len() - inside.len()).unwrap_or_else(|errno| {
                self.obstacle =
                    Some(if self.opens > MAX_OPENS { AccessError::LinkLoop } else { errno.into() });
                None
            }));
        }
        if author == Author::Link && self.obstacle.is_none() {
            let target = rustix::fs::readlink(&self.at[..], Vec::new());
            return Ok(target.ok().map(|target| target.into_bytes()));
        }
        let Roots { configured_paths, outermost, .. } = self.roots;
        if let Some(configured) = configured_paths.iter().find(|configured| bytes(configured) == self.at) {
            let own =
                outermost.iter().find(|root| root.configured == *configured).map(|root| root.absolute(b""));
            self.at =
                bytes(&own.or_else(|| configured.canonicalize().ok()).ok_or(AccessError::Missing)?).into();
            return self.roots.containing(&self.at).map(|_| None).ok_or(AccessError::Outside);
        }
        let leads_to = |root: &std::path::Path| path::below(bytes(root), &self.at).is_some();
        if configured_paths.iter().any(|root| leads_to(root))
            || outermost.iter().any(|root| leads_to(&root.path()))
        {
            Ok(None)
        } else {
            Err(AccessError::Outside)
        }
    }

    /// The same inside a root, whose part of the current place begins at `start`.
    fn read_link(&mut self, root_index: usize, start: usize) -> Result<Option<Vec<u8>>, Errno> {
        let root = &self.roots.outermost[root_index];
        let inside = &self.at[start..];
        let (folder, name) = path::split(inside).ok_or(Errno::NOENT)?;
        let is_on_the_way =
            |last: &Entered| last.root_index == root_index && path::below(folder, &last.path).is_some();
        let mut entered = match self.entered.take().filter(is_on_the_way) {
            Some(last) => last,
            None => Entered { root_index, path: Vec::new(), folder: root.open()?, mounts: root.mounts() },
        };
        if let Some(rest) = path::below(folder, &entered.path).filter(|rest| !rest.is_empty()) {
            self.opens += path::names(rest).count();
            if self.opens > MAX_OPENS {
                return Err(Errno::LOOP);
            }
            entered.folder = pass_to(&entered.folder, rest)?;
            entered.path = folder.into();
        }
        let entered = self.entered.insert(entered);
        // Asked here, a mount that hangs costs a second once, and not a thread for each request.
        if let Some(mount) =
            entered.mounts.at(inside).filter(|mount| matches!(mount.kind(), MountKind::Remote(_)))
        {
            return mount.check().map(|()| None);
        }
        match rustix::fs::readlinkat(&entered.folder, name, Vec::new()) {
            Ok(target) => Ok(Some(target.into_bytes())),
            Err(Errno::INVAL) => Ok(None),
            Err(errno) => Err(errno),
        }
    }
}
