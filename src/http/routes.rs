//! The table of routes.

use actix_web::{
    FromRequest, Handler, Responder, ResponseError, Route,
    http::{
        Method, StatusCode,
        header::{self, HeaderValue},
    },
    web::{self, ServiceConfig},
};

use super::{HttpError, changes, events, files, inspection, openapi, operations, resources, ui};

/// One path, with the methods that it has.
struct Routes {
    path: &'static str,
    methods: Vec<(Method, Route)>,
}

fn at(path: &'static str) -> Routes {
    Routes { path, methods: Vec::new() }
}

impl Routes {
    fn on<F: Handler<A, Output: Responder>, A: FromRequest + 'static>(
        mut self,
        method: Method,
        handler: F,
    ) -> Self {
        self.methods.push((method.clone(), web::method(method).to(handler)));
        self
    }

    /// With `HEAD`.
    fn get<F: Handler<A, Output: Responder>, A: FromRequest + 'static>(self, handler: F) -> Self {
        self.on(Method::GET, handler.clone()).on(Method::HEAD, handler)
    }
}

async fn not_upgraded() -> impl Responder {
    let mut response =
        HttpError::new(StatusCode::UPGRADE_REQUIRED, "this is the WebSocket endpoint").error_response();
    response.headers_mut().insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    response
}

fn table() -> Vec<Routes> {
    vec![
        at("/").get(not_upgraded),
        at("/apps").get(not_upgraded),
        at("/healthz").get(operations::health),
        at("/readyz").get(operations::readiness),
        at("/metrics").get(operations::metrics),
        at("/openapi.json").get(openapi::get),
        at("/status").get(inspection::status),
        at("/explain").get(inspection::explain),
        #[cfg(feature = "news")]
        at("/explain/news").get(inspection::explain_news),
        at("/ui").get(ui::page),
        at("/ui/tickets").on(Method::POST, ui::new_ticket),
        at("/ui/passes").on(Method::POST, ui::redeem),
        at("/ui/{file:.*}").get(ui::file),
        at("/changes").get(changes::get),
        at("/events").on(Method::GET, events::get),
        at("/files/{path:.*}").get(files::get).on(Method::PUT, files::put).on(Method::DELETE, files::delete),
        at("/resources").get(resources::list),
        at("/resources/{name:.+}")
            .get(resources::get)
            .on(Method::PUT, resources::put)
            .on(Method::POST, resources::post)
            .on(Method::DELETE, resources::delete),
        #[cfg(feature = "news")]
        at("/history").get(super::history::list),
        #[cfg(feature = "news")]
        at("/history/turns").get(super::history::turns),
        #[cfg(feature = "news")]
        at("/history/turns/{id}").get(super::history::turn_diff),
        #[cfg(feature = "news")]
        at("/history/{id}").get(super::history::get),
        #[cfg(feature = "news")]
        at("/hooks").on(Method::POST, super::hooks::post),
        #[cfg(feature = "news")]
        at("/hooks/compare").on(Method::POST, super::hooks::compare),
        #[cfg(feature = "news")]
        at("/hooks/confirm").on(Method::POST, super::hooks::confirm),
        #[cfg(feature = "news")]
        at("/news").on(Method::POST, super::news::post),
        #[cfg(feature = "news")]
        at("/news/{reader:.+}").on(Method::DELETE, super::news::delete),
        #[cfg(feature = "news")]
        at("/results/{name:.+}").get(super::results::wait),
        #[cfg(feature = "news")]
        at("/runs/{name:.+}")
            .on(Method::POST, super::results::begin)
            .on(Method::PATCH, super::results::heartbeat)
            .on(Method::PUT, super::results::end),
    ]
}

pub fn routes(config: &mut ServiceConfig) {
    for Routes { path, methods } in table() {
        let allowed = Vec::from_iter(methods.iter().map(|(method, _)| method.clone()));
        let other_method = move || {
            let refusal = HttpError::new(StatusCode::METHOD_NOT_ALLOWED, "this route has no such method");
            std::future::ready(
                refusal.error_response().customize().insert_header(header::Allow(allowed.clone())),
            )
        };
        let mut resource = web::resource(path).default_service(web::to(other_method));
        for (_, route) in methods {
            resource = resource.route(route);
        }
        config.service(resource);
    }
    #[cfg(all(feature = "fault-injection", debug_assertions))]
    super::faults::routes(config);
}
