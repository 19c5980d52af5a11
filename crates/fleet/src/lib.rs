//! Policy that many gates share through etcd. Internal: no stability promise. `docs/fleet.md` is the manual.

pub mod canary;
pub mod desk;
mod records;
mod registry;

pub use records::{Baseline, Bundle, Canary, Orders, Override, Rollout, Rule};
pub use registry::Registry;
