//! A project with one agent in it, for the unit tests of what decides.

use std::{collections::HashMap, fs};

use crate::{
    access::Owner,
    news::{
        authors::AgentId,
        content::{Content, Key},
        reader::{Knowledge, ReaderId},
        snapshot::FileSnapshot,
        state::NewsState,
    },
    roots::FileStamp,
};

pub struct Project {
    pub state: NewsState,
    pub reader: ReaderId,

    folder: tempfile::TempDir,
}

impl Project {
    /// The agent begins once these files are there.
    pub fn with(files: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();

        let reader = (Owner::Shared, "agent".into());
        let mut project = Self { state: NewsState::default(), reader, folder };
        for (path, text) in files {
            project.write(path, text);
        }
        project.state.greet_agent(&project.reader, AgentId::main("claude", "s"));
        project
    }

    pub fn key(path: &str) -> Key {
        Key::File(0, path.into())
    }

    pub fn write(&mut self, path: &str, text: &str) {
        let file = self.folder.path().join(path);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, text).unwrap();
        self.state.ledger.record(&Self::key(path), self.snapshot(path).observed, true);
    }

    pub fn read(&mut self, path: &str) {
        let FileSnapshot { observed, text, .. } = self.snapshot(path);
        self.state.learn(
            &self.reader,
            &Self::key(path),
            Knowledge::ReadWhole,
            &observed.content,
            text.as_ref(),
        );
    }

    pub fn snapshots(&self, paths: &[&str]) -> HashMap<Key, FileSnapshot> {
        paths.iter().map(|path| (Self::key(path), self.snapshot(path))).collect()
    }

    fn snapshot(&self, path: &str) -> FileSnapshot {
        let file = self.folder.path().join(path);
        let Ok(text) = fs::read_to_string(&file) else { return FileSnapshot::of(Content::Absent.into()) };
        let unread = FileSnapshot::of(Content::of_bytes(text.as_bytes()).into());
        FileSnapshot { text: Some(text.into()), is_quotable: true, stamp: FileStamp::at(&file), ..unread }
    }
}
