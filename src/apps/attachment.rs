//! An app's session, whichever side has dialled: its hello, and the messages that follow.

use std::{collections::VecDeque, pin::Pin, rc::Rc, sync::Arc};

use actix::{Addr, Recipient};
use bytes::Bytes;
use futures_util::{FutureExt, future::LocalBoxFuture};
use tokio::sync::oneshot;
use tokio_util::sync::WaitForCancellationFutureOwned;

use super::{
    answers::{outcome_of, value_of},
    calls::AppCalls,
    claim::{ClaimedId, Origin},
    link::{AppLink, CallId, Remark, ToApp},
    names::{AppNames, ListOutcome},
    probe::Probe,
    service::Apps,
};
use crate::{
    access::Caller,
    common::{
        failure::{ActionError, code},
        limits::{APP_REMARK_BYTES, KIB, NAME_BYTES, PUBLISHED_VALUE_BYTES},
        report::Timestamp,
    },
    session::{Close, Outbox, Protocol, ProtocolHandler, Session, TokenWatch, renewal},
    supervise::{Kind, Wake},
    wire::{
        jsonrpc::{self, Malformed, Message, Params, RequestId, Resemblance},
        tesseron::{
            self, ActionsChanged, CANNOT_ASK, CANNOT_RESUME, Choice, Empty, Form, Progress, Question, Renew,
            ResourcesChanged, Updated,
        },
    },
};

const REPLACED: Close = Close::new(1008, "it did not answer when another app asked for its id");

pub struct AttachmentSetup {
    pub apps: Arc<Apps>,
    pub caller: Caller,
    pub origin: Origin,
    /// Hears why the session ended.
    pub ended: Option<oneshot::Sender<String>>,
}

pub struct Attachment {
    setup: AttachmentSetup,
    outbox: Rc<Outbox>,
    /// Present from the welcome on, except while `waiting_for` has them.
    names: Option<AppNames>,
    /// Present from the welcome on.
    app_id: Option<String>,
    calls: AppCalls,
    /// What agents asked before the welcome was sent.
    early_calls: Vec<ToApp>,
    /// The app's messages take effect in order, so the next ones queue behind this.
    waiting_for: Option<LocalBoxFuture<'static, Finished>>,
    queue: VecDeque<Bytes>,
    has_warned: bool,
    stopping: Pin<Box<WaitForCancellationFutureOwned>>,
    own_address: Recipient<Close>,
    token: Option<Box<TokenWatch>>,
    /// It is last, so that it is dropped after the names.
    probe: Option<Probe>,
}

/// The work that a message had to wait for.
enum Finished {
    Hello(RequestId, Result<AppNames, ActionError>),
    Resources {
        id: Option<RequestId>,
        names: AppNames,
        ended: Vec<String>,
        outcome: Result<ListOutcome, ActionError>,
    },
    Actions {
        id: Option<RequestId>,
        names: AppNames,
        outcome: Result<(), ActionError>,
    },
    CaughtUp,
}

/// Whether a message still has to be answered.
enum Handling {
    Done,
    AnsweredLater,
}

impl Protocol for Attachment {
    type Setup = AttachmentSetup;

    const KIND: Kind = Kind::App;
    const MAX_MESSAGE_BYTES: usize = PUBLISHED_VALUE_BYTES + 64 * KIB;
    const TOO_LARGE: Close = Close::new(1009, "over the limit of 8 MiB on an app's message");

    fn start(setup: AttachmentSetup, outbox: Rc<Outbox>, address: Addr<Session<Self>>) -> Self {
        Self::new(setup, outbox, address.clone().recipient(), address.recipient())
    }

    fn receive_pong(&mut self) {
        if let Some(probe) = self.probe.take() {
            probe.succeed();
        }
    }

    fn receive(&mut self, message: Bytes) {
        self.receive_pong();
        if self.has_room() {
            self.dispatch(&message);
        } else {
            self.queue.push_back(message);
        }
    }

    fn advance(&mut self, wake: &mut Wake<'_>) {
        if wake.output(&mut self.stopping).is_some() {
            self.outbox.close(Close::SHUTDOWN);
        }
        if self.probe.as_mut().is_some_and(|probe| probe.has_failed(wake)) {
            self.outbox.close(REPLACED);
        }
        while !self.outbox.is_closed() {
            if let Some(work) = &mut self.waiting_for {
                let Some(finished) = wake.output(work) else { return };
                self.waiting_for = None;
                self.finish(finished);
            } else if let Some(message) = self.queue.pop_front() {
                self.dispatch(&message);
            } else {
                return;
            }
        }
    }

    fn has_room(&self) -> bool {
        self.waiting_for.is_none() && self.queue.is_empty()
    }

    fn has_opened(&self) -> bool {
        self.app_id.is_some()
    }

