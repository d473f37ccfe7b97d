//! The HTTP server, put together from actix-web's parts because its `HttpServer` cannot hand a socket over.

use std::{io, net::TcpListener, sync::Arc, time::Duration};

use actix_http::{HttpService, error::DispatchError};
use actix_server::Server;
use actix_service::{IntoServiceFactory, ServiceFactoryExt, fn_service, map_config};
use actix_web::{
    App, ResponseError,
    dev::AppConfig,
    http::StatusCode,
    middleware::from_fn,
    web::{self, Data},
};
use tokio::net::TcpStream;

use super::{
    HttpError, HttpState, connections::SPARE_CONNECTIONS, guard::guard, routes::routes, socket::Socket,
    upgrade,
};

/// Enough for file reads to overlap, few enough to bound what they hold in memory.
const BLOCKING_THREADS_PER_WORKER: usize = 4;

pub fn serve(state: Arc<HttpState>, listener: TcpListener, workers: usize) -> io::Result<Server> {
    // Connections are accepted on another thread, and are counted only once a worker has them.
    let connections_a_worker =
        (state.connections.limit + SPARE_CONNECTIONS).div_ceil(workers) + SPARE_CONNECTIONS / 2;
    let factory = move || {
        let app = App::new().app_data(Data::from(state.clone())).wrap(from_fn(guard)).configure(routes);
        #[cfg(feature = "mcp")]
        let app = app.service(state.mcp.service());
        let app = app.default_service(web::to(async || {
            HttpError::new(StatusCode::NOT_FOUND, "no such route").error_response()
        }));
        let for_sockets = state.clone();
        let state = state.clone();
        let accept = fn_service(move |stream: TcpStream| {
            let peer = stream.peer_addr().ok();
            std::future::ready(
                Socket::accept(stream, &for_sockets).map(|socket| (socket, peer)).map_err(DispatchError::Io),
            )
        });
        let upgrade =
            fn_service(move |(request, connection)| upgrade::upgrade(state.clone(), request, connection));
        let http = HttpService::build()
            .keep_alive(Duration::from_secs(75))
            .client_disconnect_timeout(Duration::from_secs(2))
            .on_connect_ext(|socket: &Socket, data| drop(data.insert(socket.connection.clone())))
            // So that a client which goes away takes its waiting call along.
            .h1_allow_half_closed(false)
            .upgrade(upgrade.map_err(actix_web::Error::from))
            .h1(map_config(app.into_factory().map_err(|error| error.error_response()), |()| {
                AppConfig::default()
            }));
        accept.and_then(http)
    };
    let builder = Server::build()
        .disable_signals()
        .workers(workers)
        .max_concurrent_connections(connections_a_worker)
        .worker_max_blocking_threads(BLOCKING_THREADS_PER_WORKER);
    Ok(builder.listen("tidings", listener, factory)?.run())
}
