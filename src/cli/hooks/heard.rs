//! Whether each agent's hooks run. A healthy hook is silent, and so is one that never runs.

use std::{
    fmt::{self, Display, Formatter},
    fs::File,
    path::PathBuf,
    time::SystemTime,
};

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use tidings::project::{history::Timestamp, hooks::agents::Agent};

use super::places::{Place, can_find_tidings};
use crate::project::{Project, state};

const SETTINGS_ARE_ELSEWHERE: &str =
    "only another checkout has them, so commit them there and merge that, or run `tidings init --user`";

/// The time of this file says when the agent was last heard. Unlike its readers, the file does not expire.
fn marker(project: &Project, agent: &str) -> PathBuf {
    project.state.join("heard").join(agent)
}

/// A failure to note this must not keep the hook from its work.
pub fn note_heard(project: &Project, agent: &str) {
    let marker = marker(project, agent);
    if let Ok(file) = File::open(&marker).or_else(|_| state::open_to_append(&marker)) {
        let _ = file.set_modified(SystemTime::now());
    }
}

/// A reader, as the server's status has it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reader {
    name: String,
    last_heard: Timestamp,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentHooks {
    agent: &'static str,
    last_heard: Option<Timestamp>,
    /// Another checkout in which the hooks have run, if they never have in this one.
    heard_in: Option<String>,
    /// What most likely keeps the hooks from running.
    remedy: Option<String>,
}

/// The agents that have hooks in the settings of the user or of a checkout, or have been heard from.
pub fn report(project: &Project, readers: &[Reader]) -> Vec<AgentHooks> {
    let others = project.other_checkouts();
    let mut all = Vec::new();
    for &agent in Agent::value_variants() {
        let name = agent.adapter().name;
        let noted = marker(project, name).metadata().and_then(|marker| marker.modified()).ok();
        // A session's reader also shows it, as when the marker could not be written.
        let sessions = readers.iter().filter(|reader| reader.name.starts_with(&format!("{name}:")));
        let last_heard = noted.map(Timestamp).or(sessions.map(|reader| reader.last_heard).max());
        let remedy = match setup_of(agent, project) {
            Ok(Some(setup)) => remedy(agent, &setup, last_heard),
            Ok(None) if last_heard.is_some() => None,
            Ok(None) if others.iter().any(|other| matches!(setup_of(agent, other), Ok(Some(_)))) => {
                Some(SETTINGS_ARE_ELSEWHERE.into())
            }
            Ok(None) => continue,
            Err(problem) => Some(problem),
        };
        let elsewhere = others.iter().find(|other| last_heard.is_none() && marker(other, name).exists());
        let heard_in = elsewhere.map(|other| other.root.display().to_string());
        all.push(AgentHooks { agent: name, last_heard, heard_in, remedy });
    }
    all
}

struct Setup {
    /// When a file that holds the hooks was last written.
    changed: SystemTime,
    /// The user's own hooks also look for `tidings` where it was when they were written.
    is_for_user: bool,
}

/// `None` if the agent has no hooks. The error says which file cannot be read.
fn setup_of(agent: Agent, project: &Project) -> Result<Option<Setup>, String> {
    let mut found = None::<Setup>;
    for (place, is_for_user) in
        [(Some(Place::in_project(agent, project)), false), (Place::of_user(agent).ok(), true)]
    {
        let Some(place) = place else { continue };
        if place.has_hooks().map_err(|cause| format!("{} cannot be read: {cause}", place.file.display()))? {
            let changed =
                place.file.metadata().and_then(|file| file.modified()).unwrap_or(SystemTime::UNIX_EPOCH);
            found = Some(Setup {
                changed: found.map_or(changed, |other| other.changed.max(changed)),
                is_for_user,
            });
        }
    }
    Ok(found)
}

fn remedy(agent: Agent, setup: &Setup, last_heard: Option<Timestamp>) -> Option<String> {
    let adapter = agent.adapter();
    let step = adapter
        .trust_step
        .map_or_else(|| format!("start `{}` here, or restart it", adapter.name), String::from);
    match last_heard {
        None if !setup.is_for_user && !can_find_tidings() => Some("put `tidings` on your PATH".into()),
        None => Some(step),
        // Codex skips a hook that has changed until it is trusted again.
        Some(heard) if agent == Agent::Codex && heard.0 < setup.changed => {
            Some(format!("they have changed since, so {step}"))
        }
        Some(_) => None,
    }
}

impl Display for AgentHooks {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match (self.last_heard, &self.heard_in) {
            (Some(time), _) => write!(out, "{}: hooks last heard {}", self.agent, time.ago())?,
            (None, Some(checkout)) => {
                write!(out, "{}: hooks heard in {checkout}, but never here", self.agent)?
            }
            (None, None) => write!(out, "{}: hooks never heard", self.agent)?,
        }
        match &self.remedy {
            Some(remedy) if self.heard_in.is_some() => write!(out, ". If it has run here too: {remedy}"),
            Some(remedy) => write!(out, "; {remedy}"),
            None => Ok(()),
        }
    }
}
