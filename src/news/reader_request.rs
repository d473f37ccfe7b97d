//! The steps of one call for a reader: taking its turn, looking at files, and telling it what differs.

use std::{collections::HashMap, os::unix::ffi::OsStrExt, path::Path, sync::Arc};

use tokio::sync::oneshot;

use super::{
    actor::{
        reading::{
            Candidates, ConfirmAnswer, Greet, Greeting, ListCandidates, ListSeenStamps, LogAnswer,
            NoteSilentChanges, PlanSnapshots, RememberIgnored,
        },
        turns::{LedgerPin, Turn},
    },
    answer::News,
    authors::AgentId,
    content::{Content, Key},
    draft::{Candidate, Draft},
    error::{NewsError, Unavailable},
    handle::NewsHandle,
    indexer::ToIndexer,
    places::{LastHeard, ReaderPlaces},
    reader::ReaderId,
    snapshot::{FileSnapshot, SnapshotRequest, take_snapshots},
    text,
    values::Value,
    visibility::Visibility,
};
use crate::{
    access::Principal,
    common::run_result::RunResult,
    resources::Consistency,
    roots::{AccessError, Follow, Roots, open::file_type, spelling::Speller, uri},
    supervise::blocking,
};

/// So few are compared on the thread of news, and more on another.
const FEW_CANDIDATES: usize = 16;
const REFRESH_TIMEOUT: std::time::Duration = std::time::Duration::from_millis(200);

/// An answer counts only once its receipt is confirmed. Until then the reader's next call waits.
pub struct Receipt(oneshot::Sender<()>);

impl Receipt {
    /// For an answer that moves no reader on.
    pub fn unawaited() -> Self {
        Self(oneshot::channel().0)
    }

    pub fn confirm(self) {
        let _ = self.0.send(());
    }
}

pub type Caller<T> = oneshot::Sender<Result<(T, Receipt), NewsError>>;

/// Gives the caller its answer. True once that is confirmed, and false if it never will be.
pub async fn hand_over<T>(caller: Caller<T>, answer: T) -> bool {
    let (receipt, confirmed) = oneshot::channel();
    caller.send(Ok((answer, Receipt(receipt)))).is_ok() && confirmed.await.is_ok()
}

pub struct ReaderRequest {
    pub news: NewsHandle,
    pub reader: ReaderId,
    pub principal: Principal,
    /// `None` unless there are other replicas.
    pub(super) places: Option<Arc<dyn ReaderPlaces>>,
}

/// Decides what a call is told. The rest stays news.
pub type CandidateFilter = Arc<dyn Fn(&Candidate) -> bool + Send + Sync>;

/// News that has not been delivered.
pub struct Prepared {
    pub news: News,
    pub draft: Draft,
    limited_to: Option<Visibility>,
    pin: LedgerPin,
}

pub struct LocatedKey {
    pub key: Key,
    pub is_folder: bool,
}

/// It blocks on the disk. A relative path is taken from the first root.
pub fn locate(
    roots: &Roots,
    principal: &Principal,
    path: &Path,
    follow: Follow,
    speller: &mut Speller,
) -> Result<LocatedKey, AccessError> {
    let absolute = roots.first().unwrap_or("/".as_ref()).join(path);
    let uri = uri::from_path(absolute.as_os_str().as_bytes());
    let found = roots.locate(principal, &uri, follow)?.into_listed(speller).or_missing()?;
    let is_folder = found.stat().is_ok_and(|stat| file_type(&stat).is_dir());
    Ok(LocatedKey { key: Key::File(found.root_index, found.path), is_folder })
}

impl ReaderRequest {
    /// Waits for the reader's earlier calls to end, and then for the ledger to catch up.
    pub async fn take_turn(&self) -> Result<Turn, Unavailable> {
        let turn = Turn::take(&self.news.actor, &self.reader).await?;
        self.news.resources.catch_up().await.map_err(|_| Unavailable::NotCurrent)?;
        self.news.catch_up(&self.principal).await?;
        self.recheck_seen_files().await?;
        Ok(turn)
    }

