//! Starts the actor system on a thread of its own, and stops it.

use std::{
    io,
    net::{SocketAddr, TcpListener},
    sync::Arc,
    time::Duration,
};

use actix::{Arbiter, ArbiterHandle};
use actix_server::ServerHandle;
use parking_lot::Mutex;
use socket2::{Domain, Socket, Type};
use tokio::{sync::oneshot, time::timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    Error, ErrorKind,
    announce::{Announcement, reachable},
    checks,
    options::Options,
};
#[cfg(feature = "mcp")]
use crate::protocol::mcp::Mcp;
use crate::{
    actions::Actions,
    apps::{Apps, Target, keep_attached},
    delivery::{Audience, ReplyBudget},
    http::{self, Access, Site},
    protocol::{Services, ahp, tesseron},
    report::Broadcast,
    resources::{
        Resources,
        store::{Publisher, StoreOptions},
    },
    roots::Roots,
    session::Sessions,
    sources::{file, journal::Journal},
    supervise::{Application, Kind, Supervisor},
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
    stopped: CancellationToken,
    announcement: Mutex<Option<Announcement>>,
    _stop: DropGuard,
}

#[derive(Clone)]
pub struct Parts {
    pub services: Arc<Services>,
    pub publisher: Arc<Publisher>,
    pub connections: Arc<http::Connections>,
    pub core: ArbiterHandle,
    #[cfg(feature = "mcp")]
    mcp: Mcp,
}

struct Plan {
    options: Options,
    roots: Arc<Roots>,
    store: StoreOptions,
    access: Access,
    listener: Option<TcpListener>,
    origin: String,
    followers: Vec<file::Follower>,
    targets: Vec<Target>,
    application: Application,
    stopping: CancellationToken,
}

