//! Forecasts demand, one step at a time and in bounded memory. Internal: no stability promise.
//!
//! `docs/internals/forecaster.md` explains the method.

mod bursts;
mod calendar;
mod correction;
mod ensemble;
mod exceedance;
mod features;
mod forecaster;
mod frequency;
mod history;
mod learner;
mod least_squares;
mod logistic;
mod members;
mod part;
mod pending;
mod periodicity;
mod ring;
mod seasons;
mod settings;
mod skill;
mod spread;
mod trees;

pub use calendar::Calendar;
pub use forecaster::{Forecast, Forecaster};
pub use learner::{Example, Learner, Plugin};
pub use members::neural as window;
pub use part::Part;
pub use periodicity::Periodicity;
pub use settings::{Goal, Settings};
