//! What an agent knows once a call of its own has ended.

use std::{collections::HashMap, sync::Arc, time::SystemTime};

use super::{
    activity::{Named, is_within},
    event::{Certainty, Replacement, Use},
    merge,
};
use crate::news::{
    content::{Content, Key},
    ledger::Sequence,
    look::Look,
    reader::Learnt,
    telling::Teller,
};

/// A file's content, with its text if that may be kept.
#[derive(Clone)]
struct Version(Content, Option<Arc<str>>);

impl Version {
    fn of(look: &Look) -> Self {
        Self(look.observed.content.clone(), look.text.clone())
    }

    /// The file as it is, if that is what `text` comes to on the disk.
    fn of_text(text: &str, now: &Look) -> Self {
        match &now.text {
            Some(present) if !merge::differ_in_line_ends_at_most(present, text) => {
                Self(Content::of_bytes(text.as_bytes()), Some(text.into()))
            }
            _ => Self::of(now),
        }
    }
}

pub struct EndedCall<'a> {
    pub teller: &'a Teller,
    pub agent: Arc<str>,
    pub output: &'a str,
    pub ended_at: SystemTime,
    /// These two are missing if the server did not hear of the call before it ran.
    pub began: Option<Sequence>,
    pub before: HashMap<Key, Look>,
}

