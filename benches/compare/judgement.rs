//! False alarms: what an agent that works alone for a day is told, and what it is told after `/clear`.

use crate::{
    common::baseline,
    report::Report,
    support::{coding_agent::CodingAgent, project::Project},
};

/// The tests take three seconds and write a report as they end. The fixer takes one file at a time.
const PROJECT: &str = r#"mkdir src tools; for n in $(seq 50); do
        name=other; [ $n -gt 30 ] || name=old_name
        printf "import os\n\ndef f$n(x):\n  return $name( x,'$n' )\n" >src/m$n.py
    done
    echo 'version = 1' >meta.py; echo 'field: name' >schema.txt; echo 'FIELDS = [name]' >src/fields.py
    echo 'sleep 3; echo "ran at $(date +%N) with $RANDOM$RANDOM" >report.xml' >tools/test
    echo 'for n in 1 2 3 4 5 6; do sed -i /^import.os/d src/m$n.py; sleep 0.7; done; sleep 1' >tools/fix
    echo 'ls src/m*.py | xargs sed -i "s/^  r/    r/; s/( /(/; s/ )/)/"' >tools/format
    echo 'echo "FIELDS = [$(cut -c8- schema.txt | xargs)] # $(cksum <schema.txt)" >src/fields.py' >tools/generate
    echo 'mkdir -p migrations; echo "add_column($1)" >migrations/$1.py' >tools/migrate"#;
const UPSTREAM: &str =
    "git switch -qc upstream; echo 'version = 2' >meta.py; git commit -qam theirs; git switch -q main";

