//! Notices the death of a task that the process cannot do without. `/healthz` then fails, and a daemon exits.

use std::sync::LazyLock;

use tokio::sync::watch;
use tokio::task::JoinHandle;
use tracing::error;

/// The first that died.
static DEAD: LazyLock<watch::Sender<Option<&'static str>>> = LazyLock::new(watch::Sender::default);

/// Held by a task or a thread. It reports the death of that, if a panic drops it.
pub struct Essential(pub &'static str);

impl Drop for Essential {
    fn drop(&mut self) {
        if std::thread::panicking() {
            error!(task = self.0, "a background task has died");
            DEAD.send_modify(|dead| _ = dead.get_or_insert(self.0));
        }
    }
}

pub async fn essential<T>(name: &'static str, task: impl Future<Output = T>) -> T {
    let _essential = Essential(name);
    task.await
}

pub fn spawn<T: Send + 'static>(
    name: &'static str,
    task: impl Future<Output = T> + Send + 'static,
) -> JoinHandle<T> {
    tokio::spawn(essential(name, task))
}

/// Runs `work` on a thread that may block, and passes its panic on. None if the runtime is ending.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let error = match tokio::task::spawn_blocking(work).await {
        Ok(value) => return Some(value),
        Err(error) => error,
    };
    std::panic::resume_unwind(error.try_into_panic().ok()?)
}

pub fn dead() -> Option<&'static str> {
    *DEAD.borrow()
}

pub async fn until_one_dies() {
    DEAD.subscribe().wait_for(Option::is_some).await.expect("the sender is static");
}
