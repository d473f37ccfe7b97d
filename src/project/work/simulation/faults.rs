//! Single faults, each at a moment that a real server gives only by chance.

use std::time::Duration;

use bytes::Bytes;

use super::{
    git::Health,
    project::{FILE, Project},
    server::{Server, threats_of},
};
use crate::{
    news::authors::AgentId,
    project::{
        history::{NotKept, ObjectId},
        work::{
            keeper::Limits,
            model::{
                Answer, Rule,
                call::{Finding, LossCertainty},
                jobs::{Assessment, Discard, Doubt, Target, Threat},
            },
            tracker::Question,
            world::Lookup,
        },
    },
    roots::RelPath,
};

const SECOND: Duration = Duration::from_secs(1);
const LARGE_BYTES: usize = 300_000;
const WORK: &str = "committed\nthe person's own work\n";

/// `a` and `b` are committed, and the person has added a line to `a`.
fn project_with_work() -> Project {
    let mut project = Project::new(false);
    project.append("a", "committed");
    project.append("b", "also committed");
    project.commit_all();
    project.append("a", "the person's own work");
    project
}

fn running() -> (Project, Server) {
    let mut project = project_with_work();
    let mut server = Server::start(&mut project, Limits::default());
    server.wait(5 * SECOND, &mut project);
    (project, server)
}

/// Runs a short call of claude's. Returns the certainty of each loss that it is told of.
fn call(server: &mut Server, project: &mut Project, work: impl FnOnce(&mut Project)) -> Vec<LossCertainty> {
    server.before_call("claude", Vec::new(), project);
    work(project);
    server.after_call("claude", project);
    server.wait(60 * SECOND, project);
    let certainty_of =
        |finding| if let Finding::Loss { certainty, .. } = finding { Some(certainty) } else { None };
    server.reports.drain(..).filter_map(|report| certainty_of(report.finding)).collect()
}

fn reset_everything() -> Vec<Target> {
    vec![Target { path: RelPath::default(), threat: Threat::Discard(Discard::Tracked) }]
}

fn assessment(answer: Option<Answer>) -> Assessment {
    match answer.expect("an answer in time") {
        Answer::Assessed(assessment) => assessment,
        _ => Assessment::default(),
    }
}

/// What the newest entry that discarded work would bring back.
fn lost_text(project: &mut Project) -> String {
    let entries = project.entries();
    let file =
        entries.iter().rev().flat_map(|entry| &entry.files).find(|file| file.discarded).expect("a loss");
    String::from_utf8(project.read(file.before.as_ref().unwrap(), u64::MAX).unwrap().into()).unwrap()
}

fn has_copy(project: &Project, text: &str) -> bool {
    project.stored.objects.contains_key(&ObjectId::of(text.as_bytes()))
}

#[test]
fn each_change_carries_the_rule_that_decided_whose_it_is() {
    // The call lasts for so many seconds before and after it writes the files.
    for (before, files, text, after, by, rule) in [
        (0, &["a"][..], "new\n", 0, Some("claude"), Rule::ShortCall),
        (5, &["a"], "new\n", 0, Some("claude"), Rule::LastSecond),
        (5, &["a", "b", "c", "d"], "new\n", 5, Some("claude"), Rule::Burst),
        (5, &["a"], "committed\nthe  person's own work\n", 5, Some("claude"), Rule::Formatting),
        (5, &["a"], "committed\n  the person's own work\n", 5, None, Rule::NoSign),
        (5, &["a"], "new\n", 5, None, Rule::NoSign),
    ] {
        let (mut project, mut server) = running();
        server.before_call("claude", Vec::new(), &mut project);
        server.wait(before * SECOND, &mut project);
        for file in files {
            project.write(&(*file).into(), text.into(), FILE);
        }
        server.wait(after * SECOND, &mut project);
        server.after_call("claude", &mut project);
        let last = server.tracker.model.last_change_of(&"a".into()).unwrap();
        assert_eq!((last.by.as_deref(), last.rule), (by, rule));
    }
}

#[test]
fn work_that_goes_with_a_move_of_head_has_an_entry_though_no_write_was_heard_of_yet() {
    let (mut project, mut server) = running();
    let other = project.git.add_blob(&"other\n".into(), FILE);
    let commit = project.git.add_commit([("a".into(), other)].into());
    project.reset_hard(commit);
    project.unheard.clear();
    server.ask(Question::Prompt, &mut project);
    assert_eq!(lost_text(&mut project), WORK);
}

