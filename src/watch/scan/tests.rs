//! The scanner on a real disk, with the hints that each test chooses to give it.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
    time::Duration,
};

use notify::{
    Event, EventKind,
    event::{CreateKind, DataChange, ModifyKind, RemoveKind, RenameMode},
};
use tempfile::TempDir;

use super::{
    backend::{self, Events},
    hints::{Hints, PendingHints},
    scanner::Scanner,
    watched_dirs::{Polling, WatchedDirs},
};
use crate::{
    roots::{FileStamp, RelPath, Roots},
    supervise::Supervisor,
    watch::{Change, ChangeKind, Filter, Folders, scope::Scope},
};

fn everything(_: &RelPath) -> bool {
    true
}

fn whole() -> Scope {
    let filter = Filter::new(&[], &[]).unwrap().into();
    Scope { base: Some(RelPath::default()), folders: Folders::All, filter }
}

/// The real events go to hints that nobody takes.
fn scanner(folder: &Path, polling: Polling, events: Events) -> Scanner {
    let root = Roots::new(&[folder.into()]).unwrap().outermost()[0].clone();
    let mut watched_dirs = WatchedDirs::new(root.clone(), polling, Arc::default(), Supervisor::default());
    watched_dirs.events = events;
    let mut scanner = Scanner::new(root, watched_dirs);
    scanner.follow(PendingHints::default(), &|_| false);
    scanner.take_changes();
    scanner
}

fn told(scanner: &mut Scanner) -> Vec<String> {
    let mut changes = Vec::from_iter(
        scanner.take_changes().iter().map(|change| format!("{} {}", change.kind, change.path.escape_ascii())),
    );
    changes.sort();
    changes
}

/// Each file, with all that a change to it alters.
fn files(root: &Path) -> BTreeMap<String, (u64, u32, Vec<u8>)> {
    let mut folders = vec![root.to_owned()];
    let mut files = BTreeMap::new();
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let about = path.metadata().unwrap();
            if about.is_dir() {
                folders.push(path);
            } else {
                let name = path.strip_prefix(root).unwrap().display().to_string();
                files.insert(name, (about.ino(), about.mode(), fs::read(&path).unwrap()));
            }
        }
    }
    files
}

/// Three folders of three files, the last of them written long enough ago for its ctime to say so.
fn old_trees(count: usize) -> Vec<TempDir> {
    let trees = Vec::from_iter((0..count).map(|_| TempDir::new().unwrap()));
    let mut last = PathBuf::new();
    for (tree, number) in trees.iter().flat_map(|tree| (0..9).map(move |number| (tree, number))) {
        last = tree.path().join(format!("d{}/f{}", number / 3, number % 3));
        fs::create_dir_all(last.parent().unwrap()).unwrap();
        fs::write(&last, "00000000").unwrap();
    }
    while FileStamp::at(&last).unwrap().is_racy() {
        std::thread::sleep(Duration::from_millis(5));
    }
    trees
}

/// Changes something, keeping sizes and mtimes. Returns the paths, each with the event of FSEvents.
fn disturb(root: &Path, random: &mut fastrand::Rng) -> Vec<(String, EventKind)> {
    const RENAMED: EventKind = EventKind::Modify(ModifyKind::Name(RenameMode::Any));
    let mut pick = || format!("d{}/f{}", random.u8(..3), random.u8(..4));
    let name = pick();
    let other = pick();
    let path = root.join(&name);
    let Ok(before) = path.metadata() else {
        fs::write(&path, format!("{:08x}", random.u32(..))).unwrap();
        return vec![(name, EventKind::Create(CreateKind::File))];
    };
    match random.u8(..5) {
        0 => {
            fs::write(&path, format!("{:08x}", random.u32(..))).unwrap();
            fs::File::open(&path).unwrap().set_modified(before.modified().unwrap()).unwrap();
            vec![(name, EventKind::Modify(ModifyKind::Data(DataChange::Content)))]
        }
        1 => {
            fs::set_permissions(&path, fs::Permissions::from_mode(before.mode() ^ 0o100)).unwrap();
            vec![(name, EventKind::Modify(ModifyKind::Any))]
        }
        2 => {
            fs::remove_file(&path).unwrap();
            vec![(name, EventKind::Remove(RemoveKind::File))]
        }
        3 => {
            fs::rename(&path, root.join(&other)).unwrap();
            vec![(name, RENAMED), (other, RENAMED)]
        }
        _ => {
            for (from, to) in [("d0", "away"), ("d1", "d0"), ("away", "d1")] {
                fs::rename(root.join(from), root.join(to)).unwrap();
            }
            ["d0", "d1", "away"].map(|name| (name.into(), RENAMED)).into()
        }
    }
}

