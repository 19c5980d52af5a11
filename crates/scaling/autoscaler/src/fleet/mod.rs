//! What a service's replicas run on.

mod hook;
mod processes;

use alse_dashboard::status::{Change, Problem, ServiceStatus};
use async_trait::async_trait;

pub use self::hook::Hook;
pub(crate) use self::hook::HookFleet;
pub use self::processes::{Balancer, Processes};

#[derive(Debug, Default)]
pub struct ReplicaCounts {
    /// None if the fleet cannot tell.
    pub ready: Option<u32>,
    /// The size that it was last set to, by anybody.
    pub ordered: Option<u32>,
    pub quota: Option<u32>,
    /// It must not be resized now. There is a `problem` too, unless another ALSE has the job.
    pub is_hands_off: bool,
    pub problem: Option<Problem>,
}

#[async_trait]
pub trait Fleet: Send + Sync {
    async fn observe(&mut self) -> ReplicaCounts;

    /// False if the fleet changed since the last look, so that it must be decided again.
    async fn resize(&mut self, change: &Change) -> anyhow::Result<bool>;

    /// Shows how the service is doing, where the platform has a place for that.
    async fn report(&mut self, _view: &parking_lot::Mutex<ServiceStatus>) {}

    /// Returns when a request is waiting for a first replica.
    async fn until_wanted(&self) {
        std::future::pending().await
    }

    async fn stop(&mut self) {}
}
