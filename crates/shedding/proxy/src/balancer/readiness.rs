//! Tells whether the service is there, for `/readyz`. An overloaded service is there.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use alse_http1::BoxError;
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
            let mut logged = None;
            while let Err(error) =
                self.any_replica(|replica| async move { balancer.check(&replica).await }).await
            {
                if logged.replace(error.to_string()) != logged {
                    warn!(%error, "waiting for the service: not ready");
                }
                sleep(CHECK_WHILE_UNREADY).await;
            }
            self.has_answered.store(true, Relaxed);
            info!("the service answers: ready");
            while self.any_replica(may_be_listening).await.is_ok() {
                sleep(CHECK_WHILE_READY).await;
            }
            self.has_answered.store(false, Relaxed);
            warn!("the service does not listen: not ready");
        }
    }

    /// It passes as soon as one replica does.
    async fn any_replica<F>(&self, check: impl Fn(Arc<Replica>) -> F) -> Result<(), BoxError>
    where
        F: Future<Output = Result<(), BoxError>>,
    {
        let mut checks: FuturesUnordered<F> = self.replicas.read().iter().cloned().map(check).collect();
        let mut errors = Vec::new();
        while let Some(outcome) = checks.next().await {
            let Err(error) = outcome else { return Ok(()) };
            errors.push(error.to_string());
        }
        // The same one each time, so that it is logged once.
        Err(errors.iter().min().map_or("there is no replica", String::as_str).into())
    }
}

/// A full backlog makes a connection time out.
async fn may_be_listening(replica: Arc<Replica>) -> Result<(), BoxError> {
    match replica.upstream.dialer.dial(Purpose::Http1).await {
        Err(error) if error.kind() != ErrorKind::TimedOut && !is_out_of_descriptors(&error) => {
            Err(error.into())
        }
        _ => Ok(()),
    }
}
