//! The actor of one app's connection, whichever side has dialled.

use std::{sync::Arc, time::Duration};

use actix::{Actor, ActorContext, ActorFutureExt, AsyncContext, Context, fut::wrap_future};
use futures_util::{SinkExt, Stream, StreamExt};
use tokio::{
    net::TcpStream,
    sync::{mpsc, oneshot},
    time::{sleep, timeout},
};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        self, Bytes, Message,
        protocol::{CloseFrame, WebSocketConfig, frame::coding::CloseCode},
    },
};

use super::{
    Apps,
    link::{Link, Remark, value_of},
    names::Names,
    wire::{self, ActionsChanged, Empty, Incoming, Progress, Question, ResourcesChanged, Updated},
};
use crate::{
    access::Principal,
    failure::{ActionError, code},
    limits::{APP_REMARK_BYTES, KIB, NAME_BYTES, PUBLISHED_VALUE_BYTES},
    report::Moment,
    supervise::{Kind, Tracked},
};

const OPENING_TIMEOUT: Duration = Duration::from_secs(10);
const CLOSING_TIME: Duration = Duration::from_millis(500);
/// An app that floods gives way to others after so many messages.
const MESSAGES_A_TURN: usize = 1024;

type Socket = WebSocketStream<TcpStream>;

/// Why a connection ends.
struct End(CloseCode, String);

pub fn socket_config() -> WebSocketConfig {
    let most = Some(PUBLISHED_VALUE_BYTES + 64 * KIB);
    WebSocketConfig::default().max_message_size(most).max_frame_size(most)
}

pub struct Attachment(Option<(Arc<Apps>, Socket, Principal, oneshot::Sender<String>)>, Option<Tracked>);

impl Attachment {
    /// Starts on this arbiter. The receiver hears why it ended.
    pub fn start(
        apps: &Arc<Apps>,
        socket: Socket,
        principal: Principal,
        tracked: Option<Tracked>,
    ) -> oneshot::Receiver<String> {
        let (ended, cause) = oneshot::channel();
        apps.supervisor.start(Kind::App, Self(Some((apps.clone(), socket, principal, ended)), tracked));
        cause
    }
}

impl Actor for Attachment {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let (Some((apps, mut socket, principal, ended)), tracked) = (self.0.take(), self.1.take()) else {
            return;
        };
        let life = async move {
            let _held = (tracked, apps.supervisor.hold_shutdown());
            let End(code, cause) = tokio::select! {
                Err(end) = serve(&apps, &mut socket, &principal) => end,
                () = apps.stopping.cancelled() => End(CloseCode::Away, "the server is shutting down".into()),
                () = sleep(principal.time_left().unwrap_or(Duration::MAX)) => End(CloseCode::Policy, "the token has expired".into()),
            };
            let reason = cause[..cause.floor_char_boundary(120)].into();
            let _ = timeout(CLOSING_TIME, socket.close(Some(CloseFrame { code, reason }))).await;
            let _ = ended.send(cause);
        };
        ctx.spawn(wrap_future(life).map(|(), _: &mut Self, ctx: &mut Context<Self>| ctx.stop()));
    }
}

fn broken(cause: tungstenite::Error) -> End {
    match cause {
        tungstenite::Error::Capacity(_) => {
            End(CloseCode::Size, "over the limit of 8 MiB on an app's message".into())
        }
        cause => End(CloseCode::Protocol, cause.to_string()),
    }
}

/// `None` for a frame that only shows that the app is alive.
async fn next_message(
    incoming: &mut (impl Stream<Item = tungstenite::Result<Message>> + Unpin),
) -> Result<Option<Bytes>, End> {
    match incoming.next().await.transpose().map_err(broken)? {
        None | Some(Message::Close(_)) => Err(End(CloseCode::Normal, "it closed the connection".into())),
        Some(message @ (Message::Text(_) | Message::Binary(_))) => Ok(Some(message.into_data())),
        Some(_) => Ok(None),
    }
}

fn parse(message: &[u8]) -> Result<Incoming<'_>, String> {
    let unusable = |cause: &str| {
        wire::reply(
            serde_json::value::RawValue::NULL,
            Err::<(), _>(ActionError::coded(
                code::PARSE_ERROR,
                format!("Not a JSON-RPC message: {cause:.200}"),
            )),
        )
    };
    let incoming: Incoming<'_> =
        serde_json::from_slice(message).map_err(|cause| unusable(&cause.to_string()))?;
    if incoming.id.is_some_and(|id| id.get().len() > NAME_BYTES) {
        Err(unusable("its id is over the limit of 1024 bytes"))
    } else {
        Ok(incoming)
    }
}

async fn serve(apps: &Arc<Apps>, socket: &mut Socket, principal: &Principal) -> Result<(), End> {
    let (link, unsent) = Link::new();
    let late = |_| End(CloseCode::Policy, "no hello within the limit of 10 s".into());
    let mut names = timeout(OPENING_TIMEOUT, greet(apps, socket, principal, &link)).await.map_err(late)??;
    tracing::info!(app = names.id, "an app is attached");
    let (outgoing, incoming) = socket.split();
    let ended = tokio::select! {
        ended = listen(apps, incoming, &link, &mut names) => ended,
        ended = write(outgoing, unsent, &link, apps.stall_timeout / 3) => ended.map_err(broken),
        () = link.overflowed.cancelled() => Err(End(CloseCode::Again, "over the limit of 32 MiB that it has not read".into())),
    };
    ended.inspect_err(|End(_, cause)| tracing::info!(app = names.id, ?cause, "an app has gone"))
}

