//! The connection to NATS, and the task that follows the bucket through outages.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use async_nats::{
    Client, ConnectError, ConnectErrorKind, ConnectOptions, ServerAddr,
    connection::State,
    jetstream::{self, kv, stream},
};
use futures_util::{StreamExt, TryStreamExt, stream::iter as stream_of};
use percent_encoding::percent_decode_str;
use tokio::{
    sync::{Notify, mpsc, oneshot},
    time::{Instant, timeout},
};

use super::record::{Revision, decode};
use crate::{failure::BoxError, limits::PUBLISHED_VALUE_BYTES, resources::store::interface::Status};

pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
const START_TIMEOUT: Duration = Duration::from_secs(3);
const CREATION_RETRIES: usize = 4;
const RETRY_DELAY: Duration = Duration::from_millis(250);

pub struct Connection {
    pub client: Client,
    pub jetstream: jetstream::Context,
    pub bucket: String,
    /// Whether the store has seen the whole bucket since the last outage.
    pub is_current: AtomicBool,
    interrupted: Arc<Notify>,
}

pub enum Seen {
    One(Revision),
    /// The bucket is no longer followed. The sender is dropped once writes have stopped.
    Outage(oneshot::Sender<()>),
    Everything(Vec<Revision>),
}

impl Status for Connection {
    fn is_available(&self) -> bool {
        self.is_current.load(Ordering::Relaxed) && self.client.connection_state() == State::Connected
    }

    fn max_value_bytes(&self) -> usize {
        self.client.max_payload().min(PUBLISHED_VALUE_BYTES)
    }
}

/// A NATS that is started together with its replicas needs a moment before it listens.
async fn reach(options: ConnectOptions, servers: &[ServerAddr]) -> Result<Client, ConnectError> {
    let deadline = Instant::now() + START_TIMEOUT;
    loop {
        match options.clone().connect(servers).await {
            Err(error)
                if matches!(error.kind(), ConnectErrorKind::Io | ConnectErrorKind::Dns)
                    && Instant::now() < deadline =>
            {
                tracing::debug!(%error, "waiting for NATS");
                tokio::time::sleep(RETRY_DELAY).await;
            }
            outcome => return outcome,
        }
    }
}

impl Connection {
    /// Credentials are taken out of the URLs first, so that no error can repeat them.
    pub async fn connect(urls: &str, bucket: &str, credentials: Option<&str>) -> Result<Self, BoxError> {
        let interrupted = Arc::new(Notify::new());
        let for_events = interrupted.clone();
        let mut options = ConnectOptions::new()
            .name("tidings")
            .ping_interval(Duration::from_secs(1))
            .reconnect_delay_callback(|attempts| if attempts > 1 { RETRY_DELAY } else { Duration::ZERO })
            .event_callback(move |event| {
                if event == async_nats::Event::Disconnected {
                    for_events.notify_one();
                }
                std::future::ready(())
            });
        options = match credentials.map(str::trim) {
            Some(seed) if seed.starts_with("SU") && !seed.contains(char::is_whitespace) => {
                options.nkey(seed.into())
            }
            Some(file) => {
                options.credentials(&format!("{file}\n")).map_err(|cause| format!("--nats-creds: {cause}"))?
            }
            None => options,
        };
        let mut servers = Vec::new();
        for text in urls.split(',') {
            let with_scheme = if text.contains("://") { text.into() } else { format!("nats://{text}") };
            let mut url = url::Url::parse(&with_scheme)?;
            let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
            options = match (url.username(), url.password()) {
                ("", None) => options,
                (token, None) => options.token(decoded(token)),
                (user, Some(password)) => options.user_and_password(decoded(user), decoded(password)),
            };
            let _ = (url.set_username(""), url.set_password(None));
            servers.push(ServerAddr::from_url(url)?);
        }
        let client = reach(options, &servers).await?;
        let mut jetstream = jetstream::new(client.clone());
        jetstream.set_timeout(REQUEST_TIMEOUT);
        Ok(Self { client, jetstream, bucket: bucket.into(), is_current: AtomicBool::new(false), interrupted })
    }

    /// Makes a bucket if need be. `limits` has those of its stream's settings that are the caller's.
    pub async fn open_bucket(&self, name: &str, limits: stream::Config) -> Result<kv::Store, BoxError> {
        // `create_key_value` asks for what NATS 2.9 does not have, so the stream is made directly.
        let config = stream::Config {
            name: format!("KV_{name}"),
            subjects: vec![format!("$KV.{name}.>")],
            max_messages_per_subject: 1,
            allow_rollup: true,
            deny_delete: true,
            num_replicas: 1,
            ..limits
        };
        let mut stream = self.jetstream.get_or_create_stream(config.clone()).await;
        // Replicas that start together race to make it, and NATS refuses the one that comes second.
        for _ in 0..CREATION_RETRIES {
            if stream.is_err() {
                tokio::time::sleep(RETRY_DELAY).await;
                stream = self.jetstream.get_or_create_stream(config.clone()).await;
            }
        }
        stream?;
        Ok(self.jetstream.get_key_value(name).await?)
    }

    /// Reads the bucket of resources whole. The watch goes on from there.
    pub(super) async fn load(&self) -> Result<(kv::Store, Vec<Revision>, kv::Watch), BoxError> {
        let limits = stream::Config { discard: stream::DiscardPolicy::New, ..stream::Config::default() };
        let bucket = self.open_bucket(&self.bucket, limits).await?;
        let mut is_read = bucket.stream.cached_info().state.messages == 0;
        let mut watch = bucket.watch_with_history(">").await?;
        let mut revisions = Vec::new();
        while !is_read {
            let entry = timeout(REQUEST_TIMEOUT * 5, watch.try_next()).await??.ok_or("the watch ended")?;
            is_read = entry.seen_current;
            revisions.extend(decode(&entry));
        }
        Ok((bucket, revisions, watch))
    }

    /// Runs until the store is dropped.
    pub(super) async fn follow(
        &self,
        mut watch: Option<kv::Watch>,
        store: &mpsc::Sender<Seen>,
    ) -> Option<()> {
        loop {
            let mut entries = Box::pin(stream_of(watch).flatten().take_until(self.interrupted.notified()));
            while let Some(Ok(entry)) = entries.next().await {
                if let Some(revision) = decode(&entry) {
                    store.send(Seen::One(revision)).await.ok()?;
                }
            }
            drop(entries);
            tracing::warn!("NATS is away: publishing is refused until it is back");
            self.is_current.store(false, Ordering::Relaxed);
            let (stopping, writes_stopped) = oneshot::channel();
            store.send(Seen::Outage(stopping)).await.ok()?;
            let _ = writes_stopped.await;
            let mut last_cause = String::new();
            watch = loop {
                if self.client.connection_state() == State::Connected {
                    match self.load().await.map_err(|cause| cause.to_string()) {
                        Ok((_, revisions, watch)) => {
                            store.send(Seen::Everything(revisions)).await.ok()?;
                            break Some(watch);
                        }
                        Err(cause) if cause == last_cause => {}
                        Err(cause) => {
                            tracing::warn!(
                                ?cause,
                                "NATS answers, but the bucket cannot be opened; check that JetStream is on"
                            );
                            last_cause = cause;
                        }
                    }
                }
                tokio::time::sleep(RETRY_DELAY).await;
            };
            tracing::info!("NATS is back");
        }
    }
}
