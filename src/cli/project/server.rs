//! The project's server itself, which no user runs by hand.

use std::time::Duration;

use super::{
    Project,
    record::{self, Build, Record, own_pid_namespace},
    state::shorten_log,
};
use crate::{Outcome, args::ProjectServer, serve};

const MOST_SESSIONS: usize = 1000;
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

pub fn serve(ProjectServer { idle_limit, serve: mut options }: ProjectServer) -> Outcome {
    // So that it outlives the agent's terminal, and whatever ends the hook's process group.
    let _ = rustix::process::setsid();
    serve::start_logging(&options);
    let (project, build) = (Project::at(options.root.first().ok_or("there is no root")?)?, Build::own()?);
    let token = format!("{}{}", uuid::Uuid::new_v4().simple(), uuid::Uuid::new_v4().simple());
    // With an agents' token that nobody gets, nothing is open to other users of the machine.
    (options.token, options.publish_token) = (Some(uuid::Uuid::new_v4().to_string()), Some(token.clone()));
    options.data = Some(project.state.join("data"));
    (options.workers, options.max_sessions) = (Some(1), MOST_SESSIONS);
    serve::run(options, async |app, stop| {
        let host = app.listen("127.0.0.1:0").await?;
        let (address, pid) = (host.local_addr(), std::process::id());
        let announcement =
            project.announce(&Record { address, token, pid, pid_namespace: own_pid_namespace(), build })?;
        tracing::info!(root = ?project.root, "listening on http://{address}");
        let reason_to_end = async {
            loop {
                tokio::time::sleep(LOOK_INTERVAL).await;
                let _ = shorten_log(&project.log());
                if !project.root.is_dir() || !project.state.join(record::FILE_NAME).exists() {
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
