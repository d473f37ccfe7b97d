//! What `rmcp` calls for each request.

use std::{
    collections::VecDeque,
    sync::{Arc, OnceLock},
    time::Instant,
};

use actix::ArbiterHandle;
use parking_lot::Mutex;
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::*,
    service::{RequestContext, SubscriptionContext},
};
use tokio::sync::Semaphore;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    arguments::{Arguments, Wrapped},
    follower::{Follower, Notice},
    invoke,
    presence::Presence,
    publish_resource,
    remembered::Remembered,
    tool_list, tools,
    uris::{name_in, uri_of},
    wait_for_result, what_changed,
};
use crate::{
    access::{Held, Principal},
    common::{
        failure::{ActionError, code},
        limits::SESSION_INVOCATIONS,
        metrics::{Counted, Slots, TakenSlot},
    },
    core::Core,
    protocol::actions::too_many_invocations,
    resources::{Consistency, not_subscribable},
    supervise::{Kind, Supervisor},
    wire::tesseron::OwnIdentity,
};

/// A script closes stdin right after its last request, and still wants the answer.
const LAST_CALL: std::time::Duration = std::time::Duration::from_secs(1);

pub const SESSION_HEADER: &str = "mcp-session-id";

fn session_id(context: &RequestContext<RoleServer>) -> Option<&str> {
    context.extensions.get::<http::request::Parts>()?.headers.get(SESSION_HEADER)?.to_str().ok()
}

impl From<ActionError> for ErrorData {
    fn from(ActionError { code, message, data }: ActionError) -> Self {
        let code = match code {
            code::UNKNOWN_NAME => ErrorCode::RESOURCE_NOT_FOUND,
            // Tesseron's number for a timeout is MCP's for a missing resource.
            code::TIMEOUT => ErrorCode::INTERNAL_ERROR,
            other => ErrorCode(other),
        };
        Self::new(code, message, data.map(|data| *data))
    }
}

/// What all of a host's MCP clients share.
#[derive(Clone)]
pub struct Mcp {
    pub(super) core: Arc<Core>,
    identity: Arc<OwnIdentity>,
    /// Sessions, and requests in flight that have none.
    pub sessions: Slots,
    /// Where their subscriptions run, and so the application's cleanups, which may be slow.
    arbiter: ArbiterHandle,
    suspended: invoke::Suspended,
    pub remembered: Arc<Remembered>,
    pub(super) stopping: CancellationToken,
}

impl Mcp {
    pub fn new(
        core: Arc<Core>,
        identity: OwnIdentity,
        arbiter: ArbiterHandle,
        stopping: CancellationToken,
    ) -> Self {
        Self {
            core,
            identity: Arc::new(identity),
            sessions: Slots::default(),
            arbiter,
            suspended: Default::default(),
            remembered: Arc::default(),
            stopping,
        }
    }

    pub fn supervisor(&self) -> &Supervisor {
        &self.core.supervisor
    }

    /// `None` if there are `limit` already. Over HTTP, each request brings its own principal instead.
    pub fn handler(&self, principal: Principal, limit: usize) -> Option<Handler> {
        Some(Handler {
            _slot: self.sessions.take_below(limit)?,
            principal,
            presence: Presence::new(&self.core),
            own_reader: None,
            mcp: self.clone(),
            session: OnceLock::new(),
            share: OnceLock::new(),
            listens_asked: Mutex::default(),
            invocations: Semaphore::new(SESSION_INVOCATIONS),
            _counted: Counted::new(&self.core.supervisor.metrics().mcp_sessions),
        })
    }
}

/// Serves one session, or one request of a client that has none.
pub struct Handler {
    mcp: Mcp,
    presence: Presence,
    principal: Principal,
    /// On stdio, the reader of `what_changed` unless a call names another.
    pub(super) own_reader: Option<String>,
    session: OnceLock<(Arc<Follower>, AbortOnDropHandle<()>)>,
    /// A session's place in its subject's share. A request that has no session counts as a call.
    share: OnceLock<Held>,
    /// `rmcp` acknowledges a listen before it runs. These tell what happened in between.
    listens_asked: Mutex<VecDeque<Instant>>,
    invocations: Semaphore,
    _slot: TakenSlot,
    _counted: Counted,
}

impl Handler {
    fn principal(&self, context: &RequestContext<RoleServer>) -> Principal {
        invoke::attached(context).unwrap_or(&self.principal).clone()
    }

    fn hear(&self, context: &RequestContext<RoleServer>, method: &str, target: Option<&str>) {
        self.presence.hear(context, &self.principal(context), method, target);
    }

    fn follower(&self, principal: Principal) -> Arc<Follower> {
        let follower = Arc::new(Follower::new(self.mcp.core.clone(), principal, self.mcp.arbiter.clone()));
        self.presence.add(&follower);
        follower
    }