    pub(super) async fn note_call(&self) -> Result<LastHeard, Unavailable> {
        let Some(places) = &self.places else { return Ok(LastHeard::Here) };
        places
            .note_call(&self.reader)
            .await
            .map_err(|cause| Unavailable::NoReplicas(cause.to_string().into()))
    }

    /// A new reader is durable before it is told so.
    pub async fn greet(&self, agent: Option<AgentId>) -> Result<Greeting, Unavailable> {
        let is_outdated = self.note_call().await? != LastHeard::Here;
        let greet =
            Greet { reader: self.reader.clone(), principal: self.principal.clone(), agent, is_outdated };
        let greeting = self.news.actor.send(greet).await?;
        if greeting.is_fresh {
            self.news.save().await;
        }
        Ok(greeting)
    }

    /// The files as they are now. One that cannot be looked at is left out.
    pub async fn snapshot(&self, keys: Vec<Key>) -> Result<HashMap<Key, FileSnapshot>, Unavailable> {
        self.take_snapshots(keys, false).await
    }

    /// As `snapshot`, with the texts of files that may hold secrets too, to compare and not to keep.
    pub async fn snapshot_with_texts(
        &self,
        keys: Vec<Key>,
    ) -> Result<HashMap<Key, FileSnapshot>, Unavailable> {
        self.take_snapshots(keys, true).await
    }

    async fn take_snapshots(
        &self,
        keys: Vec<Key>,
        needs_all_texts: bool,
    ) -> Result<HashMap<Key, FileSnapshot>, Unavailable> {
        let mut snapshots = HashMap::new();
        if keys.is_empty() {
            return Ok(snapshots);
        }
        let requests = self
            .news
            .actor
            .send(PlanSnapshots { reader: self.reader.clone(), keys, needs_all_texts })
            .await?;
        let mut ignored = Vec::new();
        for (key, outcome) in take_snapshots(&self.news.roots, requests, None).await {
            let Ok(snapshot) = outcome else { continue };
            if !snapshot.is_covered && snapshot.is_trusted && snapshot.stamp.is_some() {
                ignored.push((key.clone(), snapshot.observed.clone()));
            }
            snapshots.insert(key, snapshot);
        }
        self.news.actor.do_send(RememberIgnored { reader: self.reader.clone(), files: ignored });
        Ok(snapshots)
    }

    /// Finds the seen files that have changed with no event. The ledger must have caught up.
    pub async fn recheck_seen_files(&self) -> Result<(), Unavailable> {
        let (requests, digests): (Vec<_>, Vec<_>) =
            self.news.actor.send(ListSeenStamps(self.reader.clone())).await?.into_iter().unzip();
        let mut changed = Vec::new();
        for ((key, outcome), digest) in
            take_snapshots(&self.news.roots, requests, None).await.into_iter().zip(digests)
        {
            if outcome
                .is_ok_and(|now| now.stamp.is_some_and(|stamp| stamp.links > 1 && stamp.digest() != digest))
            {
                changed.push(key);
            }
        }
        if !changed.is_empty() {
            self.news.actor.do_send(NoteSilentChanges(changed.clone()));
            let _ = self.news.indexer.mailbox.send(ToIndexer::Recheck(changed));
            self.news.catch_up(&self.principal).await?;
        }
        Ok(())
    }

    /// The reader's news as of the last catching up. It must be this call's turn.
    pub async fn prepare(&self, filter: CandidateFilter, max_bytes: usize) -> Result<Prepared, Unavailable> {
        let listed =
            self.news.actor.send(ListCandidates(self.reader.clone(), self.principal.clone())).await?;
        let Candidates { pin, list: mut candidates, limited_to, agent } =
            listed.ok_or(Unavailable::ReaderForgotten)?;
        self.read_seen_files(&mut candidates).await?;
        self.find_ignored_files(&mut candidates).await;
        self.refresh_results(&mut candidates, &filter).await;
        let needs_diff = |candidate: &Candidate| {
            candidate.kind().is_some()
                && (candidate.present_text.is_some() || candidate.known_value.is_some())
        };
        let is_cheap = candidates.len() <= FEW_CANDIDATES && !candidates.iter().any(needs_diff);
        let roots = self.news.roots.clone();
        let compose = move || {
            let draft = Draft::new(candidates, agent.as_ref(), &*filter);
            (text::compose(&roots, &draft.items, max_bytes, agent.is_some()), draft)
        };
        let (mut news, draft) = if is_cheap { compose() } else { blocking(compose).await };
        news.reader = self.reader.1.to_string();
        Ok(Prepared { news, draft, limited_to, pin })
    }

