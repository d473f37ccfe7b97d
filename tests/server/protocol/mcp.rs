//! MCP, through `rmcp`'s own client: on stdio and over HTTP, with sessions and without.

use std::io::Write;

use rmcp::{
    ClientHandler, ErrorData, RoleClient,
    model::*,
    service::{
        ClientLifecycleMode, NotificationContext, RequestContext, RunningService, serve_client_with_lifecycle,
    },
    transport::{IntoTransport, StreamableHttpClientTransport, TokioChildProcess},
};
use tokio::sync::mpsc;

use crate::support::{
    actions::{asking, endless},
    *,
};

const URI: &str = "tidings://resources/a%3A%2F%2Fb";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Revision {
    WithSessions,
    Stateless,
}

const REVISIONS: [Revision; 2] = [Revision::WithSessions, Revision::Stateless];

/// Passes on what it hears, and says yes to every question.
struct Listener(mpsc::UnboundedSender<String>);

impl ClientHandler for Listener {
    fn get_info(&self) -> ClientConfig {
        let mut info = ClientConfig::default().with_protocol_version(ProtocolVersion::V_2025_11_25);
        info.capabilities.elicitation =
            Some(ElicitationCapability::new().with_form(FormElicitationCapability::new()));
        info
    }

    async fn create_elicitation(
        &self,
        _: ElicitRequestParams,
        _: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        Ok(ElicitResult::new(ElicitationAction::Accept))
    }

    async fn on_resource_updated(
        &self,
        params: ResourceUpdatedNotificationParam,
        _: NotificationContext<RoleClient>,
    ) {
        let _ = self.0.send(params.uri);
    }

    async fn on_resource_list_changed(&self, _: NotificationContext<RoleClient>) {
        let _ = self.0.send("list".into());
    }
}

struct Client {
    service: RunningService<RoleClient, Listener>,
    revision: Revision,
    heard: mpsc::UnboundedReceiver<String>,
    subscription: Option<rmcp::service::Subscription>,
}

impl Client {
    async fn connect<E: std::error::Error + Send + Sync + 'static, A>(
        transport: impl IntoTransport<RoleClient, E, A>,
        revision: Revision,
    ) -> Self {
        let lifecycle = match revision {
            Revision::WithSessions => ClientLifecycleMode::Initialize,
            Revision::Stateless => {
                ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] }
            }
        };
        let (hears, heard) = mpsc::unbounded_channel();
        let service = soon("MCP to open", serve_client_with_lifecycle(Listener(hears), transport, lifecycle))
            .await
            .unwrap();
        Self { service, revision, heard, subscription: None }
    }

    async fn over_http(endpoint: &Endpoint, revision: Revision) -> Self {
        Self::connect(StreamableHttpClientTransport::from_uri(endpoint.url("/mcp")), revision).await
    }

    #[allow(deprecated, reason = "it is how the revisions with sessions subscribe")]
    async fn subscribe(&mut self, uri: &str) {
        if self.revision == Revision::WithSessions {
            return self.service.subscribe(SubscribeRequestParams::new(uri)).await.unwrap();
        }
        let mut filter = SubscriptionFilter::new();
        (filter.resource_subscriptions, filter.resources_list_changed) = (Some(vec![uri.into()]), Some(true));
        self.subscription = Some(self.service.listen(filter).await.unwrap());
    }

    /// The URI of an update, or `list`.
    async fn hear(&mut self) -> String {
        let Some(subscription) = &mut self.subscription else {
            return soon("a notification", self.heard.recv()).await.unwrap();
        };
        match soon("a notification", subscription.next()).await.unwrap().unwrap() {
            ServerNotification::ResourceUpdatedNotification(update) => update.params.uri,
            ServerNotification::ResourceListChangedNotification(_) => "list".into(),
            other => panic!("{other:?}"),
        }
    }

    /// The structured content, or the error's text.
    async fn call(&self, tool: &'static str, arguments: Value) -> Result<Value, String> {
        let request =
            CallToolRequestParams::new(tool).with_arguments(serde_json::from_value(arguments).unwrap());
        let result =
            soon("a tool", self.service.call_tool(request)).await.map_err(|error| error.to_string())?;
        match result.is_error {
            Some(true) => Err(result.content[0].as_text().unwrap().text.clone()),
            _ => Ok(result.structured_content.unwrap()),
        }
    }
}

