//! Whether a change at a path reaches watches, the journal and news.

use std::{
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::Serialize;

#[cfg(feature = "news")]
use crate::news::content::Key;
use crate::{
    access::Principal,
    core::Core,
    roots::{
        AccessError, Follow, Located, RelPath, Root, Roots,
        open::file_type,
        path::{is_temporary, names, split},
        spelling::Speller,
        uri,
    },
    watch::{Detection, WatchError},
};

#[derive(Serialize, schemars::JsonSchema)]
pub struct Explanation {
    pub path: String,
    pub watches: Reach,
    pub journal: Reach,
    pub news: Reach,
    /// Whether uncommitted work there is kept. Only a project's own server says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history: Option<Reach>,
    /// What does not stop a change, but alters how it arrives.
    pub notes: Vec<Reason>,
}

#[derive(Clone, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Reach {
    is_reached: bool,
    pub obstacle: Option<Reason>,
}

impl From<Option<Reason>> for Reach {
    fn from(obstacle: Option<Reason>) -> Self {
        Self { is_reached: obstacle.is_none(), obstacle }
    }
}

#[derive(Clone, Serialize, schemars::JsonSchema)]
pub struct Reason {
    kind: Kind,
    pub text: String,
}

#[derive(Clone, Copy, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(not(feature = "news"), expect(dead_code))]
enum Kind {
    Outside,
    Link,
    Unreadable,
    Unwatchable,
    Temporary,
    Excluded,
    Ignored,
    Polled,
    Missing,
    TooLarge,
    NotText,
    NotKept,
    Seen,
    Author,
}

impl Kind {
    fn because(self, text: impl Into<String>) -> Reason {
        Reason { kind: self, text: text.into() }
    }
}

/// A path in a root, free of links, and what the disk says of it.
struct ExaminedPath {
    root_index: usize,
    root: Arc<Root>,
    path: RelPath,
    is_folder: bool,
    not_news: Option<Reason>,
    notes: Vec<Reason>,
}

fn locate(roots: &Roots, path: &Path, follow: Follow) -> Result<Located, AccessError> {
    let found = roots.locate(&Principal::Agent, &uri::from_path(path.as_os_str().as_bytes()), follow)?;
    Ok(found.into_listed(&mut Speller::default()))
}

/// The last link on the way that lies in a root.
fn link_on_the_way<'a>(roots: &Roots, path: &'a Path) -> Option<&'a Path> {
    path.ancestors().find(|above| {
        let stat = locate(roots, above, Follow::NoLink).and_then(|found| found.existing()?.stat());
        stat.is_ok_and(|stat| file_type(&stat).is_symlink())
    })
}

/// Blocks on the disk. The error is why no change there reaches anything.
fn examine(roots: &Roots, path: &Path, is_meant_as_folder: bool) -> Result<ExaminedPath, Reason> {
    let link = link_on_the_way(roots, path).map(Path::display);
    let found = locate(roots, path, Follow::Link).and_then(Located::or_missing);
    let found = found.map_err(|cause| match (&cause, &link) {
        (AccessError::Unreadable, _) => {
            Kind::Unreadable.because("the server may not enter a folder above it")
        }
        (AccessError::Outside, Some(link)) => {
            Kind::Link.because(format!("the link {link} leads outside the roots"))
        }
        (AccessError::Outside, None) => {
            let served =
                Vec::from_iter(roots.outermost().iter().map(|root| root.absolute(b"").display().to_string()));
            Kind::Outside.because(format!("it is outside the roots ({})", served.join(", ")))
        }
        (AccessError::LinkLoop, Some(link)) => {
            Kind::Link.because(format!("the link {link} leads in a circle"))
        }
        _ => Kind::Unreadable.because(cause.to_string()),
    })?;
    if names(&found.path).any(is_temporary) {
        return Err(Kind::Temporary.because("it is named as the server's own unfinished writes are"));
    }
    let mut notes = Vec::from_iter(link.map(|link| {
        let real = found.root.absolute(&found.path);
        Kind::Link.because(format!(
            "it is behind the link {link}, so a change is reported as {}; a watch of a folder above the link does not follow it",
            real.display()
        ))
    }));
    let stat = found.stat();
    if matches!(stat, Err(AccessError::Missing)) {
        let kind = if is_meant_as_folder { "folder" } else { "file" };
        notes.push(
            Kind::Missing.because(format!("nothing is there now; this is how a new {kind} would fare")),
        );
    }
    let is_folder = stat.map_or(is_meant_as_folder, |stat| file_type(&stat).is_dir());
    let not_news = fate_in_news(&found, is_folder).map(|note| notes.extend(note)).err();
    Ok(ExaminedPath {
        root_index: found.root_index,
        root: found.root,
        path: found.path,
        is_folder,
        not_news,
        notes,
    })
}

