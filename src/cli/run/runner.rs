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
    patience::Patience,
    recorder::Recorder,
    signals,
};
use crate::{Outcome, args::Run, output};

/// A server that does not answer must not keep the command from running.
const TIME_TO_BEGIN: Duration = Duration::from_secs(30);

/// A stale run that is asked to stop has this long, before it is killed.
const TIME_TO_STOP: Duration = Duration::from_secs(2);

/// Everything that takes time has a thread, so that a signal is always heard.
enum Event {
    Signal(Signal),
    Begun(Outcome<RunId>),
    Stale(RunId),
    Exited(Exit),
    Ended(Outcome<RunEnded>),
    Due(Outcome),
}

/// How one run of the command came to its end.
enum Ending<T> {
    Finished(T),
    /// It was stale and overdue, so it was stopped.
    Abandoned,
}

struct Runner {
    recorder: Recorder,
    janitor: Janitor,
    patience: Patience,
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
    let mut runner = Runner {
        recorder,
        janitor: Janitor::start()?,
        patience: Patience::default(),
        sender,
        events,
        stopped_by: None,
    };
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

/// Says which files have made a run stale by its end, unless another run follows anyway.
fn note_written(RunEnded { paused_by, written }: RunEnded, is_watching: bool) {
    let files = written.join(", ");
    let advice = "If the command writes them, add them to .gitignore, or leave them out with --exclude.";
    if paused_by.is_some() {
        output::note(&format!(
            "tidings: paused until the next change, because files were written during three runs in a row: {files}"
        ));
    } else if !is_watching && !written.is_empty() {
        output::note(&format!(
            "tidings: the result is stale, because files were written during the run: {files}"
        ));
    } else {
        return;
    }
    output::note(advice);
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
            is_first = false;
            let Ending::Finished(code) = self.run_once(run) else { continue };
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
                Event::Signal(_) | Event::Stale(_) => {}
                answer => return Some(answer),
            }
        }
    }

    /// A run that is abandoned is not recorded as ended, since the next one takes its place at once.
    fn run_once(&mut self, run: Option<RunId>) -> Ending<i32> {
        let heartbeats = run.clone().map(|run| {
            let sender = self.sender.clone();
            self.recorder.keep_alive(run.clone(), move || {
                let _ = sender.send(Event::Stale(run.clone()));
            })
        });
        let began = Instant::now();
        let Ending::Finished(Exit { code, output }) = self.execute(run.as_ref()) else {
            self.patience.note_stopped();
            return Ending::Abandoned;
        };
        self.patience.note_finished(began.elapsed());
        let seconds = began.elapsed().as_secs_f64();
        let Some(run) = run else { return Ending::Finished(code) };
        let end = EndRun { run, exit_code: self.stopped_by.is_none().then_some(code), seconds, output };
        match self.ask(Duration::MAX, move |recorder| Event::Ended(recorder.end(&end))) {
            Some(Event::Ended(Ok(ended))) if self.stopped_by.is_none() => {
                note_written(ended, self.recorder.0.watch)
            }
            Some(Event::Ended(Err(cause))) => note_unrecorded(cause),
            _ => {}
        }
        drop(heartbeats);
        Ending::Finished(code)
    }

    fn execute(&mut self, run: Option<&RunId>) -> Ending<Exit> {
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
                return Ending::Finished(exit);
            }
        };
        self.janitor.set(Some(command.with_children()));
        let began = Instant::now();
        loop {
            match self.events.recv() {
                Ok(Event::Signal(signal)) => self.pass_on(signal, &command),
                Ok(Event::Stale(stale)) if Some(&stale) == run && self.is_overdue(began) => {
                    return self.abandon(&command, began);
                }
                Ok(Event::Exited(exit)) => {
                    if !self.stopped_by.is_some_and(|signal| command.may_outlive(signal)) {
                        self.janitor.set(None);
                    }
                    return Ending::Finished(exit);
                }
                _ => {}
            }
        }
    }

    fn pass_on(&mut self, signal: Signal, command: &RunningCommand) {
        command.pass_on(signal);
        if self.stopped_by.is_none() && signals::ENDING.contains(&signal) {
            self.stopped_by = Some(signal);
        }
    }

    fn is_overdue(&self, began: Instant) -> bool {
        self.recorder.0.watch && self.stopped_by.is_none() && began.elapsed() >= self.patience.limit()
    }

    /// Stops the command and its children, and returns once the command has ended.
    fn abandon(&mut self, command: &RunningCommand, began: Instant) -> Ending<Exit> {
        let name = &self.recorder.0.resource.name;
        let seconds = began.elapsed().as_secs();
        output::note(&format!(
            "tidings: starting {name} again, because it is stale and has run for {seconds} s"
        ));
        let processes = command.processes();
        let signal_all = |signal| processes.iter().for_each(|process| process.signal(signal));
        signal_all(Signal::TERM);
        let deadline = Instant::now() + TIME_TO_STOP;
        let exit = loop {
            let mut event = self.events.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok();
            if event.is_none() {
                signal_all(Signal::KILL);
                event = self.events.recv().ok();
            }
            match event {
                Some(Event::Signal(signal)) => self.pass_on(signal, command),
                Some(Event::Exited(exit)) => break exit,
                _ => {}
            }
        };
        signal_all(Signal::KILL);
        self.janitor.set(None);
        if self.stopped_by.is_some() { Ending::Finished(exit) } else { Ending::Abandoned }
    }
}
