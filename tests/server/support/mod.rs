pub mod actions;
pub mod ahp_client;
pub mod apps;
pub mod cli;
pub mod cluster;
pub mod coding_agent;
pub mod http;
pub mod mcp;
pub mod mirror;
pub mod nats;
pub mod news;
pub mod operations;
pub mod process;
pub mod project;
pub mod relay;
pub mod resources;
pub mod routes;
pub mod socket_session;
pub mod worktrees;

use std::{
    io::Write,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

pub use http::Endpoint;
pub use mirror::Mirror;
pub use process::{Process, Server};
pub use serde_json::{Value, json};
pub use socket_session::SocketSession;
use tidings::{App, Host, Resource, ScopedToken};

/// Only a failing test ever waits this long.
pub const TIMEOUT: Duration = Duration::from_secs(60);
pub const KEY: &str = "a signing key of thirty-two bytes";
pub const MIB: usize = 1024 * 1024;

#[track_caller]
pub fn soon<T>(what: &str, future: impl Future<Output = T>) -> impl Future<Output = T> {
    let caller = std::panic::Location::caller();
    async move {
        tokio::time::timeout(TIMEOUT, future)
            .await
            .unwrap_or_else(|_| panic!("{caller}: waited in vain for {what}"))
    }
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    soon(what, async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}

/// `cargo test` has to pass on a machine without git, so a test that needs it asks first.
pub fn lacks_git() -> bool {
    let is_missing = std::process::Command::new("git").arg("--version").output().is_err();
    if is_missing {
        // The harness hides what `eprintln!` prints for a test that passes.
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        let _ = writeln!(std::io::stderr(), "skipped, because git is not installed: {test}");
    }
    is_missing
}

/// A test that mounts something asks this first, and returns unless it is true. The test has then been run
/// again, in a process with mounts of its own.
pub fn has_own_mounts() -> bool {
    const MARK: &str = "HAS_OWN_MOUNTS";
    if std::env::var_os(MARK).is_some() {
        return true;
    }
    let test = std::thread::current().name().unwrap().to_owned();
    let mut again = std::process::Command::new("unshare");
    again
        .arg("-Urm")
        .arg(std::env::current_exe().unwrap())
        .args(["--ignored", "--exact", &test])
        .env(MARK, "1");
    let output = again.output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success() && printed.contains("1 passed"),
        "{printed}{}",
        String::from_utf8_lossy(&output.stderr)
    );
    false
}

pub fn uri(path: &Path) -> String {
    url::Url::from_file_path(path).unwrap().into()
}

/// A scoped token that lasts an hour.
pub fn token(subject: &str, grant: impl FnOnce(ScopedToken) -> ScopedToken) -> String {
    grant(ScopedToken::new(subject, Duration::from_secs(3600))).sign(KEY).unwrap()
}

/// Runs a shell script in a folder, as a user would.
pub fn sh(folder: &Path, script: &str) {
    let status = process::shell(script).current_dir(folder).status().unwrap();
    assert!(status.success(), "{script}");
}

/// A JSON string of this many bytes.
pub fn string_of(bytes: usize) -> String {
    format!("\"{}\"", "x".repeat(bytes - 2))
}

pub fn app() -> App {
    App::new("test", "Test").workers(2)
}

pub async fn listen(app: App) -> (Host, Endpoint) {
    let host = app.listen("127.0.0.1:0").await.unwrap();
    let endpoint = Endpoint::new(host.local_addr().to_string());
    (host, endpoint)
}

pub fn constant(name: &str, value: Value) -> Resource {
    Resource::new(name, move || std::future::ready(Ok(value.clone())))
}

#[derive(Clone, Default)]
pub struct Counter(Arc<AtomicUsize>);

impl Counter {
    /// Returns the count before.
    pub fn add(&self) -> usize {
        self.0.fetch_add(1, Ordering::SeqCst)
    }

    pub fn get(&self) -> usize {
        self.0.load(Ordering::SeqCst)
    }

    pub async fn reaches(&self, count: usize) {
        until("a count", async || self.get() >= count).await;
        assert_eq!(self.get(), count);
    }
}

/// A resource that counts its subscribers' cleanups.
pub fn with_cleanup(name: &str, cleanups: &Counter) -> Resource {
    let cleanups = cleanups.clone();
    constant(name, json!(0)).subscribe(move |_| {
        let cleanups = cleanups.clone();
        Ok(move || _ = cleanups.add())
    })
}

#[track_caller]
pub fn assert_refused(outcome: Result<Value, Value>, code: i64, naming: &str) -> Value {
    let error = outcome.expect_err("a refusal");
    assert_eq!(error["code"], code, "{error}");
    assert!(error["message"].as_str().unwrap().contains(naming), "{error} should name {naming}");
    error
}
