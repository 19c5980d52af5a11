//! Turns the shed ratio into a cut-off: whole priorities from the bottom, then the heaviest tenants.
//!
//! Work is counted in slot time, so a tenant of slow requests gets fewer of them. Only requests that found
//! no free slot are counted, which in overload is a fair sample of all.

use std::collections::BTreeMap;

use super::Flow;
use crate::{Priority, Reason};

/// A flow's demand is averaged over this share of the time that ends an overload.
const MEMORY: f64 = 0.5;
const FORGOTTEN_BELOW: f64 = 0.05;
/// With many flows the level is found less often, so that a tick costs about the same.
const FLOWS_PER_TICK: usize = 64;
const GOLDEN_RATIO: f64 = 0.618_033_988_749_895;

#[derive(Debug, Default)]
pub(super) struct CutOff {
    flows: BTreeMap<Flow, Demand>,
    line: Option<Line>,
    /// The work that is let in, in the units of `Demand::work`.
    admitted: f64,
    mean_cost: Option<f64>,
    /// An evenly spread sequence in `[0, 1)`: it thins a flow more smoothly than random numbers would.
    draw: f64,
    ticks: usize,
    elapsed: f64,
}

#[derive(Debug, Default)]
struct Demand {
    requests: f64,
    cost: f64,
    /// From 1 at a refusal down to 0.
    refused: f64,
}

impl Demand {
    fn work(&self) -> f64 {
        self.requests * self.cost
    }
}

/// Priorities above pass and those below do not. At this one, no tenant gets more work than `level`.
#[derive(Clone, Copy, Debug)]
struct Line {
    priority: Priority,
    level: f64,
    reason: Reason,
}

pub(super) struct Verdict {
    pub refusal: Option<Reason>,
    pub share_of_slots: f64,
    pub lately_refused: bool,
}

impl CutOff {
    pub fn offer(&mut self, flow: Flow, cost: f64) -> Verdict {
        let demand = self.flows.entry(flow).or_default();
        demand.requests += 1.0;
        demand.cost = cost;
        let (allowed, reason) = match self.line {
            Some(line) if flow.priority == line.priority => (line.level.min(demand.work()), line.reason),
            Some(line) if flow.priority > line.priority => (0.0, Reason::Priority),
            _ => (demand.work(), Reason::Overload),
        };
        let share = allowed / demand.work();
        if share < 1.0 {
            self.draw = (self.draw + GOLDEN_RATIO).fract();
        }
        Verdict {
            refusal: (self.draw >= share).then_some(reason),
            share_of_slots: allowed / self.admitted.max(f64::MIN_POSITIVE),
            lately_refused: demand.refused > 0.0,
        }
    }

    pub fn mark_refused(&mut self, flow: Flow) {
        self.flows.entry(flow).or_default().refused = 1.0;
    }

    /// What an offered request costs, over what a served one does.
    pub fn mean_cost(&self) -> f64 {
        self.mean_cost.unwrap_or(1.0)
    }

    /// `elapsed` is a share of the time that ends an overload.
    pub fn tick(&mut self, elapsed: f64, ratio: f64) {
        self.elapsed += elapsed;
        self.ticks += 1;
        if self.ticks * FLOWS_PER_TICK < self.flows.len() {
            return;
        }
        let elapsed = std::mem::take(&mut self.elapsed);
        self.ticks = 0;

        let kept = (-elapsed / MEMORY).exp();
        self.flows.retain(|_, demand| {
            demand.requests *= kept;
            demand.refused -= elapsed;
            demand.requests > FORGOTTEN_BELOW
        });
        let work: f64 = self.flows.values().map(Demand::work).sum();
        let requests: f64 = self.flows.values().map(|demand| demand.requests).sum();
        self.mean_cost = (requests > 0.0).then(|| work / requests);
        self.admitted = work * (1.0 - ratio);
        self.line = if ratio > 0.0 { self.draw_line() } else { None };
    }

    fn draw_line(&self) -> Option<Line> {
        let mut left = self.admitted;
        for priority in Priority::ALL {
            let of_priority = self.flows.iter().filter(|(flow, _)| flow.priority == priority);
            let mut works: Vec<f64> = of_priority.map(|(_, demand)| demand.work()).collect();
            works.sort_by(f64::total_cmp);
            let reason = match (works.len(), left < self.admitted) {
                (2.., _) => Reason::TenantShare,
                (_, true) => Reason::Priority,
                (_, false) => Reason::Overload,
            };
            for (lighter, &work) in works.iter().enumerate() {
                let level = left / (works.len() - lighter) as f64;
                if work > level {
                    return Some(Line { priority, level, reason });
                }
                left -= work;
            }
        }
        None
    }
}
