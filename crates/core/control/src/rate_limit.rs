//! Bounds how fast a value may change.

/// In units of the value, for each unit of time. The default limits nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RateLimit {
    pub max_rise: f64,
    pub max_fall: f64,
}

impl Default for RateLimit {
    fn default() -> Self {
        Self { max_rise: f64::INFINITY, max_fall: f64::INFINITY }
    }
}

impl RateLimit {
    /// As much of `change` as may happen in `elapsed`, which is over 0.
    pub fn allow(self, change: f64, elapsed: f64) -> f64 {
        change.clamp(-self.max_fall * elapsed, self.max_rise * elapsed)
    }

    /// One step of a count, such as of replicas, towards `wanted`.
    pub fn step_count(self, current: u32, wanted: u32) -> u32 {
        (f64::from(current) + self.allow(f64::from(wanted) - f64::from(current), 1.0)) as u32
    }
}
