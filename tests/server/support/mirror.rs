use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering},
};

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::{Server, SocketSession};

/// Each path, with what a client saw there when it was last told of it.
pub type Files = BTreeMap<PathBuf, Option<Vec<u8>>>;

fn content(path: &Path) -> Option<Vec<u8>> {
    match fs::read_link(path) {
        Ok(target) => Some(target.as_os_str().as_bytes().into()),
        Err(_) => fs::read(path).ok(),
    }
}

fn is_marker(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"~~"))
}

/// The empty path is the root itself.
pub fn on_disk(root: &Path) -> Files {
    let (mut files, mut folders) = (Files::new(), vec![PathBuf::new()]);
    files.extend(root.exists().then(|| (PathBuf::new(), fs::read(root).ok())));
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(root.join(&folder)).into_iter().flatten().map(Result::unwrap) {
            let path = folder.join(entry.file_name());
            folders.extend(entry.file_type().unwrap().is_dir().then(|| path.clone()));
            files.extend((!is_marker(&path)).then(|| (path, content(&entry.path()))));
        }
    }
    files
}

/// A copy of a tree that is kept up by changes alone, and that objects to an impossible one.
pub struct Replica {
    pub root: PathBuf,
    pub files: Files,
}

impl Replica {
    pub fn of(root: &Path) -> Self {
        Self { root: root.into(), files: on_disk(root) }
    }

    /// Returns the change's letter and path.
    pub fn apply(&mut self, change: &Value) -> (char, PathBuf) {
        let bytes: Vec<u8> =
            percent_decode_str(change["uri"].as_str().unwrap().strip_prefix("file://").unwrap()).collect();
        let absolute = Path::new(OsStr::from_bytes(&bytes));
        let path = absolute.strip_prefix(&self.root).unwrap().to_owned();
        let letter = change["type"].as_str().unwrap().to_uppercase().chars().next().unwrap();
        if !is_marker(&path) {
            let before = match letter {
                'D' => self.files.remove(&path),
                // What is watched may be a link, and is then followed.
                _ if absolute == self.root => self.files.insert(path.clone(), fs::read(absolute).ok()),
                _ => self.files.insert(path.clone(), content(absolute)),
            };
            assert_eq!(before.is_none(), letter == 'A', "impossible: {change}");
        }
        (letter, path)
    }
}

/// A subscriber that keeps a replica.
pub struct Mirror {
    pub agent: SocketSession,
    pub replica: Replica,
    pub channel: Value,
    pub last_seq: u64,
}

impl Server {
    /// Watches the whole root, unless `descriptor` says otherwise.
    pub async fn mirror(&self, descriptor: Value) -> Mirror {
        self.mirror_on(self.agent().await, descriptor).await
    }

    /// `descriptor` may also hold `subscribe`'s `delivery`.
    pub async fn mirror_on(&self, mut agent: SocketSession, descriptor: Value) -> Mirror {
        let mut params = json!({"channel": "ahp-root://", "uri": self.uri(""), "recursive": true});
        params.as_object_mut().unwrap().extend(descriptor.as_object().unwrap().clone());
        let channel = agent.create_watch(params.clone()).await;
        let subscribed =
            agent.ok("subscribe", json!({"channel": channel, "delivery": params["delivery"]})).await;
        let last_seq = subscribed["snapshot"]["fromSeq"].as_u64().unwrap();
        Mirror { agent, replica: Replica::of(&self.root), channel, last_seq }
    }
}

/// Makes a file whose report shows that all earlier changes have been reported. Its name sorts last.
pub fn mark(folder: &Path) -> PathBuf {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    let marker = folder.join(format!("~~{}.go", COUNT.fetch_add(1, Ordering::Relaxed)));
    fs::write(&marker, "").unwrap();
    marker
}

impl Mirror {
    pub fn apply(&mut self, envelope: &Value) -> Vec<(char, PathBuf)> {
        assert_eq!(
            (&envelope["channel"], &envelope["action"]["type"]),
            (&self.channel, &json!("resourceWatch/changed"))
        );
        let seq = envelope["serverSeq"].as_u64().unwrap();
        assert!(std::mem::replace(&mut self.last_seq, seq) < seq && seq < 1 << 53);
        let items = envelope["action"]["changes"]["items"].as_array().unwrap();
        assert!(!items.is_empty());
        items.iter().map(|change| self.replica.apply(change)).collect()
    }

    pub async fn batch(&mut self) -> Vec<(char, PathBuf)> {
        let envelope = self.agent.notification("action").await;
        self.apply(&envelope)
    }

    /// The net changes until a marker in this folder is reported, such as `A d/f`. A busy machine
    /// can cut a step into batches anywhere, so they are folded as one batch would be.
    pub async fn changes_marked_in(&mut self, folder: &str) -> Vec<String> {
        let marker = mark(&self.replica.root.join(folder));
        let (mut net, mut is_marked) = (indexmap::IndexMap::new(), false);
        while !is_marked {
            for (letter, path) in self.batch().await {
                is_marked |= self.replica.root.join(&path) == marker;
                match (net.get(&path), letter) {
                    _ if is_marker(&path) => None,
                    (Some('A'), 'D') => net.shift_remove(&path),
                    (Some('A'), _) => None,
                    (Some('D'), _) => net.insert(path, 'U'),
                    _ => net.insert(path, letter),
                };
            }
        }
        net.iter().map(|(path, letter)| format!("{letter} {}", path.display()).trim_end().into()).collect()
    }

    pub async fn changes(&mut self) -> Vec<String> {
        self.changes_marked_in("").await
    }

    /// Waits until it has the disk's paths and contents.
    pub async fn equals_disk(&mut self) {
        let disk = on_disk(&self.replica.root);
        while self.replica.files.len() != disk.len() || self.replica.files != disk {
            self.batch().await;
        }
    }
}
