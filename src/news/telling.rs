//! One reader's calls: taking in what it has seen, waiting, and telling it what differs.

use std::{collections::HashMap, path::PathBuf, rc::Rc, sync::Arc, time::Duration};

use tokio::{
    sync::{Mutex, oneshot},
    time::{Instant, sleep, timeout_at},
};

use super::{
    News, NewsError, NewsKind, NewsRequest,
    book::Pin,
    content::{Content, Key},
    draft::{Candidate, Draft},
    look::{Depth, Look, Outcome, Wanted},
    newsroom::{Newsroom, blocking},
    reader::{Learnt, Reader, ReaderId},
    text,
};
use crate::{
    access::Principal,
    roots::{AccessError, Follow, Roots, open::file_type, uri},
    watch::RootFilter,
};

/// Once there is news, a wait goes on until nothing has happened for this long, or for `SETTLING`.
const QUIET: Duration = Duration::from_millis(100);
const SETTLING: Duration = Duration::from_secs(1);
/// Git's own files and ignored ones raise no event.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// So few are compared here, and more on another thread.
const FEW_CANDIDATES: usize = 16;

/// An answer counts only once its receipt is confirmed. Until then the reader's next call waits.
pub struct Receipt(oneshot::Sender<()>);

impl Receipt {
    pub fn confirm(self) {
        let _ = self.0.send(());
    }
}

pub type Caller<T> = oneshot::Sender<Result<(T, Receipt), NewsError>>;

pub struct Teller {
    pub room: Rc<Newsroom>,
    pub id: ReaderId,
    pub turn: Mutex<()>,
}

/// Decides what a call is told. The rest stays news.
pub type Wants = Arc<dyn Fn(&Key) -> bool + Send + Sync>;

pub struct Prepared {
    pub news: News,
    pub draft: Draft,
    pin: Pin,
}

/// The key of a path, and whether it is a folder. It blocks on the disk. A relative path is taken from the first root.
pub fn locate(
    roots: &Roots,
    principal: &Principal,
    path: &std::path::Path,
    follow: Follow,
) -> Result<(Key, bool), AccessError> {
    use std::os::unix::ffi::OsStrExt;
    let absolute = roots.first().unwrap_or("/".as_ref()).join(path);
    let found =
        roots.locate(principal, &uri::from_path(absolute.as_os_str().as_bytes()), follow)?.or_missing()?;
    let is_folder = found.stat().is_ok_and(|stat| file_type(&stat).is_dir());
    Ok((Key::File(found.root_index, found.path), is_folder))
}

impl Teller {
    pub fn new(room: Rc<Newsroom>, id: ReaderId) -> Rc<Self> {
        Rc::new(Self { room, id, turn: Mutex::new(()) })
    }

    pub async fn answer(&self, principal: Principal, request: NewsRequest, mut caller: Caller<News>) {
        let is_peek = request.peek == Some(true);
        let prepared = tokio::select! {
            biased;
            () = caller.closed() => return,
            prepared = self.wait_for_news(principal, request) => prepared,
        };
        match prepared {
            Ok((mut prepared, _turn)) => {
                let news = std::mem::take(&mut prepared.news);
                let text = news.text.clone();
                if self.deliver(caller, news, Some(prepared).filter(|_| !is_peek)).await && !is_peek {
                    self.with_reader(|reader| reader.history.note_told(&text));
                }
            }
            Err(refusal) => drop(caller.send(Err(refusal))),
        }
    }

    async fn wait_for_news(
        &self,
        principal: Principal,
        request: NewsRequest,
    ) -> Result<(Prepared, tokio::sync::MutexGuard<'_, ()>), NewsError> {
        let (deadline, most_bytes) =
            (Instant::now() + Duration::from_millis(request.wait_ms.unwrap_or(0)), request.text_bytes());
        let (include, exclude) = (request.include.unwrap_or_default(), request.exclude.unwrap_or_default());
        let (filter, has_resources) =
            (RootFilter::new(&self.room.roots, &include, &exclude)?, include.iter().all(String::is_empty));
        let may_know = self.room.knowledge_of(&principal);
        let seen = self.locate_seen(&principal, request.seen.unwrap_or_default()).await?;
        let wants: Wants = Arc::new(move |key| {
            may_know(key)
                && match key {
                    Key::File(root, path) => filter.passes(*root, path),
                    Key::Resource(_) => has_resources,
                    Key::Head => true,
                }
        });
        let (mut turn, mut activity) = (self.turn.lock().await, self.room.activity.subscribe());
        self.room.catch_up().await?;
        if !self.room.book.borrow().readers.contains_key(&self.id) && !*self.room.is_hashed.borrow() {
            let _ = self.room.is_hashed.subscribe().wait_for(|is_hashed| *is_hashed).await;
            self.room.catch_up().await?;
        }
        let fresh = self.greet().await;
        self.with_reader(|reader| reader.history.principal = Some(principal));
        for (key, look) in self.look(seen).await {
            self.learn(&key, Learnt::Seen, &look.observed.content, look.text.as_ref());
        }
        let mut is_settled = Instant::now() >= deadline;
        loop {
            activity.mark_unchanged();
            let (started, mut prepared) = (Instant::now(), self.prepare(wants.clone(), most_bytes).await?);
            let has_news = !prepared.draft.items.is_empty();
            if (has_news && is_settled) || (!has_news && Instant::now() >= deadline) {
                prepared.news.fresh = fresh;
                return Ok((prepared, turn));
            }
            // Other calls take their turns meanwhile.
            drop((prepared, turn));
            let _waiting = self.room.supervisor.track(|metrics| &metrics.waiting_calls);
            is_settled = has_news;
            if has_news {
                let latest = Instant::now() + SETTLING;
                while timeout_at(latest.min(Instant::now() + QUIET), activity.changed()).await.is_ok()
                    && Instant::now() < latest
                {}
            } else {
                // A busy file that is filtered out must not keep a core hashing it.
                sleep(started.elapsed() * 4).await;
                let _ = timeout_at(deadline.min(Instant::now() + LOOK_INTERVAL), activity.changed()).await;
            }
            turn = self.turn.lock().await;
            self.room.catch_up().await?;
        }
    }