/// Why it is no news, or else why it would come without a diff.
#[cfg(feature = "news")]
fn fate_in_news(found: &Located, is_folder: bool) -> Result<Option<Reason>, Reason> {
    use bytesize::ByteSize;

    use crate::common::limits::{DIFFED_FILE_BYTES, HASHED_FILE_BYTES};

    let mut rules = crate::git::ProjectRules::new(found.root.clone());
    let exclusion =
        if is_folder { rules.folder_exclusion(&found.path) } else { rules.exclusion(&found.path) };
    if let Some(exclusion) = exclusion {
        return Err(Kind::Ignored.because(exclusion.to_string()));
    }
    let size = match found.open() {
        Ok((_, stat)) => stat.st_size.unsigned_abs(),
        Err(AccessError::NotAFile) if !is_folder => {
            return Err(Kind::NotText.because("it is a socket, a pipe or a device"));
        }
        Err(AccessError::Unreadable) => {
            let text = "the server may not read it, so news compares its size and times, and has no diff";
            return Ok(Some(Kind::Unreadable.because(text)));
        }
        Err(_) => return Ok(None),
    };
    let over = |limit, outcome| {
        let text = format!("at {} it is over {}, so {outcome}", ByteSize(size), ByteSize(limit));
        (size > limit).then(|| Kind::TooLarge.because(text))
    };
    let binary = || {
        let bytes = found.read(DIFFED_FILE_BYTES as usize).ok()?;
        let is_text = crate::common::json::decode_text(&bytes).is_some_and(|text| !text.contains('\0'));
        (!is_text).then(|| Kind::NotText.because("it is not text, so news has no diff"))
    };
    Ok(over(HASHED_FILE_BYTES, "news compares its size and times, and has no diff")
        .or_else(|| over(DIFFED_FILE_BYTES, "news has no diff"))
        .or_else(binary))
}

#[cfg(not(feature = "news"))]
fn fate_in_news(_: &Located, _: bool) -> Result<Option<Reason>, Reason> {
    Err(Kind::Excluded.because("this server is built without news"))
}

/// Arms a real watch, so that the answer is the tree's own. The note says if the folder is polled.
async fn try_watching(core: &Core, place: &ExaminedPath) -> Result<Option<Reason>, Reason> {
    let parent = split(&place.path).filter(|_| !place.is_folder).map(|(folder, _)| folder.into());
    match core.watches.detection(place.root_index, parent.unwrap_or(place.path.clone())).await {
        Ok(Detection::Watched) => Ok(None),
        Ok(Detection::Polled(why)) => Ok(Some(Kind::Polled.because(format!("its folder is polled: {why}")))),
        Ok(Detection::Unreadable(folder)) => {
            let folder = place.root.absolute(&folder);
            Err(Kind::Unreadable.because(format!("the server may not read the folder {}", folder.display())))
        }
        Ok(Detection::Unwatched(why)) => Err(Kind::Unwatchable.because(format!("polling is off, and {why}"))),
        Err(cause @ WatchError::Root(_)) => Err(Kind::Unreadable.because(cause.to_string())),
        Err(cause) => Err(Kind::Unwatchable.because(cause.to_string())),
    }
}

#[cfg(feature = "news")]
async fn fate_in_history(core: &Core, place: &mut ExaminedPath) -> Option<Reach> {
    let hooks = core.hooks.as_ref()?;
    if let Some(obstacle) = &place.not_news {
        return Some(Some(obstacle.clone()).into());
    }
    let is_too_large = place
        .root
        .absolute(&place.path)
        .metadata()
        .is_ok_and(|file| file.len() > crate::common::limits::HISTORY_FILE_BYTES);
    let status = hooks.work.explain(place.path.clone()).await.ok()?;
    if let Some(change) = status.last_change {
        let whose = match change.by {
            Some(agent) if change.is_sure => format!("{agent}'s"),
            Some(agent) => format!("probably {agent}'s"),
            None => "no agent's own".into(),
        };
        place.notes.push(
            Kind::Author.because(format!("its last change counts as {whose}, because {}", change.rule)),
        );
    }
    let why = status.not_kept.or(is_too_large.then_some(crate::project::history::NotKept::TooLarge));
    Some(why.map(|why| Kind::NotKept.because(why.to_string())).into())
}

