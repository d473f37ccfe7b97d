//! `tidings restore --lost`, and work whose file or worktree is no longer where it was.

use std::fs;

use crate::support::project::Project;

const FILES: &str = "seq -f 'line %g' 30 >a";

/// An agent's script does this, and the command that the agent is then advised to run is returned.
fn advice_after(project: &Project, script: &str) -> Vec<String> {
    fs::write(project.home.join("script"), script).unwrap();
    let told = project.session("codex", "s").shell("sh -e ../script");
    let (_, command) = told.split_once("To bring it back: tidings ").expect(&told);
    command.lines().next().unwrap().split(' ').map(String::from).collect()
}

fn follow(project: &Project, advice: &[String]) -> std::process::Output {
    project.command(&[]).args(advice).output().unwrap()
}

#[test]
fn the_lost_changes_land_on_whatever_the_file_is_now() {
    const UPSTREAM: &str =
        "git switch -qc upstream; sed -i 2s/.*/fixed/ a; git commit -qam fix; git switch -q main";
    for (script, later, is_fixed) in [
        ("git reset -q --hard upstream", "", true),
        ("git checkout -q a", "git merge -q upstream", true),
        ("rm a", "git checkout -q a", false),
        ("rm a", "git reset -q --hard upstream", true),
        ("git checkout -q a; sed -i 2s/.*/fixed/ a", "", true),
    ] {
        let Some(project) = Project::committed(FILES) else { return };
        project.sh(&format!("{UPSTREAM}; echo their own work >>a"));
        let work = project.text_of("a");
        let advice = advice_after(&project, script);
        project.sh(later);
        assert!(follow(&project, &advice).status.success());
        let expected = if is_fixed { work.replace("line 2\n", "fixed\n") } else { work };
        assert_eq!(project.text_of("a"), expected, "{script}; {later}");
    }
}

#[test]
fn after_a_conflict_the_lost_version_is_put_beside_the_file_once() {
    let Some(project) = Project::committed(FILES) else { return };
    project.sh("echo their own work >>a");
    let work = project.text_of("a");
    let advice = advice_after(&project, "git checkout -q .");
    project.sh("echo more typing >>a");
    let typed = project.text_of("a");
    for _ in 0..2 {
        let output = follow(&project, &advice);
        assert_eq!(output.status.code(), Some(1));
        assert_eq!(output.stdout, b"left a: its later changes conflict; the lost version is in a.lost\n");
    }
    assert_eq!([project.text_of("a"), project.text_of("a.lost")], [typed, work]);
    assert_eq!(project.sh("ls"), "a\na.lost\n");
}

#[test]
fn files_that_git_converts_and_files_in_other_encodings_are_merged() {
    const FILTER: &str = "git config filter.z.clean base64; git config filter.z.smudge 'base64 -d'; echo 'a filter=z' >.gitattributes";
    type Encode = fn(&str) -> Vec<u8>;
    let cases: [(&str, Encode); 4] = [
        ("echo 'a text eol=crlf' >.gitattributes", |text| text.replace('\n', "\r\n").into()),
        (FILTER, |text| text.into()),
        ("", |text| text.chars().map(|character| character as u8).collect()),
        ("", |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()),
    ];
    for (setup, encode) in cases {
        let Some(project) = Project::committed(setup) else { return };
        let save = |text: &str| fs::write(project.root.join("a"), encode(text)).unwrap();
        let saved = || fs::read(project.root.join("a")).unwrap();
        save("café\ntwo\nthree\n");
        project.sh("git add a; git commit -qm second");
        save("café\ntwo\nthree\ntheir own work\n");
        let advice = advice_after(&project, "git checkout -q .");
        save("later\ntwo\nthree\n");
        assert!(follow(&project, &advice).status.success(), "{setup}");
        assert_eq!(saved(), encode("later\ntwo\nthree\ntheir own work\n"), "{setup}");

        // The first entry's earlier version is the committed one.
        project.sh("git checkout -q .");
        project.session("claude", "s").shell("echo more >>a");
        project.tidings(&["restore", &project.history(&[])[0]["id"].to_string()]);
        assert_eq!(saved(), encode("café\ntwo\nthree\n"), "{setup}");
    }
}

