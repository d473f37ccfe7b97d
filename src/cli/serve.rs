//! `serve` and `mcp`.

use std::io::Write;

use anstream::{AutoStream, ColorChoice};
use tidings::{App, BoxError};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::{Layer, filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt};

use crate::{
    Outcome,
    args::{LogFormat, Serve},
};

pub fn serve(options: Serve) -> Outcome {
    start_logging(&options);
    let address = options.listen.clone().unwrap_or_else(|| "127.0.0.1:7480".into());
    run(options, async |app, stop| {
        let mut hangup = signal(SignalKind::hangup())?;
        let host = app.listen(address).await?;
        // A server goes on serving when nobody reads its stdout.
        let _ = writeln!(std::io::stdout(), "listening on http://{}", host.local_addr());
        let reloading = async {
            while hangup.recv().await.is_some() {
                host.reload_keys();
            }
        };
        tokio::select! {
            () = stop => {}
            () = reloading => {}
        }
        host.shutdown().await;
        Ok(())
    })
}

#[cfg(feature = "mcp")]
pub fn mcp(mut options: Serve) -> Outcome {
    start_logging(&options);
    // A client's settings outlive a folder, and it shows its user only that the server failed.
    if options.root.iter().any(|root| root.exists()) {
        for root in options.root.extract_if(.., |root| !root.exists()) {
            tracing::warn!("{root:?} is not served, because it does not exist");
        }
    }
    let address = options.listen.clone();
    run(options, async |app, stop| {
        let Some(address) = address else {
            return tokio::select! {
                served = app.serve_mcp_on_stdio() => Ok(served?),
                () = stop => Ok(()),
            };
        };
        let host = app.listen(address).await?;
        tracing::info!("listening on http://{}", host.local_addr());
        let served = tokio::select! {
            served = host.serve_mcp_on_stdio() => served,
            () = stop => Ok(()),
        };
        host.shutdown().await;
        Ok(served?)
    })
}

type Stop = std::pin::Pin<Box<dyn Future<Output = ()>>>;

pub fn run(options: Serve, serve: impl AsyncFnOnce(App, Stop) -> Outcome) -> Outcome {
    if let Some(mask) = options.umask {
        rustix::process::umask(mask);
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        // Before the first line is printed, which a supervisor may answer with a signal at once.
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        // A write beyond the limit on file size is then an error, and not the end of the process.
        let _file_too_large = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;
        let stop = async move {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            tracing::info!("shutting down");
        };
        serve(app(options), Box::pin(stop)).await?;
        Ok::<_, BoxError>(())
    });
    // A read of stdin cannot be interrupted, so it is not waited for.
    runtime.shutdown_background();
    outcome
}

/// Only Tidings' own messages are logged: those of its libraries can hold a URL with a token in it.
pub fn start_logging(options: &Serve) {
    let layer = fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
    let has_colour = AutoStream::choice(&std::io::stderr()) != ColorChoice::Never;
    let layer = match options.log_format {
        LogFormat::Text => layer.with_ansi(has_colour).with_target(false).boxed(),
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry()
        .with(layer.with_filter(Targets::new().with_target("tidings", options.log_level)))
        .init();
    std::panic::set_hook(Box::new(|panic| tracing::error!(panic = panic.to_string(), "a thread panicked")));
}

fn app(options: Serve) -> App {
    /// Applies an option once for each value that it has.
    fn each<T>(app: App, values: impl IntoIterator<Item = T>, set: impl FnMut(App, T) -> App) -> App {
        values.into_iter().fold(app, set)
    }
    let mut app = App::new(options.app_id, options.app_name)
        .announce(options.announce)
        .polling(options.poll)
        .reconnect_grace(options.reconnect_grace)
        .stall_timeout(options.stall_timeout)
        .max_share(options.max_share)
        .writable(options.writable)
        .max_upload(options.max_upload as u64)
        .max_stored(options.max_stored)
        .max_unsent(options.max_unsent);
    app = each(app, options.root, App::root);
    app = each(app, options.token, App::token);
    app = each(app, options.token_file, App::token_file);
    app = each(app, options.publish_token, App::publish_token);
    app = each(app, options.publish_token_file, App::publish_token_file);
    app = each(app, options.signing_key_file, App::signing_key_file);
    app = each(app, options.jwks_file, App::jwks_file);
    app = each(app, options.audience, App::audience);
    app = each(app, options.issuer, App::issuer);
    app = each(app, options.allow_origin.into_iter().filter(|origin| !origin.is_empty()), App::allow_origin);
    app = each(app, options.file, |app, (name, path)| app.file(name, path));
    app = each(app, options.attach, App::attach);
    app = each(app, options.workers, App::workers);
    app = each(app, options.max_sessions, App::max_sessions);
    app = each(app, Some(options.journal_exclude).filter(|given| !given.is_empty()), App::journal_excludes);
    #[cfg(feature = "nats")]
    let app = each(app, options.nats, |app, url| app.nats(url, &options.nats_bucket));
    #[cfg(feature = "nats")]
    let app = each(app, options.nats_creds, App::nats_credentials);
    each(app, options.data, App::data)
}
