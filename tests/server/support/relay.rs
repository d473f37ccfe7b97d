//! A link between two of a test's own servers, which can be made slow or silent.

use std::{sync::Arc, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::{mpsc, watch},
    task::JoinSet,
    time::{Instant, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone, Copy, Default)]
struct Faults {
    /// The link holds all bytes back, as a network does that drops every packet.
    is_cut: bool,
    /// In each direction.
    delay: Duration,
}

pub struct Relay {
    pub address: String,
    faults: Arc<watch::Sender<Faults>>,
    _accepting: AbortOnDropHandle<()>,
}

async fn carry(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, faults: Arc<watch::Sender<Faults>>) {
    let (sender, mut in_transit) = mpsc::unbounded_channel();
    let mut changes = faults.subscribe();
    let reading = async move {
        let mut buffer = vec![0; 64 * 1024];
        while let Ok(count @ 1..) = from.read(&mut buffer).await {
            let _ = sender.send((Instant::now(), faults.borrow().delay, buffer[..count].to_vec()));
        }
    };
    let writing = async move {
        while let Some((sent, delay, bytes)) = in_transit.recv().await {
            if !delay.is_zero() {
                sleep_until(sent + delay).await;
            }
            let _ = changes.wait_for(|faults| !faults.is_cut).await;
            if to.write_all(&bytes).await.is_err() {
                return;
            }
        }
    };
    tokio::join!(reading, writing);
}

impl Relay {
    pub async fn to(target: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let faults = Arc::new(watch::Sender::default());
        let shared_faults = faults.clone();
        let target = target.trim_start_matches("nats://").to_owned();
        let accepting = tokio::spawn(async move {
            let mut directions = JoinSet::new();
            while let Ok((near, _)) = listener.accept().await {
                let Ok(far) = TcpStream::connect(&target).await else { continue };
                let _ = (near.set_nodelay(true), far.set_nodelay(true));
                let (from_near, to_near) = near.into_split();
                let (from_far, to_far) = far.into_split();
                directions.spawn(carry(from_near, to_far, shared_faults.clone()));
                directions.spawn(carry(from_far, to_near, shared_faults.clone()));
            }
        });
        Self { address, faults, _accepting: AbortOnDropHandle::new(accepting) }
    }

    pub fn set_cut(&self, is_cut: bool) {
        self.faults.send_modify(|faults| faults.is_cut = is_cut);
    }

    pub fn set_delay(&self, delay: Duration) {
        self.faults.send_modify(|faults| faults.delay = delay);
    }
}
