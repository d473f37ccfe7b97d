//! Panics on request, so that tests can see what supervision makes of them. Debug builds only.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::{Kind, Supervisor};

#[derive(Default)]
pub struct Faults(Mutex<HashMap<Kind, u32>>);

impl Supervisor {
    /// Makes the next `times` actors of this kind that reach their fault point panic.
    pub fn inject_panics(&self, kind: Kind, times: u32) {
        self.0.faults.0.lock().insert(kind, times);
    }

    pub fn fault_point(&self, kind: Kind) {
        if let Some(left @ 1..) = self.0.faults.0.lock().get_mut(&kind) {
            *left -= 1;
            panic!("injected panic in a {}", kind.label());
        }
    }
}
