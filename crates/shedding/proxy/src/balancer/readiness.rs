//! Tells whether the service is there, for `/readyz`. An overloaded service is there.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use alse_net::accept::is_out_of_descriptors;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::sleep;
use tracing::{info, warn};

use super::{Balancer, Replica};
use crate::upstream::Purpose;

const CHECK_WHILE_UNREADY: Duration = Duration::from_millis(200);
const CHECK_WHILE_READY: Duration = Duration::from_secs(1);

impl Balancer {
    pub fn is_ready(&self) -> bool {
        !self.settings.wait_for_upstream || self.has_answered.load(Relaxed)
    }

    /// A replica must pass its health check once. After that it need only listen, since an overload fails checks too.
    pub(super) async fn follow_readiness(self: Arc<Self>) {
        let balancer = &*self;
        loop {
            while !self.any_replica(|replica| async move { balancer.is_healthy(&replica).await }).await {
                sleep(CHECK_WHILE_UNREADY).await;
            }
            self.has_answered.store(true, Relaxed);
            info!("the service answers: ready");
            while self.any_replica(may_be_listening).await {
                sleep(CHECK_WHILE_READY).await;
            }
            self.has_answered.store(false, Relaxed);
            warn!("the service does not listen: not ready");
        }
    }

    async fn any_replica<F: Future<Output = bool>>(&self, check: impl Fn(Arc<Replica>) -> F) -> bool {
        let mut checks: FuturesUnordered<F> = self.replicas.read().iter().cloned().map(check).collect();
        while let Some(passed) = checks.next().await {
            if passed {
                return true;
            }
        }
        false
    }
}

/// A full backlog makes a connection time out.
async fn may_be_listening(replica: Arc<Replica>) -> bool {
    let error = replica.upstream.dialer.dial(Purpose::Http1).await.err();
    error.is_none_or(|error| error.kind() == ErrorKind::TimedOut || is_out_of_descriptors(&error))
}
