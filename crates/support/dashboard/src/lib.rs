//! The admin listener and its dashboard. Internal: no stability promise.

pub mod admin;
pub mod chart;
mod gauges;
mod page;
pub mod status;
