//! `hook`: one event in, and one answer or nothing out. Whatever goes wrong, the agent goes on.

use std::{
    io::Write,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use serde::Serialize;
use ureq::http::Method;

use super::{
    adapter::{Adapter, Input},
    event::{Event, FileUse, Step, Use, Verdict},
};
use crate::{
    Outcome,
    args::Hook,
    http::Server,
    project::{self, Project},
};

/// With the start and the end of the process, that stays within two seconds.
const PATIENCE: Duration = Duration::from_millis(1900);
/// The server keeps the text of no larger file.
const DIFFED_BYTES: usize = 256 * 1024;

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
enum Output<'a> {
    Context { hook_specific_output: Context<'a> },
    Denial { decision: &'static str, reason: String },
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Context<'a> {
    hook_event_name: &'a str,
    additional_context: String,
}

pub fn hook(Hook { agent, no_guard }: &Hook) {
    let adapter = agent.adapter();
    let give_up = move |cause: &dyn std::fmt::Display| {
        project::log_hook_failure(&format!("{}: {cause}", adapter.name));
        std::process::exit(0)
    };
    std::panic::set_hook(Box::new(move |panic| give_up(panic)));
    std::thread::spawn(move || {
        std::thread::sleep(PATIENCE);
        give_up(&"there was no answer within 2 s; the news is kept for the next step");
    });
    if let Err(cause) = answer(adapter, !no_guard) {
        give_up(&cause);
    }
}

fn answer(adapter: &Adapter, has_guard: bool) -> Outcome {
    let (at, text) = (SystemTime::now(), std::io::read_to_string(std::io::stdin())?);
    let input: Input =
        serde_json::from_str(&text).map_err(|cause| format!("the input is not a hook's event: {cause}"))?;
    let Some(mut step) = (adapter.step)(&input) else { return Ok(()) };
    if let Step::BeforeCall { is_guarded, .. } = &mut step {
        *is_guarded = has_guard;
    }
    if let Step::BeforeCall { call, .. } | Step::AfterCall { call, .. } = &mut step {
        call.files.iter_mut().for_each(prepare);
    }
    let server = Server::at(project_of(adapter, &input)?.address()?);
    let reader =
        Vec::from_iter([adapter.name, &input.session_id].into_iter().chain(input.agent_id.as_deref()))
            .join(":");
    let event = Event { agent: adapter.name.into(), reader, at, step };
    let output =
        match serde_json::from_str(&server.send(Method::POST, "/hooks", &serde_json::to_string(&event)?)?)? {
            Verdict::Silence => return Ok(()),
            Verdict::Tell(additional_context) => Output::Context {
                hook_specific_output: Context { hook_event_name: &input.hook_event_name, additional_context },
            },
            Verdict::Block(reason) => Output::Denial { decision: "block", reason },
        };
    std::io::stdout().write_all((serde_json::to_string(&output)? + "\n").as_bytes())?;
    server.send(Method::POST, "/hooks/confirm", "").map(drop)
}

/// A session stays with its project when its shell moves, unless that is to a linked worktree or to
/// a repository elsewhere.
fn project_of(adapter: &Adapter, input: &Input) -> Outcome<Project> {
    let start = match adapter.start_variable.and_then(std::env::var_os).filter(|folder| !folder.is_empty()) {
        Some(folder) => PathBuf::from(folder),
        None => project::session_start(
            &format!("{}:{}", adapter.name, input.session_id),
            &input.cwd,
            input.hook_event_name == "SessionStart",
        )?,
    };
    let (own, here) = (Project::around(&start), input.cwd.canonicalize().unwrap_or_default());
    let is_apart = |top: &&Path| {
        project::is_linked_worktree(top) || !own.as_ref().is_ok_and(|own| top.starts_with(&own.root))
    };
    project::work_tree(&here).filter(is_apart).and_then(|top| Project::around(top).ok()).map_or(own, Ok)
}

/// Leaves out what the server could not use, and spells paths as it does.
fn prepare(file: &mut FileUse) {
    match &mut file.how {
        Use::Replace(text) => drop(text.take_if(|text| text.len() > DIFFED_BYTES)),
        Use::Edit(edits) if edits.iter().any(|edit| edit.old.len().max(edit.new.len()) > DIFFED_BYTES) => {
            edits.clear()
        }
        _ => {}
    }
    // The agent may have reached the project through a link, which the server would not follow.
    let real = |above: &Path| Some(above.canonicalize().ok()?.join(file.path.strip_prefix(above).ok()?));
    if let Some(path) = file.path.ancestors().skip(1).find_map(real).filter(|path| path.to_str().is_some()) {
        file.path = path;
    }
}
