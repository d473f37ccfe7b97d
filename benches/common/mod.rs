//! What both benchmark programs measure with. The server is started as the tests start it.

pub mod wire;

use std::{fmt, fs, path::PathBuf, time::Duration};

use crate::support::Process;

pub const PEERS_FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peers");
/// The size of one of Tidings' updates on the wire, to which each peer's is padded.
pub const DELIVERY_BYTES: usize = 291;

/// Another build of Tidings, such as the last release, to measure in turns with this one.
pub fn baseline() -> Option<PathBuf> {
    std::env::var_os("TIDINGS_BASELINE").map(PathBuf::from)
}

/// Repeated measurements of one thing.
#[derive(Clone, Default)]
pub struct Samples(Vec<f64>);

impl Samples {
    pub fn push(&mut self, sample: f64) {
        self.0.insert(self.0.partition_point(|&smaller| smaller < sample), sample);
    }

    pub fn quantile(&self, share: f64) -> f64 {
        self.0[((self.0.len() - 1) as f64 * share).round() as usize]
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }
}

impl FromIterator<f64> for Samples {
    fn from_iter<I: IntoIterator<Item = f64>>(samples: I) -> Self {
        let mut samples = Vec::from_iter(samples);
        samples.sort_by(f64::total_cmp);
        Self(samples)
    }
}

/// Three significant digits.
pub fn figure(value: f64) -> String {
    let decimals = if value == 0.0 { 0.0 } else { (2.0 - value.abs().log10().floor()).max(0.0) };
    format!("{value:.*}", decimals as usize)
}

/// The median, and the spread.
impl fmt::Display for Samples {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "{} ({} to {})",
            figure(self.median()),
            figure(self.quantile(0.0)),
            figure(self.quantile(1.0))
        )
    }
}

pub fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

/// The time that the process's threads have been on a core.
pub fn cpu_time(process: &Process) -> Duration {
    let threads = fs::read_dir(process.proc("task")).unwrap();
    let stats = threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("schedstat")).ok());
    Duration::from_nanos(stats.map(|stat| stat.split(' ').next().unwrap().parse::<u64>().unwrap()).sum())
}

pub fn mebibytes(process: &Process, field: &str) -> f64 {
    process.kibibytes(field) as f64 / 1024.0
}

/// Raises this process's limit on descriptors, and returns how many of `wanted` connections fit.
pub fn affordable(wanted: usize) -> usize {
    use rustix::process::{Resource::Nofile, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Nofile).maximum;
    setrlimit(Nofile, Rlimit { current: maximum, maximum }).unwrap();
    maximum.map_or(wanted, |limit| wanted.min(limit as usize - 200))
}

/// Whether the command line names this scenario, or names none.
pub fn is_selected(scenario: &str) -> bool {
    let names: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with("--")).collect();
    names.is_empty() || names.iter().any(|name| name == scenario)
}
