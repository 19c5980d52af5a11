//! Running totals by which two policies can be compared.

use std::collections::BTreeMap;

#[derive(Clone, Debug, Default)]
pub struct Score {
    pub offered: u64,
    pub refused: u64,
    /// By the shadow, since it began.
    pub shadow_refused: Option<u64>,
    /// How many requests took about each number of microseconds.
    pub latencies: BTreeMap<u64, u64>,
}
