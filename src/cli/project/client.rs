//! Finding a project's server, starting it, and stopping it.

use std::{
    fs::{self, File, TryLockError},
    process::{Child, Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};

use super::{
    Project,
    record::{Build, Record, own_pid_namespace},
    state::open_to_append,
};
use crate::{Outcome, http::Address, output};

const LOOK_INTERVAL: Duration = Duration::from_millis(2);
const TIME_TO_START: Duration = Duration::from_secs(30);
/// A server that is not frozen ends within three seconds.
const TIME_TO_STOP: Duration = Duration::from_secs(4);
/// The other variables are meant for a server that the user runs.
const KEPT_VARIABLES: [&str; 4] =
    ["TIDINGS_LOG_LEVEL", "TIDINGS_LOG_FORMAT", "TIDINGS_POLL", "TIDINGS_ATTACH"];

impl Project {
    /// Starts the server if there is none, or only an older one.
    pub fn address(&self) -> Outcome<Address> {
        let (deadline, own, mut started) = (Instant::now() + TIME_TO_START, Build::own()?, None::<Child>);
        while Instant::now() < deadline {
            let has_failed = started.as_mut().map(Child::try_wait).transpose()?.flatten().is_some();
            match (self.running(), &started) {
                (Some(older), None) if older.build < own => signal(&older, Signal::TERM)?,
                (Some(Record { address, token, .. }), _) => {
                    return Ok(Address {
                        base: format!("http://{address}"),
                        authorization: Some(format!("Bearer {token}")),
                    });
                }
                (None, None) => started = self.lock()?.map(|lock| self.start(lock)).transpose()?,
                (None, Some(_)) if has_failed => {
                    let log = fs::read_to_string(self.log()).unwrap_or_default();
                    return Err(format!(
                        "the project's server did not start: {}",
                        log.lines().last().unwrap_or("it gave no cause")
                    )
                    .into());
                }
                (None, Some(_)) => {}
            }
            sleep(LOOK_INTERVAL);
        }
        Err(format!("the project's server is not ready; see {}, or run `tidings stop`", self.log().display())
            .into())
    }

    pub(super) fn log(&self) -> std::path::PathBuf {
        self.state.join("server.log")
    }

    /// `None` while a server is starting, running or ending.
    fn lock(&self) -> Outcome<Option<File>> {
        let unusable = |cause| format!("{} cannot be used: {cause}", self.state.display());
        let lock = open_to_append(&self.state.join("lock")).map_err(unusable)?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(lock)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(unusable(cause).into()),
        }
    }

    fn start(&self, lock: File) -> Outcome<Child> {
        let mut server = Command::new(std::env::current_exe()?);
        for (name, _) in std::env::vars_os() {
            if name
                .to_str()
                .is_some_and(|name| name.starts_with("TIDINGS_") && !KEPT_VARIABLES.contains(&name))
            {
                server.env_remove(name);
            }
        }
        server.arg("project-server").arg(&self.root).current_dir("/");
        Ok(server.stdin(lock).stdout(Stdio::null()).stderr(open_to_append(&self.log())?).spawn()?)
    }
}

fn signal(server: &Record, signal: Signal) -> Outcome {
    let pid = server
        .pid
        .try_into()
        .ok()
        .and_then(Pid::from_raw)
        .filter(|_| server.pid_namespace == own_pid_namespace());
    match kill_process(pid.ok_or("the project's server runs in another container; stop it there")?, signal) {
        Ok(()) | Err(rustix::io::Errno::SRCH) => Ok(()),
        Err(cause) => Err(format!("the project's server cannot be stopped: {cause}").into()),
    }
}

pub fn stop() -> Outcome {
    let project = Project::current()?;
    let Some(server) = project.running() else {
        output::line(&format!("no server runs for {}", project.root.display()));
        return Ok(());
    };
    for how in [Signal::TERM, Signal::KILL] {
        signal(&server, how)?;
        let deadline = Instant::now() + TIME_TO_STOP;
        while Instant::now() < deadline {
            if project.running().is_some_and(|next| next.pid != server.pid) || project.lock()?.is_some() {
                output::line(&format!("stopped the server for {}", project.root.display()));
                return Ok(());
            }
            sleep(LOOK_INTERVAL);
        }
    }
    Err(format!("the project's server, process {}, does not end", server.pid).into())
}
