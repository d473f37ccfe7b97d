//! A socket's life after the upgrade: framing, the outbox, the heartbeat and the close.
//!
//! Reading and writing are separate tasks, so a peer that takes no bytes stops neither the
//! session's timers nor its mailbox.

mod actor;
mod heartbeat;
mod input;
mod link;

use std::{rc::Rc, sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use self::{
    input::{Flow, Input},
    link::Link,
};
use crate::{
    delivery::Audience,
    metrics::Counted,
    protocol::{Dialect, Services},
};

pub struct Sessions {
    pub services: Arc<Services>,
    pub stall_timeout: Duration,
    pub stopping: CancellationToken,
    /// Told once `stopping` is cancelled.
    pub closing: Audience<()>,
}

impl Sessions {
    /// Starts a session on this arbiter. `early` is what was read past the HTTP request.
    pub fn start(self: &Arc<Self>, socket: TcpStream, early: Bytes, dialect: Dialect, counted: Counted) {
        let ((reading, writing), flow) = (socket.into_split(), Rc::<Flow>::default());
        let link = Link::new(writing, flow.clone(), self.stall_timeout, counted);
        actor::start(self.clone(), dialect, Input::new(reading, early, flow), link);
    }
}
