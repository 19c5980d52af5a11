//! What a planner asks of an allocator.

use std::time::Duration;

use crate::sample::known;
use crate::{Decision, Planner, Reason, Sample};

/// Beyond a start-up time, so that other regions' grants have expired by when these replicas are ordered.
const LEAD: Duration = Duration::from_mins(15);

impl Planner {
    /// Replicas for the demand that is there now, and for what is coming.
    pub fn needs(&self, sample: &Sample, decision: Decision) -> [u32; 2] {
        let useful =
            self.bottleneck.ceiling(decision.replicas, self.settings.max).map_or(u32::MAX, |(most, _)| most);
        let most = self.settings.max.min(useful.max(decision.replicas));
        let wanted =
            if let Reason::AtGrant { wanted } = decision.reason { wanted } else { decision.replicas };
        let now = known(sample.offered)
            .zip(self.capacity())
            .map(|(offered, curve)| curve.replicas_for(offered, most));
        let ahead = self.need_within(self.settings.startup + LEAD).map_or(0, |(_, need)| need);
        [now.unwrap_or(wanted).max(self.settings.min), wanted.max(ahead).min(most)]
    }

    /// For each hour of the coming day, as far as it has seen such days.
    pub fn needs_by_hour(&self) -> Vec<u32> {
        let hour = |hour: u64| {
            Some(
                self.need_between(Duration::from_hours(hour)..Duration::from_hours(hour + 1))?
                    .1
                    .min(self.settings.max),
            )
        };
        (0..24).map_while(hour).collect()
    }
}