    async fn locate_seen(&self, principal: &Principal, paths: Vec<PathBuf>) -> Result<Vec<Key>, NewsError> {
        if paths.is_empty() {
            return Ok(Vec::new());
        }
        let (roots, principal) = (self.room.roots.clone(), principal.clone());
        let locate = move |path: PathBuf| {
            // Whoever has read through a link knows where it leads, and what is there.
            let file = |follow| match locate(&roots, &principal, &path, follow)? {
                (_, true) => Err(AccessError::NotAFile),
                (key, false) => Ok(key),
            };
            match (file(Follow::Link), file(Follow::NoLink)) {
                (Err(cause), Err(_)) => Err(NewsError::Seen(path, cause)),
                (target, link) => Ok(target.into_iter().chain(link)),
            }
        };
        let keys = blocking(move || paths.into_iter().map(locate).collect::<Result<Vec<_>, _>>()).await?;
        Ok(Vec::from_iter(indexmap::IndexSet::<_>::from_iter(keys.into_iter().flatten())))
    }

    /// For what is not stored. `None` if the reader has been forgotten meanwhile.
    pub fn with_reader<T>(&self, work: impl FnOnce(&mut Reader) -> T) -> Option<T> {
        self.room.book.borrow_mut().readers.get_mut(&self.id).map(work)
    }

    /// True if the reader is new. It is then durable before it is told so.
    pub async fn greet(&self) -> bool {
        let is_fresh = self.room.book.borrow_mut().greet(&self.id);
        if is_fresh {
            self.room.save().await;
        }
        is_fresh
    }

    /// The files as they are now. One that the project does not cover may hold secrets, and has no text.
    pub async fn look(&self, keys: Vec<Key>) -> HashMap<Key, Look> {
        let wanted = keys.into_iter().filter_map(|key| {
            let unchanged = || {
                self.with_reader(|reader| reader.ignored.get(&key).cloned())
                    .flatten()
                    .map_or(Depth::Hash, Depth::HashUnless)
            };
            let depth = if self.room.covers(&key) { Depth::Text } else { unchanged() };
            if let Key::File(root, path) = key { Some(Wanted { root, path, depth }) } else { None }
        });
        let looks = self.room.look(wanted.collect(), None).await.into_iter();
        let looks =
            looks.filter_map(
                |(key, outcome)| if let Outcome::Looked(look) = outcome { Some((key, look)) } else { None },
            );
        let looks: HashMap<_, _> = looks.collect();
        let lasting = looks
            .iter()
            .filter(|(key, look)| look.is_trusted && look.stamp.is_some() && !self.room.covers(key));
        let lasting: Vec<_> = lasting.map(|(key, look)| (key.clone(), look.observed.clone())).collect();
        self.with_reader(|reader| reader.ignored.extend(lasting));
        looks
    }

    /// The reader knows this to be the file's content.
    pub fn learn(&self, key: &Key, how: Learnt, content: &Content, text: Option<&Arc<str>>) {
        let new_text = self.room.book.borrow_mut().edit(&self.id, |reader, ledger, texts| {
            reader.learn(ledger, key, how, content.clone());
            let new_text = text.filter(|_| texts.of(content).is_none()).cloned();
            texts.keep(content, text);
            new_text
        });
        self.room.log(&self.id, Some(how), [(key, content)].into_iter(), new_text.flatten());
    }

