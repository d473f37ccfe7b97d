//! From a client's URI to a place in a root.
//!
//! A name that the client chose is looked up on the disk only inside a root, so the answer never
//! depends on what exists outside.

use std::sync::Arc;

use rustix::io::Errno;

use super::{AccessError, RelPath, Root, Roots, pass_to, path, uri};
use crate::access::Principal;

const MOST_LINKS: usize = 40;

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
        if !principal.is_admitted() {
            return Err(AccessError::Outside);
        }
        let requested = uri::to_path(uri).ok_or(AccessError::NotAFileUri)?;
        let mut walk = Walk { roots: self, at: Vec::new(), links: 0, obstacle: None };
        walk.along(&requested, Author::Client, follow)?;
        let (root_index, path) = self.containing(&walk.at).ok_or(AccessError::Outside)?;
        let root = self.outermost[root_index].clone();
        if path.is_empty() && walk.obstacle.is_none() {
            walk.obstacle = root.open().err().map(Into::into);
        }
        let (path, through_link) = (path.into(), walk.links > 0);
        Ok(Located { root_index, root, path, through_link, obstacle: walk.obstacle })
    }
}

struct Walk<'a> {
    roots: &'a Roots,
    /// Absolute; `/` is the empty path.
    at: Vec<u8>,
    links: usize,
    /// Past an obstacle the walk goes on by the names alone, to learn if it ends outside.
    obstacle: Option<AccessError>,
}

impl Walk<'_> {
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
            if self.links > MOST_LINKS {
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
            let Some((folder, name)) = path::split(inside).filter(|_| self.obstacle.is_none()) else {
                return Ok(None);
            };
            let folder = self.roots.outermost[index].open().and_then(|root| pass_to(root, folder));
            match folder.and_then(|folder| rustix::fs::readlinkat(folder, name, Vec::new())) {
                Ok(target) => return Ok(Some(target.into_bytes())),
                Err(Errno::INVAL) => {}
                Err(errno) => self.obstacle = Some(errno.into()),
            }
            return Ok(None);
        }
        if author == Author::Link && self.obstacle.is_none() {
            let target = rustix::fs::readlink(&self.at[..], Vec::new());
            return Ok(target.ok().map(|target| target.into_bytes()));
        }
        let spellings = &self.roots.spellings;
        if let Some((_, real)) = spellings.iter().find(|(spelled, _)| *spelled == self.at) {
            self.at.clone_from(real);
            return Ok(None);
        }
        let leads_to = |root: &[u8]| path::below(root, &self.at).is_some();
        match spellings.iter().any(|(spelled, real)| leads_to(spelled) || leads_to(real)) {
            true => Ok(None),
            false => Err(AccessError::Outside),
        }
    }
}