/// A client that reads again just what it is told of.
struct Model {
    known: BTreeMap<String, (u64, u32, Vec<u8>)>,
    told: Vec<String>,
}

impl Model {
    fn new(root: &Path) -> Self {
        Self { known: files(root), told: Vec::new() }
    }

    fn apply(&mut self, root: &Path, changes: Vec<Change>) {
        let disk = files(root);
        for Change { path, kind, .. } in changes.into_iter().filter(|change| !change.is_folder) {
            let name = path.escape_ascii().to_string();
            match disk.get(&name).filter(|_| kind != ChangeKind::Deleted) {
                Some(file) => self.known.insert(name.clone(), file.clone()),
                None => self.known.remove(&name),
            };
            self.told.push(name);
        }
    }
}

#[test]
fn an_overflow_loses_nothing_and_reports_nothing_untouched() {
    for (seed, tree) in old_trees(60).iter().enumerate() {
        let root = tree.path();
        let mut random = fastrand::Rng::with_seed(seed as u64);
        let mut scanner = scanner(root, Polling::Auto, Events::Exact);
        scanner.extend(&whole()).unwrap();
        let mut model = Model::new(root);
        let mut touched = Vec::new();
        for _ in 0..random.u8(..6) {
            touched.extend(disturb(root, &mut random).into_iter().map(|(name, _)| name));
        }
        scanner.follow(PendingHints { overflowed: true, ..PendingHints::default() }, &everything);
        model.apply(root, scanner.take_changes());
        assert_eq!(model.known, files(root), "seed {seed}");
        model.told.retain(|name| !touched.iter().any(|touched| name.starts_with(touched)));
        assert_eq!(model.told, [""; 0], "seed {seed}");
    }
}

#[test]
fn a_catch_up_sees_everything_however_late_and_merged_the_events_are() {
    for (seed, tree) in old_trees(40).iter().enumerate() {
        let root = &tree.path().canonicalize().unwrap();
        let mut random = fastrand::Rng::with_seed(seed as u64);
        let mut scanner = scanner(root, Polling::Auto, Events::Coarse);
        let hints = Hints::default();
        scanner.extend(&whole()).unwrap();
        assert!(scanner.watched_dirs.polled().is_empty());
        let mut model = Model::new(root);
        let mut late = Vec::new();
        for _ in 0..10 {
            late.extend(disturb(root, &mut random));
            // Only some come, and each with all that ever happened to its path.
            let arriving = late[random.usize(..late.len())].0.clone();
            for (name, kind) in late.iter().filter(|(name, _)| *name == arriving) {
                backend::note(&hints, root, &Event::new(*kind).add_path(root.join(name)));
            }
            let pending = scanner.catch_up(&hints);
            scanner.follow(pending, &everything);
            model.apply(root, scanner.take_changes());
            assert_eq!(model.known, files(root), "seed {seed}");
        }
    }
}

