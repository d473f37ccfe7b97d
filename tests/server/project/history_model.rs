//! A person and two agents change a repository at random, while its server is killed now and then.

use std::{collections::BTreeMap, fs};

use crate::support::{project::Project, *};

const NAMES: [&str; 4] = ["a", "b", "c", "d"];
const STEPS: usize = 40;

/// The content of each file that is not as HEAD has it.
fn uncommitted(project: &Project) -> BTreeMap<&'static str, String> {
    let mut files = BTreeMap::new();
    for name in NAMES {
        let committed = project.sh(&format!("git show HEAD:{name} 2>/dev/null || echo absent"));
        if let Ok(text) = fs::read_to_string(project.root.join(name))
            && text != committed
        {
            files.insert(name, text);
        }
    }
    files
}

/// The lines that it writes are `WHO STEP`, so each says whose it is.
fn random_command(random: &mut fastrand::Rng, who: &str, step: usize) -> String {
    let file = NAMES[random.usize(..NAMES.len())];
    let other = NAMES[random.usize(..NAMES.len())];
    match random.usize(..14) {
        0..=4 => format!("echo {who} {step} >>{file}"),
        5 => format!("echo {who} {step} >{file}"),
        6 => format!("echo {who} {step} | xargs -I@ sh -c 'echo @ >$0' {file}"),
        7 => format!("echo {file} | xargs rm -f"),
        8 => format!("sed -i '$d' {file}"),
        9 => format!("echo {file} {other} | xargs mv"),
        10 => format!("git add -A; git commit -qm {step}"),
        11 => "git stash -qu; git stash drop -q".into(),
        12 => "git reset -q --hard".into(),
        _ => format!("git checkout -q {file}"),
    }
}

fn play(seed: u64) {
    let Some(project) = Project::committed("seq 5 | tee a b") else { return };
    let mut random = fastrand::Rng::with_seed(seed);
    let agents = [project.session("claude", "s"), project.session("codex", "s")];
    let mut at_hooks = Vec::new();
    let mut played = String::new();
    for step in 0..STEPS {
        match random.usize(..10) {
            0 => {
                played += "kill -9\n";
                project.kill_servers();
            }
            1..=3 => {
                let command = random_command(&mut random, "person", step);
                played += &format!("person: {command}\n");
                project.sh(&format!("set +e; {command}; :"));
            }
            _ => {
                let agent = &agents[random.usize(..2)];
                let command = random_command(&mut random, agent.agent, step);
                played += &format!("{}: {command}\n", agent.agent);
                // On a busy machine, a hook that has to start the server may run out of time.
                project.tidings(&["health", "-p"]);
                at_hooks.extend(uncommitted(&project));
                if agent.shell(&command).starts_with("BLOCKED") {
                    agent.shell(&command);
                }
                at_hooks.extend(uncommitted(&project));
            }
        }
    }
    // Whatever is left becomes the earlier side of one last entry.
    project.tidings(&["health", "-p"]);
    agents[0].shell("echo a b c d | xargs rm -f");
    project.kill_servers();

    let mut restorable = Vec::new();
    for entry in project.history(&["--diff"]) {
        project.sh("rm -f a b c d");
        project.tidings(&["restore", &entry["id"].to_string(), "--force"]);
        restorable.extend(
            NAMES
                .into_iter()
                .filter(|name| project.root.join(name).exists())
                .map(|name| (name, project.text_of(name))),
        );
    }
    for version in at_hooks {
        assert!(
            restorable.contains(&version),
            "seed {seed}: {version:?} cannot be restored, after\n{played}"
        );
    }
    assert_authors(&project.history(&["--diff"]), &format!("seed {seed}, after\n{played}"));
}

/// The entry in which a line first appears is its writer's, and a person's is no agent's.
fn assert_authors(newest_first: &[Value], context: &str) {
    let mut seen = Vec::new();
    for entry in newest_first.iter().rev() {
        let Some(by) = entry["by"].as_str() else {
            seen.extend(added_lines(entry));
            continue;
        };
        let call = entry["call"].as_str().unwrap();
        for line in added_lines(entry) {
            // Git may bring back a line that was committed before the server ever saw it.
            let is_plausible = seen.contains(&line)
                || line.starts_with(by)
                || call.starts_with("git")
                || call.contains("mv");
            assert!(is_plausible, "{line:?} is put down to {by} in {entry}; {context}");
            seen.push(line);
        }
    }
}

fn added_lines(entry: &Value) -> Vec<&str> {
    let diffs = entry["files"].as_array().unwrap().iter().filter_map(|file| file["diff"].as_str());
    diffs.flat_map(str::lines).filter_map(|line| line.strip_prefix('+')).collect()
}

#[test]
fn all_that_was_there_at_a_hook_can_be_restored_and_nobody_gets_anothers_change() {
    let seeds = std::env::var("SEEDS").map_or(2, |count| count.parse().unwrap());
    for seed in 0..seeds {
        play(seed);
    }
}
