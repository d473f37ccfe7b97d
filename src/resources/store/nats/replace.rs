//! Compare-and-set on one key of a bucket, with a definite outcome or none.
//!
//! NATS has a header for this. In a cluster, two things have to be added to it:
//!
//! - NATS 2.9 checks the header before the write goes through consensus, so two writes that arrive together
//!   can both pass (nats-io/nats-server#4320). It does check message ids afterwards. So there, a write's id is
//!   the sequence that it replaces, and the second of two writes is dropped as a duplicate.
//! - A leader that has been replaced without knowing it gets the write too, and may refuse what the new leader
//!   accepts. Such a refusal names an older sequence than the write does, and proves nothing.

use async_nats::{
    HeaderMap,
    header::{NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, NATS_MESSAGE_ID},
    jetstream::{self, ErrorCode},
};
use bytes::Bytes;

use super::connection::Connection;
use crate::resources::store::interface::WriteError;

/// What the headers add at most. NATS counts them towards `max_payload`.
const HEADER_BYTES: usize = 112;

#[derive(Debug, PartialEq)]
enum Answer {
    Stored(u64),
    /// The key has a later message than the one that was to be replaced.
    Superseded,
    /// Whoever answered does not have the message that was to be replaced.
    Behind,
}

fn unconfirmed(cause: impl std::fmt::Display) -> WriteError {
    WriteError::Unavailable(format!("NATS has not confirmed the write, but may have it: {cause}"))
}

fn read_refusal(refusal: &jetstream::Error, replaced: u64) -> Result<Answer, WriteError> {
    match refusal.error_code() {
        ErrorCode::STREAM_WRONG_LAST_SEQUENCE => {
            // The text begins "wrong last sequence: 41".
            let last = refusal.to_string().split(' ').find_map(|word| word.parse::<u64>().ok());
            Ok(if last.is_some_and(|last| last < replaced) { Answer::Behind } else { Answer::Superseded })
        }
        // Another write to the key is going through consensus.
        ErrorCode::STREAM_WRONG_LAST_SEQUENCE_CONSTANT => Ok(Answer::Superseded),
        ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM => Err(WriteError::TooLargeForBucket),
        _ => Err(unconfirmed(refusal)),
    }
}

impl Connection {
    /// Writes a payload, or with `None` a deletion, in place of the key's message of sequence `replaced`.
    /// Gives the new sequence, or `None` if another write has come first.
    pub async fn replace(
        &self,
        bucket: &str,
        key: &str,
        replaced: u64,
        payload: Option<Bytes>,
    ) -> Result<Option<u64>, WriteError> {
        let max_payload = self.client.max_payload();
        if payload.as_ref().is_some_and(|payload| payload.len() + HEADER_BYTES > max_payload) {
            return Err(WriteError::TooLarge(max_payload));
        }
        match self.send_replacement(bucket, key, replaced, &payload).await? {
            Answer::Stored(sequence) => return Ok(Some(sequence)),
            Answer::Superseded => return Ok(None),
            Answer::Behind => {}
        }
        // At most one of these can be stored. The first is for a leader that was only slow, and the second for
        // a key that has been purged. If neither is stored, the write above may have been.
        for expected in [replaced, 0] {
            if let Answer::Stored(sequence) = self.send_replacement(bucket, key, expected, &payload).await? {
                return Ok(Some(sequence));
            }
        }
        Err(unconfirmed("its servers disagree"))
    }

    async fn send_replacement(
        &self,
        bucket: &str,
        key: &str,
        replaced: u64,
        payload: &Option<Bytes>,
    ) -> Result<Answer, WriteError> {
        let mut headers = HeaderMap::new();
        headers.insert(NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, replaced.to_string());
        // NATS 2.9 does check a sequence of 0 after consensus.
        if replaced > 0 && self.needs_message_ids() {
            headers.insert(NATS_MESSAGE_ID, replaced.to_string());
        }
        if payload.is_none() {
            headers.insert("KV-Operation", "DEL");
        }
        match self.publish(bucket, key, headers, payload.clone().unwrap_or_default()).await {
            Ok(ack) if ack.duplicate => Ok(Answer::Superseded),
            Ok(ack) => Ok(Answer::Stored(ack.sequence)),
            Err(error) => match std::error::Error::source(&error).and_then(|source| source.downcast_ref()) {
                Some(refusal) => read_refusal(refusal, replaced),
                None => Err(unconfirmed(error)),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_counts_only_if_it_comes_from_a_server_that_is_not_behind() {
        for (code, description, expected) in [
            (10071, "wrong last sequence: 42", Some(Answer::Superseded)),
            (10071, "wrong last sequence: 40", Some(Answer::Behind)),
            (10071, "wrong last sequence: 0", Some(Answer::Behind)),
            (10164, "wrong last sequence", Some(Answer::Superseded)),
            (10039, "jetstream not enabled for account", None),
        ] {
            let refusal = serde_json::json!({"code": 400, "err_code": code, "description": description});
            assert_eq!(
                read_refusal(&serde_json::from_value(refusal).unwrap(), 41).ok(),
                expected,
                "{description}"
            );
        }
    }
}
