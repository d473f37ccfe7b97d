//! The list of resources or of actions, as it stood after one change.

use std::sync::{Arc, OnceLock};

use serde::Serialize;

use crate::common::json::Json;

pub struct List<D> {
    /// How many changes led to it.
    pub number: u64,
    items: Vec<D>,
    /// Serialised once for all who may see everything.
    whole: OnceLock<Json>,
}

pub struct ListChange<D> {
    /// What was registered, replaced or removed.
    pub names: Vec<Arc<str>>,
    pub list: List<D>,
}

impl<D: Serialize> List<D> {
    pub fn new(number: u64, items: Vec<D>) -> Self {
        Self { number, items, whole: OnceLock::new() }
    }

    pub fn json(&self, is_visible: impl Fn(&D) -> bool) -> Json {
        if self.items.iter().all(&is_visible) {
            return self.whole.get_or_init(|| Json::of_message(&self.items)).clone();
        }
        Json::of_message(&Vec::from_iter(self.items.iter().filter(|item| is_visible(item))))
    }
}
