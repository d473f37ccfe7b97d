//! Lines of text between two replicas, in order and none missing, or not at all.
//!
//! Each side sends to the subject that the other asks to be replied to. NATS may drop a message, so each
//! has a number, and a quiet side still sends one a second. A message without a number is the end: that
//! is also how NATS says that nobody listens any more.

use std::time::Duration;

use actix::{Message, Recipient};
use async_nats::{Client, Subject, Subscriber};
use bytes::{Buf, Bytes, BytesMut};
use futures_util::StreamExt;
use tokio::time::Instant;

use crate::{
    common::{failure::BoxError, limits::MIB},
    session::OutboxReader,
};

const HEARTBEAT: Duration = Duration::from_secs(1);
const LONGEST_SILENCE: Duration = Duration::from_secs(6);
const NUMBER_BYTES: usize = size_of::<u64>();
/// The client would otherwise queue gigabytes for a NATS that is slow.
const MAX_UNFLUSHED_BYTES: usize = MIB;

/// To the actor at one end of a channel.
#[derive(Message)]
#[rtype("()")]
pub struct Line(pub Bytes);

pub struct Channel {
    client: Client,
    inbox: Subject,
    incoming: Subscriber,
    /// The side that asks learns it from the first reply.
    peer: Option<Subject>,
    sent: u64,
    unflushed_bytes: usize,
    received: u64,
    unfinished_line: BytesMut,
}

impl Channel {
    /// `peer` is what a request asks to be replied to.
    pub async fn new(client: &Client, peer: Option<Subject>) -> Result<Self, BoxError> {
        let inbox = Subject::from(client.new_inbox());
        let incoming = client.subscribe(inbox.clone()).await?;
        Ok(Self {
            client: client.clone(),
            inbox,
            incoming,
            peer,
            sent: 0,
            unflushed_bytes: 0,
            received: 0,
            unfinished_line: BytesMut::new(),
        })
    }

    /// Opens a channel with a request.
    pub async fn ask(client: &Client, subject: String, request: Bytes) -> Result<Self, BoxError> {
        let channel = Self::new(client, None).await?;
        client.publish_with_reply(subject, channel.inbox.clone(), request).await?;
        Ok(channel)
    }

    /// Carries an actor's messages both ways, until `ended` resolves or the channel breaks.
    pub async fn run(
        mut self,
        mut outbox: OutboxReader,
        actor: Recipient<Line>,
        ended: impl Future,
    ) -> Result<(), BoxError> {
        let outcome = tokio::select! {
            broken = self.carry(&mut outbox, &actor) => broken,
            _ = ended => Ok(()),
        };
        if let Some(peer) = self.peer {
            let _ = tokio::time::timeout(HEARTBEAT, self.client.publish(peer, Bytes::new())).await;
        }
        outcome
    }

    async fn carry(&mut self, outbox: &mut OutboxReader, actor: &Recipient<Line>) -> Result<(), BoxError> {
        let mut heartbeat = tokio::time::interval_at(Instant::now() + HEARTBEAT, HEARTBEAT);
        let mut last_heard = Instant::now();
        loop {
            let text = tokio::select! {
                message = self.incoming.next() => {
                    last_heard = Instant::now();
                    self.receive(message.ok_or("NATS has ended the subscription")?, actor)?;
                    continue;
                }
                lines = outbox.next_lines() => lines,
                _ = heartbeat.tick() => Vec::new(),
            };
            if last_heard.elapsed() > LONGEST_SILENCE {
                return Err("the other replica has gone silent".into());
            }
            tokio::time::timeout(LONGEST_SILENCE, self.send(&text))
                .await
                .map_err(|_| "NATS takes nothing")??;
        }
    }

    async fn send(&mut self, mut text: &[u8]) -> Result<(), BoxError> {
        let Some(peer) = &self.peer else { return Ok(()) };
        loop {
            let (part, rest) = text.split_at(text.len().min(self.client.max_payload().min(MIB) / 2));
            let payload = [&self.sent.to_be_bytes(), part].concat();
            self.client.publish_with_reply(peer.clone(), self.inbox.clone(), payload.into()).await?;
            self.sent += 1;
            self.unflushed_bytes += part.len();
            if self.unflushed_bytes > MAX_UNFLUSHED_BYTES {
                self.client.flush().await?;
                self.unflushed_bytes = 0;
            }
            text = rest;
            if text.is_empty() {
                return Ok(());
            }
        }
    }

    fn receive(&mut self, message: async_nats::Message, actor: &Recipient<Line>) -> Result<(), BoxError> {
        let mut text = message.payload;
        if text.len() < NUMBER_BYTES {
            return Err("the other replica has ended it, or has gone".into());
        }
        if text.get_u64() != self.received {
            return Err("NATS has dropped a message".into());
        }
        self.received += 1;
        self.peer = message.reply;
        while let Some(end) = memchr::memchr(b'\n', &text) {
            self.unfinished_line.extend_from_slice(&text.split_to(end + 1));
            actor.do_send(Line(std::mem::take(&mut self.unfinished_line).freeze()));
        }
        self.unfinished_line.extend_from_slice(&text);
        Ok(())
    }
}
