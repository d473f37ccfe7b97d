//! Gathering what each agent has to hear, so that one notice names all files of its kind.

use crate::{
    news::authors::AgentId,
    project::work::model::{
        authors::{Author, Degree, Ownership},
        call::{Call, Finding, LossCertainty, LostFile, Report, Taker},
    },
    roots::RelPath,
};

#[derive(Default)]
pub struct Reports(pub Vec<Report>);

/// The agents that hear what became of these authors' work at a call's hands.
///
/// A subagent may have ended by now, so its session's main agent hears too.
fn owners<'a>(authors: impl Iterator<Item = &'a Author>, call: Option<&Call>) -> Vec<AgentId> {
    let mut owners = Vec::new();
    let mut last = None;
    for author in authors {
        let is_repeat = last.replace(author) == Some(author);
        let is_formatting = matches!(author, Author::Agent(writer) if writer.degree == Degree::Formatting);
        let ownership = call.map_or(Ownership::Others, |call| author.ownership(call.caller()));
        if is_repeat || is_formatting || !matches!(ownership, Ownership::SameSession(_) | Ownership::Others) {
            continue;
        }
        let Some(agent) = author.agent() else { continue };
        for owner in [AgentId { subagent: None, ..agent.clone() }, agent] {
            if !owners.contains(&owner) {
                owners.push(owner);
            }
        }
    }
    owners
}

impl Reports {
    fn findings_for(&mut self, agent: &AgentId) -> impl Iterator<Item = &mut Finding> {
        self.0.iter_mut().filter(move |report| report.to == *agent).map(|report| &mut report.finding)
    }

    pub fn add_loss(&mut self, to: &AgentId, certainty: LossCertainty, file: LostFile) {
        for finding in self.findings_for(to) {
            if let Finding::Loss { certainty: known, files } = finding
                && *known == certainty
            {
                return files.push(file);
            }
        }
        self.0.push(Report { to: to.clone(), finding: Finding::Loss { certainty, files: vec![file] } });
    }

    /// The call has stashed or destroyed lines of these authors.
    pub fn add_taken<'a>(
        &mut self,
        authors: impl Iterator<Item = &'a Author>,
        call: &Call,
        taker: &Taker,
        file: &LostFile,
    ) {
        for owner in owners(authors, Some(call)) {
            let known = self.findings_for(&owner).find_map(|finding| match finding {
                Finding::Taken { taker: known, files } if known == taker => Some(files),
                _ => None,
            });
            match known {
                Some(files) => files.push(file.clone()),
                None => {
                    let finding = Finding::Taken { taker: taker.clone(), files: vec![file.clone()] };
                    self.0.push(Report { to: owner, finding });
                }
            }
        }
    }

    /// Lines of these authors are back in the file.
    pub fn add_returned<'a>(&mut self, authors: impl Iterator<Item = &'a Author>, path: &RelPath) {
        for owner in owners(authors, None) {
            let known = self.findings_for(&owner).find_map(|finding| match finding {
                Finding::Returned(paths) => Some(paths),
                _ => None,
            });
            match known {
                Some(paths) => paths.push(path.clone()),
                None => self.0.push(Report { to: owner, finding: Finding::Returned(vec![path.clone()]) }),
            }
        }
    }
}
