//! Runs the planner against real services. Internal: no stability promise.
//!
//! A [`Service`] polls its [sources](source), asks the planner, and tells its [`Fleet`](fleet::Fleet).

mod allocator_client;
mod checkpointer;
pub mod fleet;
pub mod publish;
mod service;
pub mod source;
pub mod spec;
pub mod store;

pub use publish::watch_gate;
pub use service::{Context, Service};
