//! Listeners and clients, with their TLS and access control. Internal: no stability promise.

pub mod accept;
pub mod allocator;
pub mod api;
pub mod client;
pub mod connections;
pub mod promql;
pub mod security;
pub mod serve;
