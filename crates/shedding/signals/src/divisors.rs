//! The series of the metric named by `over`, and which of them a point is divided by.

use std::collections::HashMap;
use std::time::Duration;

use crate::point::{Labels, Point};
use crate::series::{MAX_SERIES, TOO_MANY_SERIES};

/// They are kept between pushes, since a collector may split an export in two.
#[derive(Default)]
pub(crate) struct Divisors(HashMap<u64, Divisor>);

struct Divisor {
    origin: u64,
    labels: Labels,
    arrived: Duration,
    value: f64,
}

impl Divisors {
    pub fn expire(&mut self, now: Duration, lifetime: Duration) {
        self.0.retain(|_, divisor| now <= divisor.arrived + lifetime);
    }

    pub fn set(&mut self, now: Duration, point: &Point, value: f64) -> Result<(), &'static str> {
        let (series, origin) = (point.series(), point.origin);
        self.0.remove(&series);
        if self.0.len() >= MAX_SERIES {
            return Err(TOO_MANY_SERIES);
        }
        if !value.is_nan() {
            self.0.insert(series, Divisor { origin, labels: point.labels.clone(), arrived: now, value });
        }
        Ok(())
    }

    /// The one of the same origin that shares the most labels with `point`, and differs in none. If the point
    /// `is_alone` and there is one divisor, they go together whatever their labels.
    pub fn of(&self, point: &Point, is_alone: bool) -> Result<f64, &'static str> {
        let own: Vec<_> = self.0.values().filter(|divisor| divisor.origin == point.origin).collect();
        if let ([only], true) = (&own[..], is_alone) {
            return Ok(only.value);
        }
        let rank = |divisor: &Divisor| Some((divisor.labels.shared_with(&point.labels)?, divisor.arrived));
        let ranked: Vec<_> = own.iter().filter_map(|divisor| Some((rank(divisor)?, divisor.value))).collect();
        let &(best, value) = ranked
            .iter()
            .max_by_key(|(rank, _)| *rank)
            .ok_or("no series of the `over` metric has matching labels")?;
        if ranked.iter().any(|other| other.0 == best && other.1 != value) {
            return Err("several series of the `over` metric have matching labels");
        }
        Ok(value)
    }
}
