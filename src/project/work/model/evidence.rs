//! Which call a change is put down to. It does no I/O.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};

use super::call::{Call, CallKind};
use crate::{common::report::Timestamp, project::history::timeline::WriteSpan};

/// Nobody else is likely to have saved a file during a call that is shorter than this.
const SHORT_CALL: Duration = Duration::from_secs(2);
/// A command's own writes come at its start, or at its end if it has waited for permission.
const EDGE: Duration = Duration::from_secs(1);
/// More than so many files, each written within this time of one of them, are a burst.
const BURST_FILES: usize = 3;
const BURST_TIME: Duration = Duration::from_millis(500);

/// The rule that decides whose a change is. Its JSON is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Rule {
    Named,
    ShortCall,
    LastSecond,
    Burst,
    Conflict,
    Formatting,
    Output,
    /// This rule and those below leave the change to nobody.
    NoSign,
    Overlap,
    NoCall,
}

impl Rule {
    pub fn claim(self) -> Claim {
        match self {
            Self::Named => Claim::Named,
            Self::ShortCall => Claim::Short,
            Self::LastSecond | Self::Burst | Self::Conflict | Self::Formatting | Self::Output => {
                Claim::Likely
            }
            Self::NoSign | Self::Overlap => Claim::Possible,
            Self::NoCall => Claim::None,
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Named => "the call named the file as one that it writes",
            Self::ShortCall => "it came during a call of under two seconds",
            Self::LastSecond => "it came in a call's last second",
            Self::Burst => "it came during a call, in a burst of over three files",
            Self::Conflict => "it came with a conflict from the call's git command",
            Self::Formatting => "it came during a call, and is only formatting",
            Self::Output => "only that session's commands have ever written the file",
            Self::NoSign => "it came during a long call, with no sign that the call made it",
            Self::Overlap => "calls of several sessions ran at that time",
            Self::NoCall => "no call that could have made it ran at that time",
        })
    }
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

/// The strongest rule by which a change can be put down to a call that ended at that time.
pub fn rule_for_ended(call: &Call, ended: Timestamp, path: &[u8], written: WriteSpan, signs: Signs) -> Rule {
    let is_named = call.writes(path);
    if written.last < call.started {
        return Rule::NoCall;
    }
    if call.kind == CallKind::FileTool {
        return if is_named && ended.since(written.last) < SHORT_CALL { Rule::Named } else { Rule::NoCall };
    }
    // A busy server may hear of the end long after it, and of others' later writes with it.
    let is_within = written.first >= call.started && written.last.since(ended) < SHORT_CALL;
    let is_short = ended.since(call.started) < SHORT_CALL;
    let is_at_start = written.last.since(call.started) < EDGE;
    let is_at_end = ended.since(written.first) < EDGE;
    if !is_within {
        return Rule::NoSign;
    }
    let rules = [
        (Rule::Named, is_named && (is_short || is_at_start || is_at_end || signs.is_new_file)),
        (Rule::ShortCall, is_short),
        (Rule::LastSecond, is_at_end),
        (Rule::Burst, signs.is_in_burst),
        (Rule::Conflict, signs.is_of_merge),
        (Rule::Output, signs.is_own_output),
        (Rule::Formatting, signs.is_layout_only),
    ];
    rules.into_iter().find(|(_, holds)| *holds).map_or(Rule::NoSign, |(rule, _)| rule)
}

/// The best claim that a call which is still running can come to have over another's.
pub fn claim_of_running(call: &Call, now: Timestamp, path: &[u8], written: WriteSpan) -> Claim {
    match rule_for_ended(call, now, path, written, Signs::default()).claim() {
        // The call may be waiting for permission, and has then written nothing yet.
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
            written: ["named".into()].into(),
            excused: [].into(),
            is_background: false,
            text: String::new(),
            is_private: false,
        };
        rule_for_ended(&call, at(ended), path.as_bytes(), WriteSpan::at(at(written)), signs).claim()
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