enum Step {
    Prompt,
    Read(&'static str),
    Write(&'static str, &'static str),
    Edit(&'static str, &'static str, &'static str),
    Shell(&'static str),
    /// A script appends this line to the file, and the same call runs the tests.
    ScriptAndTests(&'static str, &'static str),
}

use Step::*;

#[rustfmt::skip]
const DAY: &[Step] = &[
    // A feature.
    Prompt, Read("meta.py"), Read("src/m1.py"), Read("src/m2.py"), Write("src/feature.py", "def feature(): pass"),
    Edit("src/feature.py", "def feature(): pass", "def feature(): return 1"), Edit("meta.py", "version = 1", "version = 3"),
    Shell("bash tools/test"), Shell("git diff"), Shell("git add src meta.py && git commit -qm feature"),
    // Experiments that are taken back.
    Prompt, Read("src/m10.py"), ScriptAndTests("src/m10.py", "cache = build_cache()"), Shell("git checkout src/m10.py"),
    ScriptAndTests("src/m11.py", "retry = make_policy()"), Shell("git restore ."),
    Read("src/m12.py"), ScriptAndTests("src/m12.py", "limit = read_limit()"), Shell("git diff --stat"), Shell("git reset -q --hard"),
    Shell("echo 'debug = True' >>src/m13.py && bash tools/test"), Shell("git checkout -- '*.py'"),
    Write("probe.py", "print(probe)"), Shell("cat probe.py"), Shell("rm probe.py report.xml"),
    // A rename over 30 files, a fixer and a formatter.
    Prompt, Shell("grep -rl old_name src"), Shell("grep -rl old_name src | xargs sed -i s/old_name/new_name/ && bash tools/test"),
    Shell("git commit -qam rename"), Shell("bash tools/fix"), Shell("git diff --stat"), Shell("git checkout src/m6.py"),
    Shell("git commit -qam fix"), Shell("bash tools/format && bash tools/test"), Shell("git checkout -- src/m4?.py"),
    Shell("git commit -qam format"),
    // Generators.
    Prompt, Read("schema.txt"), Shell("echo 'field: email' >>schema.txt"), Shell("bash tools/generate"),
    Edit("schema.txt", "field: email", "field: phone"), Shell("bash tools/generate"), Shell("bash tools/migrate email"),
    Shell("git clean -fdq migrations"), Shell("bash tools/migrate phone && bash tools/test"), Read("migrations/phone.py"),
    Shell("git add src schema.txt migrations && git commit -qm schema"),
    // Setting work aside, and taking a commit back.
    Prompt, ScriptAndTests("src/m20.py", "timeout = from_settings()"), Shell("git stash -q && bash tools/test && git stash pop -q"),
    Shell("git stash -q"), Shell("bash tools/test"), Shell("git stash drop -q"), Read("src/m21.py"),
    Edit("src/m21.py", "import os", "import sys"), Shell("git commit -qam try"), Shell("git reset -q HEAD~"), Shell("git checkout ."),
    // A rebase with a conflict.
    Prompt, Shell("git log --oneline upstream"), Shell("git rebase upstream"), Shell("git status --short"), Shell("git rebase --abort"),
    Shell("git rebase upstream"), Shell("cat meta.py"), Shell("git checkout --theirs meta.py"), Write("meta.py", "version = 4"),
    Shell("git add meta.py && GIT_EDITOR=true git rebase --continue"), Shell("bash tools/test"),
    // A bisect.
    Prompt, Shell("git bisect start HEAD upstream"), Shell("grep -c new_name src/m1.py"), Shell("git bisect bad"),
    Shell("echo 'print(x)' >>src/m1.py"), Shell("git checkout src/m1.py"), Shell("git bisect run grep -q old_name src/m1.py"),
    Shell("git bisect reset"), Shell("git clean -fdq"),
    // Work that is left uncommitted.
    Prompt, Read("src/m30.py"), Edit("src/m30.py", "import os", "import os, json"), Write("scratch.py", "print(scratch)"),
    Write("src/draft.py", "def draft(): pass"), ScriptAndTests("src/m31.py", "size = format_bytes(count)"),
    Shell("echo '# explain the rounding' >>src/m32.py"), Shell("echo 'field: city' >>schema.txt; bash tools/generate"),
    Shell("bash tools/migrate city"), Shell("bash tools/test"), Shell("git status --short"), Shell("git diff"),
];

/// Seven tasks. Only the last discards through git, and it repeats its call.
#[rustfmt::skip]
const AFTER_CLEAR: &[Step] = &[
    Prompt, Shell("rm scratch.py"),
    Prompt, Write("src/draft.py", "class Rewritten: ..."),
    Prompt, Shell("sed -i 's/explain the rounding/sizes are rounded down/' src/m32.py"),
    Prompt, Shell("printf 'field: town\\n' >schema.txt; bash tools/generate"),
    Prompt, Shell("rm -r migrations/city.py && bash tools/migrate town"),
    Prompt, Shell("bash tools/format && bash tools/test"), Shell("rm report.xml"),
    Prompt, Shell("git checkout src/m31.py"), Shell("git checkout src/m31.py"),
];

fn play(agent: &CodingAgent<'_>, steps: &[Step], title: &str, report: &mut Report) {
    let mut blocks = 0;
    let mut notices = 0;
    for step in steps {
        let told = match step {
            Prompt => agent.prompt(),
            Read(file) => agent.read(file, None),
            Write(file, line) => agent.write(file, line),
            Edit(file, old, new) => agent.edit(file, old, new, ""),
            Shell(command) => agent.shell(command),
            ScriptAndTests(file, line) => {
                agent.shell(&format!("awk 'BEGIN {{ print \"{line}\" >>\"{file}\" }}' && bash tools/test"))
            }
        };
        blocks += u32::from(told.starts_with("BLOCKED"));
        notices += u32::from(told.contains("tidings restore"));
        if std::env::var_os("TIDINGS_SHOW_TOLD").is_some() {
            print!("{told}");
        }
    }
    let title = format!("{title}, {} steps", steps.len());
    report.figure(&format!("{title}: blocks"), blocks.into());
    report.figure(&format!("{title}: loss notices"), notices.into());
    report.figure(&format!("{title}: bytes told"), agent.told_bytes.get() as f64);
}

pub async fn alone(report: &mut Report) {
    for program in [None].into_iter().chain(baseline().map(Some)) {
        let mut project = Project::committed(PROJECT).unwrap();
        let who = if program.is_some() { "the baseline" } else { "Tidings" };
        if let Some(program) = program {
            project.program = program;
        }
        project.sh(UPSTREAM);
        let agent = project.session("claude", "s");
        play(&agent, DAY, &format!("{who}, a day alone"), report);
        assert_eq!(
            project.sh("git log --format=%s"),
            "schema\nformat\nfix\nrename\nfeature\ntheirs\nfirst\n"
        );
        play(&agent.clear("next"), AFTER_CLEAR, &format!("{who}, after /clear"), report);
    }
}
