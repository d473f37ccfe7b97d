//! Starts the actor system on a thread of its own, and stops it.

use std::{
    io,
    net::{SocketAddr, TcpListener},
    sync::Arc,
    time::Duration,
};

use actix_server::ServerHandle;
use socket2::{Domain, Socket, Type};
use tokio::{sync::oneshot, time::timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{App, Error, ErrorKind, announce::Announcement, checks};
#[cfg(feature = "mcp")]
use crate::protocol::mcp::Mcp;
use crate::{
    actions::Actions,
    delivery::Audience,
    http::{self, Access, Site},
    protocol::{Services, ahp, tesseron},
    resources::{
        Resources,
        store::{Location, Publisher},
    },
    roots::Roots,
    session::Sessions,
    sources::{file, journal::Journal},
    supervise::{Application, Supervisor},
    watch::Watches,
};

/// Together these keep a shutdown under three seconds, whatever peers and cleanups do.
const CLOSING_TIME: Duration = Duration::from_millis(1500);
const WORKER_STOP_TIME: Duration = Duration::from_millis(500);
const SHUTDOWN_TIME: Duration = Duration::from_millis(2500);

/// Stops the system when dropped.
pub struct Running {
    pub address: Option<SocketAddr>,
    pub parts: Parts,
    pub stopping: CancellationToken,
    stop: DropGuard,
    stopped: oneshot::Receiver<()>,
    announcement: Option<Announcement>,
}

#[derive(Clone)]
pub struct Parts {
    pub services: Arc<Services>,
    pub publisher: Arc<Publisher>,
    #[cfg(feature = "mcp")]
    mcp: Mcp,
}

struct Plan {
    app: App,
    roots: Arc<Roots>,
    store: Location,
    access: Access,
    listener: Option<TcpListener>,
    origin: String,
    application: Application,
    stopping: CancellationToken,
}

pub async fn start(mut app: App, address: Option<SocketAddr>) -> Result<Running, Error> {
    checks::options(&app)?;
    let roots = Arc::new(Roots::new(&app.roots).map_err(Error::invalid)?);
    let (store, access) = (checks::store(&app, &roots)?, checks::access(&app, &roots)?);
    let mut followers = Vec::new();
    for (name, path) in std::mem::take(&mut app.files) {
        let (resource, follower) = file::resource(name, path);
        app.resource(resource)?;
        followers.push(follower);
    }
    let cannot_listen = |address, cause| {
        Error::new(
            ErrorKind::Listen,
            format!("cannot listen on {address}: {cause}; choose another address with --listen"),
        )
    };
    let bound = address.map(|address| bind(address).map_err(|cause| cannot_listen(address, cause)));
    let (listener, address) = bound.transpose()?.unzip();
    let (announced, stopping) =
        (app.announce.then(|| (app.name.clone(), access.token.clone())), CancellationToken::new());
    let origin = address.map(|address| format!("http://{}", super::reachable(address))).unwrap_or_default();
    let application = Application(tokio::runtime::Handle::current());
    let plan = Plan {
        app,
        roots: roots.clone(),
        store,
        access,
        listener,
        origin,
        application,
        stopping: stopping.clone(),
    };

    let ((ready, is_ready), (has_stopped, stopped), stop) =
        (oneshot::channel(), oneshot::channel(), stopping.clone().drop_guard());
    let run = move || {
        actix::System::new().block_on(async {
            followers.into_iter().for_each(|follower| drop(actix::spawn(follower)));
            plan.run(ready).await;
            actix::System::current().stop();
            // Lets the system pass the stop on to the other arbiters.
            tokio::time::sleep(Duration::from_millis(1)).await;
        });
        let _ = has_stopped.send(());
    };
    std::thread::Builder::new()
        .name("tidings".into())
        .spawn(run)
        .map_err(|cause| Error::new(ErrorKind::Io, cause))?;
    let parts = is_ready.await.map_err(|_| Error::stopped())??;

    let announcement = announced.map(|(name, token)| {
        let address = address.ok_or_else(|| io::Error::other("nothing is listened on; add --listen"))?;
        Announcement::write(&name, address, token.as_deref(), &roots)
    });
    let announcement = announcement
        .transpose()
        .map_err(|cause| Error::new(ErrorKind::Io, format!("cannot announce: {cause}")))?;
    Ok(Running { address, parts, stopping, stop, stopped, announcement })
}

fn bind(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(4096)?;
    let listener = TcpListener::from(socket);
    listener.local_addr().map(|address| (listener, address))
}

impl Plan {
    async fn run(self, ready: oneshot::Sender<Result<Parts, Error>>) {
        let (sessions, server) = match self.assemble().await {
            Ok((parts, sessions, server)) => {
                let _ = ready.send(Ok(parts));
                (sessions, server)
            }
            Err(error) => return drop(ready.send(Err(error))),
        };
        sessions.stopping.cancelled().await;
        sessions.closing.tell(|| ());
        let metrics = sessions.services.supervisor.metrics();
        let all_closed = async {
            while metrics.sessions.get() + metrics.subscriptions.get() + metrics.waiting_calls.get() > 0 {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        let _ = timeout(CLOSING_TIME, all_closed).await;
        if let Some(server) = server {
            let _ = timeout(WORKER_STOP_TIME, server.stop(false)).await;
        }
    }

    async fn assemble(self) -> Result<(Parts, Arc<Sessions>, Option<ServerHandle>), Error> {
        let Self { app, roots, store, access, listener, origin, application, stopping } = self;
        let supervisor = Supervisor::default();
        let resources = Resources::start(application.clone(), supervisor.clone());
        for resource in app.resources.into_values() {
            resources.upsert(resource).await.map_err(|_| Error::stopped())?;
        }
        let actions = Actions::new(application, supervisor.clone());
        app.actions.into_values().for_each(|action| actions.upsert(action));
        let publisher = Publisher::open(store, resources.clone())
            .await
            .map_err(|cause| Error::new(ErrorKind::Store, cause))?;
        let watches = Arc::new(
            Watches::start(roots.clone(), app.polling, &supervisor).await.ok_or_else(Error::stopped)?,
        );
        let services = Arc::new(Services {
            identity: tesseron::Identity { id: app.id, name: app.name, origin },
            resumable: tesseron::Resumable::default(),
            clients: ahp::Clients::new(app.reconnect_grace),
            journal: Journal::new(
                app.journal_excludes,
                watches.clone(),
                resources.clone(),
                supervisor.clone(),
            ),
            roots,
            watches,
            resources,
            actions,
            supervisor,
        });
        let parts = Parts {
            #[cfg(feature = "mcp")]
            mcp: Mcp::new(services.clone(), actix::Arbiter::current(), stopping.clone()),
            services: services.clone(),
            publisher: Arc::new(publisher),
        };
        let sessions = Arc::new(Sessions {
            services,
            stall_timeout: app.stall_timeout,
            stopping,
            closing: Audience::default(),
        });
        let Some(listener) = listener else { return Ok((parts, sessions, None)) };
        let max_sessions = checks::fit_sessions(app.max_sessions, app.workers);
        let site = Site {
            #[cfg(feature = "mcp")]
            mcp: http::mcp::Endpoint::new(parts.mcp.clone(), max_sessions, sessions.stopping.clone()),
            sessions: sessions.clone(),
            publisher: parts.publisher.clone(),
            access,
            max_sessions,
        };
        let cannot_serve = |cause| Error::new(ErrorKind::Io, format!("cannot start the workers: {cause}"));
        let mut server = http::serve(site.into(), listener, app.workers).map_err(cannot_serve)?;
        // The first poll starts the workers, and tells if that fails.
        if let std::task::Poll::Ready(Err(cause)) = futures_util::poll!(&mut server) {
            return Err(cannot_serve(cause));
        }
        let handle = server.handle();
        actix::spawn(server);
        Ok((parts, sessions, Some(handle)))
    }
}

impl Running {
    pub async fn shutdown(self) {
        drop((self.announcement, self.stop, self.parts));
        let _ = timeout(SHUTDOWN_TIME, self.stopped).await;
    }

    #[cfg(feature = "mcp")]
    pub async fn serve_mcp_on_stdio(&self) -> Result<(), Error> {
        self.parts
            .mcp
            .serve_stdio()
            .await
            .map_err(|cause| Error::new(ErrorKind::Io, format!("MCP on stdio failed: {cause}")))
    }
}
