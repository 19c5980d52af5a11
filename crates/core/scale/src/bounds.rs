//! What holds the fleet up or down whatever demand says: its limits, schedules and a quota.

use jiff::Timestamp;

use crate::{Decision, Reason, Sample, Settings};

/// A quota is running short once the coming need is over this share of it.
const RUNNING_SHORT: f64 = 0.8;

/// The highest schedule that is on now, or will be by when a replica ordered at the next step would serve.
pub(crate) fn scheduled(settings: &Settings, now: Timestamp) -> Option<u32> {
    let local = |time| settings.calendar.zone().to_datetime(time);
    let soon = now.checked_add(settings.startup + settings.step).unwrap_or(now);
    let on = settings.schedules.iter().filter(|schedule| schedule.when.overlaps(local(now), local(soon)));
    on.map(|schedule| schedule.min).max()
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Bounds {
    pub floor: u32,
    floor_reason: Reason,
    pub ceiling: u32,
    ceiling_reason: fn(u32) -> Reason,
}

impl Bounds {
    /// A quota stops growth, and takes nothing away from the `current` size.
    pub fn new(
        settings: &Settings,
        &Sample { time: now, quota, grant, .. }: &Sample,
        current: u32,
        need_ahead: Option<u32>,
    ) -> Self {
        let claim =
            need_ahead.zip(quota).filter(|&(need, quota)| f64::from(need) > RUNNING_SHORT * f64::from(quota));
        let floors = [
            claim.map(|(need, quota)| (need.min(quota), Reason::Claimed { need })),
            scheduled(settings, now).map(|min| (min, Reason::Scheduled)),
        ];
        let (floor, floor_reason) =
            floors.into_iter().flatten().fold((settings.min, Reason::AtMinimum), |highest, next| {
                if next.0 > highest.0 { next } else { highest }
            });
        let ceilings = [
            (Some(settings.max), (|wanted| Reason::AtMaximum { wanted }) as fn(u32) -> Reason),
            (quota.map(|quota| quota.max(current)), |wanted| Reason::AtQuota { wanted }),
            (grant, |wanted| Reason::AtGrant { wanted }),
        ];
        let ceilings = ceilings.into_iter().filter_map(|(ceiling, reason)| Some((ceiling?.max(1), reason)));
        let (ceiling, ceiling_reason) =
            ceilings.min_by_key(|&(ceiling, _)| ceiling).expect("there is a maximum");
        Self { floor, floor_reason, ceiling, ceiling_reason }
    }

    pub fn apply(&self, replicas: u32, reason: Reason) -> Decision {
        match replicas.max(self.floor) {
            wanted if wanted > self.ceiling => {
                Decision { replicas: self.ceiling, reason: (self.ceiling_reason)(wanted) }
            }
            floor if floor > replicas => Decision { replicas: floor, reason: self.floor_reason },
            _ => Decision { replicas, reason },
        }
    }
}