    fn session(&self, context: &RequestContext<RoleServer>) -> &Follower {
        let start = || {
            let follower = self.follower(self.principal(context));
            let notices = follower.clone();
            let peer = context.peer.clone();
            let notify = async move {
                loop {
                    for notice in notices.next().await {
                        let _ = match notice {
                            Notice::ResourceList => peer.notify_resource_list_changed().await,
                            Notice::ToolList => peer.notify_tool_list_changed().await,
                            Notice::Updated(uri) | Notice::Failed(uri) => {
                                peer.notify_resource_updated(ResourceUpdatedNotificationParam::new(&*uri))
                                    .await
                            }
                        };
                    }
                }
            };
            (
                follower,
                AbortOnDropHandle::new(tokio::spawn(self.mcp.supervisor().catch_panics(Kind::Task, notify))),
            )
        };
        &self.session.get_or_init(start).0
    }

    async fn relay(&self, listener: &SubscriptionContext, asked_at: Instant) -> Result<(), ErrorData> {
        let principal = self.principal(listener.request_context());
        let resources = &self.mcp.core.resources;
        let follower = self.follower(principal.clone());
        let accepted = listener.accepted();
        let sink = listener.sink();
        for uri in accepted.resource_subscriptions.iter().flatten() {
            follower.subscribe(uri.as_str().into()).await?;
            if name_in(uri)
                .and_then(|name| resources.find(&principal, &name))
                .is_some_and(|entry| entry.inbox.touched_since(asked_at))
            {
                follower.post(Notice::Updated(uri.as_str().into()));
            }
        }
        if resources.list_changed_since(asked_at) {
            follower.post(Notice::ResourceList);
        }
        if self.mcp.core.actions.changed_since(asked_at) {
            follower.post(Notice::ToolList);
        }
        loop {
            for notice in follower.next().await {
                // The sink refuses what the client did not ask for.
                let _ = match notice {
                    Notice::Updated(uri) => sink.notify_resource_updated(&*uri).await,
                    Notice::ResourceList => sink.notify_resource_list_changed().await,
                    Notice::ToolList => sink.notify_tool_list_changed().await,
                    Notice::Failed(_) => return Err(ActionError::internal().into()),
                };
            }
        }
    }

