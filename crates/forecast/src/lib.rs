//! Forecasts demand, one step at a time and in bounded memory. Internal: no stability promise.
//!
//! `docs/forecast.md` explains the method.

mod calendar;
mod ensemble;
mod features;
mod forecaster;
mod history;
mod least_squares;
mod members;
mod periodicity;
mod ring;
mod seasons;
mod settings;
mod spread;

pub use calendar::Calendar;
pub use forecaster::{Forecast, Forecaster};
pub use periodicity::Periodicity;
pub use settings::{Goal, Part, Settings};
