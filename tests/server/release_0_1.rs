//! A program that uses all of release 0.1's public API. It must compile as it is, so do not edit it.

use std::{
    collections::HashSet,
    fmt::{Debug, Display},
    net::SocketAddr,
    panic::{RefUnwindSafe, UnwindSafe},
    time::Duration,
};

use futures_util::Stream;
use tidings::{
    Action, ActionContext, ActionError, App, BoxError, ChangeKind, Client, ClientError, ClientWatch, Clients,
    Emitter, Error, ErrorKind, FileChange, Host, Polling, Resource, ResourceHandle, ValueError, WatchRequest,
};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Input {
    number: u8,
}

fn traits() {
    fn shared<T: Debug + Send + Sync + Unpin + 'static>() {}
    fn cloned<T: Clone + Debug + Send + Sync + Unpin>() {}
    fn error<T: std::error::Error + Send + Sync + 'static>() {}
    fn plain<T: Clone + PartialEq + UnwindSafe + RefUnwindSafe>() {}
    fn wire<T: serde::Serialize + serde::de::DeserializeOwned>() {}
    fn described<T: schemars::JsonSchema + Eq>() {}
    fn copied<T: Copy + Eq>() {}
    fn unwinding<T: UnwindSafe + RefUnwindSafe>() {}
    fn batches<T: Stream<Item = Result<Vec<FileChange>, ClientError>>>() {}
    let _ = [
        shared::<App>,
        shared::<Host>,
        shared::<Action>,
        shared::<Resource>,
        shared::<Clients>,
        shared::<ClientWatch>,
    ];
    let _ = [
        cloned::<ActionContext>,
        cloned::<Client>,
        cloned::<Emitter>,
        cloned::<ResourceHandle>,
        cloned::<WatchRequest>,
    ];
    let _ = [error::<Error>, error::<ActionError>, error::<ClientError>, error::<ValueError>];
    let _ = [
        plain::<ActionError>,
        plain::<ClientError>,
        plain::<FileChange>,
        unwinding::<Error>,
        unwinding::<WatchRequest>,
    ];
    let _ = [
        wire::<ActionError>,
        wire::<FileChange>,
        wire::<ChangeKind>,
        described::<FileChange>,
        described::<ChangeKind>,
    ];
    let _ = [copied::<ErrorKind>, copied::<Polling>, copied::<ChangeKind>, batches::<ClientWatch>];
}

fn configured(app: App) -> App {
    app.file("notes", "notes.md")
        .root(".")
        .token("a")
        .token_file("a")
        .publish_token("b")
        .publish_token_file("b")
        .allow_origin("https://example.com")
        .announce(false)
        .workers(1)
        .polling(Polling::Every(Duration::from_secs(1)))
        .polling(Polling::Never)
        .polling(Polling::Auto)
        .reconnect_grace(Duration::ZERO)
        .stall_timeout(Duration::from_secs(1))
        .max_sessions(1)
        .journal_excludes(["target"])
        .data("data")
        .nats("nats://127.0.0.1", "bucket")
}

async fn serve(app: App, host: Host) -> Result<(), BoxError> {
    let mut clients: Clients = host.clients();
    while let Some(client) = clients.next().await {
        let request = WatchRequest::new(client.id()).recursive().include("a").exclude("b");
        match client.watch(request).await?.next().await {
            Some(Ok(batch)) => {
                let kinds = HashSet::from([ChangeKind::Added, ChangeKind::Updated, ChangeKind::Deleted]);
                let shown = |FileChange { uri, kind, .. }: FileChange| {
                    (uri, kinds.contains(&kind), Box::new(kind) as Box<dyn Display>)
                };
                drop(batch.into_iter().map(shown));
            }
            Some(Err(ClientError::Refused { code, message, .. })) => {
                return Err(format!("{code}{message}").into());
            }
            Some(Err(ClientError::Malformed(cause))) => return Err(cause.into()),
            Some(Err(ClientError::Disconnected | ClientError::Lagged)) | None => {}
            Some(Err(_)) => {}
        }
    }
    app.serve_mcp_on_stdio().await?;
    host.serve_mcp_on_stdio().await?;
    Ok(host.run().await?)
}

fn action() -> Action {
    let handler = async |Input { number }, context: ActionContext| {
        context.progress(number, Some("half")).await;
        if context.is_cancelled() || !context.confirm("Sure?").await {
            context.cancelled().await;
            return Err(ActionError::new("No").code(1).data([2]).into());
        }
        Ok(number)
    };
    Action::new("act", handler)
        .description("Acts.")
        .timeout(Duration::from_secs(1))
        .input_schema(serde_json::json!({}))
}

fn resource() -> Resource {
    Resource::new("r", || async { Ok(1) }).description("One").subscribable().subscribe(|emitter: Emitter| {
        emitter.emit("text")?;
        Ok(|| {})
    })
}

#[tokio::test]
async fn a_program_written_against_it_compiles_and_runs() -> Result<(), BoxError> {
    fn sendable<T: Send>(future: T) -> T {
        future
    }
    let _ = (traits, configured, |app, host| sendable(serve(app, host)));
    let _ = [
        ErrorKind::Invalid,
        ErrorKind::Limit,
        ErrorKind::Listen,
        ErrorKind::Store,
        ErrorKind::Io,
        ErrorKind::Stopped,
    ];
    let mut app = App::new("old", "Old");
    let handle: ResourceHandle = app.resource(resource())?;
    app.action(action())?;
    assert_eq!(app.action(action()).unwrap_err().kind(), ErrorKind::DuplicateName);

    let host: Host = sendable(app.listen("127.0.0.1:0")).await?;
    let address: SocketAddr = host.local_addr();
    handle.publish(&[1, 2][..])?;
    assert_eq!(crate::support::Endpoint::new(address.to_string()).get("/resources/r").await.text, "1");
    sendable(host.resource(resource())).await?;
    sendable(host.action(action())).await?;
    assert!(sendable(host.remove_resource("r")).await && sendable(host.remove_action("act")).await);
    sendable(host.shutdown()).await;
    Ok(())
}
