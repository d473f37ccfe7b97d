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
    record::{Build, ServerRecord, own_pid_namespace},
    state::{log_hook_failure, open_to_append},
};
use crate::{Outcome, address::Address, args::Stop, output};

pub(super) const LOCK: &str = "lock";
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
        let deadline = Instant::now() + TIME_TO_START;
        let own = Build::own()?;
        let mut started = None::<Child>;
        while Instant::now() < deadline {
            let has_failed = started.as_mut().map(Child::try_wait).transpose()?.flatten().is_some();
            match (self.running(), &started) {
                (Some(older), None) if older.build < own => signal(&older, Signal::TERM)?,
                (Some(server), _) => return Ok(server.into_address()),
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

    /// Ends a server that has now twice failed to say that it is alive, so that the next hook starts another.
    pub fn replace_if_frozen(&self, timeout: Duration) {
        let Some(server) = self.running() else { return };
        let config = ureq::Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false)
            .timeout_global(Some(timeout));
        let answer =
            ureq::Agent::from(config.build()).get(format!("http://{}/healthz", server.address)).call();
        let strike = self.state.join("unanswered");
        let pid = server.pid.to_string();
        if !matches!(answer, Err(ureq::Error::Timeout(_))) {
            let _ = fs::remove_file(strike);
        } else if fs::read_to_string(&strike).is_ok_and(|earlier| earlier == pid) {
            log_hook_failure(&format!(
                "the server for {} does not answer, and is replaced",
                self.root.display()
            ));
            let _ = signal(&server, Signal::KILL);
        } else {
            let _ = fs::write(strike, pid);
        }
    }

    /// `None` while a server is starting, running or ending.
    fn lock(&self) -> Outcome<Option<File>> {
        let unusable = |cause| format!("{} cannot be used: {cause}", self.state.display());
        let lock = open_to_append(&self.state.join(LOCK)).map_err(unusable)?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(lock)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(unusable(cause).into()),
        }
    }

    /// Ends the server if one runs, and returns the lock that keeps another from starting.
    pub(super) fn stop_server(&self) -> Outcome<File> {
        if let Some(server) = self.running() {
            signal(&server, Signal::TERM)?;
        }
        let deadline = Instant::now() + TIME_TO_STOP;
        while Instant::now() < deadline {
            if let Some(lock) = self.lock()? {
                return Ok(lock);
            }
            sleep(LOOK_INTERVAL);
        }
        Err(format!("the server that has {} does not end", self.state.display()).into())
    }

    fn start(&self, lock: File) -> Outcome<Child> {
        // It must not go on holding what the caller holds, such as a job's lock or a pipe.
        close_fds::set_fds_cloexec_threadsafe(3, &[]);
        let mut server = Command::new(std::env::current_exe()?);
        for (name, _) in std::env::vars_os() {
            if name
                .to_str()
                .is_some_and(|name| name.starts_with("TIDINGS_") && !KEPT_VARIABLES.contains(&name))
            {
                server.env_remove(name);
            }
        }
        // By default, glibc's allocator keeps each thread's freed memory for that thread. The server's threads
        // peak one after another, so their peaks would add up.
        server.env("MALLOC_ARENA_MAX", "1").env("MALLOC_MMAP_THRESHOLD_", "262144");
        server.arg("project-server").arg(&self.root).current_dir("/");
        Ok(server.stdin(lock).stdout(Stdio::null()).stderr(open_to_append(&self.log())?).spawn()?)
    }
}

fn signal(server: &ServerRecord, signal: Signal) -> Outcome {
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

pub fn stop(options: &Stop) -> Outcome {
    let project = Project::current()?;
    end_server(&project)?;
    if options.forget {
        let root = project.root.display();
        if project.forget()? {
            output::line(&format!("deleted the state of {root}, with its history"));
        } else {
            output::line(&format!("there is no state of {root}"));
        }
    }
    Ok(())
}

fn end_server(project: &Project) -> Outcome {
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
