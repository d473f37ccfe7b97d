//! Decides whether one name's history is linearizable: whether each operation can be given one moment,
//! between its start and its end, so that the moments tell the story of a single variable.
//!
//! No search is needed. Every value is written once, revisions put the writes in order, and every removal
//! names the revision that it removes. So each operation has a known place in the story, and it remains to check
//! that no operation has an earlier place than one that had ended before it began.

use std::collections::{BTreeMap, HashMap};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Request {
    Read,
    Publish { value: u64, if_revision: Option<u64> },
    Remove { if_revision: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    /// A follower's first value comes without its revision.
    Value {
        value: u64,
        revision: Option<u64>,
    },
    NotFound,
    Published {
        revision: u64,
    },
    Removed,
    Conflict {
        revision: u64,
    },
    /// An error or a timeout. A write may yet take effect, at any later time.
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub struct Operation {
    pub request: Request,
    pub outcome: Outcome,
    /// In microseconds.
    pub start: u64,
    pub end: u64,
}

/// A state of the name. The first is the "removal" of revision 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct State {
    revision: u64,
    is_removed: bool,
}

const FIRST: State = State { revision: 0, is_removed: true };

fn present(revision: u64) -> State {
    State { revision, is_removed: false }
}

fn removed(revision: u64) -> State {
    State { revision, is_removed: true }
}

/// What the history as a whole shows of the writes.
#[derive(Default)]
struct Writes<'a> {
    revision_of_value: HashMap<u64, u64>,
    by_value: HashMap<u64, &'a Operation>,
    /// Each revision that anyone has seen, with its write if that is known.
    by_revision: BTreeMap<u64, Option<&'a Operation>>,
    /// For each revision that may have been removed, when the first such removal began.
    removal_starts: BTreeMap<u64, u64>,
}

impl<'a> Writes<'a> {
    fn of(history: &'a [Operation]) -> Result<Self, String> {
        let mut writes = Self::default();
        for operation in history {
            if let Request::Publish { value, .. } = operation.request
                && !matches!(operation.outcome, Outcome::Conflict { .. })
            {
                writes.by_value.insert(value, operation);
            }
        }
        for operation in history {
            match (operation.request, operation.outcome) {
                (Request::Publish { value, .. }, Outcome::Published { revision })
                | (_, Outcome::Value { value, revision: Some(revision) }) => writes.pair(value, revision)?,
                (_, Outcome::Conflict { revision: revision @ 1.. }) => {
                    _ = writes.by_revision.entry(revision).or_default()
                }
                (Request::Remove { if_revision }, Outcome::Removed | Outcome::Unknown) => {
                    let start = writes.removal_starts.entry(if_revision).or_insert(operation.start);
                    *start = operation.start.min(*start);
                }
                _ => {}
            }
        }
        Ok(writes)
    }

    fn pair(&mut self, value: u64, revision: u64) -> Result<(), String> {
        let write =
            *self.by_value.get(&value).ok_or(format!("the value {value} was seen, but never written"))?;
        if *self.revision_of_value.entry(value).or_insert(revision) != revision {
            return Err(format!("the value {value} has two revisions"));
        }
        match self.by_revision.insert(revision, Some(write)) {
            Some(Some(other)) if other.request != write.request => {
                Err(format!("the revision {revision} was given twice"))
            }
            _ => Ok(()),
        }
    }

    /// Each conditional write must directly follow the state that it names.
    fn check_conditions(&mut self, history: &[Operation]) -> Result<(), String> {
        let mut removals = HashMap::new();
        for operation in history {
            if let (Request::Remove { if_revision }, Outcome::Removed) =
                (operation.request, operation.outcome)
                && removals.insert(if_revision, operation).is_some()
            {
                return Err(format!("the revision {if_revision} was removed twice"));
            }
        }
        let mut before = 0;
        for (&revision, write) in &self.by_revision {
            let holds = match write.map(|write| write.request) {
                Some(Request::Publish { if_revision: Some(0), .. }) => {
                    before == 0 || self.removal_starts.contains_key(&before)
                }
                Some(Request::Publish { if_revision: Some(expected), .. }) => {
                    self.removal_starts.remove(&expected);
                    expected == before && !removals.contains_key(&expected)
                }
                _ => true,
            };
            if !holds {
                return Err(format!("{write:?} got the revision {revision}, which follows {before}"));
            }
            before = revision;
        }
        Ok(())
    }

    /// The earliest absence that is not before `floor`, and that can have begun by the time `end`.
    fn absence(&self, floor: State, end: u64) -> Option<State> {
        if floor == FIRST {
            return Some(FIRST);
        }
        let mut removals = self.removal_starts.range(floor.revision..);
        removals.find(|(_, start)| **start <= end).map(|(revision, _)| removed(*revision))
    }
}

