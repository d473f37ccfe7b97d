//! `hook`: one event in, and one answer or nothing out. Whatever goes wrong, the agent goes on.

use std::{
    io::Write,
    path::{Path, PathBuf},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use tidings::project::{
    history::RestoreKind,
    hooks::{
        agents::{Adapter, NO_DECISION, Parsed, is_from_cursor},
        event::{CallKind, Event, HOOK_TIME, Step, Verdict},
        summarize_prompt, unguarded_line,
    },
};
use ureq::http::Method;

use super::{
    heard::note_heard,
    input,
    visits::{self, Answer},
};
use crate::{
    Outcome,
    args::Hook,
    http::Server,
    project::{self, Project, state},
};

/// A server that has not answered by then is asked whether it is alive, for the rest of the time.
pub(super) const TIME_UNTIL_PROBE: Duration = Duration::from_millis(900);

/// What the process knows of its one event. The thread that watches the time needs it too.
struct Run {
    adapter: &'static Adapter,
    event: OnceLock<Asked>,
    project: OnceLock<Project>,
    /// An agent reads one answer, so only one is ever printed.
    has_printed: Mutex<bool>,
    /// The server's verdict has come, so a later failure leaves no call unguarded.
    has_verdict: AtomicBool,
}

struct Asked {
    event_name: String,
    session: String,
    /// The event is a call that the guard has to check.
    needs_guard: bool,
}

impl Run {
    fn print(&self, verdict: Verdict) -> Outcome {
        let Some(asked) = self.event.get() else { return Ok(()) };
        let text = (self.adapter.render)(&asked.event_name, verdict)?;
        let mut has_printed = self.has_printed.lock();
        if !std::mem::replace(&mut *has_printed, true) && !text.is_empty() {
            std::io::stdout().write_all((text + "\n").as_bytes())?;
        }
        Ok(())
    }

    fn tell_person(&self, for_person: String) {
        let _ = self.print(Verdict::Tell { for_model: String::new(), for_person });
    }

    /// Ends the process without a verdict. A call then goes ahead, which is counted, and told once.
    fn give_up(&self, cause: &str) -> ! {
        state::log_hook_failure(&format!("{}: {cause}", self.adapter.name));
        if let Some(asked) = self.event.get().filter(|asked| asked.needs_guard)
            && let Some(project) = self.project.get()
            && !self.has_verdict.load(Ordering::Relaxed)
        {
            if state::is_first_failure(&asked.session) != Some(false) {
                self.tell_person(unguarded_line(self.adapter.name, cause));
            }
            let _ = project.open_history().note_unguarded_call(cause);
        }
        std::process::exit(0)
    }
}

pub fn hook(Hook { agent, no_guard }: &Hook) {
    let run = Arc::new(Run {
        adapter: agent.adapter(),
        event: OnceLock::new(),
        project: OnceLock::new(),
        has_printed: Mutex::new(false),
        has_verdict: AtomicBool::new(false),
    });
    let name = run.adapter.name;
    std::panic::set_hook(Box::new(move |panic| {
        state::log_hook_failure(&format!("{name}: {panic}"));
        std::process::exit(0)
    }));
    let watched = run.clone();
    std::thread::spawn(move || {
        let started = std::time::Instant::now();
        std::thread::sleep(TIME_UNTIL_PROBE);
        if let Some(project) = watched.project.get() {
            project.replace_if_frozen(HOOK_TIME.saturating_sub(started.elapsed()));
        }
        std::thread::sleep(HOOK_TIME.saturating_sub(started.elapsed()));
        watched.give_up("the project's server gave no answer within 2 s");
    });
    if let Err(cause) = answer(&run, !no_guard) {
        run.give_up(&cause.to_string());
    }
}

fn answer(run: &Run, has_guard: bool) -> Outcome {
    let at = SystemTime::now();
    let adapter = run.adapter;
    let input = input::read()?;
    let parsed =
        (adapter.parse)(&input).map_err(|cause| format!("the input is not a hook's event: {cause}"))?;
    let Some(Parsed { event_name, session, subagent, cwd, mut step, prompt }) = parsed else {
        if is_from_cursor(&input) {
            writeln!(std::io::stdout(), "{NO_DECISION}")?;
        }
        return Ok(());
    };
    let mut needs_guard = false;
    if let Step::BeforeCall { call, is_guarded } = &mut step {
        *is_guarded = has_guard;
        needs_guard = has_guard && call.kind != CallKind::Reading;
    }
    let prompt = prompt.as_deref().and_then(summarize_prompt);
    let event = Event {
        agent: adapter.name.into(),
        session,
        subagent,
        at,
        has_batches: adapter.has_batches,
        step,
        prompt,
        is_visit: false,
    };
    let asked = run.event.get_or_init(|| Asked { event_name, session: session_name(&event), needs_guard });
    let project = project_of(adapter, &event, &cwd);
    // The end of a session is not worth starting a server for.
    if matches!(event.step, Step::End) && !project.as_ref().is_ok_and(|project| project.running().is_some()) {
        let Ok(project) = project else { return Ok(()) };
        project.note_end(&event)?;
        visits::begin(&project.root, &asked.session, event).1.answers();
        return Ok(());
    }
    if let (Step::AfterCall { call, output, .. }, Ok(project)) = (&event.step, &project)
        && matches!(call.restore, Some(RestoreKind::Undo | RestoreKind::Redo))
    {
        // The session's news must not depend on this.
        let _ = project.open_history().note_printed_undo(&call.text, output);
    }
    let own = project.map(|project| run.project.get_or_init(|| project));
    let (own, server) = match own.and_then(|own| Ok((own, own.address()?))) {
        Ok((own, address)) => (own, Server::at(address)),
        Err(cause) => {
            // If not even the failure can be noted, the start is the one step that comes only once.
            if state::is_first_failure(&asked.session).unwrap_or(is_start(&event)) {
                run.tell_person(format!("Tidings cannot guard this session or tell it of changes: {cause}"));
            }
            return Err(cause);
        }
    };
    note_heard(own, adapter.name);
    let (own_event, visits) = visits::begin(&own.root, &asked.session, event);
    let own_verdict = ask(&server, &own_event)?;
    run.has_verdict.store(true, Ordering::Relaxed);
    if needs_guard {
        state::forget_failure(&asked.session);
    }
    let mut answers = vec![Answer { server: Some(server), verdict: own_verdict }];
    answers.extend(visits.answers());
    let (verdict, to_confirm) = visits::combine(answers);
    if verdict != Verdict::Silence {
        run.print(verdict)?;
    }
    for server in to_confirm {
        server.send(Method::POST, "/hooks/confirm", "")?;
    }
    Ok(())
}

pub(super) fn ask(server: &Server, event: &Event) -> Outcome<Verdict> {
    Ok(serde_json::from_str(&server.send(Method::POST, "/hooks", &serde_json::to_string(event)?)?)?)
}

fn is_start(event: &Event) -> bool {
    matches!(event.step, Step::Start { .. } | Step::StartAfterClear)
}

fn session_name(event: &Event) -> String {
    format!("{}:{}", event.agent, event.session)
}

/// A session stays with its project when its shell moves, unless that is to a linked worktree or to
/// a repository elsewhere.
fn project_of(adapter: &Adapter, event: &Event, cwd: &Path) -> Outcome<Project> {
    let start = match adapter.start_variable.and_then(std::env::var_os).filter(|folder| !folder.is_empty()) {
        Some(folder) => PathBuf::from(folder),
        None => {
            let is_starting = is_start(event) && event.subagent.is_none();
            state::session_start(&session_name(event), cwd, is_starting)?
        }
    };
    let own = Project::around(&start);
    let here = cwd.canonicalize().unwrap_or_default();
    let is_apart = |top: &&Path| {
        project::is_linked_worktree(top) || !own.as_ref().is_ok_and(|own| top.starts_with(&own.root))
    };
    project::work_tree(&here).filter(is_apart).and_then(|top| Project::around(top).ok()).map_or(own, Ok)
}