    async fn run_tool(
        &self,
        request: CallToolRequestParams,
        context: &RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let Mcp { core, suspended, .. } = &self.mcp;
        let arguments = Arguments::new(request.arguments)?;
        let principal = self.principal(context);
        if request.name == what_changed::NAME && !core.actions.contains(&principal, what_changed::NAME) {
            return Ok(what_changed::call(core, &principal, self.own_reader.as_deref(), &arguments)
                .await
                .into());
        }
        if request.name == wait_for_result::NAME && !core.actions.contains(&principal, wait_for_result::NAME)
        {
            return Ok(wait_for_result::call(core, &principal, &arguments).await.into());
        }
        if request.name == publish_resource::NAME && publish_resource::is_offered(core, &principal) {
            return Ok(tools::result(publish_resource::call(core, &principal, &arguments).await).into());
        }
        if let Some(outcome) = tools::call(core, &principal, &request.name, &arguments).await {
            return Ok(tools::result(outcome).into());
        }
        let _running = self.invocations.try_acquire().map_err(|_| too_many_invocations())?;
        let invocation = match &request.request_state {
            Some(state) if core.actions.contains(&principal, &request.name) => {
                suspended.resume(&principal.owner(), state, request.input_responses)
            }
            _ if core.actions.takes_no_object(&principal, &request.name) => arguments
                .parse()
                .and_then(|Wrapped { input }| core.actions.invoke(&principal, &request.name, Some(input))),
            _ => core.actions.invoke(&principal, &request.name, Some(&arguments.0)),
        };
        Ok(suspended
            .run(
                principal.owner(),
                invocation.map_err(|unknown| unknown.code(code::INVALID_PARAMS))?,
                context,
            )
            .await)
    }
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        let capabilities = ServerCapabilities::builder()
            .enable_resources()
            .enable_resources_subscribe()
            .enable_resources_list_changed()
            .enable_tools()
            .enable_tool_list_changed();
        let identity = &self.mcp.identity;
        ServerConfig::new(capabilities.build())
            .with_server_info(Implementation::new(&identity.id, env!("CARGO_PKG_VERSION")).with_title(&identity.name))
            .with_instructions("Call what_changed at the start of each turn, to learn which files and resources others have changed.")
    }

    async fn initialize(
        &self,
        request: InitializeRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<InitializeResult, ErrorData> {
        let share = self.mcp.core.shares.mcp_sessions.take(self.principal(&context).subject(), 1);
        let _ = self.share.set(share.map_err(ActionError::invalid_params)?);
        context.peer.set_peer_info(request.clone());
        self.hear(&context, "initialize", None);
        let follower = self.session(&context);
        // Only a session that is being restored has an id already. It may have missed anything.
        if let Some(id) = session_id(&context) {
            for uri in self.mcp.remembered.subscriptions(id) {
                follower.subscribe(uri.clone()).await?;
                follower.post(Notice::Updated(uri));
            }
            for notice in [Notice::ResourceList, Notice::ToolList] {
                follower.post(notice);
            }
        }
        self.negotiate_initialize(&request)
    }

    async fn list_resources(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListResourcesResult, ErrorData> {
        self.hear(&context, "resources/list", None);
        let listed = self.mcp.core.resources.list(&self.principal(&context), Consistency::Current).await;
        let resources = listed
            .map_err(|error| self.presence.refused(ActionError::from(error)))?
            .into_iter()
            .map(|resource| {
                Resource::new(uri_of(&resource.name), &*resource.name)
                    .with_description(&*resource.description)
                    .with_mime_type("application/json")
            });
        Ok(ListResourcesResult::with_all_items(resources.collect())
            .with_ttl_ms(0)
            .with_cache_scope(CacheScope::Private))
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<ReadResourceResponse, ErrorData> {
        self.hear(&context, "resources/read", Some(&request.uri));
        let unknown = || {
            self.presence.refused(ErrorData::resource_not_found(
                format!("Resource not readable: {}", request.uri),
                None,
            ))
        };
        let value = self
            .mcp
            .core
            .resources
            .read(
                &self.principal(&context),
                &name_in(&request.uri).ok_or_else(unknown)?,
                Consistency::Current,
            )
            .await
            .map_err(|error| self.presence.refused(error))?
            .value;
        let contents =
            ResourceContents::text(tools::as_text(&value)?, request.uri).with_mime_type("application/json");
        Ok(ReadResourceResult::new(vec![contents])
            .with_ttl_ms(0)
            .with_cache_scope(CacheScope::Private)
            .into())
    }

    async fn subscribe(
        &self,
        request: SubscribeRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<(), ErrorData> {
        self.hear(&context, "resources/subscribe", Some(&request.uri));
        // The session may have begun with a wider token of the same subject.
        if name_in(&request.uri).is_some_and(|name| !self.principal(&context).may_follow(&name)) {
            return Err(self.presence.refused(not_subscribable(&request.uri)));
        }
        let resources = &self.mcp.core.resources;
        if name_in(&request.uri).is_some_and(|name| resources.is_replicated(&self.principal(&context), &name))
        {
            resources.catch_up().await.map_err(|error| self.presence.refused(ActionError::from(error)))?;
        }
        let follower = self.session(&context);
        if !follower.subscribe(request.uri.as_str().into()).await? {
            follower.unsubscribe(&request.uri);
            return Err(self.presence.refused(not_subscribable(&request.uri)));
        }
        if let Some(id) = session_id(&context) {
            self.mcp.remembered.set_subscribed(id, &request.uri, true);
        }
        Ok(())
    }

    async fn unsubscribe(
        &self,
        request: UnsubscribeRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<(), ErrorData> {
        self.hear(&context, "resources/unsubscribe", Some(&request.uri));
        self.session(&context).unsubscribe(&request.uri);
        if let Some(id) = session_id(&context) {
            self.mcp.remembered.set_subscribed(id, &request.uri, false);
        }
        Ok(())
    }

    fn accepted_subscription_filter(&self, requested: &SubscriptionFilter) -> Option<SubscriptionFilter> {
        self.listens_asked.lock().push_back(Instant::now());
        let mut accepted = requested.clone();
        if let Some(uris) = &mut accepted.resource_subscriptions {
            uris.retain(|uri| name_in(uri).is_some());
        }
        Some(accepted)
    }

    async fn listen(&self, listener: SubscriptionContext) -> Result<(), ErrorData> {
        self.hear(listener.request_context(), "subscriptions/listen", None);
        let asked_at = self.listens_asked.lock().pop_front().unwrap_or_else(Instant::now);
        tokio::select! {
            failure = self.relay(&listener, asked_at) => failure,
            () = listener.cancelled() => Ok(()),
            () = self.mcp.stopping.cancelled() => Ok(()),
        }
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        self.hear(&context, "tools/list", None);
        let tools = tool_list::offered_to(&self.mcp.core, &self.principal(&context));
        Ok(ListToolsResult::with_all_items(tools).with_ttl_ms(0).with_cache_scope(CacheScope::Private))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        self.hear(&context, "tools/call", Some(&request.name));
        let last_call = async {
            self.mcp.stopping.cancelled().await;
            tokio::time::sleep(LAST_CALL).await;
        };
        tokio::select! {
            response = self.run_tool(request, &context) => response.map_err(|error| self.presence.refused(error)),
            () = context.ct.cancelled() => Err(ActionError::coded(code::CANCELLED, "Invocation cancelled").into()),
            () = last_call => Err(ActionError::coded(code::CANCELLED, "The server is shutting down").into()),
        }
    }
}