#[test]
fn keeping_does_not_wait_for_a_git_that_hangs_and_the_guard_does_not_take_that_for_a_yes() {
    let (mut project, mut server) = running();
    project.git.health = Health::Hanging;
    project.git.move_head(project.git.commits.len(), true, project.now);
    project.git.add_commit(project.git.commits[0].clone());
    project.append("b", "typed while git hangs");
    server.wait(SECOND, &mut project);
    assert!(has_copy(&project, "also committed\ntyped while git hangs\n"));
    assert!(server.before_call("claude", reset_everything(), &mut project).is_none());

    server.wait(10 * SECOND, &mut project);
    let assessment = assessment(server.before_call("claude", reset_everything(), &mut project));
    assert!(matches!(assessment.doubt, Some(Doubt::Git(_))));
}

#[test]
fn only_one_job_waits_for_a_git_that_has_begun_to_hang() {
    let (mut project, mut server) = running();
    project.git.health = Health::Hanging;
    let mut answered = Vec::new();
    for _ in 0..10 {
        server.before_call("claude", Vec::new(), &mut project);
        project.append("b", "more");
        answered.push(server.after_call("claude", &mut project).is_some());
    }
    assert_eq!(answered[7..], [true; 3]);
}

#[test]
fn staged_work_is_still_guarded_after_git_has_failed() {
    let (mut project, _) = running();
    project.add_all();
    project.git.health = Health::Failing;
    let mut server = Server::start(&mut project, Limits::default());
    server.wait(3 * SECOND, &mut project);
    project.git.health = Health::Sound;
    assert_eq!(assessment(server.before_call("claude", reset_everything(), &mut project)).at_risk.len(), 1);
}

#[test]
fn the_guard_works_again_with_the_first_call_after_git_does() {
    let mut project = project_with_work();
    project.git.health = Health::Failing;
    let mut server = Server::start(&mut project, Limits::default());
    assert!(assessment(server.before_call("claude", reset_everything(), &mut project)).doubt.is_some());
    project.git.health = Health::Sound;
    let assessment = assessment(server.before_call("claude", reset_everything(), &mut project));
    assert_eq!((assessment.at_risk.len(), assessment.doubt), (1, None));
}

#[test]
fn a_slow_git_does_not_make_an_earlier_save_the_agents() {
    let (mut project, mut server) = running();
    project.git.health = Health::Slow;
    project.commit_all();
    project.append("b", "saved before the call");
    assert_eq!(call(&mut server, &mut project, |_| {}), []);
    assert_eq!(server.tracker.model.last_change_of(&"b".into()).unwrap().by, None);
}

#[test]
fn a_loss_that_git_cannot_be_asked_about_is_reported_as_unchecked() {
    let (mut project, mut server) = running();
    let losses = call(&mut server, &mut project, |project| {
        project.reset_hard(0);
        project.git.health = Health::Failing;
    });
    assert_eq!(losses, [LossCertainty::Unchecked]);
    assert_eq!(lost_text(&mut project), WORK);
}

#[test]
fn a_stash_is_not_taken_for_dropped_while_git_fails() {
    let (mut project, mut server) = running();
    assert_eq!(call(&mut server, &mut project, Project::stash), []);
    assert_eq!(call(&mut server, &mut project, |project| project.git.health = Health::Failing), []);
    project.git.health = Health::Sound;
    assert_eq!(call(&mut server, &mut project, |project| project.git.stashes.clear()).len(), 1);
    assert_eq!(lost_text(&mut project), WORK);
}

#[test]
fn a_job_that_panics_costs_neither_its_entry_nor_the_notice() {
    let (mut project, mut server) = running();
    server.panics = 1;
    assert_eq!(call(&mut server, &mut project, |project| project.delete(&"a".into())).len(), 1);
    assert_eq!(lost_text(&mut project), WORK);
}

#[test]
fn a_file_that_cannot_be_reached_is_not_deleted() {
    let (mut project, mut server) = running();
    project.append("d/notes", "first");
    server.wait(2 * SECOND, &mut project);
    let losses = call(&mut server, &mut project, |project| {
        project.append("d/notes", "second");
        project.locked_folders.insert("d".into());
    });
    assert_eq!((losses, project.entries().len()), (vec![], 1));
    assert_eq!(server.tracker.keeper.why_not_kept(&"d/notes".into()), Some(NotKept::Unreadable));
    project.locked_folders.clear();
    server.wait(2 * SECOND, &mut project);
    assert!(has_copy(&project, "first\nsecond\n"));
}

#[test]
fn a_purge_that_fails_is_tried_again_even_after_a_kill() {
    let (mut project, mut server) = running();
    project.append(".env", "KEY=1");
    server.wait(2 * SECOND, &mut project);
    server.fails_to_tidy = true;
    project.toggle_ignored(&".env".into());
    server.wait(5 * SECOND, &mut project);
    assert!(has_copy(&project, "KEY=1\n"));
    Server::start(&mut project, Limits::default()).wait(SECOND, &mut project);
    assert!(!has_copy(&project, "KEY=1\n"));
    assert!(project.entries().is_empty());
}

