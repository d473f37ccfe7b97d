//! The news actor's state.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::{Duration, SystemTime},
};

use actix::{Actor, AsyncContext, Context, Recipient, Supervised};
use tokio::sync::oneshot;

use crate::{
    access::Principal,
    git::{GitHead, ProjectRules, is_named_as_secret},
    news::{
        archive::Storage, content::Key, notices::FileNotice, reader::ReaderId, state::NewsState,
        values::Values, visibility::Visibility,
    },
    roots::Roots,
};

const TIDY_INTERVAL: Duration = Duration::from_secs(600);

pub struct NewsActor {
    pub state: NewsState,
    pub roots: Arc<Roots>,
    /// One for each root.
    pub(super) rules: Vec<ProjectRules>,
    /// The values of resources, as the ledger last saw them.
    pub values: Values,
    /// Whether the ledger has a past, which what is found now can differ from.
    pub(super) has_past: bool,
    pub(super) started_at: SystemTime,
    /// The readers that are in a call, each with the calls that wait behind that one.
    pub(super) turns: HashMap<ReaderId, VecDeque<oneshot::Sender<()>>>,
    /// `None` if nothing is stored.
    pub(super) storage: Option<Storage>,
    /// Why nothing is stored, though it should be.
    pub storage_failure: Option<String>,
    /// Only a project's own server keeps one.
    pub(super) history: Option<Recipient<FileNotice>>,
}

impl NewsActor {
    pub fn new(roots: Arc<Roots>, history: Option<Recipient<FileNotice>>) -> Self {
        Self {
            state: NewsState::default(),
            rules: roots.outermost().iter().cloned().map(ProjectRules::new).collect(),
            roots,
            values: Values::default(),
            has_past: false,
            started_at: SystemTime::now(),
            turns: HashMap::new(),
            storage: None,
            storage_failure: None,
            history,
        }
    }

    /// Takes up what was stored. It must come before the actor starts.
    pub fn restore(&mut self, state: NewsState, storage: Storage) {
        self.has_past = !state.readers.is_empty();
        self.state = state;
        self.storage = Some(storage);
    }

    /// Of the first root that lies in a repository.
    pub fn head(&mut self) -> Option<GitHead> {
        self.rules.iter_mut().find_map(ProjectRules::head)
    }

    /// Whether the key is a file that belongs to the project.
    pub fn covers(&mut self, key: &Key) -> bool {
        covers(&mut self.rules, key)
    }

    /// Whether a covered file's text may be kept and shown.
    pub(super) fn is_quotable(&mut self, key: &Key) -> bool {
        let Key::File(root, path) = key else { return false };
        !(is_named_as_secret(path) || self.state.ledger.was_ignored(key)) || self.rules[*root].tracks(path)
    }

    pub(super) fn visibility(&mut self, principal: Principal) -> Visibility {
        let has_head = principal.reads_everything() || self.may_read_work_tree(&principal);
        Visibility { principal, has_head }
    }

    fn may_read_work_tree(&mut self, principal: &Principal) -> bool {
        let Some(root) = self.rules.iter_mut().position(|rules| rules.head().is_some()) else { return false };
        principal.may_read(root, b"") && self.roots.outermost()[root].absolute(b".git").exists()
    }

    /// Writes down what readers have just learnt. It must come before any of them is answered.
    pub fn write_log(&mut self) {
        for lesson in std::mem::take(&mut self.state.unlogged) {
            if let Some(storage) = &mut self.storage {
                storage.append(lesson);
            }
        }
    }
}

pub(super) fn covers(rules: &mut [ProjectRules], key: &Key) -> bool {
    matches!(key, Key::File(root, path) if rules[*root].covers(path))
}

impl Actor for NewsActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.run_interval(TIDY_INTERVAL, |actor, _| actor.state.tidy_fully());
    }
}

impl Supervised for NewsActor {}