/// FSEvents says nothing of a file that its writer keeps open.
#[test]
fn with_coarse_events_a_log_that_is_kept_open_is_followed_and_a_late_event_is_no_change() {
    let folder = TempDir::new().unwrap();
    let root = &folder.path().canonicalize().unwrap();
    fs::write(root.join("old.log"), "1").unwrap();
    let mut scanner = scanner(root, Polling::Auto, Events::Coarse);
    scanner.extend(&whole()).unwrap();
    let hints = Hints::default();
    let event = |kind, name| backend::note(&hints, root, &Event::new(kind).add_path(root.join(name)));
    fs::write(root.join("new.log"), "1").unwrap();
    event(EventKind::Create(CreateKind::File), "new.log");
    scanner.follow(hints.take(), &everything);
    assert_eq!(told(&mut scanner), ["added new.log"]);

    for name in ["old.log", "new.log"] {
        fs::write(root.join(name), "12").unwrap();
    }
    assert!(scanner.needs_polling());
    scanner.poll(&everything);
    assert_eq!(told(&mut scanner), ["updated new.log", "updated old.log"]);
    event(EventKind::Modify(ModifyKind::Data(DataChange::Content)), "new.log");
    scanner.follow(hints.take(), &everything);
    assert_eq!(told(&mut scanner), [""; 0]);
}

#[test]
#[ignore = "needs FUSE, fusefat and dosfstools, to make a disk on which case does not count"]
fn a_rename_that_changes_only_the_case_leaves_no_ghost() {
    struct Mounted(PathBuf);
    impl Drop for Mounted {
        fn drop(&mut self) {
            let _ = Command::new("umount").arg("-l").arg(&self.0).status();
        }
    }
    let folder = TempDir::new().unwrap();
    let image = folder.path().join("image");
    let root = folder.path().join("root");
    fs::File::create(&image).unwrap().set_len(8 << 20).unwrap();
    fs::create_dir(&root).unwrap();
    let run = |command: &mut Command| assert!(command.output().unwrap().status.success(), "{command:?}");
    run(Command::new("mkfs.vfat").arg(&image));
    run(Command::new("fusefat").args(["-o", "rw+"]).args([&image, &root]));
    let _mounted = Mounted(root.clone());
    let renames = [
        (Events::Coarse, ("notes.md", RenameMode::Any), ("Notes.md", RenameMode::Any)),
        (Events::Exact, ("readme", RenameMode::From), ("README", RenameMode::To)),
    ];
    for (events, (old, from), (new, to)) in renames {
        fs::write(root.join(old), "").unwrap();
        let mut scanner = scanner(&root, Polling::Auto, events);
        let hints = Hints::default();
        scanner.extend(&whole()).unwrap();
        fs::rename(root.join(old), root.join(format!("{old}2"))).unwrap();
        fs::rename(root.join(format!("{old}2")), root.join(new)).unwrap();
        assert!(root.join(old).exists());
        let mut follow = |events: &[(&str, ModifyKind)]| {
            for (name, kind) in events {
                backend::note(&hints, &root, &Event::new(EventKind::Modify(*kind)).add_path(root.join(name)));
            }
            scanner.follow(hints.take(), &everything);
            told(&mut scanner)
        };
        assert_eq!(
            follow(&[(old, ModifyKind::Name(from)), (new, ModifyKind::Name(to))]),
            [format!("added {new}"), format!("deleted {old}")]
        );
        if events == Events::Coarse {
            assert_eq!(follow(&[(old, ModifyKind::Data(DataChange::Content))]), [""; 0], "a late write");
        }
    }
}

#[test]
fn a_poll_right_after_a_release_leaves_the_released_folders_to_the_next_watch() {
    let folder = TempDir::new().unwrap();
    let at = |path: &str| folder.path().join(path);
    for path in &["d", "other"] {
        fs::create_dir(at(path)).unwrap();
    }
    let mut scanner = scanner(folder.path(), Polling::Every(Duration::ZERO), Events::Exact);
    let only_the_top = |folder: &RelPath| folder.is_empty();
    scanner.extend(&whole()).unwrap();

    scanner.shrink(&RelPath::default(), &only_the_top);
    scanner.poll(&only_the_top);
    scanner.take_changes();
    let polled_after_release = scanner.watched_dirs.polled().clone();
    fs::rename(at("other"), at("d")).unwrap();
    scanner.poll(&only_the_top);
    scanner.take_changes();

    scanner.extend(&whole()).unwrap();
    fs::write(at("d/f"), "").unwrap();
    scanner.poll(&everything);
    assert_eq!(told(&mut scanner), ["added d/f"]);
    assert_eq!(polled_after_release, [RelPath::default()].into());
}
