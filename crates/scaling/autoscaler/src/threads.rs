//! The threads that planners run on. None of them serves requests, and their number does not grow with the services.
//!
//! They are apart from the runtime's own blocking threads, which a hanging disk or resolver can use up.

use std::sync::LazyLock;
use std::thread::available_parallelism;

use tokio::runtime::{Builder, Runtime};
use tokio_util::task::AbortOnDropHandle;
use tracing::Span;

/// For decisions, which may refit a model.
pub(crate) static PLANNING: Pool = Pool(LazyLock::new(|| threads("alse-planning")));
/// For training on history, and for packing it. A thousand services take a minute, and no decision waits for that.
pub(crate) static TRAINING: Pool = Pool(LazyLock::new(|| threads("alse-training")));

/// Up to a thread for each core. They start when there is work, and end when they have been idle for a while.
pub(crate) struct Pool(LazyLock<Runtime>);

fn threads(name: &str) -> Runtime {
    let cores = available_parallelism().map_or(1, usize::from);
    let runtime = Builder::new_current_thread().max_blocking_threads(cores).thread_name(name).build();
    runtime.expect("with no drivers, it needs nothing from the system")
}

impl Pool {
    /// A panic is passed on. Work that has not begun when this is dropped is never done.
    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let span = Span::current();
        let task = AbortOnDropHandle::new(self.0.spawn_blocking(move || span.in_scope(work)));
        task.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::sync::Arc;
    use std::thread;

    use futures_util::future::join_all;
    use tokio::sync::RwLock;

    use super::*;

    #[tokio::test]
    async fn a_decision_does_not_wait_for_a_thousand_trainings_which_share_a_few_threads() {
        let barrier = Arc::new(RwLock::new(()));
        let closed = barrier.write().await;
        let training = |barrier: Arc<RwLock<()>>| {
            TRAINING.run(move || {
                drop(barrier.blocking_read());
                thread::current().id()
            })
        };
        let trainings = join_all((0..1_000).map(|_| training(Arc::clone(&barrier))));
        let deciding = async move {
            let thread = PLANNING.run(|| thread::current().id()).await;
            drop(closed);
            thread
        };
        let (trained_on, decided_on) = tokio::join!(trainings, deciding);
        let trained_on: HashSet<_> = trained_on.into_iter().collect();
        assert!(trained_on.len() <= available_parallelism().unwrap().get());
        assert!(decided_on != thread::current().id() && !trained_on.contains(&thread::current().id()));
    }
}
