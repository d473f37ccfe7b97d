//! `/files`.

mod disk;
mod download;
mod listing;
mod writes;

use actix_web::{HttpRequest, HttpResponse, http::header, web::Data};
use disk::{on_disk, uri_of};
pub use listing::{ListedFile, ListingQuery};
pub use writes::{DeleteQuery, delete, put};

use super::{HttpError, HttpState};
use crate::{
    access::Principal,
    roots::{AccessError, Follow, open::file_type},
};

pub async fn get(
    state: Data<HttpState>,
    principal: Principal,
    request: HttpRequest,
) -> Result<HttpResponse, HttpError> {
    let roots = state.core.roots.clone();
    let asker = principal.clone();
    let uri = uri_of(&request);
    let (place, file) = on_disk(move || {
        let place = roots.locate(&asker, &uri, Follow::Link)?.existing()?;
        let file = (!file_type(&place.stat()?).is_dir()).then(|| place.open()).transpose()?;
        let file = file.map(|(file, stat)| (file, stat, place.content_type()));
        Ok::<_, AccessError>((place, file))
    })
    .await?;
    let mut response = match file {
        Some((file, stat, content_type)) => download::respond(&request, file, &stat, content_type)?,
        None => listing::respond(&state, &principal, &request, place).await?,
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
