//! The connection to NATS, and the requests that are sent on it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::Duration,
};

use async_nats::{
    Client, ConnectError, ConnectErrorKind, ConnectOptions, Event, HeaderMap, ServerAddr, ServerError,
    connection::State,
    jetstream::{
        self, ErrorCode,
        context::{CreateStreamError, CreateStreamErrorKind, PublishError},
        kv,
        publish::PublishAck,
        stream,
    },
};
use bytes::Bytes;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use tokio::time::Instant;

use super::record::random_barrier_key;
use crate::{
    common::{
        failure::BoxError,
        limits::{MIB, PUBLISHED_VALUE_BYTES},
    },
    resources::store::interface::Status,
};

pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
pub const RETRY_DELAY: Duration = Duration::from_millis(250);
const START_TIMEOUT: Duration = Duration::from_secs(3);
const CREATION_RETRIES: usize = 4;
/// The size of a helper bucket, in an account that demands one.
const HELPER_BUCKET_BYTES: i64 = 16 * MIB as i64;

pub struct Connection {
    pub client: Client,
    jetstream: jetstream::Context,
    pub bucket: String,
    pub(super) barrier_key: String,
    /// The count of connects when the store began to follow the bucket. `None` during an outage.
    pub(super) followed_since: Mutex<Option<u64>>,
    /// How many NATS servers hold the main bucket. One that has been lost is made again with as many.
    copies: AtomicUsize,
    is_cluster_of_2_9: AtomicBool,
    /// What NATS last denied. It says so beside the request, which then only times out.
    denied: Arc<Mutex<Option<String>>>,
}

impl Status for Connection {
    fn is_available(&self) -> bool {
        self.followed_since.lock().is_some_and(|connects| self.is_unbroken_since(connects))
    }

    fn max_value_bytes(&self) -> usize {
        self.client.max_payload().min(PUBLISHED_VALUE_BYTES)
    }

    /// A write that loses a race is sent again, by which time a write to another name has passed it.
    fn keeps_order(&self) -> bool {
        false
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "this NATS account demands a size for each bucket, so make it yourself: \
     nats kv add {0} --history 1 --max-bucket-size 1GB"
)]
struct SizeRequired(String);

fn demands_size(error: &CreateStreamError) -> bool {
    matches!(
        error.kind(),
        CreateStreamErrorKind::JetStream(answer) if answer.error_code() == ErrorCode::STREAM_MAX_BYTES_REQUIRED
    )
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
        let denied = Arc::new(Mutex::new(None));
        let last_denied = denied.clone();
        let on_event = move |event| {
            if let Event::ServerError(ServerError::Other(cause)) = event
                && cause.contains("Permissions Violation")
                && last_denied.lock().replace(cause.clone()).is_none()
            {
                tracing::error!(cause, "this NATS user lacks a permission");
            }
            std::future::ready(())
        };
        let mut options = ConnectOptions::new()
            .name("tidings")
            .ping_interval(Duration::from_secs(1))
            .reconnect_delay_callback(|attempts| if attempts > 1 { RETRY_DELAY } else { Duration::ZERO })
            .event_callback(on_event);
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
        Ok(Self {
            client,
            jetstream,
            bucket: bucket.into(),
            barrier_key: random_barrier_key(),
            followed_since: Mutex::new(None),
            copies: AtomicUsize::new(1),
            is_cluster_of_2_9: AtomicBool::new(false),
            denied,
        })
    }

    pub fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    /// How many times the client has connected.
    pub(super) fn connects(&self) -> u64 {
        self.client.statistics().connects.load(Ordering::Relaxed)
    }

    pub(super) fn is_unbroken_since(&self, connects: u64) -> bool {
        self.is_connected() && self.connects() == connects
    }

    /// Why a bucket cannot be opened, with the remedy.
    pub fn explain(&self, cause: &BoxError) -> String {
        match self.denied.lock().take() {
            Some(denied) => format!("NATS reports a {denied}; give this NATS user that permission"),
            None if cause.is::<SizeRequired>() => cause.to_string(),
            None => format!("{cause}; check that JetStream is on and has room, and the bucket's name"),
        }
    }

    pub(super) async fn open_main_bucket(&self) -> Result<kv::Store, BoxError> {
        let limits = stream::Config { discard: stream::DiscardPolicy::New, ..stream::Config::default() };
        let config = match self.get_or_create(&self.bucket, limits).await {
            Err(error) if demands_size(&error) => return Err(SizeRequired(self.bucket.clone()).into()),
            found => found?,
        };
        self.copies.store(config.num_replicas, Ordering::Relaxed);
        let server = self.client.server_info();
        let is_cluster_of_2_9 = server.cluster.is_some() && server.version.starts_with("2.9.");
        let was_known = self.is_cluster_of_2_9.swap(is_cluster_of_2_9, Ordering::Relaxed);
        if is_cluster_of_2_9 && !was_known && config.num_replicas > 1 {
            tracing::warn!(
                "the servers of a NATS 2.9 cluster can disagree about a bucket after one of them has failed, and \
                 revisions are then unreliable; upgrade NATS to 2.10.27 or later"
            );
        }
        Ok(self.jetstream.get_key_value(&self.bucket).await?)
    }

    /// It gets as many copies as the main bucket, so that it survives the same failures.
    pub async fn open_helper_bucket(
        &self,
        name: &str,
        limits: stream::Config,
    ) -> Result<kv::Store, BoxError> {
        let config = match self.get_or_create(name, limits.clone()).await {
            Err(error) if demands_size(&error) => {
                self.get_or_create(name, stream::Config { max_bytes: HELPER_BUCKET_BYTES, ..limits }).await?
            }
            found => found?,
        };
        let num_replicas = self.copies.load(Ordering::Relaxed);
        if config.num_replicas < num_replicas
            && let Err(cause) = self.jetstream.update_stream(stream::Config { num_replicas, ..config }).await
        {
            tracing::warn!(bucket = name, %cause, "a helper bucket has fewer copies than the main one");
        }
        Ok(self.jetstream.get_key_value(name).await?)
    }

    /// Gives the settings of a bucket's stream. `limits` has those that a new one takes from the caller.
    async fn get_or_create(
        &self,
        name: &str,
        limits: stream::Config,
    ) -> Result<stream::Config, CreateStreamError> {
        // `create_key_value` asks for what NATS 2.9 does not have, so the stream is made directly.
        let config = stream::Config {
            name: format!("KV_{name}"),
            subjects: vec![format!("$KV.{name}.>")],
            max_messages_per_subject: 1,
            allow_rollup: true,
            deny_delete: true,
            num_replicas: self.copies.load(Ordering::Relaxed),
            ..limits
        };
        let mut retries = 0;
        loop {
            let error = match self.jetstream.get_or_create_stream(config.clone()).await {
                Ok(stream) => return Ok(stream.cached_info().config.clone()),
                Err(error) => error,
            };
            if retries == CREATION_RETRIES || demands_size(&error) || self.denied.lock().is_some() {
                return Err(error);
            }
            // Replicas that start together race to make it, and NATS refuses the one that comes second.
            retries += 1;
            tokio::time::sleep(RETRY_DELAY).await;
        }
    }

    pub(super) fn needs_message_ids(&self) -> bool {
        self.is_cluster_of_2_9.load(Ordering::Relaxed)
    }

    pub(super) async fn publish(
        &self,
        bucket: &str,
        key: &str,
        headers: HeaderMap,
        payload: Bytes,
    ) -> Result<PublishAck, PublishError> {
        self.jetstream.publish_with_headers(format!("$KV.{bucket}.{key}"), headers, payload).await?.await
    }
}
