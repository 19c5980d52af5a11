//! What is kept in etcd. Any change to these types is a change of format.

use std::fmt;

use alse_store::Format;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// It is never changed or removed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bundle {
    pub number: u32,
    pub time: Timestamp,
    pub author: String,
    pub message: String,
    pub text: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rollout {
    /// 0 stands for each gate's own file.
    pub live: u32,
    /// Those that were live before it, oldest first.
    pub earlier: Vec<u32>,
    pub canary: Option<Canary>,
    /// Who made the last change, and why.
    pub author: String,
    pub note: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Canary {
    pub number: u32,
    /// It is for the gates whose [`draw`](crate::canary::draw) is at most this.
    pub cut: u32,
    pub is_shadow: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Override {
    pub rule: Rule,
    pub until: Timestamp,
    pub author: String,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    Limit(u32),
    Block(String),
    Exempt(String),
    StopShedding,
}

/// The text of a baseline's file, which has a format of its own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    pub text: String,
}

/// All that a gate acts on. It is also what a gate keeps for a start with no etcd.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DesiredState {
    pub rollout: Rollout,
    /// Those that the rollout names.
    pub bundles: Vec<Bundle>,
    pub overrides: Vec<Override>,
    pub baseline: Option<Baseline>,
}

impl Format for Bundle {
    const VERSION: u64 = 1;
}

impl Format for Rollout {
    const VERSION: u64 = 1;
}

impl Format for Override {
    const VERSION: u64 = 1;
}

impl Format for Baseline {
    const VERSION: u64 = 1;
}

impl Format for DesiredState {
    const VERSION: u64 = 1;
}

impl DesiredState {
    pub fn bundle(&self, number: u32) -> Option<&Bundle> {
        self.bundles.iter().find(|bundle| bundle.number == number)
    }
}

impl Rule {
    /// An override replaces any other with the same id.
    pub fn id(&self) -> String {
        match self {
            Self::Limit(_) => "limit".to_owned(),
            Self::Block(tenant) | Self::Exempt(tenant) => format!("tenant/{tenant}"),
            Self::StopShedding => "shedding".to_owned(),
        }
    }

    pub fn tenant(&self) -> Option<&str> {
        match self {
            Self::Block(tenant) | Self::Exempt(tenant) => Some(tenant),
            Self::Limit(_) | Self::StopShedding => None,
        }
    }
}

impl fmt::Display for Override {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.rule {
            Rule::Limit(limit) => write!(f, "the limit is pinned at {limit}"),
            Rule::Block(tenant) => write!(f, "the tenant {tenant:?} is blocked"),
            Rule::Exempt(tenant) => write!(f, "the tenant {tenant:?} is exempt"),
            Rule::StopShedding => write!(f, "shedding is stopped"),
        }?;
        write!(f, " until {:.0}", self.until)?;
        if self.reason.is_empty() { Ok(()) } else { write!(f, " ({})", self.reason) }
    }
}
