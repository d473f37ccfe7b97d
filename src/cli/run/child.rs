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

    /// What to signal to stop the command while `run` goes on. On a terminal the group would include `run`.
    pub fn processes(&self) -> Vec<Target> {
        if self.is_on_terminal { family_of(self.id) } else { vec![Target::Group(self.id)] }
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

/// A process, and all that descend from it. Without `ps`, only the process is known.
fn family_of(id: i32) -> Vec<Target> {
    let listing = Command::new("ps").args(["-A", "-o", "pid=", "-o", "ppid="]).output();
    let listing = listing.map(|listing| listing.stdout).unwrap_or_default();
    let listing = String::from_utf8_lossy(&listing);
    let numbers = Vec::<i32>::from_iter(listing.split_whitespace().filter_map(|word| word.parse().ok()));
    let mut family = Vec::new();
    let mut unvisited = vec![id];
    while let Some(member) = unvisited.pop() {
        family.push(Target::Process(member));
        for [child, parent] in numbers.as_chunks().0 {
            if *parent == member {
                unvisited.push(*child);
            }
        }
    }
    family
}

impl Exit {
    pub fn not_started(program: &OsString, cause: &io::Error) -> Self {
        let code = if cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
        Self { code, output: format!("cannot run {}: {cause}", program.display()) }
    }
}
