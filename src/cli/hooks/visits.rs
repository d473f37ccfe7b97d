//! Passing a session's events on to the servers of the other checkouts that its calls reach into.
//!
//! Such a server is asked before each call that reaches there. From the first on, it also hears the session's prompts
//! and the end of each call, because it has to know when a call is over and which turn that was in.

use std::{
    path::{Path, PathBuf},
    sync::mpsc::{Receiver, channel},
    time::{Duration, SystemTime},
};

use tidings::project::{
    for_shell,
    hooks::{
        event::{Call, CallKind, Event, HOOK_TIME, Step, Verdict},
        unguarded_line,
    },
    worktrees_of,
};

use super::{
    reach::{Checkouts, Reach, name_removed_worktrees},
    run::{TIME_UNTIL_PROBE, ask},
};
use crate::{
    Outcome,
    http::Server,
    project::{Project, is_linked_worktree, state},
};

/// So many checkouts hear a session's later steps: those that it has begun to visit last.
const MAX_VISITED: usize = 16;
/// The hook keeps this much of its time for printing the answers that it has.
const TIME_TO_PRINT: Duration = Duration::from_millis(100);

pub struct Answer {
    /// The server that awaits the verdict's confirmation.
    pub server: Option<Server>,
    pub verdict: Verdict,
}

/// The questions that are on their way.
pub struct Visits {
    pending: Vec<(Project, Receiver<Outcome<Answer>>)>,
    agent: String,
    needs_guard: bool,
    deadline: SystemTime,
}

/// Asks the other checkouts' servers, each on a thread. Returns the event as the session's own server has to see it.
pub fn begin(own: &Path, session: &str, mut event: Event) -> (Event, Visits) {
    let mut visits = Visits {
        pending: Vec::new(),
        agent: event.agent.clone(),
        needs_guard: false,
        deadline: event.at + HOOK_TIME - TIME_TO_PRINT,
    };
    let mut steps = Vec::new();
    match &mut event.step {
        Step::Start { .. } | Step::StartAfterClear => {}
        Step::BeforeCall { call, is_guarded } => {
            visits.needs_guard = *is_guarded && call.kind != CallKind::Reading;
            for (project, part) in divide(own, call) {
                // The call may leave the session's shell over there, and then it is this checkout that is visited.
                note_visits(session, [own, &project.root]);
                steps.push((project, Step::BeforeCall { call: part, is_guarded: *is_guarded }));
            }
        }
        Step::End | Step::EndByClear => {
            // A session can also have been in a worktree without reaching into it, and must not stay live there.
            steps.extend(running_among(worktrees_of(own), own).map(|project| (project, Step::End)));
            if event.subagent.is_none() {
                state::forget_visits(session);
            }
        }
        step => steps.extend(running_among(visited_by(session), own).map(|project| (project, step.clone()))),
    }
    for (project, step) in steps {
        visits.ask(project, Event { step, is_visit: true, ..event.clone() });
    }
    (event, visits)
}

fn project_at(top: &Path) -> Option<Project> {
    Project::around(top).ok().filter(|project| project.root == top)
}

fn running_among(tops: Vec<PathBuf>, own: &Path) -> impl Iterator<Item = Project> {
    let others = tops.into_iter().filter(move |top| top != own);
    others.filter_map(|top| project_at(&top)).filter(|project| project.running().is_some())
}

/// Leaves only its own checkout's part in the call, and returns the part of each other that has to hear of it.
fn divide(own: &Path, call: &mut Call) -> Vec<(Project, Call)> {
    let checkouts = Checkouts::of(own, &name_removed_worktrees(call));
    let mut parts = Vec::new();
    if checkouts.is_lone() {
        return parts;
    }
    for (top, reach) in checkouts.reached_by(call).into_iter().filter(|(top, _)| *top != own) {
        // Starting a server reads a whole checkout, which only a write is worth.
        let project =
            project_at(top).filter(|project| reach == Reach::Writing || project.running().is_some());
        parts.extend(project.map(|project| (project, checkouts.part_in(top, call))));
    }
    if !parts.is_empty() {
        *call = checkouts.part_in(own, call);
    }
    parts
}

fn visited_by(session: &str) -> Vec<PathBuf> {
    let mut tops = state::visits(session);
    tops.drain(..tops.len().saturating_sub(MAX_VISITED));
    // Hooks that run at the same time may each have noted a checkout.
    tops.sort();
    tops.dedup();
    tops
}

