//! Which agents are live in this checkout, what each has changed, and what it has been told. It does no I/O.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    time::Duration,
};

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use super::findings::{Conflict, Counterpart, Findings, Presence};
use crate::{
    common::{limits::READER_LIFETIME, report::Timestamp},
    git::tree::BlobId,
    news::authors::AgentId,
    roots::RelPath,
};

/// Beyond either limit, the agents that were heard longest ago are forgotten.
const MAX_AGENTS: usize = 1000;
const MAX_CHANGED_FILES: usize = 100_000;
/// Others learn of a session's steps no more exactly than this, so that not every hook rewrites the card.
const HEARD_PRECISION: Duration = Duration::from_secs(60);

/// Its JSON is a stored format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Sessions {
    /// The one that was heard last comes last.
    agents: Vec<AgentRecord>,
    #[serde(skip)]
    pub is_unsaved: bool,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct AgentRecord {
    agent: AgentId,
    heard: Timestamp,
    /// When it was heard, as far as the card has to know. `None` once it has ended.
    announced: Option<Timestamp>,
    /// Oldest first. A main agent's include its subagents'.
    changed: IndexSet<RelPath>,
    /// Each is the other checkout's folder, and the conflict's path.
    told_conflicts: BTreeSet<(String, RelPath)>,
    /// Each is a file, and the base's version of it.
    told_base: BTreeSet<(RelPath, Option<BlobId>)>,
    /// Its last prompt came before this server's first round, so it hears of the base at its next step.
    #[serde(skip)]
    awaits_base: bool,
}

/// What an agent has yet to hear.
#[derive(Default)]
pub struct Untold {
    pub conflicts: Vec<(Counterpart, Vec<Conflict>)>,
    pub base: Option<UntoldBase>,
}

pub struct UntoldBase {
    pub branch: String,
    pub commits: usize,
    /// All that the base has changed and the agent has not been told of. Only news knows which of them it has read.
    pub files: Vec<BaseFile>,
}

pub struct BaseFile {
    pub path: RelPath,
    version: Option<BlobId>,
    pub is_changed_by_agent: bool,
}

impl Untold {
    pub fn is_empty(&self) -> bool {
        self.conflicts.is_empty() && self.base.as_ref().is_none_or(|base| base.files.is_empty())
    }
}

impl Sessions {
    fn find(&mut self, agent: &AgentId) -> Option<&mut AgentRecord> {
        self.agents.iter_mut().rfind(|record| record.agent == *agent)
    }

    /// Returns the agent's record, which is now the last.
    fn bring_forward(&mut self, agent: &AgentId, now: Timestamp) -> &mut AgentRecord {
        let record = match self.agents.iter().rposition(|record| record.agent == *agent) {
            Some(position) => AgentRecord { heard: now, ..self.agents.remove(position) },
            None => AgentRecord {
                agent: agent.clone(),
                heard: now,
                announced: None,
                changed: IndexSet::new(),
                told_conflicts: BTreeSet::new(),
                told_base: BTreeSet::new(),
                awaits_base: false,
            },
        };
        let position = self.agents.len();
        self.agents.push(record);
        &mut self.agents[position]
    }

    pub fn note_heard(&mut self, agent: &AgentId, now: Timestamp) {
        let record = self.bring_forward(agent, now);
        if record.announced.is_none_or(|announced| now.has_passed(announced, HEARD_PRECISION)) {
            record.announced = Some(now.as_stored());
            self.is_unsaved = true;
            self.forget_beyond_limits(now);
        }
    }

    pub fn note_changed(&mut self, agent: &AgentId, paths: &[RelPath], now: Timestamp) {
        if agent.subagent.is_some() {
            // A subagent's context ends with it, so its parent has to hear of its conflicts too.
            let parent = AgentId { session: agent.session.clone(), subagent: None };
            self.bring_forward(&parent, now).changed.extend(paths.iter().cloned());
        }
        self.bring_forward(agent, now).changed.extend(paths.iter().cloned());
        self.note_heard(agent, now);
        self.is_unsaved = true;
        self.forget_beyond_limits(now);
    }

    /// A session's subagents end with it. An agent that has been heard after `at` has been resumed.
    pub fn note_ended(&mut self, agent: &AgentId, at: Timestamp) {
        for record in &mut self.agents {
            let is_meant =
                record.agent == *agent || (agent.subagent.is_none() && record.agent.session == agent.session);
            if is_meant && record.heard <= at {
                self.is_unsaved |= record.announced.take().is_some();
            }
        }
    }

