//! What every ALSE daemon needs. Internal: no stability promise.

pub mod admin;
pub mod process;
