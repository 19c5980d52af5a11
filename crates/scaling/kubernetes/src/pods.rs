//! Keeps track of one workload's pods by a watch, and lists them whenever the watch cannot be believed.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use prometheus::IntCounter;
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tracing::{info, warn};

use crate::TIMEOUT;
use crate::mirror::{Freshness, Mirror};
use crate::replicas::Replica;

/// A watch that fails is tried again after 2 s, then 4 s, and so on up to 256 s.
const MAX_DOUBLINGS: u32 = 8;

pub(crate) struct Pods {
    api: Api<Pod>,
    lists: IntCounter,
    watch: Option<Watch>,
    /// Watches that have failed in a row, and when to try the next.
    failures: u32,
    retry_at: Instant,
}

struct Watch {
    selector: String,
    mirror: Mirror<Replica>,
    task: JoinHandle<anyhow::Result<()>>,
    /// The pods that the list found, and that the workload reported then. The two may differ for good, as when the
    /// selector matches pods of something else.
    listed: (u32, u32),
}

impl Pods {
    pub fn new(api: Api<Pod>, lists: IntCounter) -> Self {
        Self { api, lists, watch: None, failures: 0, retry_at: Instant::now() }
    }

    /// `reported` is how many pods the workload says that it has. A watch that disagrees may be lagging.
    pub async fn read(&mut self, selector: &str, reported: u32) -> anyhow::Result<Mirror<Replica>> {
        if let Some(watch) = self.watch.as_ref().filter(|watch| watch.is_believed(selector, reported)) {
            if std::mem::take(&mut self.failures) > 0 {
                info!("its pods are watched again");
            }
            return Ok(watch.mirror.clone());
        }
        self.end_watch().await;

        let (mirror, will_watch) =
            (Mirror::new(self.api.clone(), Some(selector)), Instant::now() >= self.retry_at);
        self.lists.inc();
        let version =
            mirror.list(if will_watch { Freshness::Latest } else { Freshness::Cached }, TIMEOUT).await?;
        if will_watch {
            let (listed, watched) = ((active(&mirror), reported), mirror.clone());
            let task =
                alse_telemetry::tasks::spawn("pod watch", async move { watched.watch(version, || ()).await });
            self.watch = Some(Watch { selector: selector.to_owned(), mirror: mirror.clone(), task, listed });
        }
        Ok(mirror)
    }

    async fn end_watch(&mut self) {
        let Some(mut watch) = self.watch.take().filter(|watch| watch.task.is_finished()) else { return };
        // A panic has already been reported.
        if let Ok(Err(error)) = (&mut watch.task).await {
            if self.failures == 0 {
                warn!(error = format!("{error:#}"), "cannot watch its pods, so they are listed at each poll");
            }
            self.failures = (self.failures + 1).min(MAX_DOUBLINGS);
            self.retry_at = Instant::now() + Duration::from_secs(1 << self.failures);
        }
    }
}

impl Watch {
    fn is_believed(&self, selector: &str, reported: u32) -> bool {
        let active = active(&self.mirror);
        self.selector == selector
            && self.mirror.is_current()
            && (active == reported || (active, reported) == self.listed)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn active(mirror: &Mirror<Replica>) -> u32 {
    mirror.read(|pods| pods.values().filter(|pod| pod.is_active()).count() as u32)
}
