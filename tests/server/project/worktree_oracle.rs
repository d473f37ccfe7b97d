//! Three checkouts change at random. The oracle is `git merge-tree`, on commits of all that each one holds.

use std::{collections::BTreeSet, fs, path::Path};

use fastrand::Rng;

use crate::support::{
    project::Project,
    worktrees::{lacks_merge_tree, of_worktrees},
};

const FILES: &str = "mkdir a b c; for name in a/1 a/2 a/3 b/1 b/2 c/1 top 'odd \"name'; do seq -f \"line %g of $name\" 24 >\"$name\"; done";
const ROUNDS: usize = 3;

#[derive(Debug, Default)]
struct Tally {
    pairs: usize,
    conflicts: usize,
    /// Files that both sides have changed, and that merge cleanly.
    clean: usize,
}

/// One random command, for a checkout that has these files.
fn command(rng: &mut Rng, files: &[&str]) -> String {
    let file = format!("'{}'", rng.choice(files).unwrap());
    let line = rng.usize(1..=24);
    // With few texts and names, two sides often make the same change, or the same file.
    let text = rng.choice(["one", "two", "three"]).unwrap();
    let folder = rng.choice(["a", "b", "c", "d", "top"]).unwrap();
    let new = format!("{folder}/{}", rng.choice(["new", "other"]).unwrap());
    match rng.usize(..20) {
        0..6 => format!("sed -i '{line}s/.*/{text}/' {file}"),
        6 | 7 => format!("sed -i '{line},{}s/$/ {text}/' {file}", line + 5),
        8 => format!("sed -i '{line}d' {file}"),
        9 => format!("echo {text} >>{file}"),
        10 | 11 => format!("mkdir -p {folder} && echo {text} >{new}"),
        12 => format!("rm {file}"),
        13 => format!("mkdir -p {folder} && mv {file} {new}"),
        14 => format!("mkdir -p {folder} && git mv {file} {new}"),
        15 => format!("mv {} renamed-{text}", rng.choice(["a", "b", "c"]).unwrap()),
        16 => format!(
            "rm -rf {folder} && {}",
            rng.choice([format!("echo {text} >{folder}"), format!("mkdir {folder} && echo {text} >{new}")])
                .unwrap()
        ),
        17 => format!("git add {file}"),
        _ => "git add -A -- . ':!marker-*' && git commit -qm change".into(),
    }
}

/// A commit of all that a checkout holds, as `git add -A` finds it.
fn commit_of(project: &Project, top: &Path) -> String {
    let script = "cp \"$(git rev-parse --git-path index)\" ../index; export GIT_INDEX_FILE=\"$PWD/../index\"
        git add -A -- . ':!marker-*'; git commit-tree -p HEAD -m all $(git write-tree)";
    project.sh_in(top, script).trim().into()
}

/// What `git merge-tree` says of one merge, or of several.
#[derive(Debug, Default)]
struct Oracle {
    is_conflicted: bool,
    files: BTreeSet<String>,
    /// Its messages about renamed folders. Such a folder can stop a merge with no file being listed.
    of_folders: String,
}

impl Oracle {
    fn merge(&mut self, project: &Project, ours: &str, theirs: &str) {
        let output = project.sh(&format!(
            "git merge-tree --write-tree --name-only -z {ours} {theirs} || printf 'exit %s' $?"
        ));
        self.is_conflicted |= output.ends_with("exit 1");
        let fields = Vec::from_iter(output.split('\0').skip(1));
        let names = fields.iter().take_while(|name| !name.is_empty());
        self.files.extend(names.map(|name| name.split('~').next().unwrap().to_owned()));
        let messages = fields
            .windows(2)
            .filter(|pair| pair[0].starts_with("CONFLICT") && pair[0].contains("directory rename"));
        self.of_folders.extend(messages.map(|pair| pair[1]));
    }

    fn agrees_with(&self, found: &BTreeSet<String>) -> bool {
        self.is_conflicted != found.is_empty()
            && found.is_superset(&self.files)
            && found.difference(&self.files).all(|path| self.of_folders.contains(path))
    }
}

fn changed_files(project: &Project, commit: &str, other: &str) -> BTreeSet<String> {
    let output = project.sh(&format!("git diff --name-only --no-renames -z {other}...{commit}"));
    output.split_terminator('\0').map(String::from).collect()
}

async fn play(seed: u64, tally: &mut Tally) {
    let mut rng = Rng::with_seed(seed);
    let project = Project::committed(FILES).unwrap();
    project.sh("git tag first");
    let tops = [project.root.clone(), project.worktree("one"), project.worktree("two")];
    let tops = tops.each_ref().map(|top| top.as_path());
    let agents =
        [("s0", 0), ("s1", 1), ("s2", 2)].map(|(id, number)| project.session_in(tops[number], "claude", id));
    for round in 0..ROUNDS {
        let mut log = format!("seed {seed}, round {round}\n");
        for top in tops {
            project.sh_in(top, "git reset -q --hard first; git clean -qfd");
        }
        project.until_compared(&tops).await;
        let mut told = agents.each_ref().map(|agent| agent.prompt());
        for (number, (top, agent)) in tops.iter().zip(&agents).enumerate() {
            for _ in 0..rng.usize(2..8) {
                let listing =
                    project.sh_in(top, "find . -type f ! -path './.git*' ! -name 'marker-*' | sort");
                let command = command(&mut rng, &Vec::from_iter(listing.lines()));
                log += &format!("{number}: {command}\n");
                // The command's words do not show what it does, so the guard lets it through.
                fs::write(project.home.join("step.sh"), command).unwrap();
                told[number] += &agent.shell("sh ../step.sh 2>/dev/null");
            }
        }
        // A conflict that was told half way may have gone since, so only the final ones are checked.
        project.until_compared(&tops).await;
        let commits = tops.map(|top| commit_of(&project, top));
        let base = project.sh("git rev-parse HEAD");
        for ours in 0..3 {
            told[ours] = of_worktrees(&(told[ours].clone() + &agents[ours].prompt()));
            for theirs in (0..3).filter(|theirs| *theirs != ours) {
                let mut oracle = Oracle::default();
                oracle.merge(&project, &commits[ours], &commits[theirs]);
                if theirs == 0 {
                    oracle.merge(&project, &commits[ours], base.trim());
                }
                let found = BTreeSet::from_iter(project.conflicts(tops[ours], tops[theirs]));
                assert!(oracle.agrees_with(&found), "{ours} with {theirs}: {found:?}, {oracle:?}, {log}");
                let title = ["with the main checkout", "with worktree one", "with worktree two"][theirs];
                let is_told = told[ours].contains(title) || (theirs == 0 && told[ours].contains("with main"));
                assert!(is_told || found.is_empty(), "{ours} is not told of {theirs}, {log}{}", told[ours]);
                let [own, other] = [(ours, theirs), (theirs, ours)]
                    .map(|(one, other)| changed_files(&project, &commits[one], &commits[other]));
                tally.pairs += 1;
                tally.conflicts += found.len();
                tally.clean += own.intersection(&other).filter(|path| !found.contains(*path)).count();
            }
        }
    }
}

#[tokio::test]
async fn the_files_that_conflict_are_those_of_gits_merge() {
    if lacks_merge_tree() {
        return;
    }
    let number = |name: &str, default: u64| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let first = number("FIRST_WORKTREE_SEED", 0);
    let mut tally = Tally::default();
    for seed in first..first + number("WORKTREE_SEEDS", 2) {
        play(seed, &mut tally).await;
    }
    println!("{tally:?}");
    assert!(tally.conflicts > 0 && tally.clean > 0, "{tally:?}");
}
