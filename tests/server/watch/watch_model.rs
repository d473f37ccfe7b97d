//! Random operations on a real folder, under random filters, with forced rescans and a root that moves.
//!
//! `MODEL_OPERATIONS` and `MODEL_SEED` set the length and the first seed of a run.

use std::{
    fs,
    path::{Path, PathBuf},
};

use fastrand::Rng;
use futures_util::future::join_all;

use crate::support::{
    mirror::{mark, on_disk},
    operations::operate_noting,
    *,
};

const OPERATIONS_PER_SEED: usize = 1500;

/// A pattern, and what it means, written without a glob library.
type Pattern = (&'static str, fn(&[&str]) -> bool);
const EXCLUDES: [Pattern; 3] = [
    ("**/build", |names| names.contains(&"build")),
    ("a/b/**", |names| names.starts_with(&["a", "b"])),
    ("*.txt", |names| names[0] == "y.txt"),
];
const INCLUDES: [Pattern; 3] = [
    ("**/*.go", |names| names.last() == Some(&"x.go")),
    ("./b/", |names| names[0] == "b"),
    ("a/*", |names| names.len() == 2 && names[0] == "a"),
];

struct Filtered {
    mirror: Mirror,
    passes: Box<dyn Fn(&Path) -> bool>,
}

async fn filtered_mirror(server: &Server, random: &mut Rng) -> Filtered {
    let mut some =
        |patterns: [Pattern; 3]| patterns.into_iter().filter(|_| random.u8(..4) == 0).collect::<Vec<_>>();
    let (includes, excludes, recursive) = (some(INCLUDES), some(EXCLUDES), random.u8(..6) > 0);
    let texts = |patterns: &[Pattern]| patterns.iter().map(|(text, _)| *text).collect::<Vec<_>>();
    let with_markers = if includes.is_empty() { vec![] } else { [texts(&includes), vec!["~~*"]].concat() };
    let (include_items, exclude_items) = (json!({"items": with_markers}), json!({"items": texts(&excludes)}));
    let delivery = json!({"maxLatencyMs": random.choice([0, 1, 50])});
    let descriptor = json!({"recursive": recursive, "includes": include_items, "excludes": exclude_items, "delivery": delivery});
    let passes = move |path: &Path| {
        let names: Vec<_> = path.iter().map(|name| name.to_str().unwrap()).collect();
        let any = |patterns: &[Pattern]| patterns.iter().any(|(_, matches)| matches(&names));
        names.is_empty()
            || ((recursive || names.len() == 1) && !any(&excludes) && (includes.is_empty() || any(&includes)))
    };
    let mut mirror = server.mirror(descriptor).await;
    mirror.replica.files.retain(|path, _| passes(path));
    Filtered { mirror, passes: Box::new(passes) }
}

fn point_elsewhere(link: &Path, version: u8) {
    let (target, next) = (link.with_file_name(format!("v{version}")), link.with_file_name("next"));
    fs::create_dir_all(&target).unwrap();
    std::os::unix::fs::symlink(target, &next).and_then(|()| fs::rename(next, link)).unwrap();
}

async fn run(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let is_polled = seed % 5 == 4;
    let (is_linked, options): (_, &[_]) = (seed % 3 == 1, if is_polled { &["--poll", "5ms"] } else { &[] });
    let server = if is_linked { Server::start_linked(options).await } else { Server::start(options).await };
    let mut watchers =
        vec![filtered_mirror(&server, &mut random).await, filtered_mirror(&server, &mut random).await];
    let mut left = OPERATIONS_PER_SEED;
    while left > 0 {
        let (count, mut forked) = (random.usize(1..100).min(left), random.fork());
        left -= count;
        let (root, outside, (marked, marker)) =
            (server.root.clone(), server.outside.clone(), tokio::sync::watch::channel(None::<PathBuf>));
        // On another thread, so that the mirrors read each file when they are told of it.
        let operating = tokio::task::spawn_blocking(move || {
            let mut displaced = Vec::new();
            for _ in 0..count {
                let _ = operate_noting(&mut forked, &root, &outside, &mut displaced);
                if is_linked && forked.u8(..40) == 0 {
                    point_elsewhere(&root, forked.u8(1..4));
                    displaced.push(root.clone());
                }
                if forked.u8(..8) == 0 {
                    std::thread::sleep(std::time::Duration::from_micros(forked.u64(..500)));
                }
            }
            marked.send_modify(|marker| *marker = Some(mark(&root)));
            displaced
        });
        let rescanning = async {
            if random.u8(..4) == 0 {
                server.cause("rescan").await;
            }
        };
        let following = join_all(watchers.iter_mut().map(async |Filtered { mirror, .. }| {
            while !mirror
                .batch()
                .await
                .iter()
                .any(|(letter, path)| *letter == 'A' && path.to_str().unwrap().starts_with("~~"))
            {
            }
        }));
        let displaced = tokio::join!(operating, rescanning, following).0.unwrap();
        for Filtered { mirror, passes } in &mut watchers {
            let mut disk = on_disk(&server.root);
            disk.retain(|path, _| passes(path));
            // A poll cannot see a folder that left and was back between two scans, but the mirror may
            // have read at or below it just then: a file in its place, or nothing.
            let was_displaced =
                |path: &Path| displaced.iter().any(|folder| server.root.join(path).starts_with(folder));
            for (path, content) in disk.iter().filter(|(path, _)| is_polled && was_displaced(path)) {
                let read =
                    mirror.replica.files.get_mut(path).filter(|read| read.is_some() != content.is_some());
                read.into_iter().for_each(|read| read.clone_from(content));
            }
            assert_eq!(mirror.replica.files, disk, "seed {seed}");
        }
        fs::remove_file(marker.borrow().as_ref().unwrap()).unwrap();
        if random.u8(..5) == 0 {
            let index = random.usize(..2);
            watchers[index] = filtered_mirror(&server, &mut random).await;
        }
    }
    drop(watchers);
    #[cfg(target_os = "linux")]
    until("no kernel watch", async || server.process.kernel_watches().is_empty()).await;
    until("no polled folder", async || server.metric("polled_directories").await == 0).await;
    assert_eq!(server.metric("actor_restarts_total").await, 0);
}

#[tokio::test]
async fn the_mirror_equals_the_disk_after_any_operations() {
    let setting =
        |name, default: u64| std::env::var(name).map_or(default, |text: String| text.parse().unwrap());
    let (first, operations) = (setting("MODEL_SEED", 0), setting("MODEL_OPERATIONS", 7500));
    for seed in first..first + operations.div_ceil(OPERATIONS_PER_SEED as u64) {
        println!("seed {seed}");
        run(seed).await;
    }
}
