//! Serves the policy to Envoys over ADS, state of the world, and keeps track of what each has taken.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use alse_gate::Policy;
use envoy_types::pb::envoy::service::discovery::v3::aggregated_discovery_service_server::AggregatedDiscoveryService;
use envoy_types::pb::envoy::service::discovery::v3::{
    DeltaDiscoveryRequest, DeltaDiscoveryResponse, DiscoveryRequest, DiscoveryResponse,
};
use envoy_types::pb::google::protobuf::Any;
use parking_lot::Mutex;
use prometheus::{IntGauge, Registry, register_int_gauge_with_registry};
use serde::Serialize;
use tokio::sync::watch;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};
use tracing::warn;

use super::resources::{self, FILTER, RUNTIME};
use super::streams::Exchange;
use crate::gateways::Gateways;
use crate::gateways::errors::{Cause, Errors};

const TYPES: [&str; 2] = [RUNTIME, FILTER];
const MAX_ENVOYS: usize = 10_000;
const MAX_TEXT_BYTES: usize = 1_024;

pub struct Xds {
    offer: watch::Sender<ResourceSet>,
    /// By stream.
    envoys: Mutex<BTreeMap<u64, Envoy>>,
    rejecting: IntGauge,
}

/// Each in the order of [`TYPES`]. A version is a hash, so that all gates with one policy agree on it.
#[derive(Clone, PartialEq)]
struct ResourceSet([(String, Any); 2]);

#[derive(Clone, Default, Serialize)]
struct Envoy {
    node: String,
    rtds: Option<Subscription>,
    ecds: Option<Subscription>,
}

#[derive(Clone, Default, Serialize)]
struct Subscription {
    /// The last that it accepted, and the last that it was sent, which is also the nonce.
    version: String,
    offered: String,
    rejected: Option<String>,
}

impl Xds {
    pub(crate) fn new(policy: &Policy, registry: &Registry) -> prometheus::Result<Self> {
        let help = "Connected Envoys that have rejected the policy.";
        let rejecting = register_int_gauge_with_registry!("alse_xds_rejecting", help, registry)?;
        Ok(Self { offer: watch::Sender::new(ResourceSet::of(policy)), envoys: Mutex::default(), rejecting })
    }

    pub fn publish(&self, policy: &Policy) {
        self.offer.send_replace(ResourceSet::of(policy));
    }

    /// It also brings the gauge up to date.
    pub fn status(&self) -> impl Serialize {
        let envoys: Vec<Envoy> = self.envoys.lock().values().cloned().collect();
        let rejects = |envoy: &&Envoy| {
            [&envoy.rtds, &envoy.ecds].into_iter().flatten().any(|taken| taken.rejected.is_some())
        };
        self.rejecting.set(envoys.iter().filter(rejects).count() as i64);
        envoys
    }

    /// A stream counts from its start, so that silent ones are bounded too.
    fn register(&self) -> Option<u64> {
        let (mut envoys, stream) = (self.envoys.lock(), fastrand::u64(..));
        (envoys.len() < MAX_ENVOYS).then(|| {
            envoys.insert(stream, Envoy::default());
            stream
        })
    }

    async fn serve(
        &self,
        stream: u64,
        mut exchange: Exchange<DiscoveryRequest, DiscoveryResponse>,
        errors: &Errors,
    ) -> Option<()> {
        let (mut offers, mut envoy) = (self.offer.subscribe(), Envoy::default());
        envoy.on_request(exchange.first().await?, errors);
        loop {
            let due = envoy.due(&offers.borrow_and_update());
            self.envoys.lock().insert(stream, envoy.clone());
            for response in due {
                exchange.send(response).await?;
            }
            tokio::select! {
                request = exchange.next() => envoy.on_request(request?, errors),
                // It cannot fail, since `self` holds the sender.
                changed = offers.changed() => changed.ok()?,
            }
        }
    }
}

impl ResourceSet {
    fn of(policy: &Policy) -> Self {
        let version =
            |content: &[u8]| format!("{:016x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(content));
        let (keys, filter) = (resources::runtime_keys(policy), resources::quota_filter(policy));
        // A map is encoded in no fixed order.
        Self([
            (version(format!("{keys:?}").as_bytes()), resources::runtime(keys)),
            (version(&filter.value), filter),
        ])
    }
}

impl Envoy {
    fn on_request(&mut self, request: DiscoveryRequest, errors: &Errors) {
        let bounded = |text: &str| text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned();
        if let Some(node) = request.node {
            self.node = bounded(&node.id);
        }
        let subscription = match request.type_url.as_str() {
            RUNTIME => self.rtds.get_or_insert_default(),
            FILTER => self.ecds.get_or_insert_default(),
            // To end the stream would also take away the resources that are served.
            other => {
                return errors.report(Cause::XdsRefused, format_args!("{} is not served", bounded(other)));
            }
        };
        subscription.version = bounded(&request.version_info);
        // An answer to anything older has been overtaken.
        if request.response_nonce == subscription.offered {
            let rejected = request.error_detail.map(|error| bounded(&error.message));
            let before = std::mem::replace(&mut subscription.rejected, rejected);
            if let Some(error) = subscription.rejected.as_ref().filter(|_| subscription.rejected != before) {
                warn!(
                    node = self.node,
                    version = subscription.offered,
                    error,
                    "an Envoy rejected the policy"
                );
            }
        }
    }

    /// What it has not been sent. Neither an ACK nor a NACK gets an answer.
    fn due(&mut self, offer: &ResourceSet) -> Vec<DiscoveryResponse> {
        let subscriptions = [&mut self.rtds, &mut self.ecds].into_iter().zip(&offer.0).zip(TYPES);
        let due = subscriptions.filter_map(|((subscription, (version, resource)), type_url)| {
            subscription
                .as_mut()
                .filter(|subscription| subscription.offered != *version)?
                .offered
                .clone_from(version);
            let (version_info, nonce, resources) = (version.clone(), version.clone(), vec![resource.clone()]);
            Some(DiscoveryResponse {
                version_info,
                nonce,
                resources,
                type_url: type_url.to_owned(),
                ..Default::default()
            })
        });
        due.collect()
    }
}

#[tonic::async_trait]
impl AggregatedDiscoveryService for Gateways {
    type StreamAggregatedResourcesStream = ReceiverStream<Result<DiscoveryResponse, Status>>;
    type DeltaAggregatedResourcesStream = ReceiverStream<Result<DeltaDiscoveryResponse, Status>>;

    async fn stream_aggregated_resources(
        &self,
        call: Request<Streaming<DiscoveryRequest>>,
    ) -> Result<Response<Self::StreamAggregatedResourcesStream>, Status> {
        let Some(stream) = self.xds.register() else {
            let error = format!("{MAX_ENVOYS} Envoys are connected");
            self.errors.report(Cause::XdsRefused, &error);
            return Err(Status::resource_exhausted(error));
        };
        let (exchange, sent) = Exchange::new(call.into_inner(), &self.errors);
        let Self { xds, errors, .. } = self.clone();
        tokio::spawn(async move {
            xds.serve(stream, exchange, &errors).await;
            xds.envoys.lock().remove(&stream);
        });
        Ok(Response::new(sent.into()))
    }

    async fn delta_aggregated_resources(
        &self,
        _: Request<Streaming<DeltaDiscoveryRequest>>,
    ) -> Result<Response<Self::DeltaAggregatedResourcesStream>, Status> {
        let error = "delta xDS is not served: set api_type to GRPC";
        self.errors.report(Cause::XdsRefused, error);
        Err(Status::unimplemented(error))
    }
}
