//! Routes through which tests cause faults. Only with the feature `fault-injection`.

use actix_web::{
    HttpResponse,
    web::{self, Data, Path, ServiceConfig},
};

use super::HttpState;
use crate::supervise::Kind;

pub fn routes(config: &mut ServiceConfig) {
    config
        .route("/debug/panic/{kind}/{times}", web::post().to(panic))
        .route("/debug/rescan", web::post().to(rescan));
}

async fn panic(state: Data<HttpState>, path: Path<(Kind, u32)>) -> HttpResponse {
    state.core.supervisor.inject_panics(path.0, path.1);
    HttpResponse::NoContent().finish()
}

async fn rescan(state: Data<HttpState>) -> HttpResponse {
    state.core.watches.force_rescan();
    HttpResponse::NoContent().finish()
}
