//! `hook`: one event in, and one answer or nothing out. Whatever goes wrong, the agent goes on.

use std::{
    io::Write,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
    time::{Duration, SystemTime},
};

use tidings::project::hooks::{
    agents::{Adapter, Parsed},
    event::{Call, Event, FileUse, Step, Use, Verdict},
};
use ureq::http::Method;

use super::input;
use crate::{
    Outcome,
    args::Hook,
    http::Server,
    project::{self, Project, state},
};

/// With the start and the end of the process, that stays within two seconds.
const TIMEOUT: Duration = Duration::from_millis(1900);
/// A server that has not answered by then is asked whether it is alive, for the rest of the time.
const TIME_UNTIL_PROBE: Duration = Duration::from_millis(900);

pub fn hook(Hook { agent, no_guard }: &Hook) {
    let adapter = agent.adapter();
    let give_up = move |cause: &dyn std::fmt::Display| {
        state::log_hook_failure(&format!("{}: {cause}", adapter.name));
        std::process::exit(0)
    };
    std::panic::set_hook(Box::new(move |panic| give_up(panic)));
    let asked = Arc::new(OnceLock::<Project>::new());
    let watched = asked.clone();
    std::thread::spawn(move || {
        let started = std::time::Instant::now();
        std::thread::sleep(TIME_UNTIL_PROBE);
        if let Some(project) = watched.get() {
            project.replace_if_frozen(TIMEOUT - TIME_UNTIL_PROBE);
        }
        std::thread::sleep(TIMEOUT.saturating_sub(started.elapsed()));
        give_up(&"there was no answer within 2 s; the news is kept for the next step");
    });
    if let Err(cause) = answer(adapter, !no_guard, &asked) {
        give_up(&cause);
    }
}

fn answer(adapter: &Adapter, has_guard: bool, asked: &OnceLock<Project>) -> Outcome {
    let at = SystemTime::now();
    let parsed = (adapter.parse)(&input::read()?)
        .map_err(|cause| format!("the input is not a hook's event: {cause}"))?;
    let Some(Parsed { event_name, session, subagent, cwd, mut step }) = parsed else { return Ok(()) };
    if let Step::BeforeCall { is_guarded, .. } = &mut step {
        *is_guarded = has_guard;
    }
    let print = |verdict| -> Outcome {
        let text = (adapter.render)(&event_name, verdict)?;
        if !text.is_empty() {
            std::io::stdout().write_all((text + "\n").as_bytes())?;
        }
        Ok(())
    };
    let event =
        Event { agent: adapter.name.into(), session, subagent, at, has_batches: adapter.has_batches, step };
    let project = project_of(adapter, &event, &cwd);
    // The end of a session is not worth starting a server for.
    if matches!(event.step, Step::End) && !project.as_ref().is_ok_and(|project| project.running().is_some()) {
        return Ok(());
    }
    let server = match project.and_then(|project| asked.get_or_init(|| project).address()) {
        Ok(address) => Server::at(address),
        Err(cause) => {
            let is_starting = matches!(event.step, Step::Start { .. });
            if state::is_first_failure(&session_name(&event), is_starting) {
                let for_person = format!("Tidings cannot guard this session or tell it of changes: {cause}");
                print(Verdict::Tell { for_model: String::new(), for_person })?;
            }
            return Err(cause);
        }
    };
    for (worktree, removal) in worktree_removals(&event) {
        let server = Server::at(Project::at(&worktree)?.address()?);
        if let Verdict::Block(reason) = ask(&server, &removal)? {
            let note = format!("\nThose files are in the worktree {:?}.", worktree.display().to_string());
            print(Verdict::Block(reason + &note))?;
            return confirm(&server);
        }
    }
    match ask(&server, &event)? {
        Verdict::Silence => Ok(()),
        verdict => {
            print(verdict)?;
            confirm(&server)
        }
    }
}

fn ask(server: &Server, event: &Event) -> Outcome<Verdict> {
    Ok(serde_json::from_str(&server.send(Method::POST, "/hooks", &serde_json::to_string(event)?)?)?)
}

fn confirm(server: &Server) -> Outcome {
    server.send(Method::POST, "/hooks/confirm", "")?;
    Ok(())
}

fn session_name(event: &Event) -> String {
    format!("{}:{}", event.agent, event.session)
}

/// A linked worktree is a project of its own, so its own server is asked before it is removed.
fn worktree_removals(event: &Event) -> Vec<(PathBuf, Event)> {
    let Step::BeforeCall { call, is_guarded: true } = &event.step else { return Vec::new() };
    let mut removals = Vec::new();
    for file in call.files.iter().filter(|file| file.how == Use::Delete && !file.path.is_symlink()) {
        let inside = file.path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        for top in
            [file.path.clone()].into_iter().chain(inside).filter(|top| project::is_linked_worktree(top))
        {
            let Ok(top) = top.canonicalize() else { continue };
            let files = vec![FileUse { path: top.clone(), ..file.clone() }];
            let step = Step::BeforeCall { call: Call { files, ..call.clone() }, is_guarded: true };
            // That server hears of no batch, so repeating the call is what spends its block.
            let agent = event.agent.clone();
            let session = event.session.clone();
            removals.push((
                top,
                Event {
                    agent,
                    session,
                    subagent: event.subagent.clone(),
                    at: event.at,
                    has_batches: false,
                    step,
                },
            ));
        }
    }
    removals
}

/// A session stays with its project when its shell moves, unless that is to a linked worktree or to
/// a repository elsewhere.
fn project_of(adapter: &Adapter, event: &Event, cwd: &Path) -> Outcome<Project> {
    let start = match adapter.start_variable.and_then(std::env::var_os).filter(|folder| !folder.is_empty()) {
        Some(folder) => PathBuf::from(folder),
        None => {
            let is_starting = matches!(event.step, Step::Start { .. }) && event.subagent.is_none();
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