/// The server has the resource `a://b`, whose value is 0.
async fn tour(mut client: Client, endpoint: &Endpoint, root: &std::path::Path) {
    let listed = client.service.list_all_resources().await.unwrap();
    assert_eq!((listed.len(), &*listed[0].uri, &*listed[0].name), (1, URI, "a://b"));
    let tools = client.service.list_all_tools().await.unwrap();
    assert!(tools.iter().map(|tool| &tool.name).eq([
        "what_changed",
        "changes_since",
        "list_resources",
        "read_resource",
        "wait_for_result"
    ]));
    let cursor = client.call("changes_since", json!({})).await.unwrap()["cursor"].take();

    client.subscribe(URI).await;
    endpoint.put("a%3A%2F%2Fb", "[1]").await;
    assert_eq!(client.hear().await, URI);
    let read = client.service.read_resource(ReadResourceRequestParams::new(URI)).await.unwrap();
    assert!(
        matches!(&read.contents[0], ResourceContents::TextResourceContents { text, .. } if text == "[1]")
    );
    endpoint.put("a%3A%2F%2Fb?description=replaced", "2").await;
    let mut heard = [client.hear().await, client.hear().await];
    heard.sort();
    assert_eq!(heard, ["list", URI]);
    endpoint.put("a%3A%2F%2Fb", "3").await;
    assert_eq!(client.hear().await, URI);

    sh(root, "mkdir new");
    let page = client.call("changes_since", json!({"cursor": cursor, "waitMs": 60_000})).await.unwrap();
    assert_eq!(
        (&page["changes"], &page["resources"]),
        (&json!([{"uri": uri(&root.join("new")), "type": "added"}]), &json!(["a://b"]))
    );
    assert_eq!(
        client.call("read_resource", json!({"name": "a://b"})).await,
        Ok(json!({"value": 3, "revision": endpoint.revision("a%3A%2F%2Fb").await}))
    );
    assert_eq!(
        client.call("list_resources", json!({})).await.unwrap()["resources"][0]["description"],
        "replaced"
    );
    assert!(client.call("changes_since", json!({"waitMs": "soon"})).await.unwrap_err().contains("waitMs"));
    assert!(client.call("read_resource", json!({"name": "x"})).await.unwrap_err().contains("not readable"));
}

#[tokio::test]
async fn over_http_it_lists_reads_and_really_delivers_updates() {
    for revision in REVISIONS {
        let server = Server::start(&[]).await;
        server.put("a%3A%2F%2Fb", "0").await;
        tour(Client::over_http(&server, revision).await, &server, &server.root).await;
        server.metric_reaches("subscriptions", 0).await;
        server.metric_reaches("mcp_sessions", 0).await;
    }
}

#[tokio::test]
async fn on_stdio_it_lists_reads_and_really_delivers_updates() {
    for revision in REVISIONS {
        let (root, log) = (tempfile::TempDir::new().unwrap(), tempfile::NamedTempFile::new().unwrap());
        let mut command = process::tidings(&["mcp", "--listen", "127.0.0.1:0"]);
        command.current_dir(&root);
        let (child, _) = TokioChildProcess::builder(tokio::process::Command::from(command))
            .stderr(log.reopen().unwrap())
            .spawn()
            .unwrap();
        let address = || {
            Some(
                std::fs::read_to_string(&log)
                    .unwrap()
                    .split_once("listening on http://")?
                    .1
                    .split_once('\n')?
                    .0
                    .to_owned(),
            )
        };
        until("an address", async || address().is_some()).await;
        let endpoint = Endpoint::new(address().unwrap());
        endpoint.put("a%3A%2F%2Fb", "0").await;
        tour(Client::connect(child, revision).await, &endpoint, &root.path().canonicalize().unwrap()).await;
    }
}

