//! `run`: one run after another, each recorded.

use std::{
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use rustix::process::Signal;
use tidings::wire::results::{EndRun, RunEnded, RunId};

use super::{
    child::{Exit, RunningCommand},
    janitor::Janitor,
    recorder::Recorder,
    signals,
};
use crate::{Outcome, args::Run, output};

/// A server that does not answer must not keep the command from running.
const TIME_TO_BEGIN: Duration = Duration::from_secs(30);

/// Everything that takes time has a thread, so that a signal is always heard.
enum Event {
    Signal(Signal),
    Begun(Outcome<RunId>),
    Exited(Exit),
    Ended(Outcome<RunEnded>),
    Due(Outcome),
}

struct Runner {
    recorder: Recorder,
    janitor: Janitor,
    sender: mpsc::Sender<Event>,
    events: mpsc::Receiver<Event>,
    /// The signal that has asked for the end.
    stopped_by: Option<Signal>,
}

pub fn run(options: Run) -> Outcome {
    let (sender, events) = mpsc::channel();
    let for_signals = sender.clone();
    signals::listen(move |signal| {
        let _ = for_signals.send(Event::Signal(signal));
    })?;
    let recorder = Recorder(Arc::new(options));
    let mut runner = Runner { recorder, janitor: Janitor::start()?, sender, events, stopped_by: None };
    let code = runner.run_all()?;
    if runner.stopped_by.is_none() {
        drop(runner);
    }
    // After a signal the janitor is not waited for, since what it kills may include this process.
    std::process::exit(code)
}

fn note_unrecorded(cause: impl std::fmt::Display) {
    output::note(&format!("tidings: nothing was recorded: {cause}"));
}

impl Runner {
    /// Returns the exit code.
    fn run_all(&mut self) -> Outcome<i32> {
        let mut is_first = true;
        loop {
            let begun = match self.ask(TIME_TO_BEGIN, |recorder| Event::Begun(recorder.begin())) {
                Some(Event::Begun(begun)) => begun,
                _ => Err("the server does not answer".into()),
            };
            if let Some(signal) = self.stopped_by {
                return Ok(128 + signal.as_raw());
            }
            let run = begun.inspect_err(|cause| note_unrecorded(cause)).ok();
            // With no server from the start, nothing would ever say that a run is due.
            let goes_on = self.recorder.0.watch && (run.is_some() || !is_first);
            let code = self.run_once(run);
            if !goes_on || self.stopped_by.is_some() {
                return Ok(code);
            }
            if let Some(Event::Due(due)) =
                self.ask(Duration::MAX, |recorder| Event::Due(recorder.wait_until_due()))
            {
                due?;
            }
            if let Some(signal) = self.stopped_by {
                return Ok(128 + signal.as_raw());
            }
            output::note(&format!("tidings: running {} again", self.recorder.0.resource.name));
            is_first = false;
        }
    }

    /// Calls the server. `None` if the time is up or a signal asks for the end first.
    fn ask(
        &mut self,
        longest: Duration,
        call: impl FnOnce(Recorder) -> Event + Send + 'static,
    ) -> Option<Event> {
        let recorder = self.recorder.clone();
        let sender = self.sender.clone();
        std::thread::spawn(move || sender.send(call(recorder)));
        loop {
            match self.events.recv_timeout(longest).ok()? {
                Event::Signal(signal) if signals::ENDING.contains(&signal) => {
                    self.stopped_by = Some(signal);
                    return None;
                }
                Event::Signal(_) => {}
                answer => return Some(answer),
            }
        }
    }

    fn run_once(&mut self, run: Option<RunId>) -> i32 {
        let heartbeats = run.clone().map(|run| self.recorder.keep_alive(run));
        let began = Instant::now();
        let Exit { code, output } = self.execute();
        let seconds = began.elapsed().as_secs_f64();
        let Some(run) = run else { return code };
        let end = EndRun { run, exit_code: self.stopped_by.is_none().then_some(code), seconds, output };
        match self.ask(Duration::MAX, move |recorder| Event::Ended(recorder.end(&end))) {
            Some(Event::Ended(Ok(RunEnded { paused_by: Some(files) }))) => output::note(&format!(
                "tidings: paused until the next change, because files changed during three runs in a row: {}; \
                 if the command writes them, leave them out with --exclude",
                files.join(", ")
            )),
            Some(Event::Ended(Err(cause))) => note_unrecorded(cause),
            _ => {}
        }
        drop(heartbeats);
        code
    }

    fn execute(&mut self) -> Exit {
        let words = &self.recorder.0.command;
        let sender = self.sender.clone();
        let started = RunningCommand::start(words, move |exit| {
            let _ = sender.send(Event::Exited(exit));
        });
        let command = match started {
            Ok(command) => command,
            Err(cause) => {
                let exit = Exit::not_started(&words[0], &cause);
                output::note(&format!("tidings: {}", exit.output));
                return exit;
            }
        };
        self.janitor.set(Some(command.with_children()));
        loop {
            match self.events.recv() {
                Ok(Event::Signal(signal)) => {
                    command.pass_on(signal);
                    self.stopped_by = self.stopped_by.or(signals::ENDING.contains(&signal).then_some(signal));
                }
                Ok(Event::Exited(exit)) => {
                    if !self.stopped_by.is_some_and(|signal| command.may_outlive(signal)) {
                        self.janitor.set(None);
                    }
                    return exit;
                }
                _ => {}
            }
        }
    }
}
