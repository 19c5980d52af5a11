//! `alse allocate`: the outer loop. Internal: no stability promise. `docs/guides/share-a-pool.md` is the manual.

pub mod config;
mod daemon;
mod gauges;
mod ledger;
mod plan;
mod reports;
mod routes;

pub use daemon::run;
pub use plan::Plan;
pub use reports::{RegionReports, Shares};
