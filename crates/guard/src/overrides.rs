//! The overrides that hold on one gate: its own, and those of its fleet.

use alse_fleet::{Override, Rule};
use alse_layer::{Policy, Ruling};
use jiff::Timestamp;

#[derive(Default)]
pub(crate) struct Overrides {
    pub own: Vec<Override>,
    /// The fleet's, that were lifted here while etcd was away.
    lifted: Vec<Override>,
}

impl Overrides {
    /// Says whether one was the gate's own, and whether one was the fleet's.
    pub fn lift(&mut self, id: &str, fleet: &[Override]) -> [bool; 2] {
        let was_own = self.own.extract_if(.., |own| own.rule.id() == id).count() > 0;
        let shared = fleet.iter().find(|shared| shared.rule.id() == id);
        self.lifted.retain(|lifted| lifted.rule.id() != id && lifted.until > Timestamp::now());
        self.lifted.extend(shared.cloned());
        [was_own, shared.is_some()]
    }

    /// The gate's own outrank the fleet's.
    pub fn in_force(&mut self, fleet: &[Override]) -> Vec<Override> {
        let now = Timestamp::now();
        self.own.retain(|own| own.until > now);
        let shared = fleet.iter().filter(|shared| {
            shared.until > now
                && !self.lifted.contains(shared)
                && self.own.iter().all(|own| own.rule.id() != shared.rule.id())
        });
        shared.chain(&self.own).cloned().collect()
    }
}

pub(crate) fn impose(policy: &mut Policy, rule: &Rule) {
    match rule {
        Rule::Limit(limit) => policy.each_gate().for_each(|settings| settings.limit = Some(*limit)),
        Rule::Block(tenant) => drop(policy.rulings.insert(tenant.as_bytes().into(), Ruling::Blocked)),
        Rule::Exempt(tenant) => drop(policy.rulings.insert(tenant.as_bytes().into(), Ruling::Exempt)),
        Rule::StopShedding => policy.each_gate().for_each(|settings| settings.observe = true),
    }
}
