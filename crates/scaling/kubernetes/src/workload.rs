//! Any workload with a scale subresource. Its pods are read, and not the workload, so that RBAC stays narrow.

use std::time::Duration;

use alse_dashboard::status::{Change, Condition, Problem, ServiceStatus};
use anyhow::Context;
use async_trait::async_trait;
use k8s_openapi::api::autoscaling::v1::{Scale, ScaleSpec};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{Api, DynamicObject, ListParams, PostParams};
use kube::core::GroupVersion;
use kube::runtime::events::EventType;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::Instant;

use crate::ownership::Ownership;
use crate::status::Reporter;
use crate::{Cluster, MANAGER, in_time, quota};
use alse_autoscaler::fleet::{Fleet, ReplicaCounts};

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Reference {
    api_version: String,
    kind: String,
    name: String,
}

pub(crate) struct Workload {
    cluster: Cluster,
    namespace: String,
    reference: Reference,
    reporter: Reporter,
    /// Once its kind has been discovered.
    api: Option<Api<DynamicObject>>,
    /// As last seen. A write fails if the workload has changed since.
    scale: Scale,
    ownership: Ownership,
    origin: Instant,
}

impl Workload {
    pub fn new(
        cluster: Cluster,
        namespace: String,
        reference: Reference,
        reporter: Reporter,
        step: Duration,
    ) -> Self {
        let (ownership, origin) = (Ownership::new(step), Instant::now());
        Self {
            cluster,
            namespace,
            reference,
            reporter,
            api: None,
            scale: Scale::default(),
            ownership,
            origin,
        }
    }

    async fn api(&mut self) -> anyhow::Result<Api<DynamicObject>> {
        if let Some(api) = &self.api {
            return Ok(api.clone());
        }
        let kind = self.reference.api_version.parse::<GroupVersion>()?.with_kind(&self.reference.kind);
        let (resource, _) = in_time(kube::discovery::pinned_kind(&self.cluster.client, &kind)).await?;
        Ok(self
            .api
            .insert(Api::namespaced_with(self.cluster.client.clone(), &self.namespace, &resource))
            .clone())
    }

    async fn count(&mut self) -> anyhow::Result<ReplicaCounts> {
        self.scale = in_time(self.api().await?.get_scale(&self.reference.name)).await?;
        let size = self.scale.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(0) as u32;
        let status = self.scale.status.clone().unwrap_or_default();
        let (ready, quota) = match status.selector.filter(|selector| !selector.is_empty()) {
            Some(selector) => self.count_pods(&selector).await?,
            None => (status.replicas as u32, None),
        };
        let leads = self.cluster.leadership.is_held();
        let claimed = self.claimed_elsewhere(size);
        if !leads || claimed.is_some() {
            self.ownership.expect_anything();
        }
        let problem = claimed.or_else(|| {
            let other_writer = self.ownership.see(self.origin.elapsed(), size)?;
            let (from, to, wait) = (other_writer.from, other_writer.to, humantime::format_duration(other_writer.wait));
            let message = format!("something else changed the replicas from {from} to {to}, so ALSE will not resize it for {wait}. If a GitOps tool applies `replicas`, remove that field from it");
            Some(Condition::Acting.fails("OtherWriter", message))
        });
        Ok(ReplicaCounts {
            ready: Some(ready),
            ordered: Some(size),
            quota,
            is_hands_off: !leads || problem.is_some(),
            problem,
        })
    }

    /// Those that are ready, and the most that quotas allow.
    async fn count_pods(&self, selector: &str) -> anyhow::Result<(u32, Option<u32>)> {
        let api: Api<Pod> = Api::namespaced(self.cluster.client.clone(), &self.namespace);
        let mut pods = in_time(api.list(&ListParams::default().labels(selector).match_any())).await?.items;
        pods.retain(|pod| {
            !matches!(
                pod.status.as_ref().and_then(|status| status.phase.as_deref()),
                Some("Succeeded" | "Failed")
            )
        });
        let is_ready = |pod: &&Pod| {
            let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
            pod.metadata.deletion_timestamp.is_none()
                && conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
        };
        let quotas = self
            .cluster
            .quotas
            .state_filter(|quota| quota.metadata.namespace.as_ref() == Some(&self.namespace));
        let newest = pods.iter().max_by_key(|pod| pod.creation_timestamp()).and_then(|pod| pod.spec.as_ref());
        let room = newest.and_then(|pod| quota::room(quotas.iter().map(|quota| &**quota), pod));
        Ok((
            pods.iter().filter(is_ready).count() as u32,
            room.map(|room| room.saturating_add(pods.len() as u32)),
        ))
    }

    fn claimed_elsewhere(&self, size: u32) -> Option<Problem> {
        let Reference { kind, name, .. } = &self.reference;
        let hpa = self.cluster.hpas.find(|hpa| {
            let target = hpa.spec.as_ref().map(|spec| &spec.scale_target_ref);
            hpa.metadata.namespace.as_ref() == Some(&self.namespace)
                && target.is_some_and(|target| target.kind == *kind && target.name == *name)
        });
        match hpa {
            Some(hpa) => Some(Condition::Acting.fails("HpaPresent", format!("the HorizontalPodAutoscaler {} scales the same workload, so ALSE will not resize it until it is deleted", hpa.name_any()))),
            None => (size == 0).then(|| Condition::Acting.fails("Paused", "the workload was set to 0 replicas: set it to 1 or more to resume")),
        }
    }
}

#[async_trait]
impl Fleet for Workload {
    async fn observe(&mut self) -> ReplicaCounts {
        let counted = self
            .count()
            .await
            .with_context(|| format!("cannot read the {} {}", self.reference.kind, self.reference.name));
        counted.unwrap_or_else(|error| {
            // Another ALSE may lead, and resize it, meanwhile.
            self.ownership.expect_anything();
            ReplicaCounts {
                is_hands_off: true,
                problem: Some(Condition::Acting.fails("WorkloadUnreadable", error)),
                ..ReplicaCounts::default()
            }
        })
    }

    async fn resize(&mut self, change: &Change) -> anyhow::Result<bool> {
        let api = self.api().await?;
        let scale =
            Scale { spec: Some(ScaleSpec { replicas: Some(change.to as i32) }), ..self.scale.clone() };
        let parameters = PostParams { field_manager: Some(MANAGER.to_owned()), ..PostParams::default() };
        if !self.cluster.leadership.is_held() {
            return Ok(false);
        }
        self.ownership.will_write(change.to);
        let is_written = in_time(async {
            match api.replace_scale(&self.reference.name, &parameters, &scale).await {
                Err(kube::Error::Api(status)) if status.is_conflict() => Ok(false),
                written => written.map(|_| true),
            }
        })
        .await?;
        if is_written {
            self.ownership.wrote(change.to);
            let note = format!("From {} to {} replicas. {}", change.from, change.to, change.reason);
            self.reporter.announce(EventType::Normal, "Scaled", &note).await;
        }
        Ok(is_written)
    }

    async fn report(&mut self, status: &Mutex<ServiceStatus>) {
        let summary = Reporter::summary(&status.lock());
        self.reporter.report(summary).await;
    }
}
