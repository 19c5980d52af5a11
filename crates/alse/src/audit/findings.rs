//! Adds audit lines up by tenant, priority, route, lineage and reason.

use std::cmp::Reverse;
use std::collections::HashMap;

use alse_gate::NO_TENANT;
use alse_shed::Priority;
use alse_telemetry::audit::{Case, Entry, Line, drift};
use jiff::Timestamp;
use serde::Serialize;

pub const KINDS: [&str; 5] = ["tenant", "priority", "route", "lineage", "reason"];

pub struct Findings {
    costly_tokens: u32,
    span: Option<[Timestamp; 2]>,
    lost: u64,
    all: Tally,
    groups: [HashMap<String, Tally>; KINDS.len()],
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Tally {
    pub refused: u64,
    pub snapshot: u64,
    pub degraded: u64,
    pub would_refuse: u64,
    /// Those refused that were critical, high, or of a costly lineage.
    pub high_value: u64,
    /// What had been spent on the lineages that were refused.
    pub sunk_tokens: u64,
    /// Offered and refused for overload, from the gate's own counts.
    #[serde(skip)]
    counted: [f64; 2],
}

#[derive(Serialize)]
pub struct Report {
    pub from: Option<Timestamp>,
    pub to: Option<Timestamp>,
    #[serde(flatten)]
    pub all: Tally,
    pub lines_lost: u64,
    pub lines_unreadable: u64,
    pub groups: Vec<Group>,
}

#[derive(Serialize)]
pub struct Group {
    pub by: &'static str,
    pub name: String,
    #[serde(flatten)]
    pub tally: Tally,
    pub offered: Option<u64>,
    pub drift: Option<f64>,
}

impl Findings {
    pub fn new(costly_tokens: u32) -> Self {
        Self { costly_tokens, span: None, lost: 0, all: Tally::default(), groups: Default::default() }
    }

    pub fn add(&mut self, Line { time, entry, .. }: Line) {
        self.span = Some(self.span.map_or([time; 2], |[from, to]| [from.min(time), to.max(time)]));
        match entry {
            Entry::Changed { .. } | Entry::Denied { .. } => {}
            Entry::Gap { lost } => self.lost = self.lost.saturating_add(lost),
            Entry::Offered { tenant, priority, offered, refused } => {
                self.count([tenant, priority], |tally| {
                    tally.counted = [tally.counted[0] + offered as f64, tally.counted[1] + refused as f64];
                })
            }
            Entry::Refused(case) => {
                let is_urgent = Priority::from_name(case.priority.as_bytes())
                    .is_some_and(|priority| priority < Priority::Normal);
                let (is_valuable, sunk) =
                    (is_urgent || case.sunk_tokens >= self.costly_tokens, case.sunk_tokens);
                self.count(names(case), |tally| {
                    tally.refused += 1;
                    tally.high_value += u64::from(is_valuable);
                    tally.sunk_tokens += u64::from(sunk);
                });
            }
            Entry::Snapshot(case) => self.count(names(case), |tally| tally.snapshot += 1),
            Entry::Degraded(case) => self.count(names(case), |tally| tally.degraded += 1),
            Entry::WouldRefuse(case) => self.count(names(case), |tally| tally.would_refuse += 1),
        }
    }

    /// `names` are in the order of [`KINDS`].
    fn count(&mut self, names: impl IntoIterator<Item = String>, change: impl Fn(&mut Tally)) {
        change(&mut self.all);
        for (groups, name) in self.groups.iter_mut().zip(names) {
            change(groups.entry(if name.is_empty() { NO_TENANT.to_owned() } else { name }).or_default());
        }
    }

    pub fn report(self, top: usize, lines_unreadable: u64) -> Report {
        let hardest_hit = |(by, groups): (&'static str, HashMap<String, Tally>)| {
            let mut groups: Vec<_> =
                groups.into_iter().filter(|(name, _)| by != "lineage" || name != NO_TENANT).collect();
            groups.sort_by(|a, b| (a.1.rank(), &a.0).cmp(&(b.1.rank(), &b.0)));
            groups.into_iter().take(top).map(move |(name, tally)| {
                let offered = Some(tally.counted[0] as u64).filter(|&offered| offered > 0);
                Group {
                    by,
                    name,
                    tally,
                    offered,
                    drift: offered.map(|_| drift(tally.counted, self.all.counted)),
                }
            })
        };
        Report {
            from: self.span.map(|[from, _]| from),
            to: self.span.map(|[_, to]| to),
            all: self.all,
            lines_lost: self.lost,
            lines_unreadable,
            groups: KINDS.into_iter().zip(self.groups).flat_map(hardest_hit).collect(),
        }
    }
}

impl Tally {
    fn rank(&self) -> Reverse<[u64; 3]> {
        Reverse([self.refused + self.would_refuse, self.sunk_tokens, self.snapshot + self.degraded])
    }
}

fn names(case: Case) -> [String; KINDS.len()] {
    [case.tenant, case.priority, case.route, case.lineage_id, case.reason]
}