    fn end(self, close: &Close) {
        let cause = if close.reason.is_empty() { "it closed the connection" } else { &close.reason };
        if let Some(app) = self.app_id {
            tracing::info!(app, cause, "an app has gone");
        }
        if let Some(ended) = self.setup.ended {
            let _ = ended.send(cause.into());
        }
    }
}

impl ProtocolHandler<ToApp> for Attachment {
    fn handle(&mut self, message: ToApp) {
        if let ToApp::Probe(asker) = message {
            self.probe.get_or_insert_default().askers.push(asker);
            if self.is_relayed() { self.outbox.close(REPLACED) } else { self.outbox.ping() }
        } else if self.has_opened() {
            self.calls.handle(message);
        } else {
            self.early_calls.push(message);
        }
    }
}

impl ProtocolHandler<Close> for Attachment {
    fn handle(&mut self, close: Close) {
        self.outbox.close(close);
    }
}

fn shortened(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(APP_REMARK_BYTES));
    text.shrink_to_fit();
    text
}

impl Attachment {
    /// The two addresses are those of the actor whose state this is.
    pub fn new(
        mut setup: AttachmentSetup,
        outbox: Rc<Outbox>,
        link: Recipient<ToApp>,
        own_address: Recipient<Close>,
    ) -> Self {
        Self {
            names: None,
            app_id: None,
            calls: AppCalls::new(AppLink::new(link), outbox.clone()),
            early_calls: Vec::new(),
            waiting_for: None,
            queue: VecDeque::new(),
            has_warned: false,
            stopping: Box::pin(setup.apps.sessions.stopping.clone().cancelled_owned()),
            token: setup
                .caller
                .credential
                .take()
                .map(|credential| TokenWatch::start(credential, own_address.clone())),
            own_address,
            probe: None,
            outbox,
            setup,
        }
    }

    fn is_relayed(&self) -> bool {
        matches!(self.setup.origin, Origin::Relayed(_))
    }

    fn dispatch(&mut self, frame: &[u8]) {
        if let Some(names) = &self.names {
            *names.app.last_heard.lock() = Timestamp::now();
        }
        match jsonrpc::parse(frame) {
            Ok(Message::Call { id: Some(id), .. }) if id.text().len() > NAME_BYTES => {
                let error = ActionError::invalid_params("the id is over the limit of 1024 bytes");
                self.reply(Some(RequestId::null()), Err(error));
            }
            Ok(Message::Call { id, method, params }) if self.has_opened() => {
                match self.call(id.clone(), &method, params) {
                    Ok(Handling::Done) => self.reply(id, Ok(())),
                    Ok(Handling::AnsweredLater) => {}
                    Err(error) => self.reply(id, Err(error)),
                }
            }
            Ok(Message::Call { id: Some(id), method, params }) => self.greet(id, &method, params),
            Ok(Message::Call { id: None, .. }) => {}
            Ok(Message::Answer(answer)) => {
                if let Some(id) = answer.id {
                    self.calls.answered(CallId(id), outcome_of(answer, frame.len()));
                }
            }
            Err(malformed) => self.refuse(malformed),
        }
    }

    /// An answer that cannot be read still ends its call, so that no agent waits for it.
    fn refuse(&mut self, Malformed { id, error, resembles }: Malformed) {
        match (resembles, id.text().parse()) {
            (Resemblance::EmptyAnswer, Ok(call)) => self.calls.answered(CallId(call), value_of(None)),
            (Resemblance::Answer, Ok(call)) => {
                let error = ActionError::new(format!("The app's answer cannot be used: {error}"));
                self.calls.answered(CallId(call), Err(error));
            }
            _ => self.reply(Some(id), Err(error)),
        }
    }

    fn reply(&mut self, id: Option<RequestId>, outcome: Result<(), ActionError>) {
        match (id, outcome) {
            (Some(id), Ok(())) => self.outbox.send(jsonrpc::result(&id, &Empty {})),
            (Some(id), Err(error)) => self.outbox.send(jsonrpc::error(&id, &error)),
            (None, Err(error)) if error.code != code::METHOD_NOT_FOUND && !self.has_warned => {
                self.has_warned = true;
                let cause = error.message;
                tracing::warn!(
                    app = self.app_id,
                    cause,
                    "an app's message is not used; further ones are not logged"
                );
            }
            (None, _) => {}
        }
    }

    fn greet(&mut self, id: RequestId, method: &str, params: Params<'_>) {
        let error = match method {
            "tesseron/hello" => {
                let hello = params.parse();
                let apps = self.setup.apps.clone();
                let link = self.calls.link.clone();
                let principal = self.setup.caller.principal.clone();
                let origin = self.setup.origin.clone();
                let claim = async move {
                    let hello = hello?;
                    AppNames::register(
                        ClaimedId::claim(&apps, &link, &principal, &origin, &hello).await?,
                        hello,
                    )
                    .await
                };
                self.waiting_for = Some(claim.map(|names| Finished::Hello(id, names)).boxed_local());
                return;
            }
            "tesseron/resume" => {
                ActionError::coded(CANNOT_RESUME, "Tidings keeps no sessions; send tesseron/hello")
            }
            _ => ActionError::coded(code::INVALID_REQUEST, "Send tesseron/hello first"),
        };
        self.reply(Some(id), Err(error));
    }

