//! Counting who follows a resource, for a supplier that pushes only while somebody does.

use std::sync::Arc;

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;

/// Resolves once the supplier pushes, or with false if it refuses to.
pub type Started = Shared<BoxFuture<'static, bool>>;

/// Its calls alternate, and must not wait.
pub trait Supplier: Send + Sync {
    fn start(&self) -> BoxFuture<'static, bool>;
    fn stop(&self);
}

pub struct Demand {
    supplier: Box<dyn Supplier>,
    followers: Mutex<(usize, Option<Started>)>,
}

/// Keeps the supplier pushing until it is dropped.
pub struct Interest {
    demand: Arc<Demand>,
    pub started: Started,
}

impl Demand {
    pub fn new(supplier: impl Supplier + 'static) -> Arc<Self> {
        Arc::new(Self { supplier: Box::new(supplier), followers: Mutex::default() })
    }

    pub fn interest(self: &Arc<Self>) -> Interest {
        let (count, started) = &mut *self.followers.lock();
        *count += 1;
        Interest {
            demand: self.clone(),
            started: started.get_or_insert_with(|| self.supplier.start().shared()).clone(),
        }
    }
}

impl Interest {
    #[cfg(feature = "news")]
    pub fn is_in(&self, demand: &Arc<Demand>) -> bool {
        Arc::ptr_eq(&self.demand, demand)
    }
}

impl Drop for Interest {
    fn drop(&mut self) {
        let (count, started) = &mut *self.demand.followers.lock();
        *count -= 1;
        if *count == 0 {
            *started = None;
            self.demand.supplier.stop();
        }
    }
}
