//! One unbroken reading of the bucket's stream, with the barriers that are sent through it.

use std::sync::Arc;

use async_nats::{HeaderMap, jetstream::kv};
use bytes::Bytes;
use futures_util::{
    FutureExt, StreamExt,
    future::{BoxFuture, OptionFuture},
};
use tokio::time::{Instant, sleep_until};

use super::{
    barrier::{Arrival, Barriers},
    connection::{Connection, REQUEST_TIMEOUT},
};
use crate::common::failure::BoxError;

pub struct Follower {
    connection: Arc<Connection>,
    /// The connection's count when the watch began.
    pub connects: u64,
    watch: kv::Watch,
    barriers: Barriers,
    /// Present until NATS has acknowledged the barrier, with its sequence.
    sending: Option<BoxFuture<'static, Result<u64, BoxError>>>,
    /// Present while a barrier is on its way. The stream counts as broken if nothing arrives until then.
    deadline: Option<Instant>,
}

pub enum Heard {
    Entry(Box<kv::Entry>),
    Barrier(Arrival),
}

impl Follower {
    /// It reads the stream from its start. Asked for the last message of each key, NATS 2.9 can repeat messages.
    pub async fn start(connection: Arc<Connection>, bucket: &kv::Store) -> Result<Self, BoxError> {
        let connects = connection.connects();
        let watch = bucket.watch_all_from_revision(1).await?;
        Ok(Self { connection, connects, watch, barriers: Barriers::default(), sending: None, deadline: None })
    }

    /// The sequence of the last message that has arrived.
    pub fn position(&self) -> u64 {
        self.barriers.position()
    }

    pub fn awaits_barrier(&self) -> bool {
        self.deadline.is_some()
    }

    /// Only one barrier may be on its way at a time.
    pub fn send_barrier(&mut self) {
        let connection = self.connection.clone();
        let position = self.position();
        let sending = async move {
            let sequence = connection
                .publish(&connection.bucket, &connection.barrier_key, HeaderMap::new(), Bytes::new())
                .await?
                .sequence;
            if sequence <= position {
                return Err("the bucket has been replaced by one with fewer writes".into());
            }
            Ok(sequence)
        };
        self.barriers.note_sent();
        self.sending = Some(sending.boxed());
        self.deadline = Some(Instant::now() + REQUEST_TIMEOUT);
    }

    /// Nothing is lost when the future is dropped. After an error the follower is of no further use.
    pub async fn next(&mut self) -> Result<Heard, BoxError> {
        loop {
            self.check_connection()?;
            if let Some(arrival) = self.barriers.take_arrival() {
                self.deadline = None;
                return Ok(Heard::Barrier(arrival));
            }
            tokio::select! {
                biased;
                Some(sequence) = OptionFuture::from(self.sending.as_mut()) => {
                    self.sending = None;
                    self.barriers.note_acknowledged(sequence?);
                }
                entry = self.watch.next() => return self.receive(entry.ok_or("the watch has ended")??),
                Some(()) = OptionFuture::from(self.deadline.map(sleep_until)) => return Err("NATS does not answer".into()),
            }
        }
    }

    /// The library resumes a watch after a reconnect, even in a bucket that has been made anew meanwhile.
    fn check_connection(&self) -> Result<(), BoxError> {
        if !self.connection.is_unbroken_since(self.connects) {
            return Err("the connection has broken".into());
        }
        Ok(())
    }

    fn receive(&mut self, entry: kv::Entry) -> Result<Heard, BoxError> {
        self.check_connection()?;
        if entry.revision <= self.position() {
            return Err("the watch has gone backwards".into());
        }
        self.barriers.note_message(entry.revision);
        if let Some(deadline) = &mut self.deadline {
            *deadline = Instant::now() + REQUEST_TIMEOUT;
        }
        Ok(Heard::Entry(entry.into()))
    }
}