#[test]
fn edits_push_out_a_data_folder_which_is_kept_again_once_there_is_room() {
    let mut project = project_with_work();
    let data = |number: u8| String::from(number as char).repeat(3 * 4096);
    for number in *b"123" {
        project.write(&format!("data/{}", number as char).as_str().into(), data(number).into(), FILE);
    }
    let mut server = Server::start(&mut project, Limits { present_bytes: 10 * 4096, ..Limits::default() });
    server.wait(2 * SECOND, &mut project);
    let not_kept = |server: &Server| {
        server.tracker.model.work().filter(|(_, version)| version.object().is_none()).count()
    };
    assert_eq!(not_kept(&server), 0);
    project.append("b", "an edit");
    project.append("notes", "a small new file");
    server.wait(2 * SECOND, &mut project);
    assert!(has_copy(&project, "also committed\nan edit\n") && has_copy(&project, "a small new file\n"));
    assert_eq!(server.tracker.keeper.why_not_kept(&"data/3".into()), Some(NotKept::NoRoom));
    project.delete(&"data/1".into());
    server.wait(2 * SECOND, &mut project);
    server.wait(2 * SECOND, &mut project);
    assert_eq!(not_kept(&server), 0);
}

#[test]
fn one_sessions_huge_rewrite_holds_up_no_other_sessions_hooks() {
    let (mut project, mut server) = running();
    server.before_call("claude", Vec::new(), &mut project);
    project.write(&"b".into(), "a long line\n".repeat(30_000).into(), FILE);
    server.job_time = 60 * SECOND;
    assert!(server.after_call("claude", &mut project).is_none());
    server.job_time = Duration::ZERO;

    let delete = vec![Target { path: "a".into(), threat: Threat::Delete }];
    assert_eq!(assessment(server.before_call("codex", delete, &mut project)).at_risk.len(), 1);
    project.delete(&"a".into());
    assert!(server.after_call("codex", &mut project).is_some());
    assert!(server.ask(Question::Prompt, &mut project).is_some());
    assert_eq!(lost_text(&mut project), WORK);
}

#[test]
fn before_the_first_listing_named_files_are_kept_and_judged_and_a_huge_folder_is_in_doubt() {
    for (path, at_risk, doubt) in [("a", 1, None), ("b", 0, None), ("", 0, Some(Doubt::Unfinished))] {
        let mut project = project_with_work();
        let mut server = Server::unlisted(&mut project, Limits::default());
        let question = Question::BeforeCall {
            agent: AgentId::main("claude", "s"),
            named: vec![path.into()],
            threats: threats_of(vec![Target { path: path.into(), threat: Threat::Delete }]),
            is_caught_up: false,
        };
        let assessment = assessment(server.ask(question, &mut project));
        assert_eq!((assessment.at_risk.len(), assessment.doubt), (at_risk, doubt), "{path}");
        assert_eq!(has_copy(&project, WORK), at_risk == 1, "{path}");
    }
}

/// Larger than a small task, and different for each number.
fn large_version(number: usize) -> Bytes {
    format!("{number} {}", "x".repeat(LARGE_BYTES)).into()
}

fn stored_bytes(project: &Project) -> usize {
    project.stored.objects.values().map(Bytes::len).sum()
}

#[test]
fn versions_that_wait_for_a_call_to_end_push_out_no_discarded_work() {
    let (mut project, mut server) = running();
    assert_eq!(call(&mut server, &mut project, |project| project.delete(&"a".into())).len(), 1);
    server.retention.object_bytes = 5 * LARGE_BYTES as u64;
    server.before_call("claude", Vec::new(), &mut project);
    for number in 0..10 {
        project.write(&"large".into(), large_version(number), FILE);
        server.wait(2 * SECOND, &mut project);
    }
    server.tidy(&mut project);
    assert!(stored_bytes(&project) > 10 * LARGE_BYTES, "the call's entry will need every version");
    assert_eq!(lost_text(&mut project), WORK);

    server.after_call("claude", &mut project);
    server.wait(60 * SECOND, &mut project);
    server.tidy(&mut project);
    assert!(stored_bytes(&project) < 5 * LARGE_BYTES);
    assert_eq!(lost_text(&mut project), WORK);
}

#[test]
fn saves_that_come_faster_than_they_can_be_read_do_not_pile_up() {
    let (mut project, mut server) = running();
    let entries_before = project.entries().len();
    server.reading_time = SECOND;
    for number in 1..=100 {
        project.write(&"large".into(), large_version(number), FILE);
        server.ask(Question::Prompt, &mut project);
        server.wait(SECOND / 10, &mut project);
        let waiting = number - (project.entries().len() - entries_before);
        assert!(waiting <= 30, "{waiting} versions wait after {number} saves");
    }
    server.wait(30 * SECOND, &mut project);
    assert_eq!(project.entries().len() - entries_before, 100);
}
