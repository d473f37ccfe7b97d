//! The status and explanations, for a terminal.

use std::fmt::{Display, Formatter, Result};

use bytesize::ByteSize;

use super::{explain::Explanation, status::Status};
use crate::common::report::{
    LineRange, ReaderReport, RootReport, RootState, Sample, SessionReport, WorktreeReport, count,
};

/// Someone else's text, which can neither begin a line nor steer a terminal.
fn plain(text: &str) -> String {
    let escaped = |character: char| match character {
        '\'' | '"' | '\\' => character.to_string(),
        _ if character.is_alphanumeric() => character.to_string(),
        _ => character.escape_debug().to_string(),
    };
    text.chars().map(escaped).collect()
}

/// One indented line, unless there are no names.
fn names(out: &mut Formatter<'_>, label: &str, items: &[impl AsRef<str>], total: usize) -> Result {
    const SHOWN: usize = 5;
    let shown = Vec::from_iter(items.iter().take(SHOWN).map(|name| plain(name.as_ref())));
    match total - shown.len() {
        _ if total == 0 => Ok(()),
        0 => writeln!(out, "    {label}: {}", shown.join(", ")),
        more => writeln!(out, "    {label}: {} and {more} more", shown.join(", ")),
    }
}

fn whose(subject: Option<&str>) -> String {
    subject.map(|subject| format!(", token of {}", plain(subject))).unwrap_or_default()
}

fn section<T: Display>(out: &mut Formatter<'_>, title: &str, Sample { total, items }: &Sample<T>) -> Result {
    writeln!(out, "{title}: {total}")?;
    for item in items {
        write!(out, "  {item}")?;
    }
    if *total > items.len() { writeln!(out, "  and {} more", total - items.len()) } else { Ok(()) }
}

impl Display for RootReport {
    fn fmt(&self, out: &mut Formatter<'_>) -> Result {
        let size = format!("{} in {}", count(self.files, "file"), count(self.folders, "folder"));
        let state = match self.state {
            RootState::Idle => "nothing watches it yet".into(),
            RootState::Listing => format!("being listed, {size} so far"),
            RootState::Watching => format!("{size}, {} with a kernel watch", self.watched_folders),
            RootState::Missing => "it is gone, and is watched again when it is back".into(),
            RootState::Busy => "busy with a scan, or with a mount that does not answer".into(),
        };
        writeln!(out, "{}: {state}", plain(&self.path))?;
        for group in &self.polled {
            writeln!(
                out,
                "    polled: {}, from {}: {}",
                count(group.folders, "folder"),
                plain(&group.first),
                group.why
            )?;
        }
        names(out, "unreadable", &self.unreadable.items, self.unreadable.total)
    }
}

impl Display for SessionReport {
    fn fmt(&self, out: &mut Formatter<'_>) -> Result {
        let name = plain(self.client_id.as_deref().unwrap_or("unnamed"));
        let whose = whose(self.subject.as_deref());
        write!(out, "{name} ({}{whose}): heard {}", self.protocol, self.last_heard.ago())?;
        match self.behind_bytes {
            0 => writeln!(out)?,
            bytes => writeln!(out, ", {} behind", ByteSize(bytes as u64))?,
        }
        names(out, "follows", &self.resources.items, self.resources.total)?;
        names(out, "watches", &self.watches.items, self.watches.total)
    }
}

impl Display for ReaderReport {
    fn fmt(&self, out: &mut Formatter<'_>) -> Result {
        write!(out, "{}{}: ", plain(&self.name), whose(self.subject.as_deref()))?;
        if let Some(ended) = self.ended {
            return writeln!(out, "ended {}", ended.ago());
        }
        write!(out, "heard {}", self.last_heard.ago())?;
        match self.behind {
            None => writeln!(out)?,
            Some(0) => writeln!(out, ", up to date")?,
            Some(changes) => writeln!(out, ", {} behind", count(changes, "change"))?,
        }
        names(out, "follows", &self.follows.items, self.follows.total)?;
        names(out, "stale", &self.stale.items, self.stale.total)?;
        for call in self.blocked.iter().take(3) {
            let outcome = if call.is_repeated { ", and then let through" } else { "" };
            names(
                out,
                &format!("blocked {}{outcome}", call.at.ago()),
                &call.files,
                call.files.len() + call.omitted,
            )?;
        }
        Ok(())
    }
}