pub async fn start(mut options: Options, address: Option<SocketAddr>) -> Result<Running, Error> {
    checks::options(&options)?;
    let roots =
        Arc::new(Roots::new(&options.roots).map_err(|cause| Error::invalid(&cause).caused_by(cause))?);
    let (store, access) = (checks::store(&options, &roots)?, checks::access(&options, &roots)?);
    let targets = options
        .attached
        .iter()
        .map(|app| Target::parse(app).map_err(Error::invalid))
        .collect::<Result<_, _>>()?;
    let mut followers = Vec::new();
    for (name, path) in std::mem::take(&mut options.files) {
        let (resource, follower) = file::resource(name, path);
        checks::add_resource(&mut options, resource)?;
        followers.push(follower);
    }
    let cannot_listen = |address, cause: io::Error| {
        Error::new(
            ErrorKind::Listen,
            format!("cannot listen on {address}: {cause}; choose another address with --listen"),
        )
        .caused_by(cause)
    };
    let bound = address.map(|address| bind(address).map_err(|cause| cannot_listen(address, cause)));
    let (listener, address) = bound.transpose()?.unzip();
    let (announced, stopping) = (
        options.announce.then(|| (options.name.clone(), access.tokens.agents.clone())),
        CancellationToken::new(),
    );
    let origin = address.map(|address| format!("http://{}", reachable(address))).unwrap_or_default();
    let application = Application(tokio::runtime::Handle::current());
    let plan = Plan {
        options,
        roots: roots.clone(),
        store,
        access,
        listener,
        origin,
        followers,
        targets,
        application,
        stopping: stopping.clone(),
    };

    let ((ready, is_ready), stopped, _stop) =
        (oneshot::channel(), CancellationToken::new(), stopping.clone().drop_guard());
    let has_stopped = stopped.clone().drop_guard();
    let run = move || {
        actix::System::new().block_on(async {
            plan.run(ready).await;
            actix::System::current().stop();
            // Lets the system pass the stop on to the other arbiters.
            tokio::time::sleep(Duration::from_millis(1)).await;
        });
        drop(has_stopped);
    };
    std::thread::Builder::new()
        .name("tidings".into())
        .spawn(run)
        .map_err(|cause| Error::io("cannot start a thread", cause))?;
    let parts = is_ready.await.map_err(|_| Error::stopped())??;

    let announcement = announced.map(|(name, token)| {
        let address = address.ok_or_else(|| io::Error::other("nothing is listened on; add --listen"))?;
        Announcement::write(&name, address, token.as_deref(), &roots)
    });
    let announcement = announcement.transpose().map_err(|cause| Error::io("cannot announce", cause))?;
    Ok(Running { address, parts, stopping, stopped, announcement: announcement.into(), _stop })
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
        sessions.services.sessions.tell(|| Broadcast::Shutdown);
        let _ = timeout(CLOSING_TIME, sessions.services.supervisor.drained()).await;
        if let Some(server) = server {
            let _ = timeout(WORKER_STOP_TIME, server.stop(false)).await;
        }
    }

    async fn assemble(self) -> Result<(Parts, Arc<Sessions>, Option<ServerHandle>), Error> {
        let Self {
            options,
            roots,
            store,
            access,
            listener,
            origin,
            followers,
            targets,
            application,
            stopping,
        } = self;
        let supervisor = Supervisor::default();
        #[cfg(feature = "news")]
        let data = store.location.folder();
        let resources = Resources::start(application.clone(), supervisor.clone());
        for resource in options.resources.into_values() {
            resources.upsert(resource).await.map_err(|_| Error::stopped())?;
        }
        let files = file::FileResources::start(followers, &supervisor);
        let actions = Actions::new(application, supervisor.clone());
        options.actions.into_values().for_each(|action| actions.upsert(action));
        let publisher = Publisher::open(store, resources.clone(), &supervisor)
            .await
            .map_err(|cause| Error::new(ErrorKind::Store, &cause).caused_by(cause))?;
        let watches = Arc::new(
            Watches::start(roots.clone(), options.polling, &supervisor).await.ok_or_else(Error::stopped)?,
        );
        let apps = Arc::new(Apps {
            resources: resources.clone(),
            actions: actions.clone(),
            live: Mutex::default(),
            awaited: Mutex::default(),
            own_identity: (options.id.clone(), origin.clone()),
            is_valid_id: tesseron::is_valid_app_id,
            stall_timeout: options.stall_timeout,
            stopping: stopping.clone(),
            supervisor: supervisor.clone(),
        });
        if !targets.is_empty() {
            let apps = apps.clone();
            Arbiter::new()
                .spawn_fn(move || targets.into_iter().for_each(|target| keep_attached(apps.clone(), target)));
        }
        let services = Arc::new(Services {
            #[cfg(feature = "news")]
            news: crate::news::NewsService::new(
                crate::news::Sources {
                    watches: watches.clone(),
                    resources: resources.clone(),
                    files: files.clone(),
                    data,
                },
                stopping.clone(),
                supervisor.clone(),
            ),
            tesseron: tesseron::Shared::new(
                tesseron::Identity { id: options.id, name: options.name, origin },
                resources.clone(),
                actions.clone(),
            ),
            journal: Journal::new(
                options.journal_excludes,
                watches.clone(),
                resources.clone(),
                files,
                supervisor.clone(),
            ),
            ahp: Arc::new(ahp::Shared {
                clients: ahp::KnownClients::new(options.reconnect_grace, supervisor.clone()),
                files: crate::files::Files::new(roots.clone(), options.is_writable, options.max_upload),
                roots,
                watches,
                supervisor: supervisor.clone(),
            }),
            resources,
            actions,
            sessions: Audience::default(),
            supervisor,
        });
        let (max_sessions, max_connections) = match listener {
            Some(_) => checks::fit_sessions(options.max_sessions, options.workers),
            None => (0, 0),
        };
        let parts = Parts {
            connections: http::Connections::new(max_connections, services.supervisor.clone()),
            #[cfg(feature = "mcp")]
            mcp: Mcp::new(services.clone(), Arbiter::new().handle(), stopping.clone()),
            core: Arbiter::current(),
            services: services.clone(),
            publisher: Arc::new(publisher),
        };
        let sessions = Arc::new(Sessions {
            services,
            stall_timeout: options.stall_timeout,
            reply_budget: ReplyBudget::new(options.max_unsent),
            stopping,
        });
        let Some(listener) = listener else { return Ok((parts, sessions, None)) };
        let site = Site {
            #[cfg(feature = "mcp")]
            mcp: http::mcp::Endpoint::new(parts.mcp.clone(), max_sessions, &sessions),
            sessions: sessions.clone(),
            publisher: parts.publisher.clone(),
            passes: http::Passes::new(&access.tokens),
            access,
            apps,
            connections: parts.connections.clone(),
            max_sessions,
        };
        let cannot_serve = |cause| Error::io("cannot start the workers", cause);
        let mut server = http::serve(site.into(), listener, options.workers).map_err(cannot_serve)?;
        // The first poll starts the workers, and tells if that fails.
        if let std::task::Poll::Ready(Err(cause)) = futures_util::poll!(&mut server) {
            return Err(cannot_serve(cause));
        }
        let handle = server.handle();
        parts.services.supervisor.spawn(Kind::Task, async { drop(server.await) });
        Ok((parts, sessions, Some(handle)))
    }
}

impl Running {
    pub async fn shutdown(&self) {
        *self.announcement.lock() = None;
        self.stopping.cancel();
        let _ = timeout(SHUTDOWN_TIME, self.stopped.cancelled()).await;
    }

    #[cfg(feature = "mcp")]
    pub async fn serve_mcp_on_stdio(&self) -> Result<(), Error> {
        self.parts.mcp.serve_stdio().await.map_err(|cause| Error::io("MCP on stdio failed", cause))
    }
}
