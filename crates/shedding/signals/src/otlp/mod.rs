//! Receives OTLP spans and metrics, within a fixed amount of memory however many senders push at once.

mod encoded;
mod messages;
mod metrics;
mod points;
mod spans;
mod transport;

use std::sync::Arc;
use std::time::Duration;

use alse_net::api::Invalid;
use alse_net::security::{Caller, Denied};
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::Response;
use axum::routing::post;
use axum::{Extension, Router};
use futures_util::StreamExt;
use http::StatusCode;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tracing::warn;

use self::encoded::Encoded;
use self::transport::{GRPC_PREFIX_BYTES, MAX_PUSH_BYTES, Refusal, Transport};
use crate::errors::{Errors, Rejected};
use crate::{Signal, Signals};

/// Of all the pushes that are arriving or waiting.
const MAX_BUFFERED_BYTES: usize = 16 << 20;
/// A push is kept in blocks of about this size. Buffers that doubled up to megabytes would fragment the heap.
const BLOCK_BYTES: usize = 32 << 10;
const MAX_DECODING: usize = 2;
/// For a push's turn to be decoded. Exporters give up after this long by default.
const TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Receiver {
    buffered: Arc<Semaphore>,
    decoding: Arc<Semaphore>,
    refusals: Mutex<Errors>,
}

#[derive(Clone, Copy)]
struct Service {
    http_path: &'static str,
    grpc_path: &'static str,
    rejected: &'static str,
    take: fn(&Signals, Encoded) -> Result<Rejected, Invalid>,
}

const SERVICES: [Service; 2] = [
    Service {
        http_path: "/v1/traces",
        grpc_path: "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
        rejected: "rejectedSpans",
        take: Signals::take_spans,
    },
    Service {
        http_path: "/v1/metrics",
        grpc_path: "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
        rejected: "rejectedDataPoints",
        take: Signals::take_metrics,
    },
];

pub(crate) fn routes(signals: &Signals) -> Router {
    let routes = SERVICES.into_iter().fold(Router::new(), |routes, service| {
        let handler =
            post(move |State(signals), Extension(caller), push| answer(signals, service, caller, push));
        routes.route(service.http_path, handler.clone()).route(service.grpc_path, handler)
    });
    routes.with_state(signals.clone())
}

/// Reads `bytes` as a push of metrics in each encoding, and says whether either is valid. It is for fuzzing.
pub fn is_push_of_metrics(bytes: &[u8], signals: &[Signal]) -> bool {
    [Encoded::Protobuf(bytes), Encoded::Json(bytes)]
        .into_iter()
        .any(|push| metrics::Selection::of(push, signals).is_ok())
}

async fn answer(signals: Signals, service: Service, caller: Caller, push: Request) -> Response {
    let transport = match push.uri().path() == service.grpc_path {
        true => Ok(Transport::Grpc),
        false => Transport::over_http(push.headers()),
    };
    let reply = *transport.as_ref().unwrap_or(&Transport::Json);
    if let Err(Denied(reason)) = signals.admit(&caller) {
        let mut response = reply.refuse(Refusal::new(StatusCode::FORBIDDEN, &reason));
        // By this, access control counts and logs it.
        response.extensions_mut().insert(Denied(reason));
        return response;
    }
    match async { receive(&signals, service, transport?, push).await }.await {
        Ok(rejected) => reply.accept(rejected, service.rejected),
        Err(refusal) => {
            if signals.0.receiver.refusals.lock().count(signals.0.gate.now(), 1, &refusal.message) {
                warn!(status = refusal.status.as_u16(), reason = refusal.message, "an OTLP push was refused");
            }
            reply.refuse(refusal)
        }
    }
}

async fn receive(
    signals: &Signals,
    service: Service,
    transport: Transport,
    push: Request,
) -> Result<Rejected, Refusal> {
    let (receiver, signals, (head, body)) = (&signals.0.receiver, signals.clone(), push.into_parts());
    let limit = MAX_PUSH_BYTES + if transport == Transport::Grpc { GRPC_PREFIX_BYTES } else { 0 };
    let (body, room) = receiver.buffer(body, limit).await?;
    let turn = timeout(TIMEOUT, Arc::clone(&receiver.decoding).acquire_owned()).await.map_err(|_| busy())?;
    // Megabytes take long enough to hold decisions up. The work goes on if the sender leaves, so it keeps the permits.
    let decoding = tokio::task::spawn_blocking(move || {
        let _permits = (room, turn);
        let message = transport.unwrap(&head.headers, body.concat().into())?;
        let push =
            if transport == Transport::Json { Encoded::Json(&message) } else { Encoded::Protobuf(&message) };
        Ok((service.take)(&signals, push)?)
    });
    decoding.await.map_err(|error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?
}

impl Receiver {
    pub fn new(refusals: Errors) -> Self {
        let [buffered, decoding] = [MAX_BUFFERED_BYTES, MAX_DECODING].map(Semaphore::new).map(Arc::new);
        Self { buffered, decoding, refusals: refusals.into() }
    }

    /// Room is taken as bytes come, so a stalled push holds only what it has sent.
    async fn buffer(
        &self,
        body: Body,
        limit: usize,
    ) -> Result<(Vec<Vec<u8>>, OwnedSemaphorePermit), Refusal> {
        let room = |bytes: usize| Arc::clone(&self.buffered).try_acquire_many_owned(bytes as u32).ok();
        let (mut chunks, mut size, mut kept) =
            (body.into_data_stream(), 0, room(0).map(|room| (Vec::<Vec<u8>>::new(), room)));
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|error| {
                Refusal::new(StatusCode::SERVICE_UNAVAILABLE, format!("the push was cut off: {error}"))
            })?;
            size += chunk.len();
            if size > limit {
                return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "over the limit of 4 MiB"));
            }
            // A push with no room is still read to its end, or its sender might never see that it should retry.
            kept = kept.and_then(|(mut blocks, mut held)| {
                held.merge(room(chunk.len())?);
                for part in chunk.chunks(BLOCK_BYTES) {
                    match blocks.last_mut().filter(|last| last.len() + part.len() <= BLOCK_BYTES) {
                        Some(last) => last.extend_from_slice(part),
                        None => blocks.push(part.to_vec()),
                    }
                }
                Some((blocks, held))
            });
        }
        kept.ok_or_else(busy)
    }
}

fn busy() -> Refusal {
    Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "too many pushes at once: send it again")
}

#[cfg(test)]
mod tests {
    use prometheus::IntCounter;

    use super::*;

    #[tokio::test]
    async fn a_push_with_no_room_is_told_to_retry_until_another_has_been_decoded() {
        let receiver = Receiver::new(Errors::new(IntCounter::new("errors", "Errors.").unwrap()));
        let push = async || receiver.buffer(vec![0; MAX_PUSH_BYTES].into(), MAX_PUSH_BYTES).await;
        let mut waiting = Vec::new();
        for _ in 0..4 {
            waiting.push(push().await.ok().unwrap());
        }
        let answer = Transport::Protobuf.refuse(push().await.err().unwrap());
        assert!(answer.status() == 503 && answer.headers().contains_key("retry-after"));
        waiting.pop();
        assert!(push().await.is_ok());
    }
}
