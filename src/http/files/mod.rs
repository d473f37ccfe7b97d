//! `/files`.

mod download;
mod listing;
mod writes;

use actix_web::{
    HttpRequest, HttpResponse,
    http::{StatusCode, header},
    web::{self, Data},
};
pub use writes::{delete, put};

use super::{Refusal, Site};
use crate::{
    access::Principal,
    files::FileError,
    roots::{AccessError, Follow, open::file_type},
};

impl From<AccessError> for Refusal {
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

impl From<FileError> for Refusal {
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

async fn on_disk<T: Send + 'static, E: Into<Refusal> + Send + 'static>(
    work: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T, Refusal> {
    web::block(work)
        .await
        .map_err(|cause| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, cause))?
        .map_err(Into::into)
}

/// From the raw path, because the router resolves some escapes.
fn uri_of(request: &HttpRequest) -> String {
    format!(
        "file:///{}",
        request.uri().path().splitn(3, '/').nth(2).unwrap_or_default().trim_start_matches('/')
    )
}

pub async fn get(
    site: Data<Site>,
    principal: Principal,
    request: HttpRequest,
) -> Result<HttpResponse, Refusal> {
    let (roots, asker, uri) = (site.services().ahp.roots.clone(), principal.clone(), uri_of(&request));
    let (place, file) = on_disk(move || {
        let place = roots.locate(&asker, &uri, Follow::Link)?.existing()?;
        let file = (!file_type(&place.stat()?).is_dir()).then(|| place.open()).transpose()?;
        let file = file.map(|(file, stat)| (file, stat, place.content_type()));
        Ok::<_, AccessError>((place, file))
    })
    .await?;
    let mut response = match file {
        Some((file, stat, content_type)) => download::respond(&request, file, &stat, content_type)?,
        None => listing::respond(&site, &principal, &request, place).await?,
    };
    // A page in the workspace must not run with this server's origin.
    response
        .headers_mut()
        .insert(header::CONTENT_SECURITY_POLICY, header::HeaderValue::from_static("sandbox"));
    response
        .headers_mut()
        .insert(header::CACHE_CONTROL, header::HeaderValue::from_static("private, no-cache"));
    Ok(response)
}
