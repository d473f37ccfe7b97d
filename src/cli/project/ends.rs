//! The ends of sessions that came while no server ran. The next server is told of them.

use std::{fs, io::Write};

use tidings::project::hooks::event::Event;
use ureq::http::Method;

use super::{Project, state::open_to_append};
use crate::{Outcome, http::Server};

const FILE_NAME: &str = "ended.jsonl";
/// Further ends are not noted, and their sessions count as silent.
const MAX_BYTES: u64 = 1024 * 1024;

impl Project {
    pub fn note_end(&self, event: &Event) -> Outcome {
        // A project that has never had a server has no sessions.
        if self.state.exists() {
            let mut file = open_to_append(&self.state.join(FILE_NAME))?;
            if file.metadata()?.len() < MAX_BYTES {
                file.write_all((serde_json::to_string(event)? + "\n").as_bytes())?;
            }
        }
        Ok(())
    }

    /// Only the project's server calls this, once it is listening.
    pub fn report_ends(&self) -> Outcome {
        let file = self.state.join(FILE_NAME);
        let Ok(events) = fs::read_to_string(&file) else { return Ok(()) };
        fs::remove_file(file)?;
        let server = Server::at(self.running().ok_or("the server has ended")?.into_address());
        for event in events.lines() {
            server.send(Method::POST, "/hooks", event)?;
        }
        Ok(())
    }
}
