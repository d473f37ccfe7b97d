//! What one scope sees of a report, without a copy of it.

use std::sync::Arc;

use super::Change;

const FEW_CHANGES: usize = 256;

#[derive(Clone)]
pub struct View {
    /// Relative to the scope's base, and shared by all scopes there.
    report: Arc<[Change]>,
    /// A bit for each change. Without it, all are seen.
    picked: Option<Arc<[u64]>>,
}

impl View {
    pub fn whole(report: Arc<[Change]>) -> Self {
        Self { report, picked: None }
    }

    /// What keeping the view costs beside the report, if that is far less than a copy would.
    pub fn bytes_to_keep(&self) -> Option<usize> {
        let count = |bits: &Arc<[u64]>| bits.iter().map(|bits| bits.count_ones() as usize).sum();
        let seen = self.picked.as_ref().map_or(self.report.len(), count);
        (seen >= FEW_CHANGES && seen * 4 >= self.report.len()).then_some(self.report.len() / 8)
    }

    /// Whether the report that it keeps alive is a small one.
    pub fn is_small(&self) -> bool {
        self.report.len() < FEW_CHANGES
    }

    pub fn iter(&self) -> impl Iterator<Item = &Change> {
        let is_picked =
            |index: usize| self.picked.as_ref().is_none_or(|bits| bits[index / 64] >> (index % 64) & 1 == 1);
        self.report.iter().enumerate().filter(move |(index, _)| is_picked(*index)).map(|(_, change)| change)
    }
}

/// A view while it is being worked out.
pub struct Picking {
    report: Arc<[Change]>,
    picked: Vec<u64>,
    next: usize,
}

impl Picking {
    pub fn new(report: Arc<[Change]>) -> Self {
        Self { report, picked: Vec::new(), next: 0 }
    }

    pub fn unstarted_report(&self) -> Option<&[Change]> {
        (self.next == 0).then_some(&self.report)
    }

    pub fn left(&self) -> usize {
        self.report.len() - self.next
    }

    pub fn advance(&mut self, count: usize, is_seen: impl Fn(&Change) -> bool) {
        self.picked.resize(self.report.len().div_ceil(64), 0);
        for index in self.next..self.next + count.min(self.left()) {
            self.picked[index / 64] |= u64::from(is_seen(&self.report[index])) << (index % 64);
            self.next += 1;
        }
    }

    /// `None` if nothing was picked.
    pub fn view(&self) -> Option<View> {
        let has_any = self.picked.iter().any(|&bits| bits != 0);
        has_any.then(|| View { report: self.report.clone(), picked: Some(self.picked[..].into()) })
    }
}
