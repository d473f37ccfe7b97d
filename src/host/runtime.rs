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
use tokio::{
    sync::{Notify, oneshot},
    time::timeout,
};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    Error, ErrorKind,
    announce::{Announcement, reachable},
    checks,
    options::Options,
    secrets::Secrets,
};
#[cfg(feature = "mcp")]
use crate::protocol::mcp::Mcp;
use crate::{
    access::{Keyring, Shares},
    actions::Actions,
    apps::{AppAddress, Apps, keep_attached},
    common::{
        listeners::Listeners,
        report::{Broadcast, Timestamp},
    },
    core::Core,
    files::Files,
    http::{self, Access, HttpState},
    journal::Journal,
    protocol::{ProtocolState, ahp::KnownClients, tesseron::TesseronState},
    resources::{
        Resources,
        file::{self, FileResources},
        store::{Publisher, StoreOptions},
    },
    roots::Roots,
    session::{ReplyBudget, SessionSettings},
    supervise::{Application, Kind, Supervisor},
    watch::Watches,
    wire::tesseron::OwnIdentity,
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
    pub core: Arc<Core>,
    pub clients: KnownClients,
    pub connections: Arc<http::Connections>,
    pub reload_keys: Arc<Notify>,
    /// The core's thread.
    pub arbiter: ArbiterHandle,
    #[cfg(feature = "mcp")]
    mcp: Mcp,
}

struct Plan {
    options: Options,
    roots: Arc<Roots>,
    store: StoreOptions,
    access: Access,
    secrets: Secrets,
    listener: Option<TcpListener>,
    origin: String,
    followers: Vec<file::FollowedFile>,
    apps: Vec<AppAddress>,
    application: Application,
    stopping: CancellationToken,
}

