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
        resources::{PublishQuery, ReadQuery, RemoveQuery},
        upgrade::UpgradeQuery,
    },
    inspect::{Explanation, Status},
    wire::tesseron::{ResourceList, Revision},
};

const TEXT: &str = "text/plain";
const LINES: &str = "application/x-ndjson";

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
    api.add("openSession", "get", "/", "Opens an agent's WebSocket session")
        .query::<UpgradeQuery>()
        .answers_empty("101", "The session");
    api.add("openAppSession", "get", "/apps", "Opens a Tesseron app's WebSocket session")
        .answers_empty("101", "The session");
}

fn resources(api: &mut Document) {
    const ONE: &str = "/resources/{name}";
    api.add("listResources", "get", "/resources", "Lists the resources")
        .query::<ReadQuery>()
        .answers::<ResourceList>("200", "Those that the token may follow");
    api.add("readResource", "get", ONE, "Reads a resource")
        .query::<ReadQuery>()
        .conditional()
        .answers::<Value>("200", "Its value")
        .gives_header::<String>("ETag")
        .gives_header::<Revision>("Tidings-Revision")
        .answers_empty("304", "It has not changed");
    api.add("publishResource", "put", ONE, "Publishes a value")
        .query::<PublishQuery>()
        .conditional()
        .takes::<Value>("The value")
        .answers_empty("201", "It is stored, and the resource is new")
        .answers_empty("204", "It is stored")
        .gives_header::<String>("ETag")
        .gives_header::<Revision>("Tidings-Revision");
    api.add("publishLines", "post", ONE, "Publishes each line as it arrives")
        .query::<PublishQuery>()
        .takes_bytes("One JSON value per line")
        .answers_empty("204", "All are published");
    api.add("removeResource", "delete", ONE, "Removes a published resource")
        .query::<RemoveQuery>()
        .conditional()
        .answers_empty("204", "It is gone");
}

fn files(api: &mut Document) {
    const ONE: &str = "/files/{path}";
    api.add("getChanges", "get", "/changes", "Gives the changes since a cursor")
        .query::<ChangesQuery>()
        .answers::<ChangesPage>("200", "One page");
    api.add("streamChanges", "get", "/events", "Streams the changes")
        .query::<EventsQuery>()
        .header("Last-Event-ID")
        .answers_as::<String>("200", events::CONTENT_TYPE, "The data of each event is a ChangesPage");
    api.add(
        "readFile",
        "get",
        ONE,
        "Reads a file or lists a folder, by its absolute path without the first slash",
    )
    .query::<ListingQuery>()
    .conditional()
    .header("Range")
    .answers_bytes("200", "")
    .answers_as::<ListedFile>("200", LINES, "A file's content, or a folder's entries")
    .gives_header::<String>("Tidings-Cursor")
    .answers_bytes("206", "The part that Range asked for")
    .gives_header::<String>("ETag")
    .answers_empty("304", "It has not changed");
    api.add("writeFile", "put", ONE, "Writes a file whole")
        .conditional()
        .takes_bytes("The content")
        .answers_empty("201", "It is written, and is new")
        .answers_empty("204", "It is written")
        .gives_header::<String>("ETag");
    api.add("deleteFile", "delete", ONE, "Deletes a file or a folder")
        .query::<DeleteQuery>()
        .conditional()
        .answers_empty("204", "It is gone");
}

#[cfg(feature = "news")]
fn news(api: &mut Document) {
    use crate::{
        News, NewsRequest,
        http::{
            history::{CombinedDiff, DiffQuery, EntryList, TurnPage, TurnsQuery},
            inspection::PathsQuery,
            results::WaitQuery,
        },
        project::history::EntrySummary,
        wire::results::{Awaited, BeginRun, EndRun, Heartbeat, HeartbeatAnswer, RunBegun, RunEnded},
    };
    const RUN: &str = "/runs/{name}";
    api.add("getNews", "post", "/news", "Tells a reader what has really changed")
        .takes::<NewsRequest>("Whose news, and which")
        .answers::<News>("200", "Its news");
    api.add("forgetReader", "delete", "/news/{reader}", "Forgets a reader")
        .answers_empty("204", "It is gone");
    api.add("waitForResult", "get", "/results/{name}", "Waits for a run that is going on or due")
        .query::<WaitQuery>()
        .answers::<Awaited>("200", "The result");
    api.add("beginRun", "post", RUN, "Begins a run")
        .takes::<BeginRun>("The command, and the files that count")
        .answers::<RunBegun>("200", "The files as they are now are its baseline");
    api.add("renewRun", "patch", RUN, "Says that whoever runs or watches is alive; repeat it at once")
        .takes::<Heartbeat>("The run, if one is going on")
        .answers::<HeartbeatAnswer>("200", "Whether a run is due");
    api.add("endRun", "put", RUN, "Ends a run")
        .takes::<EndRun>("How it went")
        .answers::<RunEnded>("200", "The result is stored");
    api.add("listHistory", "get", "/history", "Lists a project's history")
        .answers::<EntryList>("200", "The newest 200 entries");
    api.add("listTurns", "get", "/history/turns", "Lists a project's history by turn")
        .query::<TurnsQuery>()
        .answers::<TurnPage>("200", "A page of 30 groups");
    api.add("getTurnDiff", "get", "/history/turns/{id}", "Gives a turn's combined diff")
        .query::<DiffQuery>()
        .answers::<CombinedDiff>("200", "Up to 200 files");
    api.add("getHistoryEntry", "get", "/history/{id}", "Gives an entry with its diffs")
        .answers::<EntrySummary>("200", "The entry");
    api.add("explainNews", "get", "/explain/news", "Says why changes at some paths are no news")
        .query::<PathsQuery>()
        .answers::<Vec<Option<String>>>("200", "For each path the reason, or null if it is news");
}

fn operations(api: &mut Document) {
    api.add("getHealth", "get", "/healthz", "Says that the server is alive")
        .answers_as::<String>("200", TEXT, "It is");
    api.add("getReadiness", "get", "/readyz", "Says whether it can take traffic")
        .answers_as::<String>("200", TEXT, "It can");
    api.add("getMetrics", "get", "/metrics", "Gives its metrics").answers_as::<String>(
        "200",
        TEXT,
        "In Prometheus's format",
    );
    api.add("getStatus", "get", "/status", "Says what it is doing, and for whom")
        .query::<StatusQuery>()
        .answers::<Status>("200", "")
        .answers_as::<String>("200", TEXT, "The status");
    api.add("explainPath", "get", "/explain", "Says whether a change at a path arrives")
        .query::<ExplainQuery>()
        .answers::<Explanation>("200", "")
        .answers_as::<String>("200", TEXT, "Where it does, and why not");
    api.add("getOpenapi", "get", "/openapi.json", "Gives this document")
        .answers::<Value>("200", "OpenAPI 3.1");
}
