//! Which call a change is put down to. It does no I/O.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::call::{Call, CallKind};
use crate::common::report::Timestamp;

/// Nobody else is likely to have saved a file during a call that is shorter than this.
const SHORT_CALL: Duration = Duration::from_secs(2);
/// A command's own writes come at its start, or at its end if it has waited for permission.
const EDGE: Duration = Duration::from_secs(1);
/// More than so many files, each written within this time of one of them, are a burst.
const BURST_FILES: usize = 3;
const BURST_TIME: Duration = Duration::from_millis(500);

/// When the server heard of the first and the last of the writes behind a change.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct WriteSpan {
    pub first: Timestamp,
    pub last: Timestamp,
}

/// How good the evidence is that a call made a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    None,
    /// It was running.
    Possible,
    /// The change does not look like a person's save.
    Likely,
    Short,
    /// It says that it writes this file, and the time fits.
    Named,
}

/// What a change looks like, whoever made it.
#[derive(Clone, Copy, Default)]
pub struct Signs {
    pub is_in_burst: bool,
    /// It was written along with a file that git left in conflict.
    pub is_of_merge: bool,
    pub is_layout_only: bool,
    pub is_new_file: bool,
    /// Only this session's commands have ever touched the file.
    pub is_own_output: bool,
}

/// The claim of a call that ended at that time.
pub fn claim_of_ended(call: &Call, ended: Timestamp, path: &[u8], written: WriteSpan, signs: Signs) -> Claim {
    let is_named = call.writes(path);
    if written.last < call.started || (call.kind == CallKind::FileTool && !is_named) {
        return Claim::None;
    }
    let is_at_end = ended.since(written.first) < EDGE;
    // A busy server may hear of the end long after it, and of others' later writes with it.
    let is_within = written.first >= call.started && written.last.since(ended) < SHORT_CALL;
    if call.kind == CallKind::FileTool {
        return if ended.since(written.last) < SHORT_CALL { Claim::Named } else { Claim::None };
    }
    let is_short = ended.since(call.started) < SHORT_CALL;
    let is_at_start = written.last.since(call.started) < EDGE;
    let is_by_program = signs.is_in_burst || signs.is_of_merge || signs.is_layout_only || signs.is_own_output;
    if !is_within {
        Claim::Possible
    } else if is_named && (is_short || is_at_start || is_at_end || signs.is_new_file) {
        Claim::Named
    } else if is_short {
        Claim::Short
    } else if is_at_end || is_by_program {
        Claim::Likely
    } else {
        Claim::Possible
    }
}

/// The best claim that a call which is still running can come to have over another's.
pub fn claim_of_running(call: &Call, now: Timestamp, path: &[u8], written: WriteSpan) -> Claim {
    match claim_of_ended(call, now, path, written, Signs::default()) {
        // It may be waiting for permission, and has then written nothing yet.
        Claim::Named
            if now.since(call.started) >= SHORT_CALL && written.first.since(call.started) >= EDGE =>
        {
            Claim::Possible
        }
        Claim::Likely => Claim::Possible,
        claim => claim,
    }
}

/// Whether a claim carries against the best of other sessions' calls.
pub fn carries(claim: Claim, best_rival: Claim) -> bool {
    match best_rival {
        Claim::None => claim >= Claim::Likely,
        rival => claim >= Claim::Short && claim > rival,
    }
}

/// The times at which files were written, for finding those that were written together.
pub struct WriteTimes(Vec<Timestamp>);

impl WriteTimes {
    pub fn new(mut times: Vec<Timestamp>) -> Self {
        times.sort_unstable();
        Self(times)
    }

    pub fn has_burst_at(&self, time: Timestamp) -> bool {
        self.count_near(time) > BURST_FILES
    }

    pub fn has_any_near(&self, written: WriteSpan) -> bool {
        self.count_near(written.first) > 0 && self.count_near(written.last) > 0
    }

    fn count_near(&self, time: Timestamp) -> usize {
        let start = self.0.partition_point(|other| time.since(*other) > BURST_TIME);
        let end = self.0.partition_point(|other| other.since(time) <= BURST_TIME);
        end - start
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;
    use crate::news::authors::AgentId;

    fn at(millis: u64) -> Timestamp {
        Timestamp(SystemTime::UNIX_EPOCH + Duration::from_millis(millis))
    }

    /// The call starts at 10 s, and names the file `named`.
    fn claim(ended: u64, path: &str, written: u64, signs: Signs) -> Claim {
        let call = Call {
            agent: AgentId::main("claude", "s"),
            id: String::new(),
            kind: CallKind::Command,
            started: at(10_000),
            written: vec!["named".into()],
            excused: Vec::new(),
            is_background: false,
            text: String::new(),
            is_private: false,
        };
        claim_of_ended(
            &call,
            at(ended),
            path.as_bytes(),
            WriteSpan { first: at(written), last: at(written) },
            signs,
        )
    }

    #[test]
    fn a_lone_save_in_the_middle_of_a_long_command_is_nobodys() {
        let plain = Signs::default();
        assert_eq!(claim(11_000, "a", 9_999, plain), Claim::None);
        assert_eq!(claim(11_000, "a", 10_500, plain), Claim::Short);
        assert_eq!(
            [claim(20_000, "a", 15_000, plain), claim(20_000, "named", 15_000, plain)],
            [Claim::Possible; 2]
        );
        assert_eq!(
            [claim(20_000, "a", 10_100, plain), claim(20_000, "named", 10_100, plain)],
            [Claim::Possible, Claim::Named]
        );
        assert_eq!(claim(20_000, "a", 19_500, plain), Claim::Likely);
        assert_eq!(claim(20_000, "a", 15_000, Signs { is_in_burst: true, ..plain }), Claim::Likely);
        assert_eq!(claim(11_000, "a", 14_000, plain), Claim::Possible);
    }

    #[test]
    fn of_calls_that_overlap_only_a_short_one_wins() {
        assert!(carries(Claim::Short, Claim::Likely) && carries(Claim::Named, Claim::Short));
        assert!(!carries(Claim::Short, Claim::Short) && !carries(Claim::Likely, Claim::Possible));
    }

    #[test]
    fn a_burst_is_over_three_files() {
        let times = WriteTimes::new([0, 100, 200, 300, 5000, 5100, 5200].map(at).into());
        assert_eq!([times.has_burst_at(at(100)), times.has_burst_at(at(5100))], [true, false]);
    }
}
