//! A gate, from its config file to its listeners. Internal: no stability promise.

mod allotment;
pub mod baseline;
pub mod config;
mod desk;
mod guard;
mod listeners;
mod member;
mod outposts;
mod overrides;
pub mod reload;
mod resume;
mod sidecar;
mod steward;

pub use desk::CHECKS;
pub use guard::Guard;
pub use listeners::{Listeners, bind, logged};
pub use sidecar::Sidecar;
