//! Each operation of the HTTP API. The inspector's files and the routes of `tidings hook` are no part of it.

use serde_json::Value;

use super::document::Document;
use crate::{
    ChangesPage,
    http::{
        changes::ChangesQuery,
        events::{self, EventsQuery},
        files::{DeleteQuery, ListedFile, ListingQuery},
        inspection::{ExplainQuery, StatusQuery},
        resources::PublishQuery,
        upgrade::UpgradeQuery,
    },
    inspect::{Explanation, Status},
    wire::tesseron::ResourceList,
};

const TEXT: &str = "text/plain";
const LINES: &str = "application/x-ndjson";
const BYTES: &str = "application/octet-stream";

pub fn describe() -> Document {
    let mut api = Document::new();
    sessions(&mut api);
    resources(&mut api);
    files(&mut api);
    #[cfg(feature = "news")]
    news(&mut api);
    operations(&mut api);
    api
}

fn sessions(api: &mut Document) {
    api.add("get", "/", "Opens an agent's WebSocket session")
        .query::<UpgradeQuery>()
        .answers_empty("101", "The session");
    api.add("get", "/apps", "Opens a Tesseron app's WebSocket session").answers_empty("101", "The session");
}

fn resources(api: &mut Document) {
    const ONE: &str = "/resources/{name}";
    api.add("get", "/resources", "Lists the resources")
        .answers::<ResourceList>("200", "Those that the token may follow");
    api.add("get", ONE, "Reads a resource")
        .conditional()
        .answers::<Value>("200", "Its value, with an ETag")
        .answers_empty("304", "It has not changed");
    api.add("put", ONE, "Publishes a value")
        .query::<PublishQuery>()
        .conditional()
        .takes::<Value>()
        .answers_empty("201", "It is stored, and the resource is new")
        .answers_empty("204", "It is stored");
    api.add("post", ONE, "Publishes each line as it arrives")
        .query::<PublishQuery>()
        .takes_bytes(LINES)
        .answers_empty("204", "All are published");
    api.add("delete", ONE, "Removes a published resource").conditional().answers_empty("204", "It is gone");
}

fn files(api: &mut Document) {
    const ONE: &str = "/files/{path}";
    api.add("get", "/changes", "Gives the changes since a cursor")
        .query::<ChangesQuery>()
        .answers::<ChangesPage>("200", "One page");
    api.add("get", "/events", "Streams the changes").query::<EventsQuery>().answers_as::<ChangesPage>(
        "200",
        events::CONTENT_TYPE,
        "A page in each event",
    );
    api.add("get", ONE, "Reads a file or lists a folder, by its absolute path without the first slash")
        .query::<ListingQuery>()
        .conditional()
        .answers_as::<ListedFile>("200", LINES, "")
        .answers_as::<String>(
            "200",
            "*/*",
            "A folder's entries with a Tidings-Cursor, or a file's content with an ETag",
        )
        .answers_as::<String>("206", "*/*", "The part that Range asked for")
        .answers_empty("304", "It has not changed");
    api.add("put", ONE, "Writes a file whole")
        .conditional()
        .takes_bytes(BYTES)
        .answers_empty("201", "It is written, and is new")
        .answers_empty("204", "It is written");
    api.add("delete", ONE, "Deletes a file or a folder")
        .query::<DeleteQuery>()
        .conditional()
        .answers_empty("204", "It is gone");
}

#[cfg(feature = "news")]
fn news(api: &mut Document) {
    use crate::{
        News, NewsRequest,
        history::EntrySummary,
        http::{history::EntryList, inspection::PathsQuery, results::WaitQuery},
        wire::results::{Awaited, BeginRun, EndRun, Heartbeat, HeartbeatAnswer, RunBegun, RunEnded},
    };
    const RUN: &str = "/runs/{name}";
    api.add("post", "/news", "Tells a reader what has really changed")
        .takes::<NewsRequest>()
        .answers::<News>("200", "Its news");
    api.add("delete", "/news/{reader}", "Forgets a reader").answers_empty("204", "It is gone");
    api.add("get", "/results/{name}", "Waits for a run that is going on or due")
        .query::<WaitQuery>()
        .answers::<Awaited>("200", "The result");
    api.add("post", RUN, "Begins a run")
        .takes::<BeginRun>()
        .answers::<RunBegun>("200", "The files as they are now are its baseline");
    api.add("patch", RUN, "Says that whoever runs or watches is alive; repeat it at once")
        .takes::<Heartbeat>()
        .answers::<HeartbeatAnswer>("200", "Whether a run is due");
    api.add("put", RUN, "Ends a run").takes::<EndRun>().answers::<RunEnded>("200", "The result is stored");
    api.add("get", "/history", "Lists a project's history")
        .answers::<EntryList>("200", "The newest 200 entries");
    api.add("get", "/history/{id}", "Gives an entry with its diffs")
        .answers::<EntrySummary>("200", "The entry");
    api.add("get", "/explain/news", "Says why changes at some paths are no news")
        .query::<PathsQuery>()
        .answers::<Vec<Option<String>>>("200", "For each path the reason, or null if it is news");
}

fn operations(api: &mut Document) {
    api.add("get", "/healthz", "Says that the server is alive").answers_as::<String>("200", TEXT, "It is");
    api.add("get", "/readyz", "Says whether it can take traffic").answers_as::<String>("200", TEXT, "It can");
    api.add("get", "/metrics", "Gives its metrics").answers_as::<String>(
        "200",
        TEXT,
        "In Prometheus's format",
    );
    api.add("get", "/status", "Says what it is doing, and for whom")
        .query::<StatusQuery>()
        .answers::<Status>("200", "The status");
    api.add("get", "/explain", "Says whether a change at a path arrives")
        .query::<ExplainQuery>()
        .answers::<Explanation>("200", "Where it does, and why not");
    api.add("get", "/openapi.json", "Gives this document").answers::<Value>("200", "OpenAPI 3.1");
}
