//! An HTTP error: a status, and `{"error": "..."}`.

use actix_web::{
    HttpResponse, ResponseError,
    http::{StatusCode, header},
};
use serde::Serialize;

use crate::{
    access::{OverShare, TokenError},
    common::json::JsonError,
    resources::{NotCurrent, Revision, store::WriteError},
};

#[derive(Debug, Serialize, thiserror::Error, schemars::JsonSchema)]
#[error("{error}")]
pub struct HttpError {
    #[serde(skip)]
    pub status: StatusCode,
    pub error: String,
    /// After a failed `ifRevision`, the current revision, or 0 if the resource does not exist.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<Revision>,
}

impl HttpError {
    pub fn new(status: StatusCode, error: impl ToString) -> Self {
        Self { status, error: error.to_string(), revision: None }
    }

    pub fn bad_request(error: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error)
    }

    pub fn unavailable(error: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, error)
    }

    pub fn too_many_sessions(limit: usize) -> Self {
        Self::unavailable(format!(
            "at the limit of {limit} sessions; raise --max-sessions, or the limit on open files"
        ))
    }

    pub fn refused_token(cause: &TokenError) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, format!("the token is refused: {cause}"))
    }

    pub fn shutting_down() -> Self {
        Self::unavailable("the server is shutting down")
    }
}

impl ResponseError for HttpError {
    fn status_code(&self) -> StatusCode {
        self.status
    }

    fn error_response(&self) -> HttpResponse {
        let mut response = HttpResponse::build(self.status);
        if self.status == StatusCode::UNAUTHORIZED {
            response.insert_header((header::WWW_AUTHENTICATE, "Bearer"));
        }
        response.json(self)
    }
}

impl From<OverShare> for HttpError {
    fn from(error: OverShare) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, error)
    }
}

impl From<NotCurrent> for HttpError {
    fn from(error: NotCurrent) -> Self {
        Self::unavailable(error)
    }
}

impl From<JsonError> for HttpError {
    fn from(error: JsonError) -> Self {
        Self::bad_request(format!("the value is {error}"))
    }
}

impl From<WriteError> for HttpError {
    fn from(error: WriteError) -> Self {
        let revision = if let WriteError::WrongRevision(current) = error { Some(current) } else { None };
        Self { revision, ..Self::new(error.http_status(), error) }
    }
}
