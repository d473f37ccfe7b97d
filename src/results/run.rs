//! The latest run of a name, and what is stored of it.

use std::{path::Path, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{ResultError, ignored::IgnoredFile};
use crate::{
    access::Principal,
    common::run_result::RunResult,
    news::{actor::baselines::Difference, content::Key, text::lossy_path},
    resources::store::Terms,
    roots::Roots,
    watch::RootFilter,
    wire::results::RunId,
};

const MAX_CHANGED: usize = 20;

/// It is stored with the value, so that the result can be kept true after a restart.
#[derive(Serialize, Deserialize)]
pub struct RunNote {
    /// It also names the run's baseline in the ledger.
    pub id: RunId,
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    /// What a scoped token that ran it may read. `None` stands for everything.
    pub readable: Option<Vec<String>>,
    pub is_watched: bool,
    #[serde(default)]
    pub ignored: Vec<IgnoredFile>,
}

pub struct Run {
    pub note: RunNote,
    pub holder: Option<Arc<str>>,
    pub filter: Arc<RootFilter>,
    /// As it is published.
    pub value: RunResult,
}

pub fn readable_by(principal: &Principal, roots: &Roots) -> Option<Vec<String>> {
    let mut paths = Vec::new();
    for (root, path) in &principal.grants()?.readable {
        paths.push(roots.outermost()[*root].absolute(path).to_string_lossy().into_owned());
    }
    Some(paths)
}

impl Run {
    pub fn new(
        note: RunNote,
        holder: Option<Arc<str>>,
        value: RunResult,
        roots: &Roots,
    ) -> Result<Self, ResultError> {
        let filter = Arc::new(RootFilter::new(roots, &note.include, &note.exclude)?);
        Ok(Self { note, holder, filter, value })
    }

    pub fn terms(&self) -> Terms {
        let note = crate::common::json::Json::of_message(&self.note).text().into();
        Terms { expires: None, holder: self.holder.clone(), note: Some(note) }
    }

    /// The paths for the field `changed`.
    pub fn names_of<'a>(
        &self,
        differences: impl Iterator<Item = &'a Difference>,
        roots: &Roots,
    ) -> Vec<String> {
        let is_readable = |key: &&Key| match (key, &self.note.readable) {
            (Key::File(root, path), Some(readable)) => {
                let path = roots.outermost()[*root].absolute(path);
                readable.iter().any(|base| path.starts_with(Path::new(base)))
            }
            _ => true,
        };
        let mut keys = Vec::from_iter(differences.map(|difference| &difference.key));
        keys.sort_unstable();
        keys.dedup();
        keys.into_iter().filter(is_readable).take(MAX_CHANGED).map(|key| lossy_path(roots, key)).collect()
    }
}
