//! `/history`, for the inspector.

use actix_web::{
    HttpResponse,
    http::StatusCode,
    web::{Data, Path},
};
use serde::Serialize;

use super::{
    HttpError, HttpState,
    query::{NoParameters, Query},
};
use crate::{
    common::limits::MIB,
    project::history::{Entry, EntrySummary, History},
    supervise::blocking,
};

const MAX_ENTRIES: usize = 200;
const MAX_FILES_PER_ENTRY: usize = 20;

#[derive(Serialize, schemars::JsonSchema)]
pub struct EntryList {
    total: usize,
    /// The newest first.
    items: Vec<ListedEntry>,
}

#[derive(Serialize, schemars::JsonSchema)]
struct ListedEntry {
    #[serde(flatten)]
    entry: EntrySummary,
    /// How many more files it has.
    omitted: usize,
}

fn entries_of(history: &History) -> Result<Vec<Entry>, HttpError> {
    history.entries().map_err(|cause| HttpError::new(StatusCode::INTERNAL_SERVER_ERROR, cause))
}

fn respond(body: impl Serialize) -> HttpResponse {
    HttpResponse::Ok().insert_header(("cache-control", "no-store")).json(body)
}

pub async fn list(state: Data<HttpState>, _: Query<NoParameters>) -> Result<HttpResponse, HttpError> {
    let history = state.hooks()?.history.clone();
    let entries = blocking(move || entries_of(&history)).await?;
    let mut items = Vec::new();
    for entry in entries.iter().rev().take(MAX_ENTRIES) {
        let mut entry = entry.summary();
        let omitted = entry.files.len().saturating_sub(MAX_FILES_PER_ENTRY);
        entry.files.sort_by_key(|file| (!file.discarded, file.probably_own));
        entry.files.truncate(MAX_FILES_PER_ENTRY);
        items.push(ListedEntry { entry, omitted });
    }
    Ok(respond(EntryList { total: entries.len(), items }))
}

pub async fn get(
    state: Data<HttpState>,
    _: Query<NoParameters>,
    id: Path<String>,
) -> Result<HttpResponse, HttpError> {
    let history = state.hooks()?.history.clone();
    let summary = blocking(move || {
        let entry = entries_of(&history)?.into_iter().find(|entry| entry.id.to_string() == *id);
        let entry =
            entry.ok_or_else(|| HttpError::new(StatusCode::NOT_FOUND, "the history has no such entry"))?;
        Ok::<_, HttpError>(history.summary_with_diffs(&entry, MIB))
    });
    Ok(respond(summary.await?))
}
