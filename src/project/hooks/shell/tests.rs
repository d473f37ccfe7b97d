//! Commands, and what they are taken to do.

use super::read_command;
use crate::project::hooks::event::{FileUse, Use};

/// `?` marks a part that may not run, and `??` one whose folder is not known.
fn assert_reads_as(cases: &[(&str, &str)]) {
    let folder = tempfile::tempdir().unwrap();
    let root = &folder.path().canonicalize().unwrap();
    for name in ["d", "d/e", ".git"] {
        std::fs::create_dir(root.join(name)).unwrap();
    }
    for name in ["a.txt", "b.txt", ".c.txt", "d/e/deep.txt"] {
        std::fs::write(root.join(name), "1\n2\n3\n").unwrap();
    }
    let describe = |file: FileUse| {
        let how = match file.how {
            Use::Replace(None) => "Replace".into(),
            Use::Discard(discard) => format!("{discard:?}"),
            how => format!("{how:?}"),
        };
        let mark = ["", "?", "??"][file.certainty as usize];
        format!("{how}{mark} {}", file.path.strip_prefix(root).unwrap_or(&file.path).display())
    };
    for (command, expected) in cases {
        let files = read_command(command, root).files.into_iter().filter(|file| file.how != Use::Mention);
        assert_eq!(Vec::from_iter(files.map(describe)).join(", "), *expected, "{command}");
    }
}

#[test]
fn only_what_a_command_plainly_does_counts() {
    assert_reads_as(&[
        ("cat -n a.txt 'b c' d\\ e \"f \\$g\"", "Read a.txt, Read b c, Read d e, Read f $g"),
        ("cat a.txt | head -1; head -n 2 b.txt; sed -n 1,2p c", "Read a.txt, Read b.txt, Read c"),
        ("cat a.txt 2>/dev/null; cat b.txt >out 2>&1", "Read a.txt, Replace out"),
        ("make >& log; cat a.txt >&2", "Replace log, Read a.txt"),
        ("sed -i -e s/a/b/ a.txt; sed -i.bak s/a/b/ b.txt; echo >>c", "Modify a.txt, Modify b.txt, Modify c"),
        ("sed -i '' -e s/a/b/ a.txt; sed -i '' s/a/b/ b.txt; rm -r ''", "Modify a.txt, Modify b.txt"),
        ("rm **/*.txt", "Delete a.txt, Delete b.txt, Delete d/e/deep.txt"),
        ("echo 'x > a.txt' \"; rm b\" '$(rm c)' # > c", ""),
        ("[[ a > b ]]; echo $((1 > 2)); f() { rm a.txt; }", ""),
        ("echo \"gone: $(rm -v a)\"; x=$(rm b)", "Delete a, Delete b"),
        ("cat <<'EOF' > new\nrm a.txt > b\nEOF", "Replace(Some(\"rm a.txt > b\\n\")) new"),
        ("cat > new <<EOF && rm old\n$x\nEOF", "Replace new, Delete? old"),
        ("cat <<ONE <<'TWO'\nfirst\nONE\nrm a.txt\nTWO", ""),
        ("cat <<EOF | tee new\nx\nEOF", "Replace? new"),
        ("rm -f -- *.txt '*.md' -x", "Delete a.txt, Delete b.txt, Delete *.md, Delete -x"),
        ("rm d; rm -rf d", "Delete d"),
        (
            "cp a.txt b.txt d; cp a.txt $Z; cp -n a.txt b.txt; cp -t d x",
            "Replace d/a.txt, Replace d/b.txt, Modify b.txt, Replace d/x",
        ),
        ("mv a.txt new; echo > a.txt", "MoveAway a.txt, Replace new, Modify a.txt"),
        ("for n in 1; do echo; done > f; if true; then rm g; fi", "Replace f, Delete? g"),
        (&format!("{}rm a{}", "( ".repeat(50_000), " )".repeat(50_000)), ""),
    ]);
}

#[test]
fn wrappers_and_inner_shells_are_seen_through() {
    assert_reads_as(&[
        ("echo | tee a -a; echo | sudo -n -u me tee b", "Modify a, Replace b"),
        ("timeout -k 1 10 nice -n 5 env -i A=b rm a; env -C d rm b; command -v rm c", "Delete a"),
        ("bash -lc 'echo > a.txt'; : > b; > c", "Replace a.txt, Replace b, Replace c"),
        ("bash -euo pipefail -c 'rm a'; bash script rm", "Delete a"),
    ]);
}

#[test]
fn paths_follow_the_shells_folder() {
    assert_reads_as(&[
        ("cd d && echo x > f; (cd e; rm g); rm h", "Replace? d/f, Delete d/e/g, Delete d/h"),
        ("cd $X; cat a.txt; rm /b $Y {c,d}; git restore e", "Read?? a.txt, Delete /b, Tracked?? e"),
        ("cd missing 2>/dev/null; rm a", "Delete a"),
        ("cd missing && rm a; rm b", "Delete? missing/a, Delete b"),
        ("cd missing || exit; rm a", "Delete?? missing/a"),
        ("mkdir new; cd new; rm a", "Delete new/a"),
        ("pushd d; rm a; popd; rm b; cd d; cd -; rm c", "Delete d/a, Delete b, Delete c"),
    ]);
}

#[test]
fn git_may_discard_only_with_its_discarding_verbs() {
    assert_reads_as(&[
        (
            "git checkout -- gone a.txt; git checkout d; git checkout main b",
            "Tracked gone, Tracked a.txt, Tracked d, Tracked b",
        ),
        (
            "git checkout main; git checkout -b new; git checkout -p a.txt; git switch -c new; git reset HEAD~",
            "",
        ),
        (
            "cd d; git checkout -qf main; git switch --discard-changes x; git reset --hard",
            "Tracked , Tracked , Tracked ",
        ),
        ("git restore --staged a; git restore b; git -C d restore -s HEAD~ c", "Tracked b, Tracked d/c"),
        (
            "git clean -n; git clean -fX; git clean -f; git clean -fdx; git clean -f d",
            "Any , Any , Any , Any d",
        ),
        ("git rm --cached a; git rm b; git rm -rf d; git mv -f a b", "MoveAway b, Any d, MoveAway a, Any b"),
        ("cd d; git restore ':!a' '*.py'; git -c alias.undo=restore undo a", "Tracked , Tracked d/a"),
        (
            "git stash list; git restore a; git worktree remove -f w; git worktree remove v",
            "Tracked a, Delete w",
        ),
    ]);
}

#[test]
fn a_command_may_write_unless_all_of_it_is_known_not_to() {
    for (command, may_write) in [
        ("git status && cat a | grep -n x 2>/dev/null; find . -name '*.rs'; sleep 1", false),
        ("find . -delete", true),
        ("echo $(make)", true),
        ("echo > $out", true),
        ("$program", true),
    ] {
        assert_eq!(read_command(command, "/nowhere".as_ref()).may_write, may_write, "{command}");
    }
}

#[test]
fn a_pattern_that_leads_in_circles_is_given_up() {
    let folder = tempfile::tempdir().unwrap();
    for number in 0..9 {
        std::os::unix::fs::symlink(".", folder.path().join(number.to_string())).unwrap();
    }
    let files = read_command("rm a */*/*/*/*/*/*/*/*/*/x", folder.path()).files;
    assert_eq!(Vec::from_iter(files.into_iter().map(|file| file.path)), [folder.path().join("a")]);
}
