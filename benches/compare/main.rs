//! Tidings beside its peers, on the same work in the same run.
//!
//! `cargo bench --bench compare [-- SCENARIO... --chart=FILE]`. A run that drops a delivery fails.

#[allow(dead_code, reason = "shared with the soak")]
#[path = "../common/mod.rs"]
mod common;
#[allow(dead_code, unused_imports, reason = "shared with the tests")]
#[path = "../../tests/server/support/mod.rs"]
mod support;

mod brokers;
mod clients;
mod download;
mod fanout;
mod fleets;
mod floor;
mod history;
mod hooks;
mod judgement;
mod news;
mod report;
mod revisions;
mod stores;
mod undo;
mod watchers;
mod watching;
mod worktrees;

use common::is_selected;
use report::Report;

/// Each figure is the median of this many runs, which take turns with the peers' runs.
const RUNS: usize = 7;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    if std::env::args().any(|argument| argument == floor::OPTION) {
        return floor::serve();
    }
    let mut report = Report::default();
    common::affordable(0);
    macro_rules! scenarios {
        ($($module:ident::$scenario:ident),*) => {$(
            if is_selected(stringify!($scenario)) {
                println!("\n## {}", stringify!($scenario));
                $module::$scenario(&mut report).await;
            }
        )*};
    }
    scenarios!(
        fanout::single,
        fanout::burst,
        fanout::paced,
        fanout::sessions,
        fleets::patches,
        fleets::presence,
        fleets::tenants,
        fleets::replicas,
        clients::clients,
        clients::counter,
        watching::arming,
        watching::latency,
        watching::filtering,
        watching::idle,
        news::answers,
        hooks::hooks,
        hooks::scanning,
        hooks::churn,
        judgement::alone,
        hooks::runs,
        history::rewrites,
        history::deletions,
        history::cold_start,
        undo::undo,
        worktrees::worktrees,
        download::download,
        stores::stores,
        revisions::socket_writes,
        revisions::compare_and_set,
        revisions::current_reads
    );
    report.finish(std::env::args().find_map(|argument| Some(argument.strip_prefix("--chart=")?.to_owned())));
}
