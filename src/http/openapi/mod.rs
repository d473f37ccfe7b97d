//! `/openapi.json`. `operations.rs` lists what the API does, and the schemas come from the types that the routes use.

mod document;
mod operations;

use std::sync::LazyLock;

use actix_web::{HttpResponse, http::header::ContentType};

use super::query::{NoParameters, Query};
use crate::common::json::Json;

static DOCUMENT: LazyLock<Json> = LazyLock::new(|| Json::of_message(&operations::describe()));

pub async fn get(_: Query<NoParameters>) -> HttpResponse {
    HttpResponse::Ok().content_type(ContentType::json()).body(DOCUMENT.bytes().clone())
}
