//! Scales the workloads that AdaptiveScaler resources name, and answers KEDA. Internal: no stability promise.
//! `docs/guides/kubernetes.md` is the manual.

mod controller;
mod election;
pub mod keda;
mod ownership;
mod quota;
mod secrets;
mod state;
mod status;
mod workload;

use std::fmt::Debug;
use std::hash::Hash;
use std::time::Duration;

use alse_autoscaler::Context;
use anyhow::{Context as _, anyhow};
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use k8s_openapi::api::core::v1::ResourceQuota;
use kube::api::{Api, ApiResource, GroupVersionKind};
use kube::runtime::events::{Recorder, Reporter};
use kube::runtime::reflector::{Store, store::Writer};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Client, Resource};
use prometheus::{IntGauge, Registry, register_int_gauge_with_registry};
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use self::election::{Election, Leadership};

const MANAGER: &str = "alse";
/// Short enough that a write begun under a mandate ends before another leader starts.
const TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Clone)]
pub struct Cluster {
    client: Client,
    identity: String,
    leadership: Leadership,
    is_leader: IntGauge,
    hpas: Store<HorizontalPodAutoscaler>,
    quotas: Store<ResourceQuota>,
}

impl Cluster {
    /// By the pod's service account, or else the kubeconfig. The API server need not be up yet.
    pub fn connect(registry: &Registry) -> BoxFuture<'_, anyhow::Result<Self>> {
        Box::pin(async move {
            let client = Client::try_default()
                .await
                .context("cannot find a cluster: set KUBECONFIG, or run in a pod")?;
            let host = std::env::var("HOSTNAME").unwrap_or_else(|_| MANAGER.to_owned());
            Ok(Self {
                identity: format!("{host}_{:08x}", fastrand::u32(..)),
                leadership: Leadership::default(),
                is_leader: register_int_gauge_with_registry!(
                    "alse_scaler_leader",
                    "1 while this process holds the Lease.",
                    registry
                )?,
                hpas: mirror(Api::all(client.clone()), ()),
                quotas: mirror(Api::all(client.clone()), ()),
                client,
            })
        })
    }

    pub fn run(self, context: Context, stop: CancellationToken) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let resources = mirror(Api::all_with(self.client.clone(), &scalers()), scalers());
            // Acting before the HPAs are known could start a fight with one.
            let known = async {
                tokio::join!(
                    self.hpas.wait_until_ready(),
                    self.quotas.wait_until_ready(),
                    resources.wait_until_ready()
                )
            };
            if stop.run_until_cancelled(known).await.is_none() {
                return;
            }
            let resign = CancellationToken::new();
            let election = Election::new(self.client.clone(), self.identity.clone(), self.leadership.clone());
            let election = alse_telemetry::tasks::spawn(
                "leader election",
                election.run(self.is_leader.clone(), resign.clone()),
            );
            controller::run(self, resources, context, stop).await;
            resign.cancel();
            // Its death has already been reported.
            let _ = election.await;
        })
    }

    fn recorder(&self) -> Recorder {
        Recorder::new(
            self.client.clone(),
            Reporter { controller: MANAGER.to_owned(), instance: Some(self.identity.clone()) },
        )
    }
}

/// Read as dynamic objects, so that one that is invalid cannot break the watch for the rest.
fn scalers() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("alse.dev", "v1", "AdaptiveScaler"))
}

/// A copy of every such object, kept up to date in the background.
fn mirror<K>(api: Api<K>, kind: K::DynamicType) -> Store<K>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
    K::DynamicType: Clone + Eq + Hash + Send + Sync,
{
    let (plural, writer) = (K::plural(&kind).into_owned(), Writer::new(kind));
    let store = writer.as_reader();
    let events = watcher(api, watcher::Config::default()).default_backoff().reflect(writer);
    alse_telemetry::tasks::spawn(
        "Kubernetes watch",
        events.for_each(move |event| {
            if let Err(error) = event {
                warn!("cannot watch {plural}: {error}");
            }
            std::future::ready(())
        }),
    );
    store
}

async fn in_time<T>(call: impl Future<Output = kube::Result<T>>) -> anyhow::Result<T> {
    match tokio::time::timeout(TIMEOUT, call).await.context("the API server did not answer in 4 s")? {
        Err(kube::Error::Api(status)) => Err(anyhow!(status.message)),
        Err(error) => Err(anyhow!("{error}")),
        Ok(value) => Ok(value),
    }
}
