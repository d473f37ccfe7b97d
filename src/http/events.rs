//! `/events`: the journal's pages as server-sent events.

use std::time::Duration;

use actix_web::{HttpRequest, HttpResponse, web::Data};
use bytes::Bytes;
use futures_util::{StreamExt, stream};

use super::{
    HttpError, HttpState,
    query::{Query, first_cursor},
};
use crate::{ChangesPage, ChangesRequest, access::Principal, common::json::Json};

pub const CONTENT_TYPE: &str = "text/event-stream";
/// Often enough for proxies to keep a quiet stream open.
const HEARTBEAT: Duration = Duration::from_secs(15);
/// Lets a burst fold into few pages.
const PAUSE: Duration = Duration::from_millis(10);

fn event(page: &ChangesPage) -> Bytes {
    format!("id: {}\ndata: {}\n\n", page.cursor, Json::of_message(page).text()).into()
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EventsQuery {
    /// The cursor of an earlier page.
    since: Option<String>,
    /// Another name for `since`.
    cursor: Option<String>,
    /// Gives only what matches these globs, and no resources.
    #[serde(default)]
    include: Vec<String>,
    /// Leaves out what matches these globs.
    #[serde(default)]
    exclude: Vec<String>,
    /// Lets the journal stop with this stream, unless someone else uses it.
    #[serde(default)]
    temporary: bool,
}

pub async fn get(
    state: Data<HttpState>,
    principal: Principal,
    Query(query): Query<EventsQuery>,
    request: HttpRequest,
) -> Result<HttpResponse, HttpError> {
    let lease = query.temporary.then(|| state.core.journal.lease());
    // A browser that reconnects sends the old URL, and the newer cursor here.
    let resumed =
        request.headers().get("last-event-id").map(|id| String::from_utf8_lossy(id.as_bytes()).into());
    let asked = ChangesRequest {
        since: first_cursor([resumed, query.since, query.cursor]),
        include: query.include,
        exclude: query.exclude,
        is_temporary: lease.is_some(),
        ..ChangesRequest::now()
    };
    let first = state.unless_stopping(state.core.journal.changes(&principal, asked.clone())).await??;
    let opening = [Bytes::from("retry: 1000\n"), event(&first)].concat().into();
    let later = stream::unfold(
        (state, principal, asked, first.cursor, first.more),
        async |(state, principal, asked, cursor, has_more)| {
            if !has_more {
                tokio::time::sleep(PAUSE).await;
            }
            let next =
                ChangesRequest { since: Some(cursor), is_pushed: true, ..asked.clone() }.wait(HEARTBEAT);
            let page =
                state.unless_stopping(state.core.journal.changes(&principal, next)).await.ok()?.ok()?;
            // An id without data moves the client's cursor, and is no event.
            let text = if page.has_news() {
                event(&page)
            } else {
                format!(": quiet\nid: {}\n\n", page.cursor).into()
            };
            Some((text, (state, principal, asked, page.cursor, page.more)))
        },
    );
    let events = stream::iter([opening]).chain(later).map(move |text| {
        let _held = &lease;
        Ok::<_, HttpError>(text)
    });
    Ok(HttpResponse::Ok()
        .content_type(CONTENT_TYPE)
        .insert_header(("cache-control", "no-store"))
        .insert_header(("x-accel-buffering", "no"))
        .streaming(events))
}
