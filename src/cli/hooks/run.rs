//! `hook`: one event in, and one answer or nothing out. Whatever goes wrong, the agent goes on.

use std::{
    io::Write,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use serde::Serialize;
use ureq::http::Method;

use super::{
    adapter::{Adapter, Input},
    event::{Event, Step, Verdict},
};
use crate::{
    Outcome,
    args::Hook,
    http::Server,
    project::{self, Project},
};

/// With the start and the end of the process, that stays within two seconds.
const PATIENCE: Duration = Duration::from_millis(1900);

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

/// A session stays with its project wherever its shell goes, unless it moves to a linked worktree.
fn project_of(adapter: &Adapter, input: &Input) -> Outcome<Project> {
    let start = match adapter.start_variable.and_then(std::env::var_os).filter(|folder| !folder.is_empty()) {
        Some(folder) => PathBuf::from(folder),
        None => project::session_start(
            &format!("{}:{}", adapter.name, input.session_id),
            &input.cwd,
            input.hook_event_name == "SessionStart",
        )?,
    };
    Project::around(project::linked_worktree(&input.cwd).unwrap_or(&start))
}
