//! The project's server itself, which no user runs by hand.

use std::{os::unix::fs::MetadataExt, sync::Arc, time::Duration};

use tidings::project::{hooks::ProjectSetup, worktrees::ProjectServers};

use crate::{
    Outcome,
    args::ProjectServer,
    project::{
        FolderId, Project, Servers,
        record::{Build, ServerRecord, own_pid_namespace},
        state::{mark_as_used, remove_orphans, shorten_log},
    },
    serve,
};

const MAX_SESSIONS: usize = 1000;
const LOOK_INTERVAL: Duration = Duration::from_secs(2);

pub fn serve(ProjectServer { idle_limit, serve: mut options }: ProjectServer) -> Outcome {
    // So that it outlives the agent's terminal, and whatever ends the hook's process group.
    let _ = rustix::process::setsid();
    serve::start_logging(&options);
    let project = Project::at(options.root.first().ok_or("there is no root")?)?;
    let build = Build::own()?;
    let token = format!("{}{}", uuid::Uuid::new_v4().simple(), uuid::Uuid::new_v4().simple());
    // With an agents' token that nobody gets, nothing is open to other users of the machine.
    options.token = Some(uuid::Uuid::new_v4().to_string());
    options.publish_token = Some(token.clone());
    options.data = Some(project.state.join("data"));
    options.workers = Some(1);
    options.max_sessions = Some(MAX_SESSIONS);
    let folder = FolderId::of(&project.root)?;
    let history = project.claim_history()?;
    serve::run(options, async |app, stop| {
        mark_as_used(&project.state, &project.root);
        project.note_repository();
        let host =
            app.project(ProjectSetup { history, servers: Arc::new(Servers) }).listen("127.0.0.1:0").await?;
        std::thread::spawn(remove_orphans);
        let address = host.local_addr();
        let pid = std::process::id();
        let record = ServerRecord { address, token, pid, pid_namespace: own_pid_namespace(), build };
        let announcement = record.announce_in(&project.state)?;
        tracing::info!(root = &*project.root.to_string_lossy(), "listening on http://{address}");
        let own = project.clone();
        std::thread::spawn(move || {
            // The other checkouts' servers could not reach this one until now, nor rely on its card.
            Servers.wake(&own.root);
            if let Err(cause) = own.report_ends() {
                tracing::warn!(cause = cause.to_string(), "sessions that have ended may be shown as live");
            }
        });
        let reason_to_end = async {
            loop {
                tokio::time::sleep(LOOK_INTERVAL).await;
                let _ = shorten_log(&project.log());
                // Another server's record may have taken the name since.
                let is_announced = announcement.metadata().is_ok_and(|record| record.nlink() > 0);
                if !folder.is_at(&project.root) || !is_announced {
                    return "the project, or its state folder, is gone";
                } else if host.idle_time() > idle_limit {
                    return "it has been idle";
                }
            }
        };
        tokio::select! {
            () = stop => {}
            reason = reason_to_end => tracing::info!("shutting down, because {reason}"),
        }
        drop(announcement);
        host.shutdown().await;
        Ok(())
    })
}
