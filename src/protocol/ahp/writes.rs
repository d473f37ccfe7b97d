//! The `resource*` commands that change files. One session's take effect in the order sent.

use std::{rc::Rc, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use tokio::sync::Mutex;

use super::files::{Done, Encoding, refusal};
use crate::{
    access::Principal,
    common::{
        conditions::Conditions,
        failure::{ActionError, code},
    },
    core::Core,
    files::{FileError, Files, Splice},
    protocol::method_group::{Handled, InFlight, Method, MethodGroup, RpcCall},
    roots::{AccessError, Follow},
    wire::ahp::{ALREADY_EXISTS, CONFLICT, PERMISSION_DENIED},
};

pub struct WriteMethods {
    core: Arc<Core>,
    /// Made with the first request.
    turn: Option<Rc<Mutex<()>>>,
    in_flight: InFlight<Self>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Write {
    uri: String,
    data: String,
    encoding: Encoding,
    create_only: Option<bool>,
    mode: Option<WriteMode>,
    position: Option<u64>,
    if_match: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum WriteMode {
    Truncate,
    Append,
    Insert,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Transfer {
    source: String,
    destination: String,
    fail_if_exists: Option<bool>,
}

#[derive(Deserialize)]
struct Target {
    uri: String,
    recursive: Option<bool>,
    write: Option<bool>,
}

impl MethodGroup for WriteMethods {
    const METHODS: &'static [Method<Self>] = &[
        Method::request("resourceWrite", Self::write),
        Method::request("resourceCopy", |this, call| this.transfer(call, Files::copy)),
        Method::request("resourceMove", |this, call| this.transfer(call, Files::rename)),
        Method::request("resourceDelete", |this, call| {
            let Target { uri, recursive, .. } = this.params(call)?;
            this.on_disk(call, uri, move |files, principal, uri| {
                files.delete(principal, uri, recursive == Some(true), &Conditions::default())
            })
        }),
        Method::request("resourceMkdir", |this, call| {
            this.on_disk(call, this.params::<Target>(call)?.uri, Files::make_folder)
        }),
        Method::request("resourceRequest", |this, call| {
            let Target { uri, write, .. } = call.params()?;
            let roots = this.core.roots.clone();
            this.on_disk(call, uri, move |files, principal, uri| match write {
                Some(true) => files.locate_to_write(principal, uri, Follow::Link).map(drop),
                _ => Ok(roots.locate(principal, uri, Follow::Link).map(drop)?),
            })
        }),
    ];

    fn in_flight(&mut self) -> &mut InFlight<Self> {
        &mut self.in_flight
    }
}

impl WriteMethods {
    pub fn new(core: &Arc<Core>) -> Self {
        Self { core: core.clone(), turn: None, in_flight: InFlight::default() }
    }

    /// A server that is read-only says so whatever it is asked.
    fn params<'a, T: Deserialize<'a>>(&self, call: &RpcCall<'a>) -> Result<T, ActionError> {
        self.core
            .files
            .check_writable()
            .map_err(|cause| ActionError::coded(PERMISSION_DENIED, format!("Permission denied: {cause}")))?;
        call.params()
    }

    fn write(&mut self, call: &RpcCall<'_>) -> Handled {
        let Write { uri, data, encoding, create_only, mode, position, if_match } = self.params(call)?;
        let data = match encoding {
            Encoding::Utf8 => data.into_bytes(),
            Encoding::Base64 => BASE64_STANDARD
                .decode(data)
                .map_err(|cause| ActionError::invalid_params(format!("data is not base64: {cause}")))?,
        };
        let splice = match mode {
            None | Some(WriteMode::Truncate) => Splice::TruncateAt,
            Some(WriteMode::Append) => Splice::InsertBeforeLast,
            Some(WriteMode::Insert) => Splice::InsertAt,
        }(position.unwrap_or(0));
        let conditions = Conditions {
            if_match: if_match.map(|etag| vec![etag]),
            if_none_match: Vec::from_iter((create_only == Some(true)).then(|| "*".into())),
        };
        self.on_disk(call, uri, move |files, principal, uri| {
            files.write(principal, uri, &data, splice, &conditions)
        })
    }

    fn transfer(
        &mut self,
        call: &RpcCall<'_>,
        command: fn(&Files, &Principal, &str, &str, bool) -> Result<(), FileError>,
    ) -> Handled {
        let Transfer { source, destination, fail_if_exists } = self.params(call)?;
        self.on_disk(call, format!("{source} to {destination}"), move |files, principal, _| {
            command(files, principal, &source, &destination, fail_if_exists != Some(true))
        })
    }

    fn on_disk(
        &mut self,
        call: &RpcCall<'_>,
        uri: String,
        command: impl FnOnce(&Files, &Principal, &str) -> Result<(), FileError> + Send + 'static,
    ) -> Handled {
        let reply = call.reply();
        let core = self.core.clone();
        let principal = call.peer.principal();
        let run = move || {
            command(&core.files, &principal, &uri).map_err(|cause| {
                let (code, word) = match cause {
                    FileError::Access(AccessError::Io(_)) | FileError::DiskFull(_) => {
                        (code::INTERNAL_ERROR, "Cannot write")
                    }
                    FileError::Access(cause) => return refusal(cause, &uri, &core.roots, &principal),
                    FileError::Denied(_) => (PERMISSION_DENIED, "Permission denied"),
                    FileError::Exists => (ALREADY_EXISTS, "Already exists"),
                    FileError::Changed => (CONFLICT, "Conflict"),
                    _ => return ActionError::invalid_params(format!("{uri}: {cause}")),
                };
                ActionError::coded(code, format!("{word}: {uri}: {cause}"))
            })
        };
        let turn = self.turn.get_or_insert_default().clone();
        self.in_flight.run(async move {
            let _turn = turn.lock().await;
            match tokio::task::spawn_blocking(run).await.unwrap_or_else(|_| Err(ActionError::internal())) {
                Ok(()) => reply.ok(&Done {}),
                Err(refusal) => reply.refuse(&refusal),
            }
        });
        Ok(())
    }
}
