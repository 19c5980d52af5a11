//! `alse replay`: what ALSE would have done with past demand, beside other autoscalers.

mod comparison;
mod report;
mod setup;

use std::path::PathBuf;

use alse_sim::fleet::{Replay, Rule, SurgeReplay};
use anyhow::Context;
use clap::{Args, ValueEnum};

use self::comparison::Comparison;
use self::setup::Setup;
use crate::planning::PlannerFlags;
use alse_config::values::{Amount, Span};
use alse_import::Source;

#[derive(Args)]
pub struct Flags {
    /// Use three weeks of generated demand instead of a file
    #[arg(long, conflicts_with_all = ["file", "prometheus"])]
    sample: bool,
    /// Requests a second that one replica serves inside the target [default: fitted from the file]
    #[arg(long, value_name = "RPS", allow_hyphen_values = true)]
    replica_rps: Option<Amount>,
    /// The latency target [default: 200ms; required with a latency column]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    target_latency: Option<Span>,
    /// The percentile that the target is for
    #[arg(long, default_value = "p95")]
    percentile: Percentile,
    /// What one replica costs an hour, in any currency
    #[arg(long, value_name = "MONEY", allow_hyphen_values = true)]
    price: Option<Amount>,
    /// Put every autoscaler behind ALSE's gate, and also simulate the sharpest rise request by request
    #[arg(long)]
    gate: bool,
    /// How often a refused client tries again [default: 0]
    #[arg(long, value_name = "N", requires = "gate", value_parser = clap::value_parser!(u32).range(..=5))]
    retries: Option<u32>,
    /// Also write a self-contained page with charts
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// The column with the real fleet's size [default: the one named replicas, pods or instances]
    #[arg(long, value_name = "NAME")]
    replicas_column: Option<String>,
    /// The column with the real latency [default: the one named latency, or for the percentile]
    #[arg(long, value_name = "NAME")]
    latency_column: Option<String>,
    #[command(flatten)]
    planner: PlannerFlags,
    #[command(flatten)]
    source: Source,
}

#[derive(Clone, Copy, ValueEnum)]
enum Percentile {
    P95,
    P99,
    #[value(name = "p99.9", alias = "p999")]
    P999,
}

impl From<Percentile> for alse_shed::Percentile {
    fn from(percentile: Percentile) -> Self {
        [Self::P95, Self::P99, Self::P999][percentile as usize]
    }
}

pub fn run(flags: &Flags) -> anyhow::Result<()> {
    let setup = Setup::new(flags)?;
    eprintln!("Replaying {} minutes of {:?}…", setup.demand.minutes.len(), setup.name);
    let replay = Replay::of(&setup.fleet, &setup.demand, &Rule::ALL);
    let zone = flags.planner.calendar.zone();
    let mut comparisons = vec![Comparison::new(&setup, &replay, flags.price.as_ref().map(|price| price.0))];
    if flags.gate {
        match SurgeReplay::of(&setup.fleet, &setup.demand, replay.first_scored) {
            Some(surge_replay) => comparisons.push(Comparison::surge_replay(&setup, &surge_replay, &zone)),
            None => eprintln!("Note: no stretch is long enough, with no gaps, to run both loops over."),
        }
    }
    print!("{}", comparisons.iter().map(Comparison::to_string).collect::<Vec<_>>().join("\n"));
    if let Some(path) = &flags.report {
        let page = report::page(&setup, &replay, &comparisons, &zone);
        std::fs::write(path, page).with_context(|| format!("cannot write --report {}", path.display()))?;
    }
    Ok(())
}
