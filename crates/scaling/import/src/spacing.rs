//! How rows are spread in time. A table has one for each series at each step, and a log has them as requests came.

/// Finer grids are no evidence, since a log's times are often whole seconds.
const MIN_GRID_MS: i64 = 3_000;

pub(crate) struct Spacing {
    pub rows: usize,
    /// Rows with the time and the series of another.
    pub repeats: usize,
    /// Between the different times of each series, shortest first.
    gaps: Vec<i64>,
}

impl Spacing {
    /// Of rows as a key for their series and a time in milliseconds.
    pub fn of(rows: impl Iterator<Item = (u64, i64)>) -> Self {
        let mut rows: Vec<_> = rows.collect();
        rows.sort_unstable();
        let mut gaps: Vec<i64> =
            rows.array_windows().filter(|[a, b]| a.0 == b.0).map(|[a, b]| b.1 - a.1).collect();
        gaps.sort_unstable();
        let repeats = gaps.drain(..gaps.partition_point(|&gap| gap == 0)).count();
        Self { rows: rows.len(), repeats, gaps }
    }

    pub fn gaps(&self) -> usize {
        self.gaps.len()
    }

    /// False if most series have one row, as when a request's id is taken for a tag.
    pub fn has_series(&self) -> bool {
        3 * self.gaps.len() >= self.rows - self.repeats
    }

    /// The usual gap, where rows may be missing.
    pub fn step_ms(&self) -> i64 {
        self.gaps.get(self.gaps.len().saturating_sub(1) / 3).copied().unwrap_or(0)
    }

    /// The share of gaps within a quarter of the median. For random arrivals it is 0.17.
    pub fn evenness(&self) -> f64 {
        let median = self.gaps.get(self.gaps.len() / 2).copied().unwrap_or(0);
        self.share(|gap| 4 * (gap - median).abs() <= median)
    }

    /// Whether the gaps are whole steps, however many rows are missing.
    pub fn is_on_grid(&self) -> bool {
        let fits = |step: i64| {
            step >= MIN_GRID_MS && self.share(|gap| 10 * (gap % step).min(step - gap % step) <= step) >= 0.8
        };
        fits(self.step_ms()) || fits(self.gaps.iter().fold(0, |divisor, &gap| gcd(divisor, gap)))
    }

    fn share(&self, holds: impl Fn(i64) -> bool) -> f64 {
        self.gaps.iter().filter(|&&gap| holds(gap)).count() as f64 / self.gaps.len().max(1) as f64
    }
}

pub(crate) fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.abs() } else { gcd(b, a % b) }
}
