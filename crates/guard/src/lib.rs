//! A gate, from its config file to its listeners. Internal: no stability promise.

pub mod baseline;
pub mod config;
mod guard;
mod listeners;
pub mod reload;
mod sidecar;

pub use guard::Guard;
pub use listeners::{Listeners, bind, logged};
pub use sidecar::Sidecar;
