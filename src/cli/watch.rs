//! `watch`.

use std::{convert::Infallible, os::unix::ffi::OsStrExt, sync::Arc};

use percent_encoding::percent_encode;
use tidings::wire::ahp::{
    Action, ActionEnvelope, Channel, CreateWatch, Items, NOT_FOUND, ROOT_CHANNEL, Reconnect, Reconnected,
    SubscribeResult, WatchMeta,
};

use crate::{
    Outcome,
    args::{Patterns, Watch},
    http::ESCAPED,
    output,
    socket::{Failure, Socket, parse, stay_connected},
};

struct ChangePrinter<'a> {
    options: &'a Watch,
    client_id: String,
    uri: String,
    channel: Option<Arc<str>>,
    last_seen: u64,
}

pub fn watch(options: &Watch) -> Outcome {
    let client_id = format!("tidings-watch-{}", uuid::Uuid::new_v4());
    let mut watcher = ChangePrinter { options, client_id, uri: String::new(), channel: None, last_seen: 0 };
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

impl ChangePrinter<'_> {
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
            Some(channel) => {
                if self.reconnect(socket, channel)? {
                    output::note("reconnected, with every change replayed");
                } else {
                    output::note("reconnected, but may have missed changes: list the files again");
                }
            }
        }
        *started = true;
        socket.listen(|method, params| if method == "action" { self.print(parse(params)?) } else { Ok(()) })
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
        let is_missing = matches!(&failure, Failure::Refused(error) if error.error_code() == NOT_FOUND);
        let Some(here) = std::env::current_dir().ok().filter(|_| is_missing) else { return Err(failure) };
        self.uri = self.locate(Some(uri_below("file://".into(), here.as_os_str().as_bytes())))?;
        self.create(socket).map_err(|_| failure)
    }

    fn create(&mut self, socket: &mut Socket) -> Result<(), Failure> {
        let Watch { recursive, patterns: Patterns { include, exclude }, .. } = self.options;
        let create = CreateWatch {
            channel: Some(ROOT_CHANNEL.into()),
            uri: self.uri.clone(),
            recursive: Some(*recursive),
            includes: Some(Items { items: include.clone() }),
            excludes: Some(Items { items: exclude.clone() }),
            meta: Some(WatchMeta { pending: self.options.allow_missing }),
        };
        let _progress = crate::progress::Progress::start(&self.options.remote);
        let channel: Channel = socket.call("createResourceWatch", &create)?;
        self.last_seen = socket.call::<SubscribeResult>("subscribe", &channel)?.snapshot.from_seq;
        self.channel = Some(channel.channel);
        Ok(())
    }

    /// True if no change was missed.
    fn reconnect(&mut self, socket: &mut Socket, channel: Arc<str>) -> Result<bool, Failure> {
        let reconnect = Reconnect {
            channel: ROOT_CHANNEL,
            client_id: self.client_id.as_str().into(),
            last_seen_server_seq: self.last_seen,
            subscriptions: vec![channel],
            capabilities: None,
        };
        match socket.call("reconnect", &reconnect) {
            Ok(Reconnected::Replay { actions, missing }) if missing.is_empty() => {
                for envelope in actions {
                    self.print(envelope)?;
                }
                return Ok(true);
            }
            Ok(Reconnected::Snapshot { snapshots }) if !snapshots.is_empty() => {
                self.last_seen = snapshots[0].from_seq;
                return Ok(false);
            }
            Ok(_) => {}
            Err(Failure::Refused(error)) if error.error_code() == NOT_FOUND => {
                socket.initialize(&self.client_id)?;
            }
            Err(failure) => return Err(failure),
        }
        self.create(socket).map(|()| false)
    }

    fn print(&mut self, envelope: ActionEnvelope) -> Result<(), Failure> {
        self.last_seen = envelope.server_seq;
        let Action::Changed { changes } = envelope.action;
        for change in changes.items {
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
