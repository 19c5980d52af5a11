//! nginx's `auth_request`, and its access log over syslog.

use std::net::IpAddr;
use std::time::Duration;

use alse_gate::{Protocol, outcome_of};
use alse_net::api::Invalid;
use alse_shed::Outcome;
use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use tokio::net::UdpSocket;

use crate::gateways::checks::Check;
use crate::gateways::{Gateways, UNKNOWN_PEER};

/// nginx's own status for a client that left.
const CLIENT_LEFT: u16 = 499;
const MAX_ENTRY: usize = 512;

pub(crate) fn routes(gateways: &Gateways) -> Router {
    Router::new().route("/v1/nginx", any(check)).with_state(gateways.clone())
}

async fn check(State(gateways): State<Gateways>, mut headers: HeaderMap) -> Result<Response, Invalid> {
    // nginx sends no hop-by-hop header on by itself.
    if let Some(upgrade) = headers.remove("x-original-upgrade") {
        headers.insert("upgrade", upgrade);
    }
    let header = |name: &str| headers.get(name).map(HeaderValue::as_bytes);
    let required = |name| header(name).ok_or_else(|| Invalid(format!("{name}: missing")));
    let method = Method::from_bytes(required("x-original-method")?).unwrap_or_default();
    let path = String::from_utf8_lossy(required("x-original-uri")?);
    let peer = header("x-real-ip")
        .and_then(|address| str::from_utf8(address).ok()?.parse().ok())
        .unwrap_or(UNKNOWN_PEER);
    let check = Check { method: &method, path: &path, headers: &headers, peer, id: header("x-original-id") };
    // With a body in the answer, nginx would not use the connection again. It turns any refusal but 403 into 500.
    Ok(match gateways.check(check).await {
        Ok(marks) => (StatusCode::NO_CONTENT, marks).into_response(),
        Err(refusal) => {
            (StatusCode::FORBIDDEN, alse_gate::refusal(Protocol::Http, refusal).into_parts().0.headers)
                .into_response()
        }
    })
}

impl Gateways {
    pub async fn follow_syslog(self, socket: UdpSocket, listens_to: impl Fn(IpAddr) -> bool) {
        let mut datagram = [0; MAX_ENTRY];
        loop {
            if let Ok((length, sender)) = socket.recv_from(&mut datagram).await
                && listens_to(sender.ip())
                && let Some((id, outcome, in_service)) = log_entry(&datagram[..length])
            {
                self.finish(id.as_bytes(), outcome, in_service);
            }
        }
    }
}

/// It ends in `alse: ID STATUS SECONDS`. The last is `-` with no upstream, and a list after a retry.
pub fn log_entry(datagram: &[u8]) -> Option<(&str, Outcome, Option<Duration>)> {
    let mut fields = str::from_utf8(datagram).ok()?.rsplit_once(" alse: ")?.1.split_whitespace();
    let (id, status) = (fields.next()?, fields.next()?);
    let in_service =
        fields.next().and_then(|seconds| Duration::try_from_secs_f64(seconds.parse().ok()?).ok());
    let status = StatusCode::from_bytes(status.as_bytes()).ok().filter(|&status| status != CLIENT_LEFT);
    Some((id, status.map_or(Outcome::Cancelled, |status| outcome_of(status, &HeaderMap::new())), in_service))
}
