//! `alse allocate`: the outer loop. Internal: no stability promise. `docs/allocate.md` is the manual.

mod books;
pub mod config;
mod daemon;
mod gauges;
mod ledger;
mod plan;
mod routes;

pub use books::{Books, Shares};
pub use daemon::run;
pub use plan::Plan;
