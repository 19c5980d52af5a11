//! Notices when the wall clock has jumped or the process has been paused, since either explains much else.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep};
use tracing::warn;

const POLL_EVERY: Duration = Duration::from_millis(500);
const LOGGED_FROM_SECONDS: f64 = 1.0;

/// Both clocks at one moment.
pub struct Reading {
    steady: Instant,
    pub wall: Timestamp,
}

impl Reading {
    pub fn now() -> Self {
        Self { steady: Instant::now(), wall: Timestamp::now() }
    }

    /// Reads them again, and returns how many seconds the wall clock has been set forward meanwhile.
    pub fn renew(&mut self) -> f64 {
        let last = std::mem::replace(self, Self::now());
        self.wall.duration_since(last.wall).as_secs_f64() - (self.steady - last.steady).as_secs_f64()
    }
}

pub async fn watch() {
    let mut clocks = Reading::now();
    loop {
        sleep(POLL_EVERY).await;
        let (late, jump) = (clocks.steady.elapsed().saturating_sub(POLL_EVERY).as_secs_f64(), clocks.renew());
        if late > LOGGED_FROM_SECONDS {
            warn!(seconds = late.round(), "the process was paused");
        }
        if jump.abs() > LOGGED_FROM_SECONDS {
            warn!(seconds = jump.round(), "the wall clock jumped");
        }
    }
}