    /// A seen file is read now, so that its diff and what the reader then knows are of one content.
    async fn read_seen_files(&self, candidates: &mut [Candidate]) -> Result<(), Unavailable> {
        let seen = candidates.iter().filter(|candidate| candidate.is_seen);
        let mut snapshots = self.snapshot(seen.map(|candidate| candidate.key.clone()).collect()).await?;
        for candidate in candidates.iter_mut().filter(|candidate| candidate.is_seen) {
            let snapshot =
                snapshots.remove(&candidate.key).unwrap_or_else(|| FileSnapshot::unchanged(&candidate.known));
            candidate.is_ignored = !snapshot.is_covered;
            candidate.now = snapshot.observed;
            candidate.present_text = snapshot.text;
        }
        Ok(())
    }

    /// A result that is told right after an edit must already be told as stale.
    async fn refresh_results(&self, candidates: &mut [Candidate], filter: &CandidateFilter) {
        let deadline = tokio::time::Instant::now() + REFRESH_TIMEOUT;
        for candidate in candidates.iter_mut().filter(|candidate| candidate.kind().is_some()) {
            if let Key::Resource(name) = &candidate.key
                && let Some(Value::Result { ended, .. }) = &candidate.value
                && filter(candidate)
                && let reading = self.news.resources.read(&self.principal, name, Consistency::Stale)
                && let Ok(Ok(now)) = tokio::time::timeout_at(deadline, reading).await
                && let Some(now) = RunResult::of(&now.value)
            {
                let is_running_again = now.started_at != ended.started_at || now.state != ended.state;
                let ended = if is_running_again { ended.clone() } else { Arc::new(now) };
                candidate.value = Some(Value::Result { ended, is_running_again });
            }
        }
    }

    /// A file that seems deleted may be there again, and ignored.
    async fn find_ignored_files(&self, candidates: &mut [Candidate]) {
        let mut requests = Vec::new();
        for candidate in candidates.iter().filter(|candidate| candidate.may_be_ignored) {
            if let Key::File(root, path) = candidate.key.clone() {
                requests.push(SnapshotRequest::presence(root, path));
            }
        }
        let snapshots = HashMap::<_, _>::from_iter(take_snapshots(&self.news.roots, requests, None).await);
        for candidate in candidates {
            if let Some(Ok(FileSnapshot { stamp: Some(_), .. })) = snapshots.get(&candidate.key) {
                candidate.now = Content::Ignored.into();
            }
        }
    }

    /// Hands the answer over and, once that is confirmed, moves the reader on. True if it was.
    pub async fn deliver<T>(&self, caller: Caller<T>, answer: T, prepared: Prepared) -> bool {
        let Prepared { news, draft, limited_to, pin } = prepared;
        let mut told = Vec::new();
        for item in &draft.items {
            told.push((item.key.clone(), item.now.content.clone()));
            told.extend(item.from.clone().map(|from| (from, Content::Absent)));
        }
        let reader = self.reader.clone();
        if !told.is_empty() && self.news.actor.send(LogAnswer { reader: reader.clone(), told }).await.is_err()
        {
            return false;
        }
        let is_confirmed = hand_over(caller, answer).await;
        if is_confirmed {
            self.news.actor.do_send(ConfirmAnswer {
                reader,
                sequence: pin.sequence,
                draft,
                limited_to,
                text: news.text,
            });
        }
        is_confirmed
    }
}
