//! What every ALSE daemon needs. Internal: no stability promise.

pub mod admin;
pub mod audit;
pub mod board;
pub mod chart;
mod dashboard;
pub mod files;
mod gauges;
pub mod process;
pub mod values;