pub async fn start(mut options: Options, address: Option<SocketAddr>) -> Result<Running, Error> {
    checks::options(&options)?;
    let roots =
        Arc::new(Roots::new(&options.roots).map_err(|cause| Error::invalid(&cause).caused_by(cause))?);
    let store = checks::store(&options, &roots)?;
    let secrets = Secrets::open(&options, &roots)?;
    let granted_in = roots.clone();
    let keyring = Keyring::new(secrets.tokens()?, Box::new(move |path| granted_in.places_of(path)));
    let access = Access { keyring, origins: checks::origins(&options)? };
    let apps = options
        .attached
        .iter()
        .map(|app| AppAddress::parse(app).map_err(Error::invalid))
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
    let announced = options.announce.then(|| (options.name.clone(), access.keyring.tokens().agents.clone()));
    let stopping = CancellationToken::new();
    let origin = address.map(|address| format!("http://{}", reachable(address))).unwrap_or_default();
    let application = Application(tokio::runtime::Handle::current());
    let plan = Plan {
        options,
        roots: roots.clone(),
        store,
        access,
        secrets,
        listener,
        origin,
        followers,
        apps,
        application,
        stopping: stopping.clone(),
    };

    let (ready, is_ready) = oneshot::channel();
    let stopped = CancellationToken::new();
    let _stop = stopping.clone().drop_guard();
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
        let stopping = self.stopping.clone();
        let (parts, server) = match self.assemble().await {
            Ok(started) => started,
            Err(error) => {
                let _ = ready.send(Err(error));
                return;
            }
        };
        let core = parts.core.clone();
        let _ = ready.send(Ok(parts));
        stopping.cancelled().await;
        core.sessions.tell(|| Broadcast::Shutdown);
        let _ = timeout(CLOSING_TIME, core.supervisor.drained()).await;
        if let Some(server) = server {
            let _ = timeout(WORKER_STOP_TIME, server.stop(false)).await;
        }
    }

    async fn start_core(&mut self, shares: Arc<Shares>) -> Result<Arc<Core>, Error> {
        let supervisor = Supervisor::default();
        let resources = Resources::start(self.application.clone(), supervisor.clone());
        for (_, resource) in self.options.resources.drain(..) {
            resources.upsert(resource).await.map_err(|_| Error::stopped())?;
        }
        let file_resources = FileResources::start(std::mem::take(&mut self.followers), &supervisor);
        let actions = Actions::new(self.application.clone(), supervisor.clone());
        for (_, action) in self.options.actions.drain(..) {
            actions.upsert(action);
        }
        #[cfg(feature = "news")]
        if let Some(folder) = self.store.location.folder().filter(|_| self.options.project.is_some()) {
            crate::resources::store::put_aside_if_damaged(&folder);
        }
        let publisher = Publisher::open(self.store.clone(), resources.clone(), shares.clone(), &supervisor)
            .await
            .map_err(|cause| Error::new(ErrorKind::Store, &cause).caused_by(cause))?;
        #[cfg(feature = "news")]
        let may_roots_move = self.options.project.is_none();
        #[cfg(not(feature = "news"))]
        let may_roots_move = true;
        let watches =
            Watches::start(self.roots.clone(), self.options.polling, may_roots_move, &supervisor).await;
        let watches = Arc::new(watches.ok_or_else(Error::stopped)?);
        #[cfg(feature = "news")]
        let hooks = match (self.options.project.take(), self.roots.outermost()) {
            (Some(setup), [_]) => {
                let starting = crate::project::hooks::Hooks::start(
                    setup,
                    self.roots.clone(),
                    self.stopping.clone(),
                    &supervisor,
                );
                Some(starting.await.ok_or_else(Error::stopped)?)
            }
            _ => None,
        };
        #[cfg(feature = "news")]
        let news = crate::news::NewsService::new(
            crate::news::Sources {
                watches: watches.clone(),
                resources: resources.clone(),
                files: file_resources.clone(),
                data: self.store.location.folder(),
                max_share: shares.percent,
                history: hooks.as_ref().map(|hooks| hooks.work.notices()),
            },
            self.stopping.clone(),
            supervisor.clone(),
        );
        let publisher = Arc::new(publisher);
        let excludes = self.options.journal_excludes.clone();
        let core = Core {
            #[cfg(feature = "news")]
            results: crate::results::Results::start(
                news.clone(),
                publisher.clone(),
                resources.clone(),
                self.roots.clone(),
                shares.percent,
                supervisor.clone(),
            ),
            keyring: self.access.keyring.clone(),
            shares,
            roots: self.roots.clone(),
            files: Files::new(self.roots.clone(), self.options.is_writable, self.options.max_upload),
            journal: Journal::new(
                excludes,
                watches.clone(),
                resources.clone(),
                file_resources,
                supervisor.clone(),
            ),
            watches,
            resources,
            publisher,
            actions,
            #[cfg(feature = "news")]
            hooks,
            #[cfg(feature = "news")]
            news,
            sessions: Listeners::default(),
            started: Timestamp::now(),
            supervisor,
        };
        Ok(Arc::new(core))
    }

    async fn assemble(mut self) -> Result<(Parts, Option<ServerHandle>), Error> {
        let (max_sessions, max_connections) = match self.listener {
            Some(_) => checks::fit_sessions(self.options.max_sessions, self.options.workers),
            None => (0, 0),
        };
        let shares =
            Shares::new(self.options.max_share, max_sessions, max_connections, self.options.max_stored);
        let core = self.start_core(shares).await?;
        let Self { options, access, secrets, listener, origin, apps: addresses, stopping, .. } = self;
        let reload_keys = Arc::new(Notify::new());
        let reloading = (secrets, core.keyring.clone(), reload_keys.clone());
        core.supervisor.keep_running(Kind::Task, reloading, async |(secrets, keyring, asked)| {
            secrets.keep_current(keyring, asked).await;
        });
        let identity = OwnIdentity { id: options.id, name: options.name, origin };
        let sessions = SessionSettings {
            stall_timeout: options.stall_timeout,
            reply_budget: ReplyBudget::new(options.max_unsent),
            stopping: stopping.clone(),
            supervisor: core.supervisor.clone(),
        };
        let apps = Arc::new(Apps::new(core.clone(), identity.clone(), sessions.clone()));
        #[cfg(feature = "nats")]
        if let Some(nats) = core.publisher.nats.clone() {
            crate::replicas::join(nats, &apps)
                .await
                .map_err(|cause| Error::new(ErrorKind::Store, &cause).caused_by(cause))?;
        }
        if !addresses.is_empty() {
            let apps = apps.clone();
            Arbiter::new().spawn_fn(move || {
                for address in addresses {
                    keep_attached(apps.clone(), address);
                }
            });
        }
        let parts = Parts {
            reload_keys,
            core: core.clone(),
            clients: KnownClients::new(options.reconnect_grace, core.supervisor.clone()),
            connections: http::Connections::new(max_connections, core.supervisor.clone()),
            arbiter: Arbiter::current(),
            #[cfg(feature = "mcp")]
            mcp: Mcp::new(core.clone(), identity.clone(), Arbiter::new().handle(), stopping.clone()),
        };
        let Some(listener) = listener else { return Ok((parts, None)) };
        checks::warn_if_capped(options.max_sessions, max_sessions);
        let protocols = ProtocolState {
            core: core.clone(),
            tesseron: TesseronState::new(identity, core.clone()),
            clients: parts.clients.clone(),
            stopping,
        };
        let state = HttpState {
            #[cfg(feature = "mcp")]
            mcp: http::mcp::Endpoint::new(parts.mcp.clone(), max_sessions, &sessions),
            core: core.clone(),
            protocols: Arc::new(protocols),
            sessions,
            passes: http::Passes::new(core.keyring.clone()),
            access,
            apps,
            connections: parts.connections.clone(),
            max_sessions,
        };
        let cannot_serve = |cause| Error::io("cannot start the workers", cause);
        let mut server = http::serve(state.into(), listener, options.workers).map_err(cannot_serve)?;
        // The first poll starts the workers, and tells if that fails.
        if let std::task::Poll::Ready(Err(cause)) = futures_util::poll!(&mut server) {
            return Err(cannot_serve(cause));
        }
        let handle = server.handle();
        core.supervisor.spawn(Kind::Task, async {
            let _ = server.await;
        });
        Ok((parts, Some(handle)))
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
