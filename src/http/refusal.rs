//! An HTTP error: a status, and `{"error": "..."}`.

use actix_web::{
    HttpResponse, ResponseError,
    http::{StatusCode, header},
};
use serde::Serialize;

use crate::{json::JsonError, resources::store::WriteError};

#[derive(Debug, Serialize, thiserror::Error)]
#[error("{error}")]
pub struct Refusal {
    #[serde(skip)]
    pub status: StatusCode,
    pub error: String,
}

impl Refusal {
    pub fn new(status: StatusCode, error: impl ToString) -> Self {
        Self { status, error: error.to_string() }
    }

    pub fn bad_request(error: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error)
    }

    pub fn unavailable(error: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, error)
    }

    pub fn expired() -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "the token has expired")
    }

    pub fn shutting_down() -> Self {
        Self::unavailable("the server is shutting down")
    }
}

impl ResponseError for Refusal {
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

impl From<JsonError> for Refusal {
    fn from(error: JsonError) -> Self {
        Self::bad_request(format!("the value is {error}"))
    }
}

impl From<WriteError> for Refusal {
    fn from(error: WriteError) -> Self {
        let status = match error {
            WriteError::Forbidden => StatusCode::FORBIDDEN,
            WriteError::Unmet(_) => StatusCode::PRECONDITION_FAILED,
            WriteError::Owned => StatusCode::CONFLICT,
            WriteError::TooMany | WriteError::LongList | WriteError::LongName => StatusCode::BAD_REQUEST,
            WriteError::Full(_) | WriteError::DiskFull(_) => StatusCode::INSUFFICIENT_STORAGE,
            WriteError::TooLarge(_) | WriteError::TooLargeForBucket => StatusCode::PAYLOAD_TOO_LARGE,
            WriteError::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            WriteError::Failed(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error)
    }
}
