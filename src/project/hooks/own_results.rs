//! Which results an agent knows already, because a call of its own has shown it the run. It does no I/O.

use super::own_work::EndedCall;
use crate::{
    common::run_result::RunResult,
    news::{
        content::Key,
        reader::{Knowledge, ReaderId},
        state::NewsState,
        values::Values,
    },
};

pub fn take_in(state: &mut NewsState, values: &Values, reader: &ReaderId, call: &EndedCall) {
    let Some(began) = call.began else { return };
    for (name, result) in values.results() {
        let key = Key::Resource(name.clone());
        let now = state.ledger.observed(&key).content;
        let has_ended_in_call = state.ledger.at(&key, began) != now;
        if is_waited_for(call, name, result) || (has_ended_in_call && is_run_by(call, name, result)) {
            state.learn(reader, &key, Knowledge::Told, &now, None);
        }
    }
}

/// `tidings wait` has printed how it went.
fn is_waited_for(call: &EndedCall, name: &str, result: &RunResult) -> bool {
    names(call, "wait", name) && call.output.contains(&format!("{name} {}", result.outcome()))
}

/// A script may hide the words, and then the output tells.
fn is_run_by(call: &EndedCall, name: &str, result: &RunResult) -> bool {
    let output = result.output.trim();
    names(call, "run", name) || (!output.is_empty() && call.output.contains(output))
}

fn names(call: &EndedCall, subcommand: &str, name: &str) -> bool {
    let words = Vec::from_iter(call.text.split_whitespace().map(|word| word.trim_matches(['"', '\'', ';'])));
    let start = words.windows(2).position(|pair| pair[0].ends_with("tidings") && pair[1] == subcommand);
    start.is_some_and(|start| words[start + 2..].contains(&name))
}
