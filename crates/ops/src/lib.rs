//! What every ALSE daemon needs. Internal: no stability promise.

pub mod accept;
pub mod admin;
pub mod api;
pub mod audit;
pub mod board;
pub mod chart;
pub mod client;
pub mod clock;
mod dashboard;
pub mod files;
mod gauges;
pub mod grants;
pub mod health;
mod origin;
pub mod process;
pub mod promql;
pub mod security;
pub mod serve;
pub mod values;

pub use origin::Origin;