#[cfg(not(feature = "news"))]
async fn fate_in_history(_: &Core, _: &mut ExaminedPath) -> Option<Reach> {
    None
}

/// A file that a reader has seen is news to that reader, whatever ignores it.
#[cfg(feature = "news")]
async fn allow_for_followers(core: &Core, place: &mut ExaminedPath) {
    let Some(Reason { kind: Kind::Ignored, text }) = &place.not_news else { return };
    let mut followers = core.news.followers(Key::File(place.root_index, place.path.clone())).await;
    if !followers.is_empty() {
        followers.sort_unstable();
        followers.truncate(20);
        let text =
            format!("{text}, so only the readers that have seen it are told: {}", followers.join(", "));
        place.notes.push(Kind::Seen.because(text));
        place.not_news = None;
    }
}

/// For each absolute path, why no reader is told of a change there, if none is.
#[cfg(feature = "news")]
pub async fn why_not_news(core: &Core, paths: Vec<PathBuf>) -> Vec<Option<String>> {
    let roots = core.roots.clone();
    let exclusions = crate::supervise::blocking(move || {
        let mut rules = Vec::from_iter(roots.outermost().iter().cloned().map(crate::git::ProjectRules::new));
        let exclusion_of = |path: PathBuf| {
            let found = locate(&roots, &path, Follow::NoLink).and_then(Located::or_missing).ok()?;
            let rules = &mut rules[found.root_index];
            let is_folder = found.stat().is_ok_and(|stat| file_type(&stat).is_dir());
            let exclusion =
                if is_folder { rules.folder_exclusion(&found.path) } else { rules.exclusion(&found.path) };
            Some((Key::File(found.root_index, found.path), exclusion?))
        };
        Vec::from_iter(paths.into_iter().map(exclusion_of))
    });
    let mut reasons = Vec::new();
    for exclusion in exclusions.await {
        reasons.push(match exclusion {
            Some((key, why)) if core.news.followers(key.clone()).await.is_empty() => Some(why.to_string()),
            _ => None,
        });
    }
    reasons
}

/// A relative path is taken from the first root, and `~/` from the server's home folder.
pub async fn explain(core: &Core, mut path: PathBuf) -> Result<Explanation, tokio::task::JoinError> {
    let is_meant_as_folder = path.as_os_str().as_bytes().ends_with(b"/");
    if let Some((inside, home)) = path.strip_prefix("~").ok().zip(std::env::home_dir()) {
        path = home.join(inside);
    }
    let roots = core.roots.clone();
    let absolute = PathBuf::from_iter(roots.first().unwrap_or("/".as_ref()).join(path).components());
    let path = absolute.display().to_string();
    let watched =
        match tokio::task::spawn_blocking(move || examine(&roots, &absolute, is_meant_as_folder)).await? {
            Ok(place) => try_watching(core, &place).await.map(|polled| (place, polled)),
            Err(obstacle) => Err(obstacle),
        };
    Ok(match watched {
        Ok((mut place, polled)) => {
            let excluded = core.journal.exclusion(place.root_index, &place.path);
            let excluded = excluded.map(|pattern| {
                Kind::Excluded.because(format!("it is excluded by --journal-exclude {pattern}"))
            });
            place.notes.extend(polled);
            let history = fate_in_history(core, &mut place).await;
            #[cfg(feature = "news")]
            allow_for_followers(core, &mut place).await;
            Explanation {
                path,
                history,
                watches: None.into(),
                journal: excluded.into(),
                news: place.not_news.into(),
                notes: place.notes,
            }
        }
        Err(obstacle) => {
            let nothing = Reach::from(Some(obstacle));
            Explanation {
                path,
                watches: nothing.clone(),
                journal: nothing.clone(),
                news: nothing,
                history: None,
                notes: Vec::new(),
            }
        }
    })
}
