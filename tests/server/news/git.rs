//! News against what real git says.

use std::{collections::BTreeMap, fs, path::Path};

use crate::support::{
    news::{files_of, output_of},
    *,
};

const NOTHING: [&str; 0] = [];

/// Each path's kind of file and blob. A mode is not content.
type Snapshot = BTreeMap<String, (bool, String)>;

/// What `git add -A` makes of a copy of the index.
fn snapshot(server: &Server) -> Snapshot {
    let listing =
        server.run("cp -p .git/index ~/index; export GIT_INDEX_FILE=~/index; git add -A; git ls-files -sz");
    let entry = |line: &str| (line[50..].to_owned(), (line.starts_with("120000"), line[7..47].to_owned()));
    listing.split_terminator('\0').map(entry).collect()
}

fn without_moves(news: &Value) -> Vec<String> {
    let lines = news["files"].as_array().unwrap().iter().flat_map(|file| {
        let [kind, path] = ["type", "path"].map(|field| file[field].as_str().unwrap());
        match file["from"].as_str() {
            Some(from) => vec![format!("deleted {from}"), format!("added {path}")],
            None => vec![format!("{kind} {path}")],
        }
    });
    let mut lines = Vec::from_iter(lines);
    lines.sort();
    lines
}

fn random_step(random: &mut fastrand::Rng) -> String {
    let folders = [".", "a", "a/b", "build", "c d"];
    let mut path = || {
        format!(
            "'{}/{}'",
            random.choice(folders).unwrap(),
            random.choice(["x", "y.log", "z.o", "b"]).unwrap()
        )
    };
    let (path, other, folder) = (path(), path(), random.choice(folders).unwrap());
    let rule = random
        .choice(["*.log", "build/", "/x", "b", "!y.log", "*.o\n!a/*.o", "a/**/x", "*\n!*/\n!.gitignore", ""])
        .unwrap();
    let step = match random.u8(..20) {
        0..6 => format!("mkdir -p \"$(dirname {path})\"; echo {} >{path}", random.u8(..4)),
        6 => format!("cat {path} >~/same && cat ~/same >{path}"),
        7 | 8 => format!("mv {path} {other}"),
        9 => format!("rm -r {path}"),
        10 => format!(
            "to='{}'; ! test -e \"$to\" || rmdir \"$to\" && mv '{folder}' \"$to\"",
            random.choice(folders).unwrap()
        ),
        11 | 12 => format!("echo '{rule}' >'{folder}/.gitignore'"),
        13 => format!("echo '{rule}' >.git/info/exclude"),
        14 => "git add -A; git commit -qm step".into(),
        15 => format!("git checkout -qf {}", random.choice(["main", "other"]).unwrap()),
        16 => format!("git add -f {path}"),
        17 => format!("git rm -q --cached {path}"),
        18 => "git stash -qu".into(),
        _ => format!("ln -sfn nowhere/{} {path}", random.u8(..2)),
    };
    format!("({step}) 2>/dev/null >&2 || :")
}

