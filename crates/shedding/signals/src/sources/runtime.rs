//! The tokio runtime that the gate runs on, which under the tower layer is the service's own.

use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::{Instant, sleep};

use crate::Runtime;

const POLL_EVERY: Duration = Duration::from_millis(20);

impl Runtime {
    /// The mean over `span`: of a timer's lateness, the share of workers that are busy, or tasks that wait for any.
    pub(crate) async fn watch(self, span: Duration) -> f64 {
        let (metrics, start) = (Handle::current().metrics(), Instant::now());
        let busy = || {
            (0..metrics.num_workers())
                .map(|worker| metrics.worker_total_busy_duration(worker))
                .sum::<Duration>()
        };
        let (busy_before, mut looks, mut waiting) = (busy(), 0, 0);
        while start.elapsed() < span {
            sleep(POLL_EVERY).await;
            (looks, waiting) = (looks + 1, waiting + metrics.global_queue_depth());
        }
        match self {
            Self::Lag => (start.elapsed() / looks).saturating_sub(POLL_EVERY).as_secs_f64(),
            Self::Threads => {
                (busy() - busy_before).div_duration_f64(start.elapsed()) / metrics.num_workers() as f64
            }
            Self::Queue => waiting as f64 / f64::from(looks),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A slow machine only raises these.
    #[tokio::test]
    async fn a_task_that_hogs_the_runtime_shows_as_lag_and_as_busy_threads() {
        for (runtime, least) in [(Runtime::Lag, 0.1), (Runtime::Threads, 0.05)] {
            let hog = tokio::spawn(async {
                std::thread::sleep(Duration::from_millis(500));
                tokio::task::yield_now().await;
            });
            let span = Duration::from_millis(if runtime == Runtime::Lag { 1 } else { 600 });
            assert!(runtime.watch(span).await > least, "{runtime:?}");
            hog.await.unwrap();
        }
    }
}