impl Display for WorktreeReport {
    fn fmt(&self, out: &mut Formatter<'_>) -> Result {
        const SHOWN: usize = 10;
        let kind = if self.is_main { " (the main checkout)" } else { "" };
        let branch =
            self.branch.as_deref().map_or("on no branch".into(), |branch| format!("on {}", plain(branch)));
        let agents =
            if self.agents.is_empty() { "no live agent".into() } else { plain(&self.agents.join(" and ")) };
        let files = self
            .uncommitted_files
            .map_or("uncommitted files unknown".into(), |files| count(files, "uncommitted file"));
        write!(out, "{}{kind}: {branch}, {agents}, {files}", plain(&self.name))?;
        if self.conflicts.is_empty() && !self.not_compared.is_empty() {
            writeln!(out)?;
        } else {
            writeln!(out, ", {}", count(self.conflicts.len(), "conflict"))?;
        }
        for conflict in self.conflicts.iter().take(SHOWN) {
            let state = if conflict.is_uncommitted { " (uncommitted)" } else { "" };
            let lines = LineRange::after_name(&conflict.lines);
            writeln!(out, "    with {}{state}: {}{lines}", plain(&conflict.with), plain(&conflict.path))?;
        }
        if self.conflicts.len() > SHOWN {
            writeln!(out, "    and {} more", self.conflicts.len() - SHOWN)?;
        }
        for what in &self.not_compared {
            writeln!(out, "    not compared: {}", plain(what))?;
        }
        Ok(())
    }
}

impl Display for Status {
    fn fmt(&self, out: &mut Formatter<'_>) -> Result {
        writeln!(out, "Tidings {}\nroots: {}", self.version, self.roots.len())?;
        for root in &self.roots {
            write!(out, "  {root}")?;
        }
        if self.is_hashing {
            writeln!(out, "  news is reading the files for its first baseline")?;
        }
        for trouble in &self.troubles {
            writeln!(out, "TROUBLE: {}", plain(trouble))?;
        }
        if let Some(history) = &self.history {
            let files = count(history.uncommitted_files, "uncommitted file");
            writeln!(
                out,
                "history: {files}, {} of {}",
                ByteSize(history.bytes),
                ByteSize(history.max_bytes)
            )?;
            for file in &history.not_kept.items {
                writeln!(out, "  not kept: {}, because {}", plain(&file.path), file.why)?;
            }
            if history.not_kept.total > history.not_kept.items.len() {
                writeln!(out, "  and {} more", history.not_kept.total - history.not_kept.items.len())?;
            }
            if let Some(calls) = &history.unguarded {
                let cause = plain(&calls.last_cause);
                writeln!(out, "unguarded calls: {}, the last {}: {cause}", calls.count, calls.last_at.ago())?;
            }
        }
        match &self.worktrees {
            Some(rows) if rows.is_empty() => {}
            Some(rows) => {
                section(out, "worktrees", &Sample { total: rows.len(), items: rows.iter().collect() })?
            }
            None => writeln!(out, "worktrees: unknown, because they are still being compared")?,
        }
        let store = &self.store;
        let trouble = if store.is_available { "" } else { ", UNAVAILABLE: see the log" };
        writeln!(out, "store: {}, {}{trouble}", plain(&store.place), ByteSize(store.bytes as u64))?;
        let near = Vec::from_iter(self.limits.iter().filter(|limit| limit.is_near));
        writeln!(out, "limits that are near: {}", near.len())?;
        for limit in near {
            writeln!(out, "  {}: {} of {}", limit.name, limit.used, limit.limit)?;
        }
        writeln!(out, "apps: {}", self.apps.len())?;
        for app in &self.apps {
            let heard = app.last_heard.map(|at| format!("attached, heard {}", at.ago()));
            let absence = app.absence.as_deref().map(|cause| format!("waited for: {}", plain(cause)));
            writeln!(out, "  {}: {}", plain(&app.name), absence.or(heard).unwrap_or_default())?;
        }
        for result in &self.results {
            let stale = if result.is_stale { ", stale" } else { "" };
            let watched = if result.is_watched { ", watched" } else { "" };
            let name = plain(&result.name);
            let began = result.started_at.ago();
            writeln!(out, "result {name}: {}, began {began}{stale}{watched}", result.outcome)?;
        }
        section(out, "sessions", &self.sessions)?;
        match &self.readers {
            Some(readers) => section(out, "readers", readers),
            None => writeln!(out, "readers: unknown, because news is busy"),
        }
    }
}

impl Display for Explanation {
    fn fmt(&self, out: &mut Formatter<'_>) -> Result {
        writeln!(out, "{}", plain(&self.path))?;
        let history = self.history.as_ref().map(|reach| ("history", reach));
        for (name, reach) in [("watches", &self.watches), ("journal", &self.journal), ("news", &self.news)]
            .into_iter()
            .chain(history)
        {
            match &reach.obstacle {
                None => writeln!(out, "  {name:8} yes")?,
                Some(reason) => writeln!(out, "  {name:8} no: {}", plain(&reason.text))?,
            }
        }
        for note in &self.notes {
            writeln!(out, "  {:8} {}", "note", plain(&note.text))?;
        }
        Ok(())
    }
}
