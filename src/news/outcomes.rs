//! When the end of a run is news, and how it is worded. It does no I/O.

use std::{collections::VecDeque, sync::LazyLock};

use regex::Regex;

use super::{
    content::Content,
    quoting::{escape, for_shell, name},
};
use crate::common::{
    json::Json,
    run_result::{OUTPUT_BYTES, RunResult, RunState, tail},
};

const QUOTED_OUTPUT_BYTES: usize = 1000;
const NAMED_FILES: usize = 3;
/// So much of a failure's hash stands for its output. The rest stands for the run.
const OUTCOME_BYTES: usize = 16;

/// A number with a unit of time, a time of day, and what Node.js and PHPUnit print without a unit.
static TIMING: LazyLock<Regex> = LazyLock::new(|| {
    let with_unit = r"(\d+([.,]\d+)? ?([nµum]?s|secs?|seconds?|m|mins?|minutes?|h))+\b";
    let of_day = r"\d\d?:\d\d:\d\d([.,]\d+)?";
    let labelled = r"(duration_ms|Time):? [\d:.]+";
    Regex::new(&format!("{with_unit}|{of_day}|{labelled}")).expect("the pattern is valid")
});

fn without_timings(output: &str) -> String {
    // A timing of another length moves the place at which a long output is cut.
    let is_cut = output.len() + char::MAX_LEN_UTF8 > OUTPUT_BYTES;
    let masked = TIMING.replace_all(output, "T");
    if is_cut { tail(&masked, OUTPUT_BYTES / 2).into() } else { masked.into() }
}

/// What the ledger holds of a run that has ended. All passes are alike, and each failure is another.
pub fn content_of(result: &RunResult) -> Content {
    if result.state != RunState::Failed {
        return Content::of_bytes(Json::of_message(&result.state).bytes());
    }
    let outcome = Json::of_message(&(result.exit_code, without_timings(&result.output)));
    let mut hash: [u8; 32] = blake3::hash(Json::of_message(&result.started_at).bytes()).into();
    hash[..OUTCOME_BYTES].copy_from_slice(&blake3::hash(outcome.bytes()).as_bytes()[..OUTCOME_BYTES]);
    Content::Hash(hash)
}

fn is_repeat(known: &Content, now: &RunResult) -> bool {
    let outcome = |content: &Content| content.hash().map(|hash| hash[..OUTCOME_BYTES].to_vec());
    outcome(known) == outcome(&content_of(now))
}

/// How a reader would wait for the next result.
#[derive(Clone, Copy)]
pub enum Waiting {
    /// A coding agent's hooks speak to the project's own server.
    InProject,
    Elsewhere,
}

/// The news of a run's end, for a reader that knows `known` of the result.
pub fn word_news(
    resource: &str,
    result: &RunResult,
    is_running_again: bool,
    known: &Content,
    waiting: Waiting,
) -> String {
    let is_repeat = result.state == RunState::Failed && is_repeat(known, result);
    let mut text = word_outcome(resource, result);
    if is_repeat {
        text += ", as before";
    }
    if is_running_again {
        text += "; it is running again";
    } else {
        text += &word_staleness(result);
    }
    if result.state != RunState::Failed {
        return text;
    }
    let end_of_options = if resource.starts_with('-') { "-- " } else { "" };
    let mut word = String::from(end_of_options);
    escape(&for_shell(resource.as_ref()), &mut word, &['`']);
    text += &match waiting {
        Waiting::InProject => format!("; `tidings wait -p {word}` waits for the next result"),
        Waiting::Elsewhere => format!("; wait_for_result or `tidings wait {word}` waits for the next result"),
    };
    if is_repeat { text } else { text + &quote_output(result) }
}

/// The answer to one who has waited for the result.
#[cfg(feature = "mcp")]
pub fn word_answer(resource: &str, result: &RunResult) -> String {
    let text = word_outcome(resource, result) + &word_staleness(result);
    if result.state == RunState::Failed { text + &quote_output(result) } else { text }
}

fn word_outcome(resource: &str, result: &RunResult) -> String {
    let mut text = format!("result {}: `", name(resource.as_bytes()));
    escape(&format!("{:.100}", result.command.join(" ")), &mut text, &['`']);
    text + &format!("` {}", result.outcome())
}

fn word_staleness(result: &RunResult) -> String {
    let staleness = result.staleness(NAMED_FILES, |path| name(path.as_bytes()));
    staleness.map(|staleness| format!("; {staleness}")).unwrap_or_default()
}

/// The last lines that fit, each on a line of its own.
fn quote_output(result: &RunResult) -> String {
    let mut quoted = VecDeque::new();
    let mut room = QUOTED_OUTPUT_BYTES;
    for line in result.output.lines().rev().filter(|line| !line.trim().is_empty()) {
        let mut escaped = String::new();
        escape(line.trim_end(), &mut escaped, &[]);
        if escaped.len() + 3 > room && !quoted.is_empty() {
            break;
        }
        let line = format!("\n| {}", tail(&escaped, room - 3));
        room -= line.len();
        quoted.push_front(line);
    }
    quoted.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_outputs_are_the_same_if_only_their_timings_differ() {
        let long = |time: &str| tail(&format!("{}in {time}", "line\n".repeat(1000)), OUTPUT_BYTES).to_owned();
        for (one, other, is_same) in [
            ("1 failed in 0.04s", "1 failed in 12.50s", true),
            ("1 failed in 65.01s (0:01:05)", "1 failed in 71.20s (0:01:11)", true),
            ("--- FAIL: TestAdd (0.00s)", "--- FAIL: TestAdd (0.01s)", true),
            ("adds (3 ms)\nTime:        0.51 s", "adds (12 ms)\nTime:        1.2 s", true),
            ("Start at  09:14:59\nDuration  1m2s", "Start at  09:15:31\nDuration  980ms", true),
            ("# duration_ms 41.9", "# duration_ms 102.25", true),
            ("Finished in 0.02 seconds", "Finished in 1 second", true),
            (&long("9.9s"), &long("10.1s"), true),
            ("1 failed in 0.04s", "2 failed in 0.04s", false),
            ("1 skipped, 4 matches", "2 skipped, 4 matches", false),
            ("expected 1.5, got 2.5", "expected 1.5, got 3.5", false),
            ("src/a.rs:12:34", "src/a.rs:13:34", false),
        ] {
            assert_eq!(without_timings(one) == without_timings(other), is_same, "{one}");
        }
    }
}
