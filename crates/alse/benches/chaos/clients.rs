//! Sends one request, and holds what came of it against what the replicas wrote down.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use alse_testkit::{Client, Raw, body};
use http::{Method, Request};
use http_body_util::BodyExt;
use tokio::time::{Instant, sleep, timeout};

use crate::replica::{Fault, Ledger};

/// Starts the fate of a request that no replica's fault and no refusal explains.
pub const LOST: &str = "LOST";
const TENANTS: u32 = 100_000;
const MISBEHAVING: f64 = 0.1;
const ANSWERED_WITHIN: Duration = Duration::from_secs(10);

pub struct Clients {
    http1: Client,
    http2: Client,
    ledger: Arc<Ledger>,
}

impl Clients {
    pub fn new(address: SocketAddr, ledger: &Arc<Ledger>) -> Self {
        Self { http1: Client::http1(address), http2: Client::http2(address), ledger: Arc::clone(ledger) }
    }

    /// Returns its fate.
    pub async fn call(self: Arc<Self>) -> String {
        let id = fastrand::u128(..).to_string();
        let fate = async {
            if fastrand::f64() < MISBEHAVING { self.misbehave(&id).await } else { self.behave(&id).await }
        };
        timeout(ANSWERED_WITHIN, fate).await.unwrap_or_else(|_| format!("{LOST}: no answer"))
    }

    async fn behave(&self, id: &str) -> String {
        // A gRPC call goes on to its replica in HTTP/2.
        let (client, method, content_type) = match fastrand::u8(..5) {
            0 => (&self.http1, Method::GET, "text/plain"),
            1 => (&self.http1, Method::POST, "text/plain"),
            2 => (&self.http2, Method::GET, "text/plain"),
            3 => (&self.http2, Method::POST, "text/plain"),
            _ => (&self.http2, Method::POST, "application/grpc"),
        };
        let bytes = if method == Method::GET { 0 } else { 1 << fastrand::u8(..16) };
        let (payload, sent) = (vec![fastrand::u8(..); bytes], Instant::now());
        let request = Request::builder().method(&method).uri("/").header("content-type", content_type);
        let request = request
            .header("x-request-id", id)
            .header("x-tenant-id", fastrand::u32(..TENANTS))
            .header("x-priority", fastrand::choice(["low", "normal", "high"]).unwrap())
            .header("grpc-timeout", "9S");
        let answer = match client.try_open(request.body(body(payload.clone())).unwrap()).await {
            Ok(response) => {
                let (head, body) = response.into_parts();
                body.collect().await.map(|body| (head, body.to_bytes())).map_err(|error| format!("{error:?}"))
            }
            Err(error) => Err(format!("{error:?}")),
        };

        let arrivals = self.ledger.arrivals(id);
        if arrivals.len() > 1 && method == Method::POST {
            return format!("{LOST}: a POST was repeated");
        }
        let (met, stop) = (arrivals.last().copied().flatten(), self.ledger.stop_since(sent));
        let status = answer.as_ref().map_or(502, |(head, _)| match head.headers.get("grpc-status") {
            _ if head.headers.contains_key("x-shedding-reason") => 429,
            Some(code) => {
                if code == "4" {
                    504
                } else {
                    502
                }
            }
            None => head.status.as_u16(),
        });
        match (status, met, stop) {
            (200, ..)
                if answer.as_ref().is_ok_and(|(_, echo)| *echo == [id.as_bytes(), &payload].concat()) =>
            {
                "served".into()
            }
            (429, ..) if arrivals.is_empty() => "refused, with a reason".into(),
            (500, Some(Fault::Errors), _) => "its replica answered 500".into(),
            (502, Some(Fault::Resets), _) => "its replica reset it".into(),
            (504, Some(Fault::Hangs), _) => "its replica hung".into(),
            (502, _, Some(Fault::Kill)) => "its replica was killed".into(),
            (502, _, Some(Fault::Restart)) if arrivals.is_empty() && content_type == "text/plain" => {
                "its replica closed the HTTP/1 connection just as it was sent".into()
            }
            _ => format!(
                "{LOST}: {method} {content_type}, {status}, {arrivals:?}, {stop:?}, {:?}",
                answer.err()
            ),
        }
    }

    async fn misbehave(&self, id: &str) -> String {
        let head = format!("POST / HTTP/1.1\r\nhost: h\r\nx-request-id: {id}\r\ncontent-length: 4\r\n\r\n");
        let (fate, bytes) = match fastrand::u8(..4) {
            0 => ("left in its head", head[..head.len() / 2].into()),
            1 => ("left in its body", head + "bo"),
            2 => ("left waiting", head + "body"),
            _ => {
                let is_answered =
                    Raw::send(self.http1.address, head + "bo").await.head().await.starts_with("HTTP/1.1");
                return if is_answered {
                    "stalled in its body, and was answered".into()
                } else {
                    format!("{LOST}: a stalled upload")
                };
            }
        };
        let _client = Raw::send(self.http1.address, bytes).await;
        sleep(Duration::from_millis(fastrand::u64(..60))).await;
        fate.into()
    }
}
