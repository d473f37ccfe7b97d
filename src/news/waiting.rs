//! Answering a call for news, which may wait until there is some.

use std::{path::PathBuf, sync::Arc, time::Duration};

use indexmap::IndexSet;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout_at},
};

use super::{
    actor::{
        reading::{self, AskVisibility, HasReader},
        turns::Turn,
    },
    answer::News,
    content::Key,
    draft::Candidate,
    error::NewsError,
    reader_request::{Caller, CandidateFilter, Prepared, ReaderRequest, hand_over, locate},
    request::NewsRequest,
};
use crate::{
    access::Principal,
    roots::{AccessError, Follow, Roots, spelling::Speller},
    supervise::blocking,
    watch::RootFilter,
};

/// Once there is news, a wait goes on until nothing has happened for this long, or for `SETTLING`.
const QUIET: Duration = Duration::from_millis(100);
const SETTLING: Duration = Duration::from_secs(1);
/// Git's own files and ignored ones raise no event.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

pub async fn answer(request: ReaderRequest, asked: NewsRequest, mut caller: Caller<News>) {
    let is_peek = asked.peek == Some(true);
    let outcome = tokio::select! {
        biased;
        () = caller.closed() => return,
        outcome = wait_for_news(&request, asked) => outcome,
    };
    match outcome {
        Ok((prepared, _turn)) if is_peek => {
            hand_over(caller, prepared.news).await;
        }
        Ok((mut prepared, _turn)) => {
            let news = std::mem::take(&mut prepared.news);
            prepared.news.text = news.text.clone();
            request.deliver(caller, news, prepared).await;
        }
        Err(cause) => {
            let _ = caller.send(Err(cause));
        }
    }
}

async fn wait_for_news(request: &ReaderRequest, asked: NewsRequest) -> Result<(Prepared, Turn), NewsError> {
    let news = &request.news;
    let deadline = Instant::now() + Duration::from_millis(asked.wait_ms.unwrap_or(0));
    let max_bytes = asked.text_bytes();
    let filter = filter_of(request, &asked).await?;
    let seen = locate_seen(request, asked.seen.unwrap_or_default()).await?;
    let mut activity = news.activity();
    let mut turn = request.take_turn().await?;
    // A new reader's baseline has to be hashes, or a mere touch would later be news.
    if !news.is_hashed() && !news.actor.send(HasReader(request.reader.clone())).await? {
        news.hashed().await;
        news.catch_up(&request.principal).await?;
    }
    let mut is_fresh = request.greet(None).await?.is_fresh;
    let files = request.snapshot(seen).await?;
    news.actor.send(reading::Follow { reader: request.reader.clone(), files }).await??;
    let mut is_settled = Instant::now() >= deadline;
    loop {
        activity.mark_unchanged();
        let started = Instant::now();
        let mut prepared = request.prepare(filter.clone(), max_bytes).await?;
        let has_news = !prepared.draft.items.is_empty();
        if (has_news && is_settled) || (!has_news && Instant::now() >= deadline) {
            prepared.news.fresh = is_fresh;
            return Ok((prepared, turn));
        }
        // Other calls take their turns meanwhile.
        drop(prepared);
        drop(turn);
        let _waiting = news.supervisor.track(&news.supervisor.metrics().waiting_calls);
        is_settled = has_news;
        if has_news {
            settle(&mut activity).await;
        } else {
            // A busy file that is filtered out must not keep a core hashing it.
            sleep(started.elapsed() * 4).await;
            let _ = timeout_at(deadline.min(Instant::now() + LOOK_INTERVAL), activity.changed()).await;
        }
        turn = request.take_turn().await?;
        if request.places.is_some() {
            // It may have spoken to another replica during the wait.
            is_fresh |= request.greet(None).await?.is_fresh;
        }
    }
}

async fn settle(activity: &mut watch::Receiver<()>) {
    let latest = Instant::now() + SETTLING;
    while Instant::now() < latest {
        if timeout_at(latest.min(Instant::now() + QUIET), activity.changed()).await.is_err() {
            return;
        }
    }
}

async fn filter_of(request: &ReaderRequest, asked: &NewsRequest) -> Result<CandidateFilter, NewsError> {
    let include = asked.include.as_deref().unwrap_or_default();
    let exclude = asked.exclude.as_deref().unwrap_or_default();
    let patterns = RootFilter::new(&request.news.roots, include, exclude)?;
    let has_resources = include.iter().all(String::is_empty);
    let visibility = request.news.actor.send(AskVisibility(request.principal.clone())).await?;
    Ok(Arc::new(move |Candidate { key, .. }| {
        visibility.allows(key)
            && match key {
                Key::File(root, path) => patterns.passes(*root, path),
                Key::Resource(_) => has_resources,
                Key::Head => true,
            }
    }))
}

async fn locate_seen(request: &ReaderRequest, paths: Vec<PathBuf>) -> Result<Vec<Key>, NewsError> {
    if paths.is_empty() {
        return Ok(Vec::new());
    }
    let roots = request.news.roots.clone();
    let principal = request.principal.clone();
    blocking(move || locate_files(&roots, &principal, paths)).await
}

fn locate_files(roots: &Roots, principal: &Principal, paths: Vec<PathBuf>) -> Result<Vec<Key>, NewsError> {
    let mut keys = IndexSet::new();
    let mut speller = Speller::default();
    for path in paths {
        let mut file = |follow| {
            let located = locate(roots, principal, &path, follow, &mut speller)?;
            if located.is_folder { Err(AccessError::NotAFile) } else { Ok(located.key) }
        };
        // Whoever has read through a link knows where it leads, and what is there.
        match (file(Follow::Link), file(Follow::NoLink)) {
            (Err(cause), Err(_)) => return Err(NewsError::Seen(path, cause)),
            (target, link) => keys.extend(target.into_iter().chain(link)),
        }
    }
    Ok(keys.into_iter().collect())
}
