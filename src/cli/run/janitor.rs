//! A process beside `run` that kills its command if `run` is killed, which `run` cannot do itself.

use std::{
    io::Write,
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde::{Deserialize, Serialize};

use crate::Outcome;

/// What a signal is sent to.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Target {
    Process(i32),
    Group(i32),
}

impl Target {
    pub fn signal(self, signal: Signal) {
        // It may have ended already.
        let _ = match self {
            Self::Process(id) => Pid::from_raw(id).map(|id| kill_process(id, signal)),
            Self::Group(id) => Pid::from_raw(id).map(|id| kill_process_group(id, signal)),
        };
    }
}

pub struct Janitor(Child);

impl Janitor {
    pub fn start() -> Outcome<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        // In a group of its own it outlives whatever ends that of `run`.
        command
            .arg("janitor")
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        Ok(Self(command.spawn()?))
    }

    /// Says what to kill when this process ends.
    pub fn set(&mut self, target: Option<Target>) {
        if let Some(pipe) = &mut self.0.stdin {
            let _ = pipe.write_all((serde_json::to_string(&target).unwrap_or_default() + "\n").as_bytes());
        }
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        // This closes its stdin first.
        let _ = self.0.wait();
    }
}

/// The process itself. Its stdin ends when `run` does, however that ends.
pub fn janitor() {
    let last = std::io::stdin().lines().map_while(Result::ok).last().unwrap_or_default();
    if let Ok(Some(target)) = serde_json::from_str::<Option<Target>>(&last) {
        target.signal(Signal::KILL);
    }
}
