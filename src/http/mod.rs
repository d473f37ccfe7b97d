//! The HTTP server: routes, and the access rules in front of all of them.

mod access;
mod changes;
#[cfg(all(feature = "fault-injection", debug_assertions))]
mod faults;
mod lines;
#[cfg(feature = "mcp")]
pub mod mcp;
mod operations;
mod refusal;
mod resources;
mod site;
mod upgrade;

use std::{io, net::TcpListener, sync::Arc, time::Duration};

pub use access::Access;
use actix_http::HttpService;
use actix_server::Server;
use actix_service::{IntoServiceFactory, ServiceFactoryExt, fn_service, map_config};
use actix_web::{
    App, FromRequest, Handler, HttpMessage, HttpResponse, Resource, Responder, ResponseError,
    body::BoxBody,
    dev::{AppConfig, ServiceRequest, ServiceResponse},
    http::{
        Method, StatusCode,
        header::{self, HeaderValue},
    },
    middleware::{Next, from_fn},
    web::{self, Data, ServiceConfig},
};

use self::{access::Need, refusal::Refusal};
pub use site::Site;

/// Enough for file reads to overlap, few enough to bound what they hold in memory.
const BLOCKING_THREADS_A_WORKER: usize = 4;

/// Put together from actix-web's parts, because its `HttpServer` cannot hand a socket over.
pub fn serve(site: Arc<Site>, listener: TcpListener, workers: usize) -> io::Result<Server> {
    let factory = move || {
        let app = App::new().app_data(Data::from(site.clone())).wrap(from_fn(guard)).configure(routes);
        #[cfg(feature = "mcp")]
        let app = app.service(site.mcp.service());
        let app = app.default_service(web::to(async || {
            Refusal::new(StatusCode::NOT_FOUND, "no such route").error_response()
        }));
        let site = site.clone();
        let upgrade =
            fn_service(move |(request, connection)| upgrade::upgrade(site.clone(), request, connection));
        HttpService::build()
            .keep_alive(Duration::from_secs(75))
            .client_disconnect_timeout(Duration::from_secs(2))
            .tcp_nodelay(true)
            // So that a client which goes away takes its waiting call along.
            .h1_allow_half_closed(false)
            .upgrade(upgrade.map_err(actix_web::Error::from))
            .h1(map_config(app.into_factory().map_err(|error| error.error_response()), |()| {
                AppConfig::default()
            }))
            .tcp()
    };
    let builder = Server::build()
        .disable_signals()
        .workers(workers)
        .worker_max_blocking_threads(BLOCKING_THREADS_A_WORKER);
    Ok(builder.listen("tidings", listener, factory)?.run())
}

fn routes(config: &mut ServiceConfig) {
    fn get<F: Handler<A, Output: Responder>, A: FromRequest + 'static>(path: &str, handler: F) -> Resource {
        let other_method = async || {
            Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "this route has no such method").error_response()
        };
        web::resource(path).get(handler.clone()).head(handler).default_service(web::to(other_method))
    }
    let not_upgraded = async || {
        Refusal::new(StatusCode::UPGRADE_REQUIRED, "this is the WebSocket endpoint").error_response()
    };
    config
        .service(get("/", not_upgraded))
        .service(get("/healthz", operations::health))
        .service(get("/readyz", operations::readiness))
        .service(get("/metrics", operations::metrics))
        .service(get("/changes", changes::get))
        .service(get("/resources", resources::list))
        .service(
            get("/resources/{name:.+}", resources::get)
                .put(resources::put)
                .post(resources::post)
                .delete(resources::delete),
        );
    #[cfg(all(feature = "fault-injection", debug_assertions))]
    faults::routes(config);
}

/// Whatever is not known to be harmless needs the publisher's token.
fn need(request: &ServiceRequest) -> Need {
    match (request.method(), request.path()) {
        (&Method::OPTIONS, _) | (_, "/healthz" | "/readyz") => Need::Nothing,
        (&Method::GET | &Method::HEAD, _) | (_, "/mcp" | "/mcp/") => Need::Read,
        _ => Need::Publish,
    }
}

async fn guard(
    site: Data<Site>,
    request: ServiceRequest,
    next: Next<BoxBody>,
) -> actix_web::Result<ServiceResponse> {
    let is_admitted_origin = |_: &HeaderValue| site.access.check(request.head(), Need::Nothing).is_ok();
    let origin = request.headers().get(header::ORIGIN).cloned().filter(is_admitted_origin);
    let asked_headers = request.headers().get(header::ACCESS_CONTROL_REQUEST_HEADERS).cloned();
    let mut response = match site.access.check(request.head(), need(&request)) {
        Err(refusal) => request.into_response(refusal.error_response()),
        Ok(_) if request.method() == Method::OPTIONS => request.into_response(HttpResponse::NoContent()),
        Ok(principal) => {
            request.extensions_mut().insert(principal);
            next.call(request).await?
        }
    };
    let headers = response.headers_mut();
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    if let Some(origin) = origin {
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        headers
            .insert(header::ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static("GET, PUT, POST, DELETE"));
        headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("mcp-session-id"));
        headers.insert(header::VARY, HeaderValue::from_static("origin"));
        asked_headers.map(|asked| headers.insert(header::ACCESS_CONTROL_ALLOW_HEADERS, asked));
    }
    Ok(response)
}
