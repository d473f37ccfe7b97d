//! The `tidings` command. It uses only the library's public API, and the server's wire protocols.

mod address;
mod args;
mod changes;
mod follow;
mod history;
mod hooks;
mod http;
mod inspect;
mod news;
mod output;
mod progress;
mod project;
mod project_server;
mod proxy;
mod resources;
mod run;
mod serve;
mod socket;
mod time;
mod token;
mod watch;

use std::{io::Write, process::ExitCode};

use args::Command;
use clap::error::ErrorKind;

type Outcome<T = ()> = Result<T, tidings::BoxError>;

/// As timeout(1) exits.
const TIMED_OUT: i32 = 124;

fn run(command: Command) -> Outcome {
    match command {
        Command::Init(options) => hooks::init(&options),
        Command::Hook(options) => {
            hooks::hook(&options);
            Ok(())
        }
        Command::History(options) => history::history(&options),
        Command::Restore(options) => history::restore(&options),
        Command::Undo(options) => history::undo(&options),
        Command::Redo(options) => history::redo(&options),
        Command::Stop(options) => project::stop(&options),
        Command::ProjectServer(options) => project_server::serve(options),
        Command::Serve(options) => serve::serve(options),
        #[cfg(feature = "mcp")]
        Command::Mcp(options) => serve::mcp(options),
        Command::Token(options) => token::token(options),
        Command::Watch(options) => watch::watch(&options),
        Command::List(options) => resources::list(&options),
        Command::Read(options) => resources::read(&options),
        Command::Follow(options) => follow::follow(&options),
        Command::Publish(options) => resources::publish(&options),
        Command::Remove(options) => resources::remove(&options),
        Command::Run(options) => run::run(options),
        Command::Wait(options) => run::wait(&options),
        Command::Janitor => {
            run::janitor();
            Ok(())
        }
        Command::News(options) => news::news(&options),
        Command::Changes(options) => changes::changes(options),
        Command::Status(remote) => inspect::status(&remote),
        Command::Explain(options) => inspect::explain(&options),
        Command::Ui(options) => inspect::ui(&options),
        Command::Completions { shell } => Ok(std::io::stdout().write_all(&args::completions(shell))?),
        Command::Health(remote) => {
            http::Server::new(&remote)?.get("/readyz").map(|_| output::status(&remote, "ready"))
        }
    }
}

fn main() -> ExitCode {
    let (cause, code) = match args::parse().map(run) {
        Ok(Ok(())) => return ExitCode::SUCCESS,
        Ok(Err(cause)) => (cause.to_string(), 1),
        Err(help)
            if !help.use_stderr() || help.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand =>
        {
            help.exit()
        }
        Err(usage) => {
            let text = usage.to_string();
            let lines = text
                .lines()
                .map(str::trim)
                .take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
            let cause = lines.filter(|line| !line.is_empty()).collect::<Vec<_>>().join(" ");
            // To an agent, exit 2 from a hook means "block", and its settings may be a later version's.
            let is_hook = std::env::args_os().nth(1).is_some_and(|command| command == "hook");
            (format!("{}; see --help", cause.trim_start_matches("error: ")), if is_hook { 0 } else { 2 })
        }
    };
    output::note(&format!("error: {cause}"));
    ExitCode::from(code)
}
