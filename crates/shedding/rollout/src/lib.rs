//! Policy that many gates share through etcd. Internal: no stability promise. `docs/guides/shared-policy.md` is the
//! manual.

pub mod api;
pub mod canary;
mod records;
mod store;

pub use records::{Baseline, Bundle, Canary, DesiredState, Override, Rollout, Rule};
pub use store::PolicyStore;