fn note_visits(session: &str, tops: [&Path; 2]) {
    let known = visited_by(session);
    for top in tops.into_iter().filter(|top| !known.iter().any(|other| other == top)) {
        if let Err(cause) = state::note_visit(session, top) {
            state::log_hook_failure(&format!("a call into {} cannot be noted: {cause}", top.display()));
        }
    }
}

fn ask_server(project: &Project, event: &Event) -> Outcome<Answer> {
    let server = Server::at(project.address()?);
    let kind = if is_linked_worktree(&project.root) { "worktree" } else { "main checkout" };
    let place = format!("the {kind} {:?}", project.root.display().to_string());
    let with_opening =
        |opening: &str, text: String| if text.is_empty() { text } else { format!("{opening}{text}") };
    let verdict = match ask(&server, event)? {
        Verdict::Silence => Verdict::Silence,
        Verdict::Block(reason) => Verdict::Block(format!("{reason}\nThose files are in {place}.")),
        Verdict::Tell { for_model, for_person } => Verdict::Tell {
            for_model: with_opening(&format!("In {place}:\n"), for_model),
            for_person: with_opening(&format!("In {place}: "), for_person),
        },
    };
    Ok(Answer { server: Some(server), verdict })
}

impl Visits {
    fn ask(&mut self, project: Project, event: Event) {
        let (answer, answered) = channel();
        self.pending.push((project.clone(), answered));
        let probed = project.clone();
        let probe_deadline = self.deadline - TIME_TO_PRINT;
        std::thread::spawn(move || answer.send(ask_server(&project, &event)).is_ok());
        // No hook of its own may come to replace a frozen server there, which would slow this session's every step.
        std::thread::spawn(move || {
            std::thread::sleep(TIME_UNTIL_PROBE);
            if let Ok(time_left) = probe_deadline.duration_since(SystemTime::now()) {
                probed.replace_if_frozen(time_left);
            }
        });
    }

    /// Waits for the answers. A server that gives none costs the session only that answer.
    pub fn answers(self) -> Vec<Answer> {
        let mut answers = Vec::new();
        for (project, answered) in self.pending {
            let time_left = self.deadline.duration_since(SystemTime::now()).unwrap_or_default();
            let cause = match answered.recv_timeout(time_left) {
                Ok(Ok(answer)) => {
                    answers.push(answer);
                    continue;
                }
                Ok(Err(cause)) => cause.to_string(),
                Err(_) => "it gave no answer within 2 s".into(),
            };
            // The server of a worktree that the call has removed is ending, which is no failure.
            if !project.root.exists() {
                continue;
            }
            let cause = format!("the server of {}: {cause}", for_shell(&project.root));
            state::log_hook_failure(&format!("{}: {cause}", self.agent));
            if self.needs_guard {
                let _ = project.open_history().note_unguarded_call(&cause);
                let verdict = Verdict::Tell {
                    for_model: String::new(),
                    for_person: unguarded_line(&self.agent, &cause),
                };
                answers.push(Answer { server: None, verdict });
            }
        }
        answers
    }
}

/// One verdict of several, and the servers whose verdicts it has. If any of them stops the call, only such count.
pub fn combine(mut answers: Vec<Answer>) -> (Verdict, Vec<Server>) {
    let is_block = |answer: &Answer| matches!(answer.verdict, Verdict::Block(_));
    let is_stopped = answers.iter().any(is_block);
    answers.retain(|answer| answer.verdict != Verdict::Silence && is_block(answer) == is_stopped);
    let mut for_model = Vec::new();
    let mut for_person = Vec::new();
    let mut servers = Vec::new();
    for Answer { server, verdict } in answers {
        servers.extend(server);
        match verdict {
            Verdict::Block(reason) => for_model.push(reason),
            Verdict::Tell { for_model: news, for_person: line } => {
                for_model.push(news);
                for_person.extend(Some(line).filter(|line| !line.is_empty()));
            }
            Verdict::Silence => {}
        }
    }
    let verdict = match (is_stopped, for_model.is_empty()) {
        (true, _) => Verdict::Block(for_model.join("\n\n")),
        (false, true) => Verdict::Silence,
        (false, false) => Verdict::Tell { for_model: for_model.concat(), for_person: for_person.join(" ") },
    };
    (verdict, servers)
}
