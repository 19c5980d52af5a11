//! Brings a replica into service once it is healthy and warm, and takes it out while it is not.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::{CONTENT_TYPE, TE};
use http::{Request, uri::PathAndQuery};
use http_body_util::{BodyExt, Limited};
use prost::Message;
use tokio::time::{sleep, timeout};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};
use tracing::{info, warn};

use super::{Balancer, Replica};
use crate::upload::Upload;
use crate::upstream::Purpose;
use crate::{HealthCheck, UpstreamProtocol, headers};

const CHECK_WHILE_DOWN: Duration = Duration::from_millis(200);
const CHECK_WHILE_UP: Duration = Duration::from_secs(1);
const CHECK_TIMEOUT: Duration = Duration::from_secs(3);
const FAILURES_TO_LEAVE: u32 = 2;
/// Enough at once to fill connection and thread pools a little.
const WARM_UPS_AT_ONCE: usize = 4;
const MAX_WARM_UP: Duration = Duration::from_mins(1);
/// A flag for compression, and the length.
const GRPC_PREFIX_BYTES: usize = 5;
const MAX_GRPC_ANSWER_BYTES: usize = 4 << 10;

impl Balancer {
    pub(super) async fn check_health(self: Arc<Self>, replica: Arc<Replica>) {
        let address = replica.address();
        loop {
            if !replica.is_up() {
                while !self.is_healthy(&replica).await {
                    sleep(CHECK_WHILE_DOWN).await;
                }
                self.warm_up(&replica).await;
                replica.set_up(self.now() + self.settings.slow_start);
                self.choose_ip_versions();
                self.note_reached();
                self.came_up.notify_waiters();
                info!(replica = %address, "in service");
            }
            tokio::select! {
                () = replica.went_down.notified() => warn!(replica = %address, "out of service"),
                () = self.until_unhealthy(&replica) => self.take_down(&replica),
            }
        }
    }

    async fn until_unhealthy(&self, replica: &Replica) {
        if self.settings.health_check.is_none() {
            return std::future::pending().await;
        }
        let mut failures = 0;
        while failures < FAILURES_TO_LEAVE {
            sleep(CHECK_WHILE_UP).await;
            failures = if self.is_healthy(replica).await { 0 } else { failures + 1 };
        }
    }

    pub(super) async fn is_healthy(&self, replica: &Replica) -> bool {
        match &self.settings.health_check {
            Some(HealthCheck::Get(path)) => timeout(CHECK_TIMEOUT, self.get(replica, path)).await == Ok(true),
            Some(HealthCheck::Grpc(service)) => {
                timeout(CHECK_TIMEOUT, grpc_status(replica, service)).await
                    == Ok(Some(ServingStatus::Serving))
            }
            None => replica.upstream.dialer.dial(Purpose::Http1).await.is_ok(),
        }
    }

    async fn warm_up(&self, replica: &Replica) {
        if let Some(path) = &self.settings.warm_up {
            let requests = stream::iter(0..self.settings.warm_up_requests).map(|_| self.get(replica, path));
            let all_passed =
                requests.buffer_unordered(WARM_UPS_AT_ONCE).fold(true, async |all, passed| all && passed);
            if timeout(MAX_WARM_UP, all_passed).await != Ok(true) {
                warn!(replica = %replica.address(), %path, "warm-up requests failed or took over a minute");
            }
        }
    }

    /// Whether the whole answer came, with a status under 400.
    async fn get(&self, replica: &Replica, path: &PathAndQuery) -> bool {
        let mut request = Request::new(Upload::default());
        *request.uri_mut() = path.clone().into();
        headers::address(&mut request, self.settings.upstream_protocol, &replica.upstream.dialer.origin);
        let Ok(mut response) = replica.upstream.send(&mut request).await else { return false };
        while let Some(frame) = response.frame().await {
            if frame.is_err() {
                return false;
            }
        }
        response.status().as_u16() < 400
    }
}

/// It goes through the replica's own connections, so that it tests what requests use.
async fn grpc_status(replica: &Replica, service: &str) -> Option<ServingStatus> {
    let message = HealthCheckRequest { service: service.to_owned() }.encode_to_vec();
    let body = Bytes::from([&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat());
    let call = Request::post("/grpc.health.v1.Health/Check").header(CONTENT_TYPE, "application/grpc");
    let mut request = call.header(TE, "trailers").body(Upload::whole(body)).ok()?;
    headers::address(&mut request, UpstreamProtocol::Http2, &replica.upstream.dialer.origin);
    let answer = replica.upstream.send(&mut request).await.ok()?.into_body();
    let answer = Limited::new(answer, MAX_GRPC_ANSWER_BYTES).collect().await.ok()?.to_bytes();
    Some(HealthCheckResponse::decode(answer.get(GRPC_PREFIX_BYTES..)?).ok()?.status())
}
