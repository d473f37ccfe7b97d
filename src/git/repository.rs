//! A repository, as far as it decides what belongs to one folder of its work tree.

use std::{
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use gix_config::{
    Source,
    file::{Metadata, includes, init},
    path::interpolate,
};
use gix_ref::file::Store;

use super::{
    GitHead,
    dependencies::Dependencies,
    head,
    ignore_file::{IgnoreFile, MAX_BYTES},
    index::Index,
    program::GitError,
    tracked::Tracked,
};

/// Where a repository keeps its own files.
#[derive(Clone, PartialEq)]
pub struct Location {
    pub work_tree: PathBuf,
    git_dir: PathBuf,
    /// What a linked worktree shares with the main one.
    common_dir: Option<PathBuf>,
}

impl Location {
    /// `None` unless the folder is the top of a work tree.
    pub fn at(work_tree: &Path) -> Option<Self> {
        let dot_git = work_tree.join(".git");
        let git_dir = match fs::metadata(&dot_git).ok()? {
            folder if folder.is_dir() => dot_git,
            file if file.is_file() => gix_discover::path::from_gitdir_file(&dot_git).ok()?,
            _ => return None,
        };
        let common = Some(git_dir.join("commondir")).filter(|file| file.is_file());
        let common_dir =
            common.and_then(|file| gix_discover::path::from_plain_file_relative_to_file(&file)?.ok());
        let is_whole = git_dir.join("HEAD").is_file()
            && common_dir.as_ref().unwrap_or(&git_dir).join("objects").is_dir();
        is_whole.then(|| Self { work_tree: work_tree.into(), git_dir, common_dir })
    }

    /// As `at`, for a folder that has been the top of a work tree, so that anything else is an error.
    pub fn of_checkout(top: &Path) -> Result<Self, GitError> {
        Self::at(top).ok_or(GitError::Failed("the folder is no checkout any more".into()))
    }

    pub fn is_linked_worktree(&self) -> bool {
        self.common_dir.is_some()
    }

    pub fn index(&self) -> PathBuf {
        self.git_dir.join("index")
    }

    /// The commits that an unfinished merge is taking in.
    pub fn merge_heads(&self) -> Vec<String> {
        let text = fs::read_to_string(self.git_dir.join("MERGE_HEAD")).unwrap_or_default();
        let ids = text.lines().filter_map(|line| line.parse::<gix_hash::ObjectId>().ok());
        ids.map(|id| id.to_string()).collect()
    }

    pub fn has_unfinished_merge(&self) -> bool {
        ["MERGE_HEAD", "CHERRY_PICK_HEAD"].iter().any(|name| self.git_dir.join(name).exists())
    }

    /// The stash in which a rebase that has not finished holds the uncommitted work.
    pub fn autostash_of_rebase(&self) -> Option<String> {
        let files = ["rebase-merge/autostash", "rebase-apply/autostash"];
        let text = files.iter().find_map(|name| fs::read_to_string(self.git_dir.join(name)).ok())?;
        Some(text.trim().parse::<gix_hash::ObjectId>().ok()?.to_string())
    }

    pub fn head(&self, hash: gix_hash::Kind) -> Option<GitHead> {
        let references = match &self.common_dir {
            Some(common_dir) => Store::for_linked_worktree(self.git_dir.clone(), common_dir.clone(), hash),
            None => Store::at(self.git_dir.clone(), hash),
        };
        head::read(&references, hash)
    }

    /// Git takes this setting from the repository's own file alone.
    pub fn hash_kind(&self) -> gix_hash::Kind {
        let config = gix_config::File::from_path_no_includes(self.common("config"), Source::Local);
        hash_kind_in(&config.unwrap_or_default())
    }

    /// The lists of a reftable's files, which change with every reference. Without a reftable, this is empty.
    pub fn reftable_lists(&self) -> Vec<u8> {
        let lists = [self.git_dir.join("reftable/tables.list"), self.common("reftable/tables.list")];
        lists.iter().flat_map(fs::read).flatten().collect()
    }

    /// The full name of the branch that is checked out.
    fn branch(&self) -> Option<gix_ref::FullName> {
        let head = fs::read_to_string(self.git_dir.join("HEAD")).ok()?;
        head.strip_prefix("ref:")?.trim().try_into().ok()
    }

    /// One of the files that all work trees of the repository share.
    pub fn common(&self, name: &str) -> PathBuf {
        self.common_dir.as_ref().unwrap_or(&self.git_dir).join(name)
    }
}

/// Outside a repository it holds only the user's global patterns.
pub struct Repository {
    location: Option<Location>,
    /// The folder in question, relative to the work tree.
    prefix: Vec<u8>,
    pub settings: Settings,
    pub tracked: Tracked,
    settings_from: Dependencies,
    tracked_from: Dependencies,
}

#[derive(PartialEq)]
pub struct Settings {
    pub ignores_case: bool,
    /// The ignore files from outside the folder, the strongest first. Each comes with the way from
    /// the place that its patterns are for to the folder.
    pub outer: Vec<(IgnoreFile, Vec<u8>)>,
    hash: gix_hash::Kind,
}

/// What a repository was before a change.
pub enum Outdated {
    Settings,
    Tracked(Tracked),
}

impl Repository {
    pub fn open(location: Option<Location>, folder: &Path) -> Self {
        let inside = location.as_ref().and_then(|location| folder.strip_prefix(&location.work_tree).ok());
        let prefix = inside.map(|inside| inside.as_os_str().as_bytes().to_vec()).unwrap_or_default();
        let (settings, settings_from) = read_settings(location.as_ref(), &prefix);
        let (tracked, tracked_from) = Default::default();
        let mut repository = Self { location, prefix, settings, tracked, settings_from, tracked_from };
        repository.read_index();
        repository
    }

    /// Whether the repository ignores the folder itself, and tracks nothing in it.
    pub fn disowns_folder(&self) -> bool {
        let is_ignored = |depth_below: usize| {
            let verdict = self.settings.outer.iter().find_map(|(file, way)| {
                let ancestor =
                    crate::roots::path::ancestors(way).nth(depth_below).filter(|path| !path.is_empty())?;
                file.last_match(ancestor, true, self.settings.ignores_case)
            });
            verdict.is_some_and(|found| !found.pattern.is_negative())
        };
        !self.tracked.has_any_in(b"") && (0..crate::roots::path::names(&self.prefix).count()).any(is_ignored)
    }

    pub fn head(&self) -> Option<GitHead> {
        self.location.as_ref()?.head(self.settings.hash)
    }

    /// Reads again whatever may have changed.
    pub fn update(&mut self) -> Option<Outdated> {
        let mut outdated = None;
        if self.settings_from.may_have_changed() {
            let settings;
            (settings, self.settings_from) = read_settings(self.location.as_ref(), &self.prefix);
            outdated = (std::mem::replace(&mut self.settings, settings) != self.settings)
                .then_some(Outdated::Settings);
        }
        let tracked_before = self.tracked_from.may_have_changed().then(|| self.read_index()).flatten();
        outdated.or(tracked_before.map(Outdated::Tracked))
    }

    /// Returns the paths that were tracked before. An index that cannot be read changes nothing.
    fn read_index(&mut self) -> Option<Tracked> {
        let location = self.location.as_ref()?;
        let index = location.index();
        self.tracked_from = Dependencies::default();
        let read = if self.tracked_from.add(&index) {
            Index::read(&index, self.settings.hash)
                .map_err(Into::into)
                .and_then(|index| Tracked::of(&index.spelled_as_in(&location.work_tree), &self.prefix))
        } else {
            Ok(Tracked::default())
        };
        let read = read.inspect_err(|cause| {
            tracing::warn!(
                index = &*index.to_string_lossy(),
                cause = cause.to_string(),
                "git's index cannot be read"
            )
        });
        Some(std::mem::replace(&mut self.tracked, read.ok()?))
    }
}

/// Git's settings from all of its files, which are added to `from`.
pub fn read_config(location: Option<&Location>, from: &mut Dependencies) -> gix_config::File {
    let home = std::env::home_dir();
    let globals = [Source::System, Source::Git, Source::User].into_iter();
    let globals = globals
        .filter_map(|source| Some((source, source.storage_location(&mut |name| std::env::var_os(name))?)));
    let mut files = Vec::from_iter(globals);
    let mut branch = None;
    if let Some(location) = location {
        files.push((Source::Local, location.common("config")));
        // Git makes this file only where `extensions.worktreeConfig` is on.
        files.push((Source::Worktree, location.git_dir.join("config.worktree")));
        from.add(&location.git_dir.join("HEAD"));
        branch = location.branch();
    }
    let files: Vec<_> = files
        .into_iter()
        .filter(|(_, path)| from.add(path))
        .map(|(source, path)| Metadata::from(source).at(path))
        .collect();
    let paths = interpolate::Context { home_dir: home.as_deref(), ..Default::default() };
    let conditions = includes::conditional::Context {
        git_dir: location.map(|location| &*location.git_dir),
        branch_name: branch.as_ref().map(AsRef::as_ref),
    };
    let options =
        init::Options { includes: includes::Options::follow(paths, conditions), ..Default::default() };
    let config = gix_config::File::from_paths_metadata(files, options).unwrap_or_else(|cause| {
        tracing::warn!(cause = cause.to_string(), "git's configuration cannot be read, so its defaults hold");
        None
    });
    let config = config.unwrap_or_default();
    let sources = std::collections::BTreeSet::from_iter(
        config.sections().filter_map(|section| section.meta().path.as_ref()),
    );
    for included in sources {
        from.add(included);
    }
    config
}

fn read_settings(location: Option<&Location>, prefix: &[u8]) -> (Settings, Dependencies) {
    let mut from = Dependencies::default();
    let config = read_config(location, &mut from);
    let home = std::env::home_dir();
    let paths = interpolate::Context { home_dir: home.as_deref(), ..Default::default() };
    let config_home =
        std::env::var_os("XDG_CONFIG_HOME").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let global = match config.path("core.excludesFile") {
        Some(path) => path
            .interpolate(paths)
            .ok()
            .map(|path| location.map_or(Path::new(""), |at| &at.work_tree).join(path)),
        None => config_home
            .or_else(|| Some(home.as_ref()?.join(".config")))
            .map(|folder| folder.join("git/ignore")),
    };
    let mut sources = Vec::new();
    if let Some(location) = location {
        for above in crate::roots::path::ancestors(prefix).skip(1) {
            let file = location.work_tree.join(std::ffi::OsStr::from_bytes(above)).join(".gitignore");
            sources.push((file, crate::roots::path::below(prefix, above).unwrap_or_default()));
        }
        sources.push((location.common("info/exclude"), prefix));
    }
    sources.extend(global.map(|file| (file, prefix)));
    let outer = sources.into_iter().filter(|(file, _)| from.add(file)).filter_map(|(file, way)| {
        let text = fs::metadata(&file)
            .ok()
            .filter(|found| found.len() <= MAX_BYTES as u64)
            .and_then(|_| fs::read(&file).ok())?;
        Some((IgnoreFile::parse(file, &text), way.to_vec()))
    });
    let settings = Settings {
        outer: outer.collect(),
        ignores_case: config.boolean("core.ignoreCase").ok().flatten().unwrap_or(false),
        hash: hash_kind_in(&config),
    };
    (settings, from)
}

fn hash_kind_in(config: &gix_config::File) -> gix_hash::Kind {
    match config.string("extensions.objectFormat") {
        Some(format) if format == "sha256" => gix_hash::Kind::Sha256,
        _ => gix_hash::Kind::Sha1,
    }
}
