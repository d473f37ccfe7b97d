//! `status`, `explain` and `ui`.

use std::{
    io::IsTerminal,
    os::unix::ffi::OsStrExt,
    path::Path,
    process::{Command, Stdio},
};

use indexmap::IndexMap;
use percent_encoding::percent_encode;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use ureq::http::Method;

use crate::{
    Outcome,
    args::{Explain, Remote, Ui},
    hooks::heard::{self, AgentHooks},
    http::{ESCAPED, Server, address_of},
    output,
    project::Project,
};

fn show(server: &Server, remote: &Remote, route: &str) -> Outcome {
    if remote.json {
        output::line(&server.get(route)?)
    } else {
        output::lines(&server.get(&format!("{route}&format=text"))?)
    }
    Ok(())
}

pub fn status(remote: &Remote) -> Outcome {
    #[derive(Deserialize)]
    struct ServerReaders {
        readers: Readers,
    }
    #[derive(Deserialize)]
    struct Readers {
        items: Vec<heard::Reader>,
    }
    #[derive(Serialize)]
    struct WithAgents<'a> {
        #[serde(flatten)]
        status: IndexMap<String, &'a RawValue>,
        agents: Vec<AgentHooks>,
    }
    let server = Server::new(remote)?;
    if !remote.project {
        return show(&server, remote, "/status?");
    }
    // The server knows nothing of the agents' settings.
    let status = server.get("/status")?;
    let ServerReaders { readers } = serde_json::from_str(&status)?;
    let agents = heard::report(&Project::current()?, &readers.items);
    if remote.json {
        return Ok(output::json(&WithAgents { status: serde_json::from_str(&status)?, agents })?);
    }
    show(&server, remote, "/status?")?;
    let advice = if agents.is_empty() { "; `tidings init` sets up their hooks" } else { "" };
    output::line(&format!("agents: {}{advice}", agents.len()));
    for agent in agents {
        output::line(&format!("  {agent}"));
    }
    Ok(())
}

pub fn explain(Explain { path, remote }: &Explain) -> Outcome {
    #[derive(Deserialize)]
    struct ServerRoots {
        roots: Vec<ServedRoot>,
    }
    #[derive(Deserialize)]
    struct ServedRoot {
        path: std::path::PathBuf,
    }
    let server = Server::new(remote)?;
    let ServerRoots { roots } = serde_json::from_str(&server.get("/status")?)?;
    let here = std::env::current_dir()?;
    // Elsewhere, as beside a container, this folder means nothing to the server.
    let is_from_here = here.join(path).exists() || roots.iter().any(|root| here.starts_with(&root.path));
    let mut path = if is_from_here { here.join(path) } else { path.clone() };
    // The server follows no link above its roots, such as macOS's `/tmp`. Those below are its to explain.
    let is_served = |path: &Path| roots.iter().any(|root| path.starts_with(&root.path));
    if !is_served(&path) {
        let steps = Vec::from_iter(path.ancestors());
        let into_root = steps.into_iter().rev().find_map(|above| {
            let real = above.canonicalize().ok().filter(|real| is_served(real))?;
            Some(real.join(path.strip_prefix(above).ok()?))
        });
        let is_folder = path.as_os_str().as_bytes().ends_with(b"/");
        path = into_root
            .map_or(path, |real| if is_folder { real.join("") } else { real.components().collect() });
    }
    show(&server, remote, &format!("/explain?path={}", percent_encode(path.as_os_str().as_bytes(), ESCAPED)))
}

pub fn ui(Ui { no_open, remote }: &Ui) -> Outcome {
    let address = address_of(remote)?;
    let base = address.base.clone();
    let link = format!("{base}/ui#ticket={}", Server::at(address).send(Method::POST, "/ui/tickets", "")?);
    output::status(remote, &link);
    if !no_open && std::io::stdout().is_terminal() {
        let mut opener = Command::new(if cfg!(target_os = "macos") { "open" } else { "xdg-open" });
        if opener.arg(&link).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().is_err()
        {
            output::note("no browser could be started; open the link within five minutes");
        }
    }
    Ok(())
}