pub fn check(history: &[Operation]) -> Result<(), String> {
    let mut writes = Writes::of(history)?;
    writes.check_conditions(history)?;
    let mut by_start = Vec::from_iter(history);
    by_start.sort_by_key(|operation| operation.start);
    // The states that operations have seen or made, by the time at which those operations ended.
    let mut ending = BTreeMap::new();
    let mut floor = FIRST;
    for (index, operation) in by_start.into_iter().enumerate() {
        while let Some(ended) =
            ending.first_entry().filter(|ended: &_| matches!(ended.key(), (end, _) if *end < operation.start))
        {
            floor = floor.max(ended.remove());
        }
        let late = || format!("{operation:?} began after {floor:?} had been seen");
        let state = match (operation.request, operation.outcome) {
            (Request::Publish { value, .. }, Outcome::Published { .. } | Outcome::Unknown) => {
                let Some(&revision) = writes.revision_of_value.get(&value) else { continue };
                if present(revision) <= floor {
                    return Err(late());
                }
                present(revision)
            }
            (Request::Remove { if_revision }, Outcome::Removed) if removed(if_revision) <= floor => {
                return Err(late());
            }
            (Request::Remove { if_revision }, Outcome::Removed) => removed(if_revision),
            (
                Request::Publish { if_revision: Some(expected), .. }
                | Request::Remove { if_revision: expected },
                Outcome::Conflict { revision },
            ) if expected == revision => return Err(format!("{operation:?} was refused without a cause")),
            (_, Outcome::NotFound | Outcome::Conflict { revision: 0 }) => {
                writes.absence(floor, operation.end).ok_or_else(late)?
            }
            (_, Outcome::Conflict { revision }) => present(revision),
            (_, Outcome::Value { value, .. }) => match writes.revision_of_value.get(&value) {
                Some(&revision) => present(revision),
                None if writes.by_value.contains_key(&value) => continue,
                None => return Err(format!("{operation:?} gave a value that was never written")),
            },
            _ => continue,
        };
        if state < floor {
            return Err(late());
        }
        if operation.outcome != Outcome::Unknown {
            ending.insert((operation.end, index), state);
        }
    }
    Ok(())
}

#[test]
fn the_checker_tells_right_histories_from_wrong_ones() {
    let at = |start, end, (request, outcome)| Operation { request, outcome, start, end };
    let write = |value, if_revision| {
        (Request::Publish { value, if_revision }, Outcome::Published { revision: value })
    };
    let read = |value| (Request::Read, Outcome::Value { value, revision: Some(value) });
    let remove = |if_revision| (Request::Remove { if_revision }, Outcome::Removed);
    let lost = |(request, _)| (request, Outcome::Unknown);
    let refused = |(request, _), revision| (request, Outcome::Conflict { revision });
    let missing = (Request::Read, Outcome::NotFound);
    // Each follows a write of revision 1, from the time 0 to 1.
    let rows = [
        (true, vec![at(2, 9, write(2, Some(1))), at(3, 4, read(1)), at(5, 6, read(2))]),
        (false, vec![at(2, 9, write(2, None)), at(3, 4, read(2)), at(5, 6, read(1))]),
        (false, vec![at(2, 3, write(2, None)), at(4, 5, read(1))]),
        (false, vec![at(2, 3, read(2)), at(4, 5, write(2, None))]),
        (false, vec![at(2, 3, write(3, None)), at(4, 5, write(2, None))]),
        (false, vec![at(2, 9, write(2, Some(1))), at(2, 9, write(3, Some(1)))]),
        (true, vec![at(2, 3, lost(write(2, None))), at(4, 5, read(1)), at(6, 7, read(2))]),
        (false, vec![at(2, 3, refused(write(2, Some(9)), 1)), at(4, 5, read(2))]),
        (false, vec![at(2, 3, write(2, None)), at(4, 5, refused(write(3, Some(2)), 1))]),
        (false, vec![at(2, 3, refused(write(2, Some(1)), 1))]),
        (false, vec![at(2, 3, missing)]),
        (true, vec![at(2, 3, lost(remove(1))), at(4, 5, missing), at(6, 7, write(2, Some(0)))]),
        (false, vec![at(2, 3, lost(remove(1))), at(4, 5, missing), at(6, 7, read(1))]),
        (false, vec![at(2, 3, remove(1)), at(4, 5, write(2, Some(0))), at(6, 7, missing)]),
        (false, vec![at(2, 9, remove(1)), at(2, 9, write(2, Some(1)))]),
        (false, vec![at(2, 3, write(2, Some(0)))]),
    ];
    for (row, (is_right, mut history)) in rows.into_iter().enumerate() {
        history.push(at(0, 1, write(1, Some(0))));
        assert_eq!(check(&history).is_ok(), is_right, "row {row}: {:?}", check(&history));
    }
}
