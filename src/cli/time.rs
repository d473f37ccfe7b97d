//! Times as users write and read them.

use jiff::{ZonedDateTime, civil};
use tidings::project::history::Timestamp;

const FORMS: &str = "give a duration ago (10m), a local time (14:05) or RFC 3339 (2026-12-29T18:02:58Z)";

pub fn parse_past_time(text: &str) -> Result<Timestamp, String> {
    let now = ZonedDateTime::now();
    let time = parse(text, &now).ok_or(FORMS)?;
    if time > now.timestamp() {
        return Err("that time has not come yet".into());
    }
    std::time::SystemTime::try_from(time).map(Timestamp).map_err(|_| FORMS.into())
}

/// The local time, with its date unless that is today's. `--at` and `--since` take both forms.
pub fn local_time(time: Timestamp) -> String {
    let now = ZonedDateTime::now();
    let time =
        jiff::Timestamp::try_from(time.0).unwrap_or_default().to_zoned_datetime(now.time_zone().clone());
    time.strftime(if time.date() == now.date() { "%H:%M:%S" } else { "%Y-%m-%d %H:%M:%S" }).to_string()
}

fn parse(text: &str, now: &ZonedDateTime) -> Option<jiff::Timestamp> {
    if let Ok(ago) = humantime::parse_duration(text) {
        return now.timestamp().checked_sub(ago).ok();
    }
    // Without a colon, a bare number would pass for an hour, and a bare date for its midnight.
    if !text.contains(':') {
        return None;
    }
    if let Ok(time) = text.parse() {
        return Some(time);
    }
    let in_local_zone = |time: civil::DateTime| {
        time.to_zoned_datetime(now.time_zone().clone()).ok().map(|time| time.timestamp())
    };
    if let Ok(time) = text.parse() {
        return in_local_zone(time);
    }
    // People leave out the zero of 09:05.
    let time: civil::Time = text.parse().or_else(|_| format!("0{text}").parse()).ok()?;
    let day = if time <= now.time() { now.date() } else { now.date().yesterday().ok()? };
    in_local_zone(day.to_datetime(time))
}

#[cfg(test)]
mod tests {
    use jiff::tz::{TimeZone, offset};

    use super::*;

    #[test]
    fn a_time_of_day_is_its_latest_occurrence_in_the_local_zone() {
        let now = "2026-12-29T12:00:00Z"
            .parse::<jiff::Timestamp>()
            .unwrap()
            .to_zoned_datetime(TimeZone::fixed(offset(2)));
        for (text, expected) in [
            ("10m", Some("2026-12-29T11:50:00Z")),
            ("1h 30m", Some("2026-12-29T10:30:00Z")),
            ("13:05", Some("2026-12-29T11:05:00Z")),
            ("9:05:30", Some("2026-12-29T07:05:30Z")),
            ("14:05", Some("2026-12-28T12:05:00Z")),
            ("2026-12-27 14:05", Some("2026-12-27T12:05:00Z")),
            ("2026-12-27T14:05:00.25-01:00", Some("2026-12-27T15:05:00.25Z")),
            ("10", None),
            ("25:00", None),
            ("yesterday", None),
        ] {
            assert_eq!(parse(text, &now).map(|time| time.to_string()).as_deref(), expected, "{text}");
        }
    }
}