#[tokio::test]
async fn every_answer_is_what_git_add_says() {
    if lacks_git() {
        return;
    }
    let seeds = std::env::var("NEWS_SEEDS").map_or(4, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let (mut random, data) = (fastrand::Rng::with_seed(seed), ["--data", "data"]);
        let setup = "git init -qb main; mkdir -p a/b build 'c d'; echo 0 | tee x a/x a/b/y.log; git add -A; git commit -qm 0; git branch other";
        let (mut server, mut history) = (Server::with_reader(&data, setup).await, Vec::new());
        let mut readers = ["r", "s", "t"].map(|name| (name, snapshot(&server)));
        for (name, _) in &readers {
            server.news(json!({"reader": name})).await;
        }
        for _ in 0..40 {
            let is_down = random.u8(..12) == 0;
            if is_down {
                server.process.signal(rustix::process::Signal::TERM);
                server.process.exit().await;
            }
            let steps = Vec::from_iter((0..random.usize(1..4)).map(|_| random_step(&mut random))).join("\n");
            server.run(&steps);
            if is_down {
                server.restart(&data).await;
            }
            let ((name, before), now) = (&mut readers[random.usize(..3)], snapshot(&server));
            history.push(format!("{steps}\n# {name} asks; restarted: {is_down}"));
            let mut told = without_moves(&server.news(json!({"reader": name})).await);
            let changed = now.iter().filter(|(path, content)| before.get(*path) != Some(content));
            let mut expected = Vec::from_iter(changed.map(|(path, _)| {
                format!("{} {path}", if before.contains_key(path) { "updated" } else { "added" })
            }));
            for path in before.keys().filter(|path| !now.contains_key(*path)) {
                // What became ignored leaves in silence, and what is ignored is not heard to go.
                let deleted = format!("deleted {path}");
                let is_there = fs::symlink_metadata(server.root.join(path)).is_ok_and(|file| !file.is_dir());
                let is_ignored = || !server.run(&format!("git check-ignore '{path}' || :")).is_empty();
                if !is_there && (told.contains(&deleted) || !is_ignored()) {
                    expected.push(deleted);
                }
            }
            expected.sort();
            told.sort();
            assert_eq!(told, expected, "seed {seed}:\n{}", history.join("\n"));
            *before = now;
        }
    }
}

/// Checks out each commit in turn.
async fn replay(server: &Server, commits: &str) {
    let (mut files, mut bytes) = (0, 0);
    for commit in commits.lines() {
        let (from, script) = (
            server.run("git rev-parse HEAD"),
            format!("git diff --no-renames --raw --no-abbrev -z HEAD {commit}; git checkout -q {commit}"),
        );
        let raw = server.run(&script);
        let fields = Vec::from_iter(raw.split_terminator('\0'));
        let mut expected =
            Vec::from_iter(fields.chunks(2).filter_map(
                |entry| match entry[0].split(' ').collect::<Vec<_>>()[..] {
                    [_, _, old, new, _] if old == new => None,
                    [.., "A"] => Some(format!("added {}", entry[1])),
                    [.., "D"] => Some(format!("deleted {}", entry[1])),
                    _ => Some(format!("updated {}", entry[1])),
                },
            ));
        expected.sort();
        let news = server.news(json!({"reader": "r", "maxBytes": 100_000})).await;
        assert_eq!(without_moves(&news), expected, "{commit}");
        assert_eq!([&news["git"]["from"]["commit"], &news["git"]["to"]["commit"]], [from.trim(), commit]);
        (files, bytes) = (files + files_of(&news).len(), bytes + news["text"].as_str().unwrap().len());
    }
    println!("{bytes} bytes for {files} files in {} answers", commits.lines().count());
    assert!(files > 0 && bytes < 60 * files + 200 * commits.lines().count());
}

#[tokio::test]
#[ignore = "needs git, and this project's repository"]
async fn replaying_this_repository_agrees_with_git_diff() {
    let server = Server::with_reader(
        &[],
        &format!("git config --global safe.directory '*'; git clone -q '{}' .", env!("CARGO_MANIFEST_DIR")),
    )
    .await;
    replay(&server, &server.run("git rev-list --reverse --max-count=300 HEAD")).await;
}

