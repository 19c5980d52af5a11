//! `alse scale` as a daemon, with a step of one second.

mod config;
mod gates;
mod processes;
mod state;
mod stdio;

use alse_testkit::Site;

const ALSE: &str = env!("CARGO_BIN_EXE_alse");

fn site() -> Site {
    Site::new(ALSE)
}
