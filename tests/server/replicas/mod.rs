//! Several servers on one NATS.

mod apps;
mod linearizable;
mod nats_setups;
mod pair;
mod proxy;
mod reads;
