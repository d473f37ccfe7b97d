//! The path that a request names, work on the disk, and its errors as statuses.

use actix_web::{HttpRequest, http::StatusCode, web};

use crate::{files::FileError, http::HttpError, roots::AccessError};

impl From<AccessError> for HttpError {
    fn from(error: AccessError) -> Self {
        let status = match error {
            AccessError::Outside | AccessError::Unreadable => StatusCode::FORBIDDEN,
            AccessError::Missing | AccessError::LinkLoop => StatusCode::NOT_FOUND,
            AccessError::Io(_) => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::BAD_REQUEST,
        };
        Self::new(status, format!("the path cannot be used: {error}"))
    }
}

impl From<FileError> for HttpError {
    fn from(error: FileError) -> Self {
        let status = match error {
            FileError::Access(cause) => return cause.into(),
            FileError::Denied(_) => StatusCode::FORBIDDEN,
            FileError::Exists | FileError::Changed => StatusCode::PRECONDITION_FAILED,
            FileError::InTheWay(_) => StatusCode::CONFLICT,
            FileError::Invalid(_) => StatusCode::BAD_REQUEST,
            FileError::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            FileError::DiskFull(_) => StatusCode::INSUFFICIENT_STORAGE,
        };
        Self::new(status, format!("the path cannot be written: {error}"))
    }
}

pub async fn on_disk<T: Send + 'static, E: Into<HttpError> + Send + 'static>(
    work: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T, HttpError> {
    web::block(work)
        .await
        .map_err(|cause| HttpError::new(StatusCode::INTERNAL_SERVER_ERROR, cause))?
        .map_err(Into::into)
}

/// From the raw path, because the router resolves some escapes.
pub fn uri_of(request: &HttpRequest) -> String {
    format!(
        "file:///{}",
        request.uri().path().splitn(3, '/').nth(2).unwrap_or_default().trim_start_matches('/')
    )
}
