//! `/history`, for the inspector.

use std::collections::HashSet;

use actix_web::{
    HttpResponse,
    http::StatusCode,
    web::{Data, Path},
};
use serde::{Deserialize, Serialize};

use super::{
    HttpError, HttpState,
    query::{NoParameters, Query},
};
use crate::{
    common::limits::MIB,
    project::history::{Entry, EntrySummary, FileSummary, Filter, Group, History, Listing, TurnSummary},
    supervise::blocking,
};

const MAX_ENTRIES: usize = 200;
const MAX_FILES_PER_ENTRY: usize = 20;
const GROUPS_PER_PAGE: usize = 30;
const MAX_ENTRIES_PER_GROUP: usize = 50;
const MAX_SESSIONS: usize = 200;
const MAX_DIFFED_FILES: usize = 200;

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

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TurnsQuery {
    /// Only the files with this text in their path.
    path: Option<String>,
    /// Only this session's turns.
    session: Option<String>,
    /// Only the files in which work was discarded.
    #[serde(default)]
    lost: bool,
    /// Only the groups whose newest entry has a lower id.
    before: Option<u64>,
}

#[derive(Serialize, schemars::JsonSchema)]
pub struct TurnPage {
    /// How many entries the filters leave.
    total: usize,
    /// The newest first.
    groups: Vec<ListedGroup>,
    /// The `before` that gives the next page, if there is one.
    older: Option<u64>,
    /// The short names of the latest sessions, whatever the filters are.
    sessions: Vec<String>,
}

/// A turn, a run of saves, or one entry that is neither.
#[derive(Serialize, schemars::JsonSchema)]
struct ListedGroup {
    #[serde(skip_serializing_if = "Option::is_none")]
    turn: Option<TurnSummary>,
    /// The newest first.
    entries: Vec<ListedEntry>,
    /// How many more entries it has.
    omitted: usize,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DiffQuery {
    /// Only the files with this text in their path.
    path: Option<String>,
}

#[derive(Serialize, schemars::JsonSchema)]
pub struct CombinedDiff {
    /// The lost files first. A file that someone else changed in between comes once for each stretch.
    files: Vec<FileSummary>,
    /// How many more there are.
    omitted: usize,
}

/// Reads the history on another thread, and answers with what `read` makes of it.
async fn answer<T: Serialize + Send + 'static>(
    state: &HttpState,
    read: impl FnOnce(&History, Listing) -> Option<T> + Send + 'static,
) -> Result<HttpResponse, HttpError> {
    let history = state.hooks()?.history.clone();
    let found = blocking(move || history.listing().map(|listing| read(&history, listing))).await;
    let found = found.map_err(|cause| HttpError::new(StatusCode::INTERNAL_SERVER_ERROR, cause))?;
    let body = found.ok_or_else(|| HttpError::new(StatusCode::NOT_FOUND, "the history has no such entry"))?;
    Ok(HttpResponse::Ok().insert_header(("cache-control", "no-store")).json(body))
}

fn listed(entry: &Entry, listing: &Listing) -> ListedEntry {
    let mut entry = listing.summary(entry);
    let omitted = entry.files.len().saturating_sub(MAX_FILES_PER_ENTRY);
    entry.files.sort_by_key(FileSummary::rank);
    entry.files.truncate(MAX_FILES_PER_ENTRY);
    ListedEntry { entry, omitted }
}

pub async fn list(state: Data<HttpState>, _: Query<NoParameters>) -> Result<HttpResponse, HttpError> {
    answer(&state, |_, listing| {
        let entries = &listing.index.entries;
        let items = entries.iter().rev().take(MAX_ENTRIES).map(|entry| listed(entry, &listing)).collect();
        Some(EntryList { total: entries.len(), items })
    })
    .await
}

pub async fn get(
    state: Data<HttpState>,
    _: Query<NoParameters>,
    id: Path<String>,
) -> Result<HttpResponse, HttpError> {
    answer(&state, move |history, listing| {
        let entry = listing.index.entry(id.parse().ok()?)?;
        Some(EntrySummary { files: history.diffs(entry, MIB), ..listing.summary(entry) })
    })
    .await
}

pub async fn turns(
    state: Data<HttpState>,
    Query(query): Query<TurnsQuery>,
) -> Result<HttpResponse, HttpError> {
    answer(&state, move |_, listing| Some(page_of(listing, query))).await
}

fn page_of(mut listing: Listing, TurnsQuery { path, session, lost, before }: TurnsQuery) -> TurnPage {
    let mut known = HashSet::new();
    let latest = listing.index.turns.values().rev().filter(|turn| known.insert(&turn.session));
    let sessions = latest.take(MAX_SESSIONS).map(|turn| turn.short_session_name()).collect();
    listing.keep(&Filter { part_of_path: path, session, lost, ..Filter::default() });
    let newest_of = |group: &Group<'_>| group.entries.first().map(|entry| entry.id);
    let mut groups = listing.groups();
    groups.retain(|group| before.is_none() || newest_of(group) < before);
    let has_more = groups.len() > GROUPS_PER_PAGE;
    groups.truncate(GROUPS_PER_PAGE);
    let older = if has_more { groups.last().and_then(newest_of) } else { None };
    let shown = groups.iter().map(|Group { turn, entries }| ListedGroup {
        turn: turn.map(|turn| turn.summary()),
        entries: entries.iter().take(MAX_ENTRIES_PER_GROUP).map(|entry| listed(entry, &listing)).collect(),
        omitted: entries.len().saturating_sub(MAX_ENTRIES_PER_GROUP),
    });
    TurnPage { total: listing.index.entries.len(), groups: shown.collect(), older, sessions }
}

/// `id` is that of a turn. The changes of unknown authorship are left out, as `tidings undo` leaves them.
pub async fn turn_diff(
    state: Data<HttpState>,
    Query(DiffQuery { path }): Query<DiffQuery>,
    id: Path<String>,
) -> Result<HttpResponse, HttpError> {
    answer(&state, move |history, mut listing| {
        let id = listing.index.turns.get(&id.parse().ok()?)?.id;
        listing.keep(&Filter { part_of_path: path, ..Filter::default() });
        let entries =
            listing.index.entries.iter().filter(|entry| entry.turn == Some(id) && entry.by.is_some());
        let (files, omitted) = history.combined_diffs(&Vec::from_iter(entries), MAX_DIFFED_FILES, MIB);
        Some(CombinedDiff { files, omitted })
    })
    .await
}
