//! The command's process.

use std::{
    ffi::OsString,
    io,
    os::unix::process::{CommandExt, ExitStatusExt},
    process::Command,
};

use rustix::process::{Signal, getpgrp, getpid};

use super::{janitor::Target, streams};

pub struct Exit {
    /// As a shell gives it: 128 more than a signal's number, and 126 or 127 if it could not start.
    pub code: i32,
    pub output: String,
}

pub struct RunningCommand {
    id: i32,
    /// It shares our process group, so that it can read the terminal, and gets Ctrl-C and Ctrl-Z from there.
    is_on_terminal: bool,
}

impl RunningCommand {
    /// `on_exit` is called once the command has ended, and all of its output is passed on.
    pub fn start(words: &[OsString], on_exit: impl FnOnce(Exit) + Send + 'static) -> io::Result<Self> {
        let is_on_terminal = std::fs::File::open("/dev/tty")
            .is_ok_and(|terminal| rustix::termios::tcgetpgrp(terminal) == Ok(getpgrp()));
        let (streams, stdout, stderr) = streams::open()?;
        let (ended, until_ended) = io::pipe()?;
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).stdout(stdout).stderr(stderr);
        if !is_on_terminal {
            command.process_group(0);
        }
        let mut child = command.spawn()?;
        drop(command);
        let id = child.id().cast_signed();
        let copying = std::thread::spawn(move || streams::copy(streams, &ended));
        std::thread::spawn(move || {
            let status = child.wait();
            if !is_on_terminal {
                Target::Group(id).signal(Signal::KILL);
            }
            drop(until_ended);
            let code =
                status.ok().and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal)));
            on_exit(Exit { code: code.unwrap_or(1), output: copying.join().unwrap_or_default() });
        });
        Ok(Self { id, is_on_terminal })
    }

    pub fn pass_on(&self, signal: Signal) {
        if !self.is_on_terminal {
            Target::Group(self.id).signal(signal);
        } else if signal != Signal::INT && signal != Signal::QUIT {
            Target::Process(self.id).signal(signal);
        }
    }

    /// Whether this signal, passed on, has reached the command but not its own children.
    pub fn may_outlive(&self, signal: Signal) -> bool {
        self.is_on_terminal && signal == Signal::TERM && matches!(self.with_children(), Target::Group(_))
    }

    /// The command, with as many of its own children as can be told from others' processes.
    pub fn with_children(&self) -> Target {
        if !self.is_on_terminal {
            Target::Group(self.id)
        } else if getpgrp() == getpid() {
            Target::Group(getpid().as_raw_pid())
        } else {
            Target::Process(self.id)
        }
    }
}

impl Exit {
    pub fn not_started(program: &OsString, cause: &io::Error) -> Self {
        let code = if cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
        Self { code, output: format!("cannot run {}: {cause}", program.display()) }
    }
}