impl EndedCall<'_> {
    pub fn take_in(&self, files: &[Named], now: &HashMap<Key, Look>) {
        let mut edited = std::collections::HashSet::new();
        for (file, now) in files.iter().filter_map(|file| Some((file, now.get(&file.key)?))) {
            // Once such a call has ended, only its output can say what it read, and its edits are one.
            let is_rewritten = || {
                files
                    .iter()
                    .any(|other| other.key == file.key && !matches!(other.how, Use::Read | Use::ReadPart))
            };
            match &file.how {
                Use::Read if is_rewritten() => self.take_in_one(file, Certainty::Guessed, now),
                Use::Edit(edits) if edits.is_empty() && !edited.insert(&file.key) => {}
                _ => self.take_in_one(file, file.certainty, now),
            }
        }
    }

    fn take_in_one(&self, Named { key, how, .. }: &Named, certainty: Certainty, now: &Look) {
        let before = self.before.get(key);
        let is_written = match before {
            Some(before) => before.stamp != now.stamp,
            None => certainty == Certainty::Sure || self.is_untold(key, now),
        };
        match how {
            Use::Read | Use::ReadPart
                if now.stamp.is_none() && before.is_none_or(|before| before.stamp.is_none()) => {}
            Use::Read => match self.shown(before, now, certainty) {
                Some(shown) => self.learn(key, Learnt::Own, Version::of(shown)),
                None if certainty == Certainty::Guessed => {}
                None => self.follow(key, now),
            },
            Use::ReadPart if certainty == Certainty::Guessed => {}
            Use::ReadPart => self.follow(key, before.unwrap_or(now)),
            Use::Delete | Use::MoveAway => {
                self.adopt(|changed, now| is_within(changed, key) && now.is_nothing());
                if now.stamp.is_none() && is_written {
                    self.learn(key, Learnt::Made, Version(Content::Absent, None));
                }
            }
            // A folder that was copied or moved here.
            Use::Replace(_) if now.stamp.is_none() => {
                self.adopt(|changed, now| is_within(changed, key) && !now.is_nothing())
            }
            Use::Replace(Some(text)) => self.wrote(key, Version::of_text(text, now)),
            Use::Replace(None) if is_written && !now.has_changed_since(self.ended_at) => {
                self.wrote(key, Version::of(now))
            }
            Use::Edit(edits) if is_written && now.stamp.is_some() => self.edited(key, edits, before, now),
            Use::Replace(None) | Use::Edit(_) => {}
        }
    }

    /// What first appeared during a command is news, but nobody else's work.
    pub fn claim_new_files(&self) {
        let (Some(began), mut book) = (self.began, self.teller.room.book.borrow_mut()) else { return };
        let is_new = |key: &&Key| {
            matches!(key, Key::File(..))
                && book.ledger.at(key, began).is_nothing()
                && book.ledger.get(key).is_some_and(|entry| entry.by.is_none())
        };
        let new = Vec::from_iter(book.ledger.changed_since(began).filter(is_new).cloned());
        if !new.is_empty() {
            book.edit(&self.teller.id, |reader, ledger, _| {
                new.into_iter().for_each(|key| reader.note_read(&key, ledger.observed(&key).content))
            });
        }
    }

    /// Which content the model was shown, if the file changed during the call.
    fn shown<'a>(&self, before: Option<&'a Look>, now: &'a Look, certainty: Certainty) -> Option<&'a Look> {
        let length_in_output = |look: &Look| {
            Some(look.text.as_ref()?.trim())
                .filter(|text| !text.is_empty() && self.output.contains(text))
                .map(str::len)
        };
        let borne_out =
            before.into_iter().chain([now]).filter_map(|look| Some((length_in_output(look)?, look)));
        let presumed = before
            .filter(|before| before.stamp.is_some())
            .or(Some(now).filter(|now| !now.has_changed_since(self.ended_at)));
        let is_unchanged = before.is_some_and(|before| before.stamp == now.stamp);
        let presumed = presumed.filter(|look| {
            certainty == Certainty::Sure
                || (certainty == Certainty::Conditional && is_unchanged && look.text.is_none())
        });
        borne_out.max_by_key(|(length, _)| *length).map(|(_, look)| look).or(presumed)
    }

    fn is_untold(&self, key: &Key, now: &Look) -> bool {
        self.versions(key).is_some_and(|(known, _)| !known.0.is_same_as(&now.observed))
    }

    /// The file as the reader was last told of it, and as it last read or wrote it whole.
    fn versions(&self, key: &Key) -> Option<(Version, Version)> {
        let book = self.teller.room.book.borrow();
        let (reader, version) = (book.readers.get(&self.teller.id)?, |content| Version(content, None));
        let with_text = |Version(content, _)| Version(content.clone(), book.texts.of(&content));
        Some((
            with_text(version(reader.known(&book.ledger, key))),
            with_text(version(reader.last_read(&book.ledger, key))),
        ))
    }

    fn learn(&self, key: &Key, how: Learnt, Version(content, text): Version) {
        self.teller.learn(key, how, &content, text.as_ref());
        self.teller.with_activity(|activity| activity.partly_read.remove(key));
    }

    fn wrote(&self, key: &Key, version: Version) {
        self.teller.room.book.borrow_mut().ledger.attribute(key, &version.0, &self.agent);
        self.learn(key, Learnt::Own, version);
    }

    /// Follows a file without taking the reader to know any more of it.
    fn follow(&self, key: &Key, look: &Look) {
        let Some((known, read)) = self.versions(key) else { return };
        let was_followed = self.teller.with_reader(|reader| reader.seen.contains(key)) == Some(true);
        let is_first_sight = !was_followed && !self.teller.room.covers(key);
        match [&known, &read].map(|version| is_first_sight || version.0.is_same_as(&look.observed)) {
            [true, true] => self.teller.learn(key, Learnt::Own, &look.observed.content, look.text.as_ref()),
            [true, false] => self.teller.learn(key, Learnt::Seen, &look.observed.content, look.text.as_ref()),
            // It would otherwise be quoted whole, as a new file.
            [false, _] if known.0.is_nothing() => {
                self.teller.learn(key, Learnt::Seen, &Content::MaybeAbsent, None)
            }
            [false, _] => self.teller.learn(key, Learnt::Seen, &known.0, None),
        }
        if !was_followed {
            self.teller.with_activity(|activity| activity.partly_read.insert(key.clone()));
        }
    }

    /// Adds the edit to what the reader knows, so that only what others did is left as a difference.
    fn edited(&self, key: &Key, edits: &[Replacement], before: Option<&Look>, now: &Look) {
        let undone = || Some(Version::of_text(&merge::undo(edits, now.text.as_ref()?)?, now));
        let by_replacing = |base: Version| {
            let edited = merge::apply(edits, base.1.as_ref()?)?;
            Some((base, Version::of_text(&edited, now)))
        };
        let (base, edited) = match (before.map(Version::of).and_then(by_replacing), undone(), before) {
            (Some(both), ..) => both,
            (None, Some(base), _) => (base, Version::of(now)),
            (None, None, Some(before)) => (Version::of(before), Version::of(now)),
            (None, None, None) => return self.follow(key, now),
        };
        let Some((known, read)) = self.versions(key) else { return };
        let is_first_sight = !self.teller.room.covers(key)
            && self.teller.with_reader(|reader| reader.seen.contains(key)) != Some(true);
        let carried = |version: Version| match (&base.1, &edited.1, &version.1) {
            _ if is_first_sight || version.0 == base.0 || (version.0.is_nothing() && base.0.is_nothing()) => {
                edited.clone()
            }
            _ if before.is_some_and(|before| {
                before.observed.content == base.0 && version.0.is_same_as(&before.observed)
            }) =>
            {
                edited.clone()
            }
            (Some(base), Some(edited), Some(text)) => {
                Version::of_text(&merge::carry_over(base, edited, text), now)
            }
            _ => version,
        };
        let (read, known) = (carried(read), carried(known));
        self.teller.room.book.borrow_mut().ledger.attribute(key, &edited.0, &self.agent);
        self.learn(key, Learnt::Own, read);
        self.learn(key, Learnt::Seen, known);
    }

    /// Takes the changes during the call that `is_own` picks as the reader's work, without following them.
    fn adopt(&self, is_own: impl Fn(&Key, &Content) -> bool) {
        let (book, id) = (self.teller.room.book.borrow(), &self.teller.id);
        let Some(since) = self.began.or(book.readers.get(id).map(|reader| reader.baseline)) else { return };
        let changed =
            book.ledger.changed_since(since).map(|key| (key.clone(), book.ledger.observed(key).content));
        let own = Vec::from_iter(changed.filter(|(key, now)| is_own(key, now)));
        drop(book);
        self.teller.room.book.borrow_mut().edit(id, |reader, ledger, _| {
            for (key, content) in &own {
                ledger.attribute(key, content, &self.agent);
                reader.learn(ledger, key, Learnt::Made, content.clone());
            }
        });
        self.teller.room.log(id, Some(Learnt::Made), own.iter().map(|(key, content)| (key, content)), None);
    }
}
