use std::{
    fs,
    io::Write,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use fastrand::Rng;

const NAMES: [&str; 5] = ["a", "b", "build", "x.go", "y.txt"];

/// Does one random thing to a tree. It fails where a user's command would, such as for a missing folder.
pub fn operate(random: &mut Rng, root: &Path, outside: &Path) -> std::io::Result<()> {
    operate_noting(random, root, outside, &mut Vec::new())
}

/// Also notes each folder that it takes from its place.
pub fn operate_noting(
    random: &mut Rng,
    root: &Path,
    outside: &Path,
    displaced: &mut Vec<PathBuf>,
) -> std::io::Result<()> {
    let mut pick = |base: &Path, depth| {
        let names: Vec<_> =
            (0..random.usize(1..=depth)).map(|_| NAMES[random.usize(..NAMES.len())]).collect();
        base.join(names.join("/"))
    };
    let (path, other, away) = (pick(root, 3), pick(root, 3), pick(outside, 1));
    let remove = |path: &Path| fs::remove_dir_all(path).or_else(|_| fs::remove_file(path));
    let text = format!("{:08}", random.u32(..100_000_000));
    let operation = random.u8(..14);
    displaced.extend((matches!(operation, 7 | 10..=12) && path.is_dir()).then(|| path.clone()));
    match operation {
        0..=2 => fs::create_dir_all(path),
        3..=5 => fs::write(path, text),
        6 => fs::File::options().append(true).open(path)?.write_all(text.as_bytes()),
        7 => fs::rename(path, other),
        8 => fs::write(&other, text).and_then(|()| fs::rename(other, path)),
        9 => fs::rename(away, path),
        10 => remove(&away).or(Ok(())).and_then(|()| fs::rename(path, away)),
        11 => remove(&path),
        12 if path.is_dir() => remove(&path).and_then(|()| fs::write(path, text)),
        12 => remove(&path)
            .and_then(|()| fs::create_dir(&path))
            .and_then(|()| fs::write(path.join("x.go"), text)),
        // To a path that cannot be made, so that no later operation lands somewhere else.
        _ => symlink(format!("/dev/null/{text}"), path),
    }
}
