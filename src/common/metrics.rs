//! One host's gauges and counters.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::{Metric, Registry},
};

pub struct Metrics {
    pub sessions: Gauge,
    pub http_connections: Gauge,
    #[cfg(feature = "mcp")]
    pub mcp_sessions: Gauge,
    pub resources: Gauge,
    pub subscriptions: Gauge,
    pub watches: Gauge,
    pub watched_directories: Gauge,
    pub polled_directories: Gauge,
    pub invocations: Gauge,
    pub waiting_calls: Gauge,
    pub actors: Family<[(&'static str, &'static str); 1], Gauge>,
    pub requests: Counter,
    pub refusals: Counter,
    pub request_seconds: Histogram,
    pub publishes: Counter,
    pub deliveries: Counter,
    pub sent_bytes: Counter,
    pub updates_skipped: Counter,
    pub rescans: Counter,
    pub actor_restarts: Counter,
    registry: Registry,
}

impl Default for Metrics {
    fn default() -> Self {
        fn add<M: Metric + Clone + Default>(to: &mut Registry, name: &str, help: &str) -> M {
            let metric = M::default();
            to.register(name, help, metric.clone());
            metric
        }
        let mut registry = Registry::with_prefix("tidings");
        let request_seconds = Histogram::new([0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0]);
        registry.register(
            "request_duration_seconds",
            "From an HTTP request to the start of its response",
            request_seconds.clone(),
        );
        let to = &mut registry;
        Self {
            sessions: add(to, "sessions", "Open WebSocket sessions"),
            http_connections: add(to, "http_connections", "Open connections that are not sessions"),
            #[cfg(feature = "mcp")]
            mcp_sessions: add(to, "mcp_sessions", "MCP sessions, and requests in flight that have none"),
            resources: add(to, "resources", "Registered resources"),
            subscriptions: add(to, "subscriptions", "Subscriptions to resources and watches"),
            watches: add(to, "watches", "Live watch channels"),
            watched_directories: add(to, "watched_directories", "Folders with a kernel watch"),
            polled_directories: add(to, "polled_directories", "Folders that are polled"),
            invocations: add(to, "invocations", "Actions that are running"),
            waiting_calls: add(to, "waiting_calls", "Calls that wait for a change"),
            actors: add(to, "actors", "Live actors"),
            requests: add(to, "requests", "Requests over HTTP and on sessions"),
            refusals: add(to, "refusals", "Requests that were answered with an error"),
            request_seconds,
            publishes: add(to, "publishes", "Values that were published"),
            deliveries: add(to, "deliveries", "Values that were handed to a subscriber"),
            sent_bytes: add(to, "sent_bytes", "Bytes that were written to connections"),
            updates_skipped: add(to, "updates_skipped", "Values that lagging sessions skipped"),
            rescans: add(to, "rescans", "Polls and repairs that compared folders with the index"),
            actor_restarts: add(to, "actor_restarts", "Panics of actors"),
            registry,
        }
    }
}

impl Metrics {
    pub fn render(&self) -> Result<String, std::fmt::Error> {
        let mut text = String::new();
        prometheus_client::encoding::prometheus_text::encode(&mut text, &self.registry)?;
        Ok(text)
    }
}

/// Counts its owner in a gauge for as long as it lives.
pub struct Counted(Gauge);

impl Counted {
    pub fn new(gauge: &Gauge) -> Self {
        gauge.inc();
        Self(gauge.clone())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}

/// Counts things of which there may be only so many. Gauges only report, and decide nothing.
#[derive(Clone, Default)]
pub struct Slots(Arc<AtomicUsize>);

/// One of the things that [`Slots`] counts, until it is dropped.
pub struct TakenSlot(Slots);

impl Slots {
    pub fn in_use(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    pub fn take(&self) -> TakenSlot {
        self.0.fetch_add(1, Ordering::Relaxed);
        TakenSlot(self.clone())
    }

    /// `None` if `limit` are in use already.
    pub fn take_below(&self, limit: usize) -> Option<TakenSlot> {
        let one_more = |in_use| (in_use < limit).then_some(in_use + 1);
        self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more).ok()?;
        Some(TakenSlot(self.clone()))
    }
}

impl Drop for TakenSlot {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Ordering::Relaxed);
    }
}
