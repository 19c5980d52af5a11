//! Policy that many gates share through etcd. Internal: no stability promise. `docs/guides/shared-policy.md` is the
//! manual.

pub mod api;
pub mod canary;
pub mod confirmation;
mod follower;
pub mod heartbeat;
mod records;
mod store;

pub use follower::{Follower, Reading};
pub use records::{Baseline, Bundle, Canary, DesiredState, MAX_OVERRIDES, Override, Rollout, Rule};
pub use store::PolicyStore;
