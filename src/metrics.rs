//! One host's gauges and counters.

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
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

    /// Counts one more unless the gauge stands at `limit`.
    pub fn below(gauge: &Gauge, limit: usize) -> Option<Self> {
        let before = gauge.inc();
        let counted = Self(gauge.clone());
        usize::try_from(before).is_ok_and(|before| before < limit).then_some(counted)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}
