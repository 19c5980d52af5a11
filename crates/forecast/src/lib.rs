//! Forecasts demand, one step at a time and in bounded memory. Internal: no stability promise.
//!
//! `docs/forecast.md` explains the method.

mod calendar;
mod correction;
mod ensemble;
mod features;
mod forecaster;
mod history;
mod learner;
mod least_squares;
mod members;
mod periodicity;
mod ring;
mod seasons;
mod settings;
mod spread;
mod trees;

pub use calendar::Calendar;
pub use forecaster::{Forecast, Forecaster};
pub use learner::{Example, Guest, Learner};
pub use members::neural as window;
pub use periodicity::Periodicity;
pub use settings::{Goal, Part, Settings};
