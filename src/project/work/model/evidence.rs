//! Which call a change is put down to. It does no I/O.

use std::{fmt, ops::RangeInclusive, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    authors::Degree,
    call::{Call, CallKind},
};
use crate::{common::report::Timestamp, project::history::timeline::WriteSpan};

/// Nobody else is likely to have saved a file during a call that is shorter than this.
const SHORT_CALL: Duration = Duration::from_secs(2);
/// A command's own writes come at its start, or at its end if it has waited for permission.
const EDGE: Duration = Duration::from_secs(1);
/// So many different files make a series, if the pauses between them are short or are alike.
const SERIES_FILES: usize = 4;
const SHORT_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// Pauses are alike if none is over so many times as long as another.
const PAUSE_RATIO: u32 = 3;
/// After someone has saved a file, they are taken to be typing in it for this long.
pub const TYPING_TIME: Duration = Duration::from_secs(60);

/// The rule that decides whose a change is. Its JSON is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Rule {
    Named,
    ShortCall,
    Mentioned,
    LastSecond,
    Burst,
    Conflict,
    Formatting,
    Output,
    /// This rule and those below leave the change to nobody.
    NoSign,
    Typing,
    Overlap,
    NoCall,
}

impl Rule {
    /// `None` if the change is no agent's.
    pub fn degree(self) -> Option<Degree> {
        match self.claim() {
            Claim::Named => Some(Degree::Sure),
            Claim::Strong | Claim::Likely => Some(Degree::Probable),
            Claim::Possible | Claim::None => None,
        }
    }

