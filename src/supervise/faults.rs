//! Panics on request, so that tests can see what supervision makes of them.
//!
//! They exist only with the feature `fault-injection`, and even then not in a release build,
//! because `cargo bench` turns the feature on just as `cargo test` does.

use super::Kind;

#[derive(Default)]
pub struct Faults {
    #[cfg(all(feature = "fault-injection", debug_assertions))]
    due: parking_lot::Mutex<std::collections::HashMap<Kind, u32>>,
}

#[cfg(all(feature = "fault-injection", debug_assertions))]
impl Faults {
    /// Makes the next `times` actors of this kind that reach their fault point panic.
    pub fn inject(&self, kind: Kind, times: u32) {
        self.due.lock().insert(kind, times);
    }

    pub fn point(&self, kind: Kind) {
        if let Some(left @ 1..) = self.due.lock().get_mut(&kind) {
            *left -= 1;
            panic!("injected panic in a {}", kind.label());
        }
    }
}

#[cfg(not(all(feature = "fault-injection", debug_assertions)))]
impl Faults {
    #[inline(always)]
    pub fn point(&self, _: Kind) {}
}