    /// The reader's news as of the last catching up. It must be this call's turn.
    pub async fn prepare(&self, wants: Wants, most_bytes: usize) -> Result<Prepared, NewsError> {
        let (pin, mut candidates) = (self.room.pin(), self.candidates()?);
        // A seen file is read now, so that its diff and what the reader then knows are of one content.
        let seen =
            candidates.iter().filter(|candidate| candidate.is_seen).map(|candidate| candidate.key.clone());
        let mut looks = self.look(seen.collect()).await;
        self.with_reader(|reader| reader.ignored.retain(|key, _| looks.contains_key(key)));
        for candidate in candidates.iter_mut().filter(|candidate| candidate.is_seen) {
            let Look { observed, text, .. } =
                looks.remove(&candidate.key).unwrap_or_else(|| Look::unchanged(&candidate.known));
            candidate.by.take_if(|_| candidate.now.content != observed.content);
            (candidate.now, candidate.texts.1) = (observed, text);
        }
        self.check_ignored_paths(&mut candidates).await;
        let is_cheap = candidates.len() <= FEW_CANDIDATES
            && candidates.iter().all(|candidate| candidate.kind().is_none() || candidate.texts.1.is_none());
        let roots = self.room.roots.clone();
        let compose = move || {
            let draft = Draft::new(candidates, &*wants);
            (text::compose(&roots, &draft.items, most_bytes), draft)
        };
        let (news, draft) = if is_cheap { compose() } else { blocking(compose).await };
        Ok(Prepared { news: News { reader: self.id.1.to_string(), ..news }, draft, pin })
    }

    /// The ledger hears nothing of a file that comes or goes while it is ignored.
    async fn check_ignored_paths(&self, candidates: &mut [Candidate]) {
        let gone = candidates.iter().filter(|gone| !gone.is_seen && gone.kind() == Some(NewsKind::Deleted));
        let wanted = gone.filter_map(|gone| match &gone.key {
            Key::File(root, path) if !self.room.covers(&gone.key) => {
                Some(Wanted { root: *root, path: path.clone(), depth: Depth::Presence })
            }
            _ => None,
        });
        let looks = HashMap::<_, _>::from_iter(self.room.look(wanted.collect(), None).await);
        for candidate in candidates {
            if let Some(Outcome::Looked(Look { stamp: Some(_), .. })) = looks.get(&candidate.key) {
                candidate.now = Content::Ignored.into();
            } else if candidate.now.content == Content::Ignored && self.room.covers(&candidate.key) {
                candidate.now = Content::Absent.into();
            }
        }
    }

    fn candidates(&self) -> Result<Vec<Candidate>, NewsError> {
        let (book, values) = (self.room.book.borrow(), self.room.values.borrow());
        let reader = book
            .readers
            .get(&self.id)
            .ok_or_else(|| NewsError::Unavailable("the reader was forgotten during the call".into()))?;
        let candidate = |key: Key| {
            let (known, is_seen) = (reader.known(&book.ledger, &key), reader.seen.contains(&key));
            Candidate {
                now: book.ledger.observed(&key),
                by: book.ledger.get(&key).and_then(|entry| entry.by.clone()),
                texts: (is_seen.then(|| book.texts.of(&known)).flatten(), None),
                value: if let Key::Resource(name) = &key { values.get(name).cloned() } else { None },
                key,
                known,
                is_seen,
            }
        };
        Ok(reader.candidates(&book.ledger).into_iter().map(candidate).collect())
    }

    /// Hands the answer over and, once that is confirmed, moves the reader on. True if it was.
    pub async fn deliver<T>(&self, caller: Caller<T>, answer: T, told: Option<Prepared>) -> bool {
        if let Some(Prepared { draft, .. }) = &told {
            let gone = draft.items.iter().filter_map(|item| Some((item.from.as_ref()?, &Content::Absent)));
            self.room.log(
                &self.id,
                None,
                draft.items.iter().map(|item| (&item.key, &item.now.content)).chain(gone),
                None,
            );
        }
        // So that no commit takes the log's place before the reader has moved on.
        let _unsaved =
            told.as_ref().is_some_and(|told| !told.draft.items.is_empty()).then(|| self.room.hold_log());
        let (receipt, confirmed) = oneshot::channel();
        let is_confirmed = caller.send(Ok((answer, Receipt(receipt)))).is_ok() && confirmed.await.is_ok();
        if let Some(Prepared { draft, pin, .. }) = told.filter(|_| is_confirmed) {
            let mut book = self.room.book.borrow_mut();
            for moved in draft.items.iter().filter(|item| item.kind == NewsKind::Moved && item.is_seen) {
                book.edit(&self.id, |reader, ledger, _| {
                    reader.learn(ledger, &moved.key, Learnt::Seen, moved.now.content.clone())
                });
            }
            book.advance(&self.id, pin.sequence, &draft.known);
            draft.texts.iter().for_each(|(content, text)| book.texts.keep(content, Some(text)));
        }
        is_confirmed
    }
}