#[tokio::test]
#[ignore = "needs git, and tokio's source"]
async fn replaying_200_commits_over_tokio_agrees_with_git_diff() {
    let metadata = process::command(env!("CARGO"))
        .args(["metadata", "--locked", "--offline", "--format-version=1", "--filter-platform=host-tuple"])
        .output();
    let metadata: Value = serde_json::from_slice(&metadata.unwrap().stdout).unwrap();
    let tokio =
        metadata["packages"].as_array().unwrap().iter().find(|package| package["name"] == "tokio").unwrap();
    let source = Path::new(tokio["manifest_path"].as_str().unwrap()).with_file_name(".");
    let (origin, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
    let run = |script: &str| output_of(origin.path(), origin.path(), script);
    let files = run(&format!(
        "cp -r '{}' .; git init -q; git add -A; git commit -qm 0; git ls-files '*.rs'",
        source.display()
    ));
    let files = Vec::from_iter(files.lines());
    for number in 0..200 {
        let steps = (0..random.usize(1..12)).map(|_| {
            let [file, other] = [(); 2].map(|()| files[random.usize(..files.len())]);
            match random.u8(..12) {
                0 => format!("rm {file}"),
                1 => format!("mv {file} {other}.{number}"),
                2 => format!("cp {file} {other}"),
                3 => format!("chmod +x {file}"),
                4 if number % 20 == 0 => format!("mv $(dirname {file}) moved{number}"),
                _ => format!("echo '// {number}' >>{file}"),
            }
        });
        run(&format!(
            "set +e; {}; git add -A; git commit -q --allow-empty -m {number}",
            Vec::from_iter(steps).join("; ")
        ));
    }
    let server = Server::with_reader(&[], &format!("git clone -q '{}' .", origin.path().display())).await;
    replay(&server, &server.run("git rev-list --reverse HEAD")).await;
}

#[tokio::test]
async fn a_branch_switch_is_news_and_a_switch_back_is_none() {
    if lacks_git() {
        return;
    }
    let server = Server::with_reader(&[], "git init -qb main; echo 1 >a; git add a; git commit -qm 1; git checkout -qb next; echo 2 >a; git commit -qam 2; git pack-refs --all").await;
    server.run("git checkout -q main; git checkout -q next");
    assert_eq!(server.news(json!({"reader": "r"})).await["text"], "");
    let commits = server.run("git checkout -q main; git rev-parse next main");
    let (from, to) = commits.trim().split_once('\n').unwrap();
    let news = server.news(json!({"reader": "r"})).await;
    assert_eq!(
        news["git"],
        json!({"from": {"branch": "next", "commit": from}, "to": {"branch": "main", "commit": to}})
    );
    assert!(
        news["text"]
            .as_str()
            .unwrap()
            .ends_with(&format!("git: now main at {to:.7}, was next at {from:.7}\nupdated a\n"))
    );
}

#[tokio::test]
async fn tracked_files_count_and_each_repository_has_its_own_rules() {
    if lacks_git() {
        return;
    }
    let setup = "git init -q ~/lib; (cd ~/lib; echo '*.o' >.gitignore; git add -A; git commit -qm 1)
        git init -q; printf '*.log\\nvendor\\n' >.gitignore; mkdir node_modules; touch kept.log node_modules/kept; git add -f .
        git -c protocol.file.allow=always submodule -q add ~/lib sub; git commit -qm 1; git init -q nested; git worktree add -q tree";
    let server = Server::with_reader(&[], setup).await;
    let told = server.told_after("echo 1 | tee kept.log other.log node_modules/kept node_modules/other sub/a.log sub/a.o nested/b.log tree/c").await;
    assert_eq!(
        told,
        ["updated kept.log", "added nested/b.log", "updated node_modules/kept", "added sub/a.log"]
    );
    assert_eq!(
        server.told_after("git add -f other.log; git rm -q --cached kept.log").await,
        ["added other.log"]
    );
    assert_eq!(server.told_after("echo 2 >kept.log").await, NOTHING);
}

#[tokio::test]
async fn a_root_may_be_a_linked_worktree_or_lie_inside_a_repository() {
    if lacks_git() {
        return;
    }
    let worktree = "cd ~; git init -q; git commit -qm 1 --allow-empty; echo '*.log' >.git/info/exclude; git worktree add -q ../root";
    let inside = "cd ..; git init -q; echo 'root/*.log' >.gitignore; git add .gitignore; git commit -qm 1";
    for setup in [worktree, inside] {
        let server = Server::with_reader(&[], setup).await;
        server.run("echo 1 | tee a a.log; git checkout -qb topic");
        let news = server.news(json!({"reader": "r"})).await;
        assert_eq!(
            (files_of(&news), &news["git"]["to"]["branch"]),
            (vec!["added a".into()], &json!("topic"))
        );
    }
}
