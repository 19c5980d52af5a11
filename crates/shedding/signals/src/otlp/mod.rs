//! Receives OTLP spans and metrics, over gRPC and over HTTP as protobuf or JSON.

mod metrics;
mod spans;

use std::io::Read;

use alse_net::api::{Invalid, grpc_routes, read};
use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::response::IntoResponse;
use axum::routing::post;
use flate2::read::MultiGzDecoder;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, StatusCode};
use opentelemetry_proto::tonic::collector::metrics::v1::metrics_service_server::{
    MetricsService, MetricsServiceServer,
};
use opentelemetry_proto::tonic::collector::metrics::v1::{
    ExportMetricsServiceRequest, ExportMetricsServiceResponse,
};
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{
    TraceService, TraceServiceServer,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use prost::Message;
use serde::de::DeserializeOwned;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::{Request, Response, Status};

use crate::Signals;

/// As sent, and unpacked.
const MAX_PUSH_BYTES: usize = 4 << 20;
const PROTOBUF: &str = "application/x-protobuf";
const JSON: &str = "application/json";

pub(crate) fn routes(signals: &Signals) -> Router {
    let traces = TraceServiceServer::new(signals.clone())
        .accept_compressed(Gzip)
        .max_decoding_message_size(MAX_PUSH_BYTES);
    let metrics = MetricsServiceServer::new(signals.clone())
        .accept_compressed(Gzip)
        .max_decoding_message_size(MAX_PUSH_BYTES);
    Router::new()
        .route(
            "/v1/traces",
            post(|State(signals), headers, body| over_http(signals, headers, body, Signals::take_spans)),
        )
        .route(
            "/v1/metrics",
            post(|State(signals), headers, body| over_http(signals, headers, body, Signals::take_metrics)),
        )
        .layer(DefaultBodyLimit::max(MAX_PUSH_BYTES))
        .with_state(signals.clone())
        .merge(grpc_routes(traces))
        .merge(grpc_routes(metrics))
}

async fn over_http<T: Message + Default + DeserializeOwned + 'static>(
    signals: Signals,
    headers: HeaderMap,
    body: Bytes,
    take: fn(&Signals, &T) -> Result<(), Invalid>,
) -> axum::response::Response {
    let receive = move || {
        let header = |name| {
            headers.get(name).and_then(|value| value.to_str().ok()?.split(';').next()).unwrap_or_default()
        };
        let unsupported = |complaint| Err((StatusCode::UNSUPPORTED_MEDIA_TYPE, Invalid(complaint)));
        let malformed = |error| (StatusCode::BAD_REQUEST, error);
        let body = match header(CONTENT_ENCODING) {
            "" | "identity" => body,
            "gzip" => unpack(&body)?.into(),
            other => return unsupported(format!("content-encoding: expected gzip, not {other:?}")),
        };
        let (push, answer) = match header(CONTENT_TYPE) {
            PROTOBUF => (T::decode(body).map_err(|error| Invalid(error.to_string())), (PROTOBUF, "")),
            JSON => (read(&body), (JSON, "{}")),
            other => {
                return unsupported(format!("content-type: expected {PROTOBUF} or {JSON}, not {other:?}"));
            }
        };
        push.and_then(|push| take(&signals, &push))
            .map(|()| ([(CONTENT_TYPE, answer.0)], answer.1))
            .map_err(malformed)
    };
    // Megabytes take long enough to hold decisions up.
    tokio::task::spawn_blocking(receive).await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR).into_response()
}

fn unpack(packed: &[u8]) -> Result<Vec<u8>, (StatusCode, Invalid)> {
    let mut bytes = Vec::new();
    match MultiGzDecoder::new(packed).take(MAX_PUSH_BYTES as u64 + 1).read_to_end(&mut bytes) {
        Ok(..=MAX_PUSH_BYTES) => Ok(bytes),
        Ok(_) => Err((StatusCode::PAYLOAD_TOO_LARGE, Invalid("over 4 MiB when unpacked".into()))),
        Err(error) => Err((StatusCode::BAD_REQUEST, Invalid(format!("not gzip: {error}")))),
    }
}

#[tonic::async_trait]
impl TraceService for Signals {
    async fn export(
        &self,
        push: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        Ok(self.take_spans(push.get_ref()).map(|()| Response::new(Default::default()))?)
    }
}

#[tonic::async_trait]
impl MetricsService for Signals {
    async fn export(
        &self,
        push: Request<ExportMetricsServiceRequest>,
    ) -> Result<Response<ExportMetricsServiceResponse>, Status> {
        Ok(self.take_metrics(push.get_ref()).map(|()| Response::new(Default::default()))?)
    }
}

fn has(attributes: &[KeyValue], key: &str, wanted: &str) -> bool {
    let mut values = attributes
        .iter()
        .filter(|pair| pair.key == key)
        .filter_map(|pair| pair.value.as_ref()?.value.as_ref());
    values.any(|value| match value {
        any_value::Value::StringValue(text) => text == wanted,
        any_value::Value::IntValue(number) => wanted.parse() == Ok(*number),
        any_value::Value::BoolValue(flag) => wanted.parse() == Ok(*flag),
        _ => false,
    })
}