fn initialize() -> Value {
    let params = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
    json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params})
}

#[tokio::test]
async fn on_stdio_it_prints_only_protocol_messages_and_exits_0_when_stdin_closes() {
    let call =
        json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": "changes_since"}});
    let script = format!(
        "{}\n{}\n{call}\n",
        initialize(),
        json!({"jsonrpc": "2.0", "method": "notifications/initialized"})
    );
    for (input, replies) in [("", 0), (&*script, 2)] {
        let root = tempfile::TempDir::new().unwrap();
        let mut process = Process::spawn(process::tidings(&["mcp"]).current_dir(&root));
        process.child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        for _ in 0..replies {
            assert!(serde_json::from_str::<Value>(&process.line().await).unwrap()["result"].is_object());
        }
        assert!(process.exit().await.success() && !process.log().contains("listening"));
    }
}

#[tokio::test]
async fn a_client_that_vanishes_leaves_nothing_behind() {
    for revision in REVISIONS {
        let server = Server::start(&[]).await;
        server.put("a%3A%2F%2Fb", "0").await;
        // The client goes through a relay, whose end cuts every connection without a goodbye.
        let relay = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (through, address) =
            (Endpoint::new(relay.local_addr().unwrap().to_string()), server.address.clone());
        let relaying = tokio::spawn(async move {
            let mut connections = tokio::task::JoinSet::new();
            while let Ok((mut near, _)) = relay.accept().await {
                let mut far = tokio::net::TcpStream::connect(&address).await.unwrap();
                connections.spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
            }
        });
        let mut client = Client::over_http(&through, revision).await;
        client.subscribe(URI).await;
        server.put("a%3A%2F%2Fb", "1").await;
        client.hear().await;
        let cursor = client.call("changes_since", json!({})).await.unwrap()["cursor"].take();
        tokio::select! {
            answer = client.call("changes_since", json!({"cursor": cursor, "waitMs": 60_000})) => panic!("{answer:?}"),
            () = server.metric_reaches("waiting_calls", 1) => relaying.abort(),
        }
        for gauge in ["waiting_calls", "subscriptions", "mcp_sessions"] {
            tokio::time::timeout(TIMEOUT / 2, server.metric_reaches(gauge, 0))
                .await
                .unwrap_or_else(|_| panic!("{revision:?} {gauge}"));
        }
    }
}

#[tokio::test]
async fn an_action_is_a_tool_that_can_ask_and_be_given_up() {
    for revision in REVISIONS {
        let (starts, stops, (host, endpoint)) = (Counter::default(), Counter::default(), listen(app()).await);
        host.action(asking()).await.unwrap();
        host.action(endless("slow", &starts, &stops)).await.unwrap();
        let client = Client::over_http(&endpoint, revision).await;
        assert_eq!(client.call("ask", json!({})).await, Ok(json!({"sure": true})));
        assert!(client.call("unknown", json!({})).await.unwrap_err().contains("not found"));
        tokio::select! {
            answer = client.call("slow", json!({})) => panic!("{answer:?}"),
            () = starts.reaches(1) => {}
        }
        stops.reaches(1).await;
    }
}

#[tokio::test]
async fn a_todo_added_over_mcp_reaches_a_websocket_follower_once() {
    let mut example = Process::spawn(&mut process::example("todo"));
    let endpoint = example.listening().await;
    let mut follower = endpoint.follower("todos://all").await;
    for (revision, count) in REVISIONS.into_iter().zip(1..) {
        let client = Client::over_http(&endpoint, revision).await;
        assert!(client.call("addTodo", json!({"text": 5})).await.unwrap_err().contains("/text"));
        assert_eq!(client.call("addTodo", json!({"text": "milk"})).await.unwrap()["id"], count);
        assert_eq!(follower.update().await.as_array().unwrap().len(), count);
    }
    follower.assert_quiet().await;
}
