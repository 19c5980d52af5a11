//! What the planner answers.

use std::fmt;

#[derive(Clone, Copy, Debug)]
pub struct Decision {
    pub replicas: u32,
    pub reason: Reason,
}

/// Shown as a sentence.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    Forecast {
        peak: f64,
        capacity: f64,
        expects_burst: bool,
    },
    Demand {
        offered: f64,
    },
    Latency,
    Unready,
    /// Growth on refused demand is capped, since retries can inflate it.
    GrowthCapped,
    NotWorthChanging {
        wanted: u32,
    },
    Gap,
    JustStarted,
    Surge,
    ReplicasDoNotHelp,
    AtMinimum,
    AtMaximum {
        wanted: u32,
    },
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Forecast { peak, capacity, expects_burst } => {
                let what = if expects_burst { "A recurring burst" } else { "Demand" };
                write!(f, "{what} is forecast to peak at {peak:.1}/s, and this size carries {capacity:.1}/s.")
            }
            Self::Demand { offered } => {
                write!(f, "Demand is {offered:.1}/s now, more than the forecast covers.")
            }
            Self::Latency => f.write_str("The target is being missed at a load that used to be safe."),
            Self::Unready => f.write_str("Most replicas are not ready, which may be overload."),
            Self::GrowthCapped => {
                f.write_str("Refused demand may include retries, so the fleet grows at most 4x at a time.")
            }
            Self::NotWorthChanging { wanted } => {
                write!(f, "{wanted} would do, but a change is not yet worth making.")
            }
            Self::Gap => f.write_str("Demand, latency or the ready count is missing, so nothing shrinks."),
            Self::JustStarted => f.write_str("Too little has been seen yet to shrink the fleet."),
            Self::Surge => {
                f.write_str("Demand has just jumped and is still up, so the fleet does not shrink yet.")
            }
            Self::ReplicasDoNotHelp => {
                f.write_str("More replicas did not lower latency, so its cause lies elsewhere.")
            }
            Self::AtMinimum => f.write_str("The minimum size is enough."),
            Self::AtMaximum { wanted } => write!(f, "{wanted} are wanted, but this is the maximum size."),
        }
    }
}
