//! `watch`.

use std::{convert::Infallible, os::unix::ffi::OsStrExt};

use percent_encoding::percent_encode;
use serde::{Deserialize, Serialize};
use tidings::FileChange;

use crate::{
    Outcome,
    args::{Patterns, Watch},
    http::ESCAPED,
    output,
    socket::{Failure, ROOT_CHANNEL, Socket, stay_connected},
};

/// For a path, and for a client.
const NOT_FOUND: i32 = -32008;

#[derive(Serialize, Deserialize)]
struct Items<T> {
    items: T,
}

#[derive(Serialize)]
struct Create<'a> {
    channel: &'a str,
    uri: &'a str,
    recursive: bool,
    includes: Items<&'a [String]>,
    excludes: Items<&'a [String]>,
    _meta: Meta,
}

#[derive(Serialize)]
struct Meta {
    #[serde(rename = "tidings/pending")]
    pending: bool,
}

#[derive(Serialize, Deserialize)]
struct Channel {
    channel: String,
}

#[derive(Deserialize)]
struct Subscribed {
    snapshot: Snapshot,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Snapshot {
    from_seq: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope {
    server_seq: u64,
    action: Action,
}

#[derive(Deserialize)]
struct Action {
    changes: Items<Vec<FileChange>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Reconnect<'a> {
    channel: &'a str,
    client_id: &'a str,
    last_seen_server_seq: u64,
    subscriptions: [&'a str; 1],
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Reconnected {
    Replay { actions: Vec<Envelope>, missing: Vec<String> },
    Snapshot { snapshots: Vec<Snapshot> },
}

struct Watcher<'a> {
    options: &'a Watch,
    client_id: String,
    uri: String,
    channel: Option<String>,
    last_seen: u64,
}

pub fn watch(options: &Watch) -> Outcome {
    let client_id = format!("tidings-watch-{}", uuid::Uuid::new_v4());
    let mut watcher = Watcher { options, client_id, uri: String::new(), channel: None, last_seen: 0 };
    if let Some(timeout) = options.timeout {
        std::thread::spawn(move || {
            std::thread::sleep(timeout);
            // Under the lock, so that no line is cut off.
            let _stdout = std::io::stdout().lock();
            std::process::exit(crate::TIMED_OUT);
        });
    }
    stay_connected(&options.remote, |socket, started| watcher.session(socket, started))
}

fn uri_below(start: String, path: &[u8]) -> String {
    let names = path.split(|&byte| byte == b'/').filter(|name| !matches!(*name, b"" | b"."));
    names.fold(start, |uri, name| format!("{uri}/{}", percent_encode(name, ESCAPED)))
}

impl Watcher<'_> {
    fn session(&mut self, socket: &mut Socket, started: &mut bool) -> Result<Infallible, Failure> {
        match self.channel.clone() {
            None => {
                self.uri = self.locate(socket.initialize(&self.client_id)?.default_directory)?;
                self.create(socket).or_else(|failure| self.create_from_here(socket, failure))?;
                output::note(&format!(
                    "watching {}{}",
                    self.uri,
                    if self.options.recursive { " recursively" } else { "" }
                ));
            }
            Some(channel) => output::note(match self.reconnect(socket, &channel)? {
                true => "reconnected, with every change replayed",
                false => "reconnected, but may have missed changes: list the files again",
            }),
        }
        *started = true;
        loop {
            let message = socket.receive()?;
            if message.method == "action" {
                self.print(message.content()?)?;
            }
        }
    }

    fn locate(&self, first_root: Option<String>) -> Result<String, Failure> {
        let target = self.options.target.as_bytes();
        if let Some(uri) =
            self.options.target.to_str().filter(|text| text.starts_with("file:") || text.contains("://"))
        {
            return Ok(uri.into());
        }
        let start = if target.starts_with(b"/") { Some("file://".into()) } else { first_root };
        let start = start
            .ok_or_else(|| Failure::Denied("the server serves no folder; start it with a root".into()))?;
        let uri = uri_below(start, target);
        Ok(if uri == "file://" { "file:///".into() } else { uri })
    }

    /// A relative path that the first root lacks is taken from the current folder, if that is served.
    fn create_from_here(&mut self, socket: &mut Socket, failure: Failure) -> Result<(), Failure> {
        let is_missing = matches!(&failure, Failure::Refused(error) if error.code == NOT_FOUND);
        let Some(here) = std::env::current_dir().ok().filter(|_| is_missing) else { return Err(failure) };
        self.uri = self.locate(Some(uri_below("file://".into(), here.as_os_str().as_bytes())))?;
        self.create(socket).map_err(|_| failure)
    }

    fn create(&mut self, socket: &mut Socket) -> Result<(), Failure> {
        let Watch { recursive, patterns: Patterns { include, exclude }, .. } = self.options;
        let (includes, excludes) = (Items { items: &include[..] }, Items { items: &exclude[..] });
        let create = Create {
            channel: ROOT_CHANNEL,
            uri: &self.uri,
            recursive: *recursive,
            includes,
            excludes,
            _meta: Meta { pending: self.options.allow_missing },
        };
        let _progress = crate::progress::Progress::start(&self.options.remote);
        let channel: Channel = socket.call("createResourceWatch", &create)?;
        self.last_seen = socket.call::<Subscribed>("subscribe", &channel)?.snapshot.from_seq;
        self.channel = Some(channel.channel);
        Ok(())
    }

    /// True if no change was missed.
    fn reconnect(&mut self, socket: &mut Socket, channel: &str) -> Result<bool, Failure> {
        let (client_id, last_seen_server_seq) = (&self.client_id, self.last_seen);
        let reconnect =
            Reconnect { channel: ROOT_CHANNEL, client_id, last_seen_server_seq, subscriptions: [channel] };
        match socket.call("reconnect", &reconnect) {
            Ok(Reconnected::Replay { actions, missing }) if missing.is_empty() => {
                return actions.into_iter().try_for_each(|envelope| self.print(envelope)).map(|()| true);
            }
            Ok(Reconnected::Snapshot { snapshots }) if !snapshots.is_empty() => {
                self.last_seen = snapshots[0].from_seq;
                return Ok(false);
            }
            Ok(_) => {}
            Err(Failure::Refused(error)) if error.code == NOT_FOUND => drop(socket.initialize(client_id)?),
            Err(failure) => return Err(failure),
        }
        self.create(socket).map(|()| false)
    }

    fn print(&mut self, Envelope { server_seq, action }: Envelope) -> Result<(), Failure> {
        self.last_seen = server_seq;
        for change in action.changes.items {
            if self.options.remote.json {
                output::json(&change)?;
                continue;
            }
            // As the user spelled it, so that it can be pasted into another command.
            let below = output::readable(
                change.uri.strip_prefix(self.uri.trim_end_matches('/')).unwrap_or(&change.uri),
            );
            let path = format!("{}{below}", self.options.target.to_string_lossy().trim_end_matches('/'));
            output::line(&format!("{:8} {}", change.kind, path.strip_prefix("./").unwrap_or(&path)));
        }
        if self.options.once {
            std::process::exit(0);
        }
        Ok(())
    }
}