    fn call(
        &mut self,
        id: Option<RequestId>,
        method: &str,
        params: Params<'_>,
    ) -> Result<Handling, ActionError> {
        match method {
            "resources/updated" => self.updated(params.parse()?),
            "resources/list_changed" => {
                let ResourcesChanged { resources, ended } = params.parse()?;
                let mut names = self.names.take().ok_or_else(ActionError::internal)?;
                self.waiting_for = Some(Box::pin(async move {
                    let outcome = names.set_resources(resources).await;
                    names.publish_offers();
                    Finished::Resources { id, names, ended, outcome }
                }));
                Ok(Handling::AnsweredLater)
            }
            "actions/list_changed" => {
                let ActionsChanged { actions } = params.parse()?;
                let mut names = self.names.take().ok_or_else(ActionError::internal)?;
                self.waiting_for = Some(Box::pin(async move {
                    let outcome = names.set_actions(Some(&actions)).await;
                    names.publish_offers();
                    Finished::Actions { id, names, outcome }
                }));
                Ok(Handling::AnsweredLater)
            }
            "actions/progress" => {
                let Progress { invocation_id, percent, message } = params.parse()?;
                self.calls
                    .remark(&invocation_id, Remark::Progress { percent, message: message.map(shortened) });
                Ok(Handling::Done)
            }
            "elicitation/request" => match id {
                Some(id) => self.ask_agent(id, params.parse()?),
                None => Ok(Handling::Done),
            },
            "tidings/renew" => {
                let Renew { token } = params.parse()?;
                let caller = renewal(&self.setup.apps.core.keyring, &self.setup.caller.principal, token)?;
                self.token = caller
                    .credential
                    .map(|credential| TokenWatch::start(credential, self.own_address.clone()));
                if let Some(id) = id {
                    self.outbox.send(jsonrpc::result(&id, &()));
                }
                Ok(Handling::AnsweredLater)
            }
            "ping" => Ok(Handling::Done),
            _ => Err(ActionError::coded(code::METHOD_NOT_FOUND, format!("Method not found: {method:.100}"))),
        }
    }

    fn updated(&mut self, update: Updated<'_>) -> Result<Handling, ActionError> {
        let Some(inbox) = self.calls.push(&update.subscription_id, value_of(update.value)?) else {
            return Ok(Handling::Done);
        };
        if !inbox.is_comfortable() {
            let inbox = inbox.clone();
            self.waiting_for = Some(Box::pin(async move {
                inbox.comfortable().await;
                Finished::CaughtUp
            }));
        }
        Ok(Handling::Done)
    }

    fn ask_agent(&mut self, id: RequestId, asked: Question<Form>) -> Result<Handling, ActionError> {
        let Question { invocation_id, question, schema } = asked;
        if schema.is_some_and(|form| !form.properties.is_empty()) || question.len() > APP_REMARK_BYTES {
            return Err(ActionError::coded(
                CANNOT_ASK,
                "Tidings passes on only yes-or-no questions, of up to 16 KiB",
            ));
        }
        if !self.calls.remark(&invocation_id, Remark::Question { id: id.clone(), question }) {
            self.outbox.send(jsonrpc::result(&id, &Choice::Decline));
        }
        Ok(Handling::AnsweredLater)
    }

    fn finish(&mut self, finished: Finished) {
        match finished {
            Finished::Hello(id, Ok(names)) => {
                tracing::info!(app = names.app.id, "an app is attached");
                self.outbox.send(jsonrpc::result(&id, &tesseron::welcome()));
                if self.setup.origin == Origin::DialledWithCode {
                    self.outbox.send(jsonrpc::notification("tesseron/claimed", &tesseron::claim()));
                }
                self.app_id = Some(names.app.id.clone());
                self.names = Some(names);
                for call in std::mem::take(&mut self.early_calls) {
                    self.calls.handle(call);
                }
            }
            Finished::Hello(id, Err(error)) => {
                self.outbox.send(jsonrpc::error(&id, &error));
                self.outbox.close(Close { code: 1008, reason: error.message.into() });
            }
            Finished::Resources { id, names, ended, outcome } => {
                self.names = Some(names);
                // A list that is the same means that some resource was replaced, which ends its subscription.
                let is_known_which = outcome == Ok(ListOutcome::Changed) && !self.is_relayed();
                self.calls
                    .renew(|subscription_id| !is_known_which || ended.iter().any(|id| id == subscription_id));
                self.reply(id, outcome.map(drop));
            }
            Finished::Actions { id, names, outcome } => {
                self.names = Some(names);
                self.reply(id, outcome);
            }
            Finished::CaughtUp => {}
        }
    }
}