    fn forget_beyond_limits(&mut self, now: Timestamp) {
        self.agents.retain(|record| now.since(record.heard) < READER_LIFETIME);
        let mut files: usize = self.agents.iter().map(|record| record.changed.len()).sum();
        while self.agents.len() > MAX_AGENTS || (files > MAX_CHANGED_FILES && self.agents.len() > 1) {
            files -= self.agents.remove(0).changed.len();
        }
        if let [only] = &mut self.agents[..] {
            only.changed.drain(..files.saturating_sub(MAX_CHANGED_FILES));
        }
    }

    /// One for each live session, however many of its subagents are.
    pub fn presences(&self, now: Timestamp) -> Vec<Presence> {
        let mut latest = HashMap::new();
        for record in &self.agents {
            let heard = latest.entry(&record.agent.session).or_default();
            *heard = record.announced.max(*heard);
        }
        let mut presences = Vec::new();
        for (session, heard) in latest {
            presences.extend(heard.map(|heard| Presence { agent: session.agent.clone(), heard }));
        }
        presences.retain(|presence| presence.is_live(now));
        presences.sort_by_key(|presence| (presence.agent.clone(), presence.heard));
        presences
    }

    /// `is_outdated` says which files have changed here since the findings were made.
    pub fn untold(
        &mut self,
        agent: &AgentId,
        findings: &Findings,
        is_outdated: impl Fn(&RelPath) -> bool,
        is_prompt: bool,
        now: Timestamp,
    ) -> Untold {
        let mut untold = Untold::default();
        let Some(record) = self.find(agent) else { return untold };
        // An agent that hears of a conflict with the base knows that the base has changed the file.
        let mut in_conflict_with_base = HashSet::new();
        for comparison in
            findings.comparisons.iter().flatten().filter(|comparison| comparison.with.is_live(now))
        {
            let mut conflicts = Vec::new();
            for conflict in comparison.conflicts.iter().filter(|conflict| !conflict.is_inherited) {
                if !conflict.causes.iter().any(|path| record.changed.contains(path)) {
                    continue;
                }
                if comparison.with.is_main && !conflict.is_uncommitted {
                    in_conflict_with_base.extend(conflict.causes.iter().chain([&conflict.path]));
                }
                let is_told =
                    record.told_conflicts.contains(&(comparison.with.path(), conflict.path.clone()));
                if !is_told && !conflict.causes.iter().any(&is_outdated) {
                    conflicts.push(conflict.clone());
                }
            }
            if !conflicts.is_empty() {
                untold.conflicts.push((comparison.with.clone(), conflicts));
            }
        }
        let is_base_due = is_prompt || record.awaits_base;
        record.awaits_base = is_base_due && findings.comparisons.is_none();
        if let Some(base) = findings.base.as_ref().filter(|_| is_base_due) {
            let mut files = Vec::new();
            for change in &base.files {
                let path = change.path.clone();
                let is_told = record.told_base.contains(&(path.clone(), change.after));
                if !is_told && !in_conflict_with_base.contains(&path) && !is_outdated(&path) {
                    files.push(BaseFile {
                        is_changed_by_agent: record.changed.contains(&path),
                        path,
                        version: change.after,
                    });
                }
            }
            untold.base = Some(UntoldBase { branch: base.branch.clone(), commits: base.commits, files });
        }
        untold
    }

    pub fn note_told(&mut self, agent: &AgentId, Untold { conflicts, base }: Untold) {
        let Some(record) = self.find(agent) else { return };
        for (with, conflicts) in conflicts {
            record.told_conflicts.extend(conflicts.into_iter().map(|conflict| (with.path(), conflict.path)));
        }
        record
            .told_base
            .extend(base.into_iter().flat_map(|base| base.files).map(|file| (file.path, file.version)));
        self.is_unsaved = true;
    }

