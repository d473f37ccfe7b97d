//! Answering each of an agent's events.

use std::{collections::HashSet, sync::Arc, time::SystemTime};

use super::{
    activity::{Activity, Named, Occasion, Unfinished},
    event::{Call, Event, FileUse, Step, Use, Verdict},
    guard::Block,
    own_work::EndedCall,
};
use crate::{
    access::Principal,
    limits::FILES_A_CALL,
    news::{
        NewsError, NewsRequest, NewsService, Receipt,
        content::Key,
        newsroom::blocking,
        request::check_reader,
        telling::{Caller, Teller, Wants, locate},
    },
    roots::{Follow, path::ancestors},
};

const EXPIRED: &str = "Tidings' record of this session has expired, so it cannot say what changed while you were away. \
    Read a file again before you rely on it.\n";

impl NewsService {
    /// The event is taken in even if the caller goes away. The verdict counts once it is confirmed.
    pub async fn hook(
        self: &Arc<Self>,
        principal: &Principal,
        event: Event,
    ) -> Result<(Verdict, Receipt), NewsError> {
        check_reader(&event.reader)?;
        if !(1..=32).contains(&event.agent.len()) {
            return Err(NewsError::Invalid("agent is empty, or over the limit of 32 bytes".into()));
        }
        let (id, principal) = ((principal.owner(), event.reader.as_str().into()), principal.clone());
        self.call(id, async move |teller, caller| teller.step(principal, event, caller).await).await
    }
}

impl Teller {
    pub(super) fn with_activity<T>(&self, work: impl FnOnce(&mut Activity) -> T) -> T {
        work(self.room.activities.borrow_mut().entry(self.id.clone()).or_default())
    }

    async fn step(
        &self,
        principal: Principal,
        Event { agent, at, step, .. }: Event,
        caller: Caller<Verdict>,
    ) {
        let _turn = self.turn.lock().await;
        if let Err(refusal) = self.room.catch_up().await {
            return drop(caller.send(Err(refusal)));
        }
        if self.room.book.borrow_mut().greet_agent(&self.id) {
            let must_hear_of_expiry = matches!(step, Step::Start { is_resumed: true });
            self.with_activity(|activity| {
                *activity = Activity::default();
                activity.must_hear_of_expiry = must_hear_of_expiry;
            });
            self.room.prune_activities();
            self.room.save().await;
        }
        self.with_reader(|reader| reader.history.principal = Some(principal.clone()));
        let occasion = match step {
            Step::Start { .. } | Step::Prompt => {
                self.with_activity(|activity| activity.calls.clear());
                Occasion::Prompt
            }
            Step::BeforeCall { call, is_guarded } => {
                return self.before_call(&principal, call, is_guarded, at, caller).await;
            }
            Step::AfterCall { call, output, is_heard } => {
                self.after_call(&principal, agent.into(), call, &output, at).await;
                if !is_heard {
                    self.deliver(caller, Verdict::Silence, None).await;
                    return;
                }
                Occasion::Call
            }
            Step::AfterBatch { calls } => {
                self.with_activity(|activity| activity.calls.retain(|id, _| !calls.contains(id)));
                Occasion::Batch
            }
        };
        self.tell(principal, occasion, caller).await;
    }

    /// What lies outside the project is left out.
    async fn name(&self, principal: &Principal, mut files: Vec<FileUse>) -> Vec<Named> {
        files.truncate(FILES_A_CALL);
        if files.is_empty() {
            return Vec::new();
        }
        let (roots, principal) = (self.room.roots.clone(), principal.clone());
        let name = move |FileUse { path, how, certainty }| {
            let follow =
                if matches!(how, Use::Delete | Use::MoveAway) { Follow::NoLink } else { Follow::Link };
            Some(Named { key: locate(&roots, &principal, &path, follow).ok()?.0, how, certainty })
        };
        blocking(move || files.into_iter().filter_map(name).collect()).await
    }

    async fn before_call(
        &self,
        principal: &Principal,
        call: Call,
        is_guarded: bool,
        at: SystemTime,
        caller: Caller<Verdict>,
    ) {
        let (began, mut files) = (self.room.pin(), self.name(principal, call.files).await);
        let mut before = self.look(files.iter().map(|file| file.key.clone()).collect()).await;
        let block = if is_guarded { Block::of(self, &files, &before).await } else { None };
        let verdict = block.as_ref().map_or(Verdict::Silence, |block| Verdict::Block(block.reason.clone()));
        match (self.deliver(caller, verdict, None).await, block) {
            (true, Some(block)) => return block.note_delivered(self),
            (true, None) => {}
            // The hook gave up, so the call may have run before the files were looked at.
            (false, _) => before.retain(|_, look| !look.has_changed_since(at)),
        }
        // Its end brings them again.
        for file in &mut files {
            match &mut file.how {
                Use::Replace(text) => *text = None,
                Use::Edit(edits) => *edits = Vec::new(),
                _ => {}
            }
        }
        self.with_activity(|activity| activity.begin(call.id, Unfinished { files, before, began }));
    }

    async fn after_call(
        &self,
        principal: &Principal,
        agent: Arc<str>,
        call: Call,
        output: &str,
        ended_at: SystemTime,
    ) {
        let (named, before, began) =
            match self.with_activity(|activity| activity.calls.shift_remove(&call.id)) {
                Some(Unfinished { files, before, began }) => (Some(files), before, Some(began)),
                None => Default::default(),
            };
        // What a command's words meant depends on the disk as it was before.
        let files = match named.filter(|_| call.is_command) {
            Some(files) => files,
            None => self.name(principal, call.files).await,
        };
        let now = self.look(files.iter().map(|file| file.key.clone()).collect()).await;
        let ended = EndedCall {
            teller: self,
            agent,
            output,
            ended_at,
            began: began.as_ref().map(|pin| pin.sequence),
            before,
        };
        if call.is_command {
            ended.claim_new_files();
        }
        ended.take_in(&files, &now);
    }

    async fn tell(&self, principal: Principal, occasion: Occasion, caller: Caller<Verdict>) {
        let (withheld, muted, has_expired) = self.with_activity(|activity| {
            let is_seen = |key: &Key| self.with_reader(|reader| reader.seen.contains(key)) == Some(true);
            let muted = if occasion == Occasion::Prompt { HashSet::new() } else { activity.muted(is_seen) };
            (activity.withheld(), muted, activity.must_hear_of_expiry)
        });
        let may_know = self.room.knowledge_of(&principal);
        let wants: Wants = Arc::new(move |key| {
            let is_withheld = matches!(key, Key::File(root, path) if !withheld.is_empty() && ancestors(path).any(|above| withheld.contains(&Key::File(*root, above.into()))));
            may_know(key) && !is_withheld && !muted.contains(key)
        });
        let prepared = match self.prepare(wants, NewsRequest::fresh().text_bytes()).await {
            Ok(prepared) => prepared,
            Err(refusal) => return drop(caller.send(Err(refusal))),
        };
        let text = format!("{}{}", if has_expired { EXPIRED } else { "" }, prepared.news.text);
        let told = prepared.draft.items.iter().take(FILES_A_CALL).map(|item| item.key.clone()).collect();
        let verdict = if text.is_empty() { Verdict::Silence } else { Verdict::Tell(text.clone()) };
        if self.deliver(caller, verdict, Some(prepared)).await {
            self.with_reader(|reader| reader.history.note_told(&text));
            self.with_activity(|activity| {
                activity.must_hear_of_expiry = false;
                activity.note_told(told, occasion);
                self.with_reader(|reader| activity.partly_read.retain(|key| reader.seen.contains(key)));
            });
        }
    }
}
