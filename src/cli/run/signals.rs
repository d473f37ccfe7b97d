//! The signals that `run` passes on to its command.

use std::task::Poll;

use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};

use crate::Outcome;

/// These also end `run`, once the command has ended.
pub const ENDING: [Signal; 4] = [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT];
const OTHERS: [Signal; 2] = [Signal::USR1, Signal::USR2];

/// From when this returns, each of them calls `on_signal` in place of ending the process.
pub fn listen(on_signal: impl Fn(Signal) + Send + 'static) -> Outcome {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let mut streams = Vec::new();
    for kind in ENDING.into_iter().chain(OTHERS) {
        let _inside = runtime.enter();
        streams.push((kind, signal(SignalKind::from_raw(kind.as_raw()))?));
    }
    std::thread::spawn(move || {
        runtime.block_on(std::future::poll_fn(|context| {
            for (kind, stream) in &mut streams {
                while let Poll::Ready(Some(())) = stream.poll_recv(context) {
                    on_signal(*kind);
                }
            }
            Poll::<()>::Pending
        }));
    });
    Ok(())
}
