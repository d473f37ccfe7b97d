//! `/runs`, by which `tidings run` records a command, and `/results`, which waits for one.

use std::time::Duration;

use actix_web::{
    HttpRequest,
    http::StatusCode,
    web::{Data, Json, Payload},
};

use super::{
    HttpError, HttpState,
    news::parse,
    query::{Query, name_in_path},
};
use crate::{
    access::Principal,
    results::ResultError,
    wire::results::{Awaited, HeartbeatAnswer, RunBegun, RunEnded},
};

const MAX_WAIT_MS: u64 = 60_000;

type Answer<T> = Result<Json<T>, HttpError>;

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct WaitQuery {
    /// How long to wait for a run that is going on or due, up to 60,000.
    #[serde(default)]
    #[schemars(range(max = 60_000))]
    wait_ms: u64,
}

impl From<ResultError> for HttpError {
    fn from(error: ResultError) -> Self {
        match error {
            ResultError::Unknown(_) => Self::new(StatusCode::NOT_FOUND, error),
            ResultError::Superseded | ResultError::Replicated => Self::new(StatusCode::CONFLICT, error),
            ResultError::TooMany
            | ResultError::TooManyIgnored
            | ResultError::BadCommand
            | ResultError::Pattern(_) => Self::bad_request(error),
            ResultError::OverShare(cause) => cause.into(),
            ResultError::Store(cause) => cause.into(),
            ResultError::Unavailable(_) => Self::unavailable(error),
        }
    }
}

pub async fn begin(
    state: Data<HttpState>,
    principal: Principal,
    request: HttpRequest,
    payload: Payload,
) -> Answer<RunBegun> {
    let asked = parse(&state, &request, payload).await?;
    let beginning = state.core.results.begin(&principal, name_in_path(&request)?, asked);
    Ok(Json(RunBegun { run: state.unless_stopping(beginning).await?? }))
}

pub async fn heartbeat(
    state: Data<HttpState>,
    principal: Principal,
    request: HttpRequest,
    payload: Payload,
) -> Answer<HeartbeatAnswer> {
    let name = name_in_path(&request)?;
    let waiting = state.core.results.heartbeat(&principal, &name, parse(&state, &request, payload).await?);
    Ok(Json(HeartbeatAnswer { is_due: state.unless_stopping(waiting).await?? }))
}

pub async fn end(
    state: Data<HttpState>,
    principal: Principal,
    request: HttpRequest,
    payload: Payload,
) -> Answer<RunEnded> {
    let name = name_in_path(&request)?;
    let ending = state.core.results.end(&principal, &name, parse(&state, &request, payload).await?);
    Ok(Json(state.unless_stopping(ending).await??))
}

pub async fn wait(
    state: Data<HttpState>,
    principal: Principal,
    Query(WaitQuery { wait_ms }): Query<WaitQuery>,
    request: HttpRequest,
) -> Answer<Awaited> {
    let name = name_in_path(&request)?;
    let waiting = state.core.results.wait(&principal, &name, Duration::from_millis(wait_ms.min(MAX_WAIT_MS)));
    Ok(Json(state.unless_stopping(waiting).await??))
}