    /// Forgets having told of what is surely over, so that it is news again if it comes back.
    pub fn forget_resolved(&mut self, findings: &Findings) {
        let Some(comparisons) = &findings.comparisons else { return };
        // For each other checkout, the paths that conflict, or `None` if that is not known.
        let mut remaining = HashMap::new();
        for comparison in comparisons {
            let paths = HashSet::<_>::from_iter(comparison.conflicts.iter().map(|conflict| &conflict.path));
            remaining.insert(comparison.with.path(), comparison.is_whole.then_some(paths));
        }
        let base_files = findings.base.iter().flat_map(|base| &base.files);
        let base_versions = HashSet::<_>::from_iter(base_files.map(|change| (&change.path, change.after)));
        for record in &mut self.agents {
            let count = record.told_conflicts.len();
            record.told_conflicts.retain(|(checkout, path)| match remaining.get(checkout) {
                Some(Some(paths)) => paths.contains(path),
                Some(None) => true,
                None => false,
            });
            self.is_unsaved |= record.told_conflicts.len() < count;
            if findings.base.is_some() {
                record.told_base.retain(|(path, version)| base_versions.contains(&(path, *version)));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::{
        super::findings::{BaseChanges, Comparison},
        *,
    };

    fn minute(number: u64) -> Timestamp {
        Timestamp(SystemTime::UNIX_EPOCH + Duration::from_secs(60 * number))
    }

    /// A worktree whose session was heard at minute 0.
    fn findings(paths: &[&str], is_whole: bool) -> Findings {
        let sessions = vec![Presence { agent: "codex".into(), heard: minute(0) }];
        let with = Counterpart { top: "/a".into(), name: "a".into(), is_main: false, branch: None, sessions };
        let conflict = |path: &&str| Conflict {
            path: (*path).into(),
            causes: vec![(*path).into()],
            lines: Vec::new(),
            is_uncommitted: true,
            is_inherited: false,
        };
        let conflicts = paths.iter().map(conflict).collect();
        Findings { comparisons: Some(vec![Comparison { with, conflicts, is_whole }]), base: None }
    }

    fn count_told(sessions: &mut Sessions, agent: &AgentId, findings: &Findings, now: Timestamp) -> usize {
        sessions.forget_resolved(findings);
        let untold = sessions.untold(agent, findings, |_| false, false, now);
        let count = untold.conflicts.iter().map(|(_, conflicts)| conflicts.len()).sum();
        sessions.note_told(agent, untold);
        count
    }

    #[test]
    fn a_conflict_is_told_again_only_after_it_was_surely_resolved() {
        let agent = AgentId::main("claude", "s");
        let mut sessions = Sessions::default();
        sessions.note_changed(&agent, &["own".into()], minute(0));
        for (case, paths, is_whole, at, expected) in [
            ("in a file that it has not changed", &["other"][..], true, 1, 0),
            ("new", &["own", "other"], true, 1, 1),
            ("still there", &["own"], true, 2, 0),
            ("git fails", &[], false, 3, 0),
            ("git works again", &["own"], true, 4, 0),
            ("resolved", &[], true, 5, 0),
            ("back within the other's hour", &["own"], true, 59, 1),
            ("resolved again", &[], true, 59, 0),
            ("back after that hour", &["own"], true, 60, 0),
        ] {
            assert_eq!(
                count_told(&mut sessions, &agent, &findings(paths, is_whole), minute(at)),
                expected,
                "{case}"
            );
        }
    }

    #[test]
    fn the_base_waits_for_a_prompt_unless_the_last_came_before_the_first_round() {
        let agent = AgentId::main("claude", "s");
        let mut sessions = Sessions::default();
        sessions.note_heard(&agent, minute(0));
        let base = BaseChanges { branch: "main".into(), commits: 1, files: Vec::new() };
        let ready = Findings { base: Some(base.into()), ..findings(&[], true) };
        let unready = Findings::default();
        let steps = [(&unready, true), (&unready, false), (&ready, false), (&ready, false), (&ready, true)];
        let has_base = steps.map(|(found, is_prompt)| {
            sessions.untold(&agent, found, |_| false, is_prompt, minute(0)).base.is_some()
        });
        assert_eq!(has_base, [false, false, true, false, true]);
    }

    #[test]
    fn a_session_is_live_for_an_hour_unless_it_ends() {
        let agent = AgentId::main("claude", "s");
        let subagent = AgentId { subagent: Some("helper".into()), ..agent.clone() };
        let mut sessions = Sessions::default();
        sessions.note_heard(&agent, minute(0));
        sessions.note_heard(&subagent, minute(10));
        assert_eq!([10, 69, 70].map(|at| sessions.presences(minute(at)).len()), [1, 1, 0]);
        sessions.note_ended(&agent, minute(5));
        assert_eq!(sessions.presences(minute(11)).len(), 1, "the subagent was heard after that end");
        sessions.note_ended(&agent, minute(12));
        assert_eq!(sessions.presences(minute(12)).len(), 0);
    }

    #[test]
    fn the_idlest_agents_and_then_the_oldest_files_are_forgotten() {
        let files = Vec::from_iter((0..=MAX_CHANGED_FILES).map(|number| RelPath::from(&*number.to_string())));
        let mut sessions = Sessions::default();
        sessions.note_changed(&AgentId::main("claude", "old"), &files[..1], minute(0));
        sessions.note_changed(&AgentId::main("claude", "new"), &files, minute(1));
        let [only] = &sessions.agents[..] else { panic!("the idler agent is still there") };
        assert!(only.changed.iter().eq(&files[1..]));
    }
}
