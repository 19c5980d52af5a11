//! Reads and writes a workload's scale subresource.

use std::time::Duration;

use anyhow::bail;
use k8s_openapi::api::autoscaling::v1::{Scale, ScaleSpec};
use kube::api::{Api, DynamicObject, PostParams};
use kube::core::GroupVersion;
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use crate::{Cluster, MANAGER, TIMEOUT, in_time};

/// Writes of one size in a poll. They also stop after `TIMEOUT`.
const MAX_ATTEMPTS: u32 = 20;
/// The pause before a retry is random, and up to this much longer each time.
const BACK_OFF: Duration = Duration::from_millis(10);

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Reference {
    api_version: String,
    pub kind: String,
    pub name: String,
}

pub(crate) struct ScaleApi {
    cluster: Cluster,
    namespace: String,
    reference: Reference,
    /// Once its kind has been discovered.
    api: Option<Api<DynamicObject>>,
    /// As last seen. A write fails if anything in the workload has changed since, even its status.
    seen: Scale,
}

pub(crate) fn size(scale: &Scale) -> u32 {
    scale.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(0) as u32
}

impl ScaleApi {
    pub fn new(cluster: Cluster, namespace: String, reference: Reference) -> Self {
        Self { cluster, namespace, reference, api: None, seen: Scale::default() }
    }

    pub async fn read(&mut self) -> anyhow::Result<&Scale> {
        self.seen = in_time(self.api().await?.get_scale(&self.reference.name)).await?;
        Ok(&self.seen)
    }

    /// Retries a conflict for as long as `still_applies` holds of the size that it then finds. False if it gave way
    /// to that size, or no longer leads.
    pub async fn write(
        &mut self,
        to: u32,
        mut still_applies: impl FnMut(u32) -> bool,
    ) -> anyhow::Result<bool> {
        let (api, started) = (self.api().await?, Instant::now());
        let parameters = PostParams { field_manager: Some(MANAGER.to_owned()), ..PostParams::default() };
        let mut attempts = 0;
        while self.cluster.leadership.is_held() && still_applies(size(&self.seen)) {
            if attempts == MAX_ATTEMPTS || (attempts > 1 && started.elapsed() > TIMEOUT) {
                let Reference { kind, name, .. } = &self.reference;
                bail!(
                    "every write of the size met a conflict, because something else keeps changing the {kind} {name}"
                );
            }
            let scale = Scale { spec: Some(ScaleSpec { replicas: Some(to as i32) }), ..self.seen.clone() };
            let is_written = in_time(async {
                match api.replace_scale(&self.reference.name, &parameters, &scale).await {
                    Err(kube::Error::Api(status)) if status.is_conflict() => Ok(false),
                    written => written.map(|_| true),
                }
            });
            if is_written.await? {
                return Ok(true);
            }
            sleep((BACK_OFF * attempts).mul_f64(fastrand::f64())).await;
            attempts += 1;
            self.read().await?;
        }
        Ok(false)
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
}
