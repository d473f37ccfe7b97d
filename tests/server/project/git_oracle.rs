//! Random git command lines. The guard must stop exactly those with which real git, on a copy, destroys someone's line.

use std::collections::BTreeSet;

use fastrand::Rng;

use crate::support::project::Project;

const LINES_PER_REPOSITORY: usize = 25;

/// `other` changes one file, deletes one, and adds two that may be lying untracked on `main`.
const REPOSITORY: &str = r#"mkdir -p src/deep docs; printf '*.log\nbuild/\n' >.gitignore
    for f in src/a.py src/b.py src/deep/c.py docs/d.md 'two words.txt' top.txt; do seq -f "$f %g" 9 >"$f"; done
    git add -A; git commit -qm zero
    git switch -qc other; sed -i '1s/.*/on other/' src/a.py; git rm -q docs/d.md
    mkdir drafts; echo other >drafts/n.py; echo other >loose.txt; git add -A; git commit -qm other
    git switch -q main; sed -i '1s/.*/on main/' src/a.py; echo later >src/later.py
    git config alias.co checkout; git config alias.wip 'commit -qam wip'"#;
const SUBMODULE: &str = "git init -qb main ../origin; seq 9 >../origin/s.py; git -C ../origin add -A
    git -C ../origin commit -qm s; git -c protocol.file.allow=always submodule -q add ../origin sub; git commit -qm sub";
const INNER_REPOSITORY: &str =
    "git init -qb main inner; seq 9 >inner/i.py; git -C inner add -A; git -C inner commit -qm i";

const TRACKED: &[&str] =
    &["src/a.py", "src/b.py", "src/deep/c.py", "docs/d.md", "two words.txt", "top.txt", "src/later.py"];
const UNTRACKED: &[&str] = &["loose.txt", "src/new.py", "drafts/n.py", "drafts/é\\\"x.md"];

const PATHSPECS: &[&str] = &[
    ".",
    ".",
    ".",
    "src",
    "src/",
    "src/deep",
    "docs",
    "drafts",
    "src/a.py",
    "src/b.py",
    "docs/d.md",
    "top.txt",
    "loose.txt",
    "src/new.py",
    "'two words.txt'",
    "missing",
    "'*.py'",
    "'*.txt'",
    "*.txt",
    "src/*.py",
    "'src/*.py'",
    "':(glob)src/*.py'",
    "':(glob)**/*.py'",
    ". ':!src/a.py'",
    ". ':(exclude)*.py'",
    "':!docs'",
    ":/",
    ":/docs",
    "':(icase)SRC'",
    "..",
    "a.py",
    "top.txt src/b.py",
    "src missing",
    "./src/../docs",
    "sub",
    "inner",
];
const REVISIONS: &[&str] = &["HEAD", "HEAD", "HEAD~", "@^", "other", "other", "other~1", "nowhere"];

/// `P` stands for pathspecs, and `R` for a revision.
const DISCARDING: &[&str] = &[
    "checkout P",
    "checkout -- P",
    "checkout R P",
    "checkout R -- P",
    "checkout -f",
    "checkout -f R",
    "checkout -f -- P",
    "checkout --theirs P",
    "checkout --no-overlay R -- P",
    "checkout -fb fresh R",
    "co -- P",
    "switch -f other",
    "switch --discard-changes -c fresh R",
    "switch -f --detach R",
    "restore P",
    "restore -s R P",
    "restore -SW P",
    "restore --source=R --staged --worktree -- P",
    "restore --ours P",
    "reset --hard",
    "reset -q --hard R",
    "reset --merge",
    "reset --merge R",
    "reset --keep R",
    "reset --hard -- P",
    "clean -f",
    "clean -fd",
    "clean -d",
    "clean -fdn",
    "clean -fdx",
    "clean -fX",
    "clean -ffd",
    "clean -f P",
    "clean -fd -- P",
    "clean -fd -e '*.py'",
    "clean -fdx -e drafts",
    "rm P",
    "rm -f P",
    "rm -rf P",
    "rm -rf --ignore-unmatch P",
    "rm -r --cached P",
    "mv -f top.txt src/b.py",
    "mv -f src/b.py loose.txt",
    "mv top.txt src/b.py",
    "mv -f loose.txt top.txt",
    "-c clean.requireForce=false clean -d",
    "--literal-pathspecs checkout -- P",
];
const OF_SUBMODULES: &[&str] = &[
    "reset --hard --recurse-submodules",
    "-c submodule.recurse=true reset --hard",
    "checkout -f --recurse-submodules",
    "restore --recurse-submodules P",
    "submodule update --force",
    "submodule update",
    "submodule deinit -f --all",
    "submodule deinit -f P",
    "submodule foreach git reset --hard",
    "submodule foreach --recursive 'git clean -fd'",
    "-C sub checkout .",
    "-C sub clean -f",
    "rm -f sub",
];
const SAVING: &[&str] = &[
    "add P",
    "add -A",
    "add -u",
    "add -N .",
    "commit -qm x",
    "commit -qam x",
    "commit -qm x P",
    "commit -qa --amend -m x",
    "wip",
    "add -A && git commit -qm x",
    "add P && git commit -qm x",
    "stash",
    "stash -u",
    "stash -k",
    "stash push -- P",
    "stash push -u P",
    "stash && git stash pop",
    "stash -u && git stash apply",
    "reset",
    "reset -q -- P",
    "reset --soft HEAD~",
    "reset R",
    "restore --staged P",
    "switch other",
    "checkout -b fresh",
    "branch backup",
    "status && git add -u",
    "mv src/b.py src/moved.py",
];
/// Words do not show what these discard.
const UNREADABLE: &[&str] = &[
    "p=.; git checkout -- $p",
    "echo . | xargs git restore",
    "eval 'git reset --hard; git clean -fd'",
    "git diff --name-only -z | git checkout --pathspec-from-file=- --pathspec-file-nul",
    "git ls-files -oz | xargs -0 git clean -f",
    "git -c alias.x='!git reset --hard' x",
    "git --git-dir=.git reset --hard",
];

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

