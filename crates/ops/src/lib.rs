//! What every ALSE daemon needs. Internal: no stability promise.

pub mod admin;
pub mod board;
pub mod chart;
mod dashboard;
mod gauges;
pub mod process;
pub mod values;
