//! How one replica's latency depends on its load: `idle latency / (1 - utilisation)`, as in an M/M/1 queue.

use alse_scale::Line;

/// With no data, a request is taken to need this share of the target.
const SERVICE_TIME: f64 = 0.1;
const WORST_LATENCY: f64 = 20.0;
const MIN_POINTS: usize = 30;

/// Latencies are over the target.
#[derive(Clone, Copy, Debug)]
pub struct Replica {
    /// Requests a second at which latency reaches the target.
    pub capacity: f64,
    pub idle_latency: f64,
}

impl Replica {
    pub const LATENCY_NOISE: f64 = 0.04;

    /// For a target on the `quantile` of exponential service times.
    pub fn assumed(capacity: f64, quantile: f64) -> Self {
        Self { capacity, idle_latency: -SERVICE_TIME * (1.0 - quantile).ln() }
    }

    /// Fits loads per replica and their latencies. None unless latency clearly rises with load from inside the target.
    pub fn fit(points: &[(f64, f64)]) -> Option<Self> {
        // The model is a straight line in the inverse of latency, except where the replica is swamped.
        let usable = points.iter().filter(|&&(load, latency)| load > 0.0 && latency > 0.0 && latency < 3.0);
        let inverses: Vec<(f64, f64)> = usable.map(|&(load, latency)| (load, 1.0 / latency)).collect();
        let Line { slope, intercept: at_idle, correlation } = Line::fit(&inverses);
        (inverses.len() >= MIN_POINTS && correlation < -0.3 && at_idle > 1.0)
            .then(|| Self { capacity: (1.0 - at_idle) / slope, idle_latency: 1.0 / at_idle })
    }

    pub fn utilisation(&self, load: f64) -> f64 {
        load / self.capacity * (1.0 - self.idle_latency)
    }

    pub fn latency(&self, load: f64) -> f64 {
        self.idle_latency / (1.0 - self.utilisation(load)).max(self.idle_latency / WORST_LATENCY)
    }
}