#[test]
fn empty_files_come_back_with_the_others() {
    let Some(project) = Project::committed(FILES) else { return };
    project.sh("mkdir package; touch package/__init__.py; echo their own work >package/core.py");
    let before = project.tree();
    follow(&project, &advice_after(&project, "git clean -fdq"));
    assert_eq!(project.tree(), before);
}

#[test]
fn a_restore_says_where_a_file_was_moved_and_how_to_take_itself_back() {
    let Some(project) = Project::committed(FILES) else { return };
    let agent = project.session("codex", "s");
    agent.shell("echo mine >>a");
    let edited = project.text_of("a");
    crate::support::project::moment();
    let note = String::from_utf8(project.command(&["restore", "1"]).output().unwrap().stderr).unwrap();
    assert_ne!(project.text_of("a"), edited);
    agent.prompt();
    project.tidings(&Vec::from_iter(note.split_once("tidings ").unwrap().1.split_whitespace()));
    assert_eq!(project.text_of("a"), edited);

    agent.shell("git mv a b");
    assert_eq!(project.tidings(&["restore", "1"]), "restored a; it had been moved to b, which stays\n");
}

#[test]
fn a_removed_worktrees_work_is_listed_in_another_checkout_and_comes_back() {
    let Some(project) = Project::committed(FILES) else { return };
    for (name, work) in [
        ("removed one", "echo notes >notes; echo gone >scratch; echo work >>a"),
        ("committed", "echo safe >safe"),
        ("moved", "echo safe >safe"),
    ] {
        project.sh(&format!("git worktree add -q '../{name}' -b '{}'", name.replace(' ', "-")));
        let mut agent = project.unbegun("codex", "s");
        agent.cwd = project.home.join(name);
        assert!(project.command(&["news", "-p"]).current_dir(&agent.cwd).output().unwrap().status.success());
        agent.shell(work);
        agent.shell("rm -f scratch");
        agent.shell("echo last >>a");
    }
    project.kill_servers();
    project.sh(
        "git -C ../committed add -A; git -C ../committed commit -qm done; git worktree remove ../committed",
    );
    project.sh("git worktree move ../moved ../elsewhere; git worktree remove --force '../removed one'");
    assert_eq!(project.lost_files(), ["a", "notes"]);

    let listed = project.tidings(&["history", "--lost"]);
    let advice = listed.split_once("tidings restore").unwrap().1.trim_end().strip_suffix("DIR").unwrap();
    project.sh("sed -i 1s/.*/main/ a");
    for folder in ["../rescued", "."] {
        project.sh(&format!("'{}' restore {advice} {folder}", project.program.display()));
    }
    assert_eq!(
        project.sh("cd ../rescued; ls; cat notes; sed -n '1p;31,$p' a"),
        "a\nnotes\nnotes\nline 1\nwork\nlast\n"
    );
    assert_eq!(project.sh("sed -n '1p;31,$p' a"), "main\nwork\nlast\n");
    assert_eq!(project.history(&["--project", "../removed one", "scratch"]).len(), 2);
}

#[test]
fn a_removed_worktrees_copy_of_a_secret_is_not_quoted() {
    let Some(project) = Project::committed(FILES) else { return };
    project.sh("git worktree add -q ../other; echo KEY=hidden >../other/.env");
    let mut agent = project.unbegun("codex", "s");
    agent.cwd = project.home.join("other");
    assert!(project.command(&["news", "-p"]).current_dir(&agent.cwd).output().unwrap().status.success());
    agent.shell("cp .env settings");
    agent.shell("echo shown >notes");
    project.kill_servers();
    project.sh("git worktree remove --force ../other");
    let listed = project.tidings(&["history", "--lost", "--diff"]);
    assert!(
        listed.contains("settings") && listed.contains("-shown") && !listed.contains("hidden"),
        "{listed}"
    );
}

#[test]
fn the_way_back_from_a_large_restore_does_not_name_the_whole_project() {
    let Some(project) = Project::committed("for n in $(seq 30); do echo committed >$n; done") else { return };
    project.session("codex", "s").shell("sed -i s/committed/mine/ *");
    let note = String::from_utf8(project.command(&["restore", "1"]).output().unwrap().stderr).unwrap();
    assert!(note.ends_with(" -- FILE...\n"), "{note}");
}
