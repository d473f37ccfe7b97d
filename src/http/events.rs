//! `/events`: the journal's pages as server-sent events.

use std::time::Duration;

use actix_web::{HttpRequest, HttpResponse, web::Data};
use bytes::Bytes;
use futures_util::{StreamExt, stream};

use super::{
    Refusal, Site,
    query::{check_query, query_flag, query_list, since},
};
use crate::{ChangesPage, ChangesRequest, access::Principal, json::Json};

pub const CONTENT_TYPE: &str = "text/event-stream";
/// Often enough for proxies to keep a quiet stream open.
const HEARTBEAT: Duration = Duration::from_secs(15);
/// Lets a burst fold into few pages.
const PAUSE: Duration = Duration::from_millis(10);

fn event(page: &ChangesPage) -> Bytes {
    format!("id: {}\ndata: {}\n\n", page.cursor, Json::of_message(page).text()).into()
}

pub async fn get(
    site: Data<Site>,
    principal: Principal,
    request: HttpRequest,
) -> Result<HttpResponse, Refusal> {
    let head = request.head();
    check_query(head, &["since", "cursor", "include", "exclude", "temporary"])?;
    let lease = query_flag(head, "temporary")?.then(|| site.services().journal.lease());
    // A browser that reconnects sends the old URL, and the newer cursor here.
    let resumed = request
        .headers()
        .get("last-event-id")
        .filter(|id| !id.is_empty())
        .map(|id| String::from_utf8_lossy(id.as_bytes()).into());
    let asked = ChangesRequest {
        since: resumed.or_else(|| since(head)),
        include: query_list(head, "include"),
        exclude: query_list(head, "exclude"),
        is_temporary: lease.is_some(),
        ..ChangesRequest::now()
    };
    let first = site.unless_stopping(site.services().journal.changes(&principal, asked.clone())).await??;
    let opening = [Bytes::from("retry: 1000\n"), event(&first)].concat().into();
    let later = stream::unfold(
        (site, principal, asked, first.cursor, first.more),
        async |(site, principal, asked, cursor, has_more)| {
            if !has_more {
                tokio::time::sleep(PAUSE).await;
            }
            let next =
                ChangesRequest { since: Some(cursor), is_pushed: true, ..asked.clone() }.wait(HEARTBEAT);
            let page =
                site.unless_stopping(site.services().journal.changes(&principal, next)).await.ok()?.ok()?;
            // An id without data moves the client's cursor, and is no event.
            let text = if page.has_news() {
                event(&page)
            } else {
                format!(": quiet\nid: {}\n\n", page.cursor).into()
            };
            Some((text, (site, principal, asked, page.cursor, page.more)))
        },
    );
    let events = stream::iter([opening]).chain(later).map(move |text| {
        let _held = &lease;
        Ok::<_, Refusal>(text)
    });
    Ok(HttpResponse::Ok()
        .content_type(CONTENT_TYPE)
        .insert_header(("cache-control", "no-store"))
        .insert_header(("x-accel-buffering", "no"))
        .streaming(events))
}