    pub fn claim(self) -> Claim {
        match self {
            Self::Named => Claim::Named,
            Self::ShortCall | Self::Mentioned => Claim::Strong,
            Self::LastSecond | Self::Burst | Self::Conflict | Self::Formatting | Self::Output => {
                Claim::Likely
            }
            Self::NoSign | Self::Typing | Self::Overlap => Claim::Possible,
            Self::NoCall => Claim::None,
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Named => "the call named the file as one that it writes",
            Self::ShortCall => "it came during a call of under two seconds",
            Self::Mentioned => "the command mentioned the file, and the time of the write fits",
            Self::LastSecond => "it came in a call's last second",
            Self::Burst => "it came during a call, in a burst or a steady series of over three files",
            Self::Conflict => "it came with a conflict from the call's git command",
            Self::Formatting => "it came during a call, and is only formatting",
            Self::Output => "the file is output, which commands keep rewriting",
            Self::Typing => "it looks like more typing in a file that someone had just saved",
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
    /// The call was short, or mentions the file. That beats another session's long call.
    Strong,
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
    /// The file is gone, or is as committed, which is what `rm` or `git checkout` makes of a folder's files.
    pub is_removed_or_reverted: bool,
    pub is_output: bool,
}

/// The strongest rule by which a change can be put down to a call that ended at that time.
pub fn rule_for_ended(call: &Call, ended: Timestamp, path: &[u8], written: WriteSpan, signs: Signs) -> Rule {
    if written.last < call.started {
        return Rule::NoCall;
    }
    if call.kind == CallKind::FileTool {
        let is_its_write = call.writes(path) && ended.since(written.last) < SHORT_CALL;
        return if is_its_write { Rule::Named } else { Rule::NoCall };
    }
    // A busy server may hear of the end long after it, and of others' later writes with it.
    let is_within = written.first >= call.started && written.last.since(ended) < SHORT_CALL;
    let is_short = ended.since(call.started) < SHORT_CALL;
    let is_at_start = written.last.since(call.started) < EDGE;
    let is_at_end = ended.since(written.first) < EDGE;
    if !is_within {
        return Rule::NoSign;
    }
    let is_named = call.written.contains(path)
        || call.discarded.contains(path)
        || (signs.is_removed_or_reverted && (call.writes(path) || call.may_discard(path)));
    if is_named && (is_short || is_at_start || is_at_end || signs.is_new_file) {
        Rule::Named
    } else if is_short {
        Rule::ShortCall
    } else if (is_at_start && call.may_discard(path))
        || ((is_at_start || signs.is_new_file) && call.mentions(path))
    {
        Rule::Mentioned
    } else if is_at_end {
        Rule::LastSecond
    } else if signs.is_in_burst {
        Rule::Burst
    } else if signs.is_of_merge {
        Rule::Conflict
    } else if signs.is_output {
        Rule::Output
    } else if signs.is_layout_only {
        Rule::Formatting
    } else {
        Rule::NoSign
    }
}

/// The best claim that a call which is still running can come to have over another's.
pub fn claim_of_running(call: &Call, now: Timestamp, path: &[u8], written: WriteSpan, signs: Signs) -> Claim {
    match rule_for_ended(call, now, path, written, signs).claim() {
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
        rival => claim >= Claim::Strong && claim > rival,
    }
}

/// Whether a write came along with one at any of these times.
pub fn is_near_any(written: WriteSpan, times: &[Timestamp]) -> bool {
    let is_near =
        |time: Timestamp| times.iter().any(|other| time.since(*other).max(other.since(time)) <= EDGE / 2);
    is_near(written.first) && is_near(written.last)
}

/// The periods in which file after file was written, as a program does and a person does not.
pub struct Series(Vec<RangeInclusive<Timestamp>>);

impl Series {
    /// Each write is given as its time and a number for its file.
    pub fn find(mut writes: Vec<(Timestamp, usize)>) -> Self {
        writes.sort_unstable();
        let mut periods = Vec::<RangeInclusive<Timestamp>>::new();
        for start in 0..writes.len() {
            let Some(period) = series_at_start_of(&writes[start..]) else { continue };
            match periods.last_mut() {
                Some(last) if last.end() >= period.start() => {
                    *last = *last.start()..=*last.end().max(period.end())
                }
                _ => periods.push(period),
            }
        }
        Self(periods)
    }

    pub fn includes(&self, time: Timestamp) -> bool {
        let next = self.0.partition_point(|period| *period.end() < time);
        self.0.get(next).is_some_and(|period| period.contains(&time))
    }
}

fn series_at_start_of(writes: &[(Timestamp, usize)]) -> Option<RangeInclusive<Timestamp>> {
    let mut firsts = Vec::<(Timestamp, usize)>::with_capacity(SERIES_FILES);
    for &(time, file) in writes {
        if firsts.len() == SERIES_FILES
            || firsts.last().is_some_and(|(last, _)| time.since(*last) > LONGEST_PAUSE)
        {
            break;
        }
        // One file that is written again and again is no series.
        if firsts.iter().all(|(_, earlier)| *earlier != file) {
            firsts.push((time, file));
        }
    }
    let (end, _) = *firsts.get(SERIES_FILES - 1)?;
    let pauses = firsts.windows(2).map(|pair| pair[1].0.since(pair[0].0));
    let is_steady = pauses.clone().max()? <= SHORT_PAUSE.max(PAUSE_RATIO * pauses.min()?);
    is_steady.then_some(firsts[0].0..=end)
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;
    use crate::news::authors::AgentId;

    fn at(millis: u64) -> Timestamp {
        Timestamp(SystemTime::UNIX_EPOCH + Duration::from_millis(millis))
    }

    #[test]
    fn each_sign_gives_its_rule_and_a_lone_save_in_the_middle_of_a_long_command_has_none() {
        // The call starts at 10 s.
        let text = "sed -i s/a/b/ named; python -c 'open(\"src/cart.py\")'; git clean -f dir";
        let mut call = Call::new(
            AgentId::main("claude", "s"),
            String::new(),
            CallKind::Command,
            text.into(),
            at(10_000),
        );
        call.written.insert("named".into());
        call.discarded.insert("dir".into());
        let plain = Signs::default();
        let new = Signs { is_new_file: true, ..plain };
        for (ended, path, written, signs, rule) in [
            (11_000, "other", 9_999, plain, Rule::NoCall),
            (11_000, "other", 10_500, plain, Rule::ShortCall),
            (11_000, "other", 14_000, plain, Rule::NoSign),
            (20_000, "other", 10_100, plain, Rule::NoSign),
            (20_000, "other", 15_000, new, Rule::NoSign),
            (20_000, "other", 19_500, plain, Rule::LastSecond),
            (20_000, "other", 15_000, Signs { is_in_burst: true, ..plain }, Rule::Burst),
            (20_000, "other", 15_000, Signs { is_output: true, ..plain }, Rule::Output),
            (20_000, "named", 10_100, plain, Rule::Named),
            (20_000, "named", 15_000, plain, Rule::NoSign),
            (20_000, "named", 19_500, plain, Rule::Named),
            (20_000, "src/cart.py", 10_100, plain, Rule::Mentioned),
            (20_000, "src/cart.py", 15_000, plain, Rule::NoSign),
            (20_000, "src/cart.py", 15_000, new, Rule::Mentioned),
            (20_000, "art.py", 10_100, plain, Rule::NoSign),
            (20_000, "dir/x", 10_100, Signs { is_removed_or_reverted: true, ..plain }, Rule::Named),
            (20_000, "dir/x", 15_000, new, Rule::NoSign),
        ] {
            let found = rule_for_ended(&call, at(ended), path.as_bytes(), WriteSpan::at(at(written)), signs);
            assert_eq!(found, rule, "{path} at {written} of {ended}");
        }
    }

    #[test]
    fn of_calls_that_overlap_only_one_with_a_strong_claim_wins() {
        assert!(carries(Claim::Strong, Claim::Likely) && carries(Claim::Named, Claim::Strong));
        assert!(!carries(Claim::Strong, Claim::Strong) && !carries(Claim::Likely, Claim::Possible));
    }

    #[test]
    fn a_series_is_over_three_files_at_a_steady_pace() {
        for (times, files, is_last_in_series) in [
            (&[0, 100, 200, 300][..], &[1, 2, 3, 4][..], true),
            (&[0, 700, 800, 1500], &[1, 2, 3, 4], true),
            (&[0, 2000, 4500, 6000], &[1, 2, 3, 4], true),
            (&[0, 100, 200], &[1, 2, 3], false),
            (&[0, 100, 200, 300], &[1, 2, 1, 2], false),
            (&[0, 10, 20, 30, 1600], &[1, 2, 3, 4, 5], false),
            (&[0, 5000, 10_000, 15_000], &[1, 2, 3, 4], false),
        ] {
            let series =
                Series::find(times.iter().map(|time| at(*time)).zip(files.iter().copied()).collect());
            assert_eq!(series.includes(at(*times.last().unwrap())), is_last_in_series, "{times:?} {files:?}");
        }
    }
}