async fn greet(
    apps: &Arc<Apps>,
    socket: &mut Socket,
    principal: &Principal,
    link: &Arc<Link>,
) -> Result<Names, End> {
    loop {
        let Some(message) = next_message(socket).await? else { continue };
        let incoming = match parse(&message) {
            Ok(incoming) => incoming,
            Err(refusal) => {
                socket.send(refusal.into()).await.map_err(broken)?;
                continue;
            }
        };
        let (Some(id), Some(method)) = (incoming.id, incoming.method.as_deref()) else { continue };
        let outcome = match method {
            "tesseron/hello" => async { Names::claim(apps, link, principal, incoming.params()?).await }.await,
            "tesseron/resume" => {
                Err(ActionError::coded(wire::CANNOT_RESUME, "Tidings keeps no sessions; send tesseron/hello"))
            }
            _ => Err(ActionError::coded(code::INVALID_REQUEST, "Send tesseron/hello first")),
        };
        socket
            .send(wire::reply(id, outcome.as_ref().map(|_| wire::welcome()).map_err(Clone::clone)).into())
            .await
            .map_err(broken)?;
        if method == "tesseron/hello" {
            return outcome.map_err(|refusal| End(CloseCode::Policy, refusal.message));
        }
    }
}

async fn write(
    mut outgoing: impl futures_util::Sink<Message, Error = tungstenite::Error> + Unpin,
    mut unsent: mpsc::UnboundedReceiver<String>,
    link: &Link,
    ping_interval: Duration,
) -> tungstenite::Result<()> {
    let (mut pings, mut batch) = (
        tokio::time::interval_at(
            tokio::time::Instant::now() + ping_interval,
            ping_interval.max(Duration::from_millis(1)),
        ),
        Vec::new(),
    );
    loop {
        tokio::select! {
            _ = pings.tick() => outgoing.feed(Message::Ping(Bytes::new())).await?,
            _ = unsent.recv_many(&mut batch, 64) => for message in batch.drain(..) {
                let bytes = message.len();
                outgoing.feed(message.into()).await?;
                link.note_sent(bytes);
            },
        }
        outgoing.flush().await?;
    }
}

async fn listen(
    apps: &Apps,
    mut incoming: impl Stream<Item = tungstenite::Result<Message>> + Unpin,
    link: &Link,
    names: &mut Names,
) -> Result<(), End> {
    let silent = |_| End(CloseCode::Policy, "it answered no ping within --stall-timeout".into());
    let mut has_warned = false;
    loop {
        for _ in 0..MESSAGES_A_TURN {
            let Some(message) =
                timeout(apps.stall_timeout, next_message(&mut incoming)).await.map_err(silent)??
            else {
                continue;
            };
            apps.supervisor.fault_point(Kind::App);
            *names.last_heard.lock() = Moment::now();
            let message = match parse(&message) {
                Ok(message) => message,
                Err(refusal) => {
                    link.send(refusal);
                    continue;
                }
            };
            let Some(method) = &message.method else {
                link.answered(&message);
                continue;
            };
            match (hear(method, &message, link, names).await, message.id) {
                (Ok(()), Some(id)) if method != "elicitation/request" => {
                    link.send(wire::reply(id, Ok(Empty {})))
                }
                (Err(refusal), Some(id)) => link.send(wire::reply(id, Err::<(), _>(refusal))),
                (Err(refusal), None)
                    if refusal.code != code::METHOD_NOT_FOUND
                        && !std::mem::replace(&mut has_warned, true) =>
                {
                    tracing::warn!(app = names.id, cause = ?refusal.message, "an app's message is not used; further ones are not logged");
                }
                _ => {}
            }
        }
        tokio::task::yield_now().await;
    }
}

async fn hear(
    method: &str,
    message: &Incoming<'_>,
    link: &Link,
    names: &mut Names,
) -> Result<(), ActionError> {
    let shortened = |mut text: String| {
        text.truncate(text.floor_char_boundary(APP_REMARK_BYTES));
        text.shrink_to_fit();
        text
    };
    match method {
        "resources/updated" => {
            let Updated { subscription_id, value } = message.params()?;
            if let Some(inbox) = link.inbox_of(&subscription_id) {
                inbox.comfortable().await;
                inbox.push([value_of(value)?]);
            }
        }
        "resources/list_changed" => {
            let ResourcesChanged { resources, ended } = message.params()?;
            let outcome = names.set_resources(resources).await;
            // A list that is the same means that some resource was replaced, which ends its subscription.
            link.renew(|id| outcome != Ok(true) || ended.contains(id));
            outcome?;
        }
        "actions/list_changed" => {
            names.set_actions(Some(message.params::<ActionsChanged<'_>>()?.actions)).await?
        }
        "actions/progress" => {
            let Progress { invocation_id, percent, message } = message.params()?;
            link.remark(
                &invocation_id,
                Remark::Progress(Progress {
                    invocation_id: String::new(),
                    percent,
                    message: message.map(shortened),
                }),
            );
        }
        "elicitation/request" => {
            let (Question { invocation_id, question, schema }, Some(id)) = (message.params()?, message.id)
            else {
                return Ok(());
            };
            if schema.is_some_and(|form| !form.properties.is_empty()) || question.len() > APP_REMARK_BYTES {
                return Err(ActionError::coded(
                    wire::CANNOT_ASK,
                    "Tidings passes on only yes-or-no questions, of up to 16 KiB",
                ));
            } else if !link.remark(&invocation_id, Remark::Question { id: id.to_owned(), question }) {
                link.send(wire::reply(id, Ok(wire::Choice::Decline)));
            }
        }
        "ping" => {}
        _ => {
            return Err(ActionError::coded(
                code::METHOD_NOT_FOUND,
                format!("Method not found: {method:.100}"),
            ));
        }
    }
    Ok(())
}
