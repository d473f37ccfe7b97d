//! The table of routes.

use actix_web::{
    FromRequest, Handler, Resource, Responder, ResponseError,
    http::StatusCode,
    web::{self, ServiceConfig},
};

use super::{Refusal, changes, events, files, inspection, operations, resources, ui};

fn at(path: &str) -> Resource {
    let other_method = async || {
        Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "this route has no such method").error_response()
    };
    web::resource(path).default_service(web::to(other_method))
}

fn get<F: Handler<A, Output: Responder>, A: FromRequest + 'static>(path: &str, handler: F) -> Resource {
    at(path).get(handler.clone()).head(handler)
}

pub fn routes(config: &mut ServiceConfig) {
    #[cfg(feature = "news")]
    config
        .service(at("/hooks").post(super::hooks::post))
        .service(at("/hooks/confirm").post(super::hooks::confirm))
        .service(at("/news").post(super::news::post))
        .service(at("/news/{reader:.+}").delete(super::news::delete));
    let not_upgraded = async || {
        Refusal::new(StatusCode::UPGRADE_REQUIRED, "this is the WebSocket endpoint").error_response()
    };
    config
        .service(get("/", not_upgraded))
        .service(get("/apps", not_upgraded))
        .service(get("/healthz", operations::health))
        .service(get("/readyz", operations::readiness))
        .service(get("/metrics", operations::metrics))
        .service(get("/status", inspection::status))
        .service(get("/explain", inspection::explain))
        .service(get("/ui", ui::page))
        .service(at("/ui/tickets").post(ui::new_ticket))
        .service(at("/ui/passes").post(ui::redeem))
        .service(get("/ui/{file:.*}", ui::file))
        .service(get("/changes", changes::get))
        .service(at("/events").get(events::get))
        .service(get("/files/{path:.*}", files::get).put(files::put).delete(files::delete))
        .service(get("/resources", resources::list))
        .service(
            get("/resources/{name:.+}", resources::get)
                .put(resources::put)
                .post(resources::post)
                .delete(resources::delete),
        );
    #[cfg(all(feature = "fault-injection", debug_assertions))]
    super::faults::routes(config);
}