fn random_line(random: &mut Rng, has_submodule: bool) -> String {
    let mut line = String::from(pick(random, &["", "", "", "", "cd src; "]));
    let count = random.usize(1..=3);
    for number in 1..=count {
        let templates = match random.u8(..4) {
            0..=2 if number < count => SAVING,
            0..=1 if has_submodule => OF_SUBMODULES,
            _ => DISCARDING,
        };
        let command = pick(random, templates).replace(" P", &format!(" {}", pick(random, PATHSPECS)));
        let revision = pick(random, REVISIONS);
        line += &format!(
            "git {}",
            command.replace(" R", &format!(" {revision}")).replace("=R", &format!("={revision}"))
        );
        if number < count {
            line += pick(random, &[" && ", " && ", "; ", "; ", " || "]);
        }
    }
    line
}

/// A script with which the person leaves a few lines of work, some of them staged.
fn persons_work(random: &mut Rng, files: &[&str]) -> String {
    let mut script = String::from("mkdir -p drafts");
    for number in 0..random.usize(1..=3) {
        let file = pick(random, files);
        script += &format!("\necho PRECIOUS_{number} >>\"{file}\"");
        if !file.starts_with("sub/") && !file.starts_with("inner/") && random.u8(..3) == 0 {
            script += &format!("\ngit add \"{file}\"");
        }
    }
    script
}

/// The person's lines that are in a file, a commit or a stash once the line has run in a copy of the project.
fn precious_lines_after(project: &Project, line: &str) -> BTreeSet<String> {
    let found = project.sh(&format!(
        "rm -rf ../copy; cp -a . ../copy; cd ../copy; set +e
        (git update-index -q --refresh; {line}) >/dev/null 2>&1 </dev/null
        grep -rh --exclude-dir=.git PRECIOUS_ .
        git log -p -m --all $(git stash list --format=%H) | grep -o 'PRECIOUS_.*'; :"
    ));
    found.lines().map(String::from).collect()
}

#[derive(Debug, Default)]
struct Counts {
    stopped: usize,
    passed: usize,
    unreadable: usize,
    caught_afterwards: usize,
    disagreements: Vec<String>,
}

fn play(seed: u64, counts: &mut Counts) {
    let random = &mut Rng::with_seed(seed);
    let Some(project) = Project::committed(REPOSITORY) else { return };
    let mut files = [TRACKED, UNTRACKED].concat();
    let has_submodule = seed % 4 == 1;
    if has_submodule {
        project.sh(SUBMODULE);
        files.extend(["sub/s.py", "sub/new.py"].repeat(4));
    } else if seed % 8 == 2 {
        project.sh(INNER_REPOSITORY);
        files.extend(["inner/i.py", "inner/new.py"].repeat(4));
    } else if seed % 8 == 3 {
        // Git's merge has left `src/a.py` in conflict. What it has merged cleanly is taken out again.
        project.sh("git merge other >/dev/null || :; git restore -SW docs drafts loose.txt");
    }
    let work = persons_work(random, &files);
    project.sh(&work);
    let agent = project.session("claude", "s");
    let own = format!("echo own >>'{}'", pick(random, TRACKED));
    agent.shell(&own);
    let precious = precious_lines_after(&project, ":");
    for _ in 0..LINES_PER_REPOSITORY {
        let line = random_line(random, has_submodule);
        let is_stopped = agent.is_stopped(&line);
        *if is_stopped { &mut counts.stopped } else { &mut counts.passed } += 1;
        if is_stopped == (precious_lines_after(&project, &line) == precious) {
            let fault = if is_stopped { "a false block" } else { "not stopped" };
            counts
                .disagreements
                .push(format!("seed {seed}, {fault}: {line}\n    after {work:?} and {own:?}"));
        }
    }
    agent.prompt();
    let line = pick(random, UNREADABLE);
    let destroys = precious_lines_after(&project, line) != precious;
    let told = agent.shell(line);
    assert!(!told.starts_with("BLOCKED"), "seed {seed}: {line}");
    assert_eq!(told.contains("tidings restore"), destroys, "seed {seed}: {line}\n{work}\n{told}");
    counts.unreadable += 1;
    counts.caught_afterwards += usize::from(destroys);
}

#[test]
fn the_guard_agrees_with_real_git() {
    let setting = |name, default| std::env::var(name).map_or(default, |number| number.parse().unwrap());
    let first = setting("FIRST_REPOSITORY", 0);
    let mut counts = Counts::default();
    for seed in first..first + setting("REPOSITORIES", 4) {
        play(seed, &mut counts);
    }
    let Counts { stopped, passed, unreadable, caught_afterwards, disagreements } = counts;
    println!(
        "{stopped} lines were stopped and {passed} passed. {unreadable} more could not be read; \
        {caught_afterwards} of those destroyed work, and were caught afterwards."
    );
    assert!(disagreements.is_empty(), "{} disagreements:\n{}", disagreements.len(), disagreements.join("\n"));
}
