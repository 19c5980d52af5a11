//! How a push is wrapped, and how it is answered, in each of OTLP's three transports.
//!
//! gRPC's framing is done here because tonic would unpack and decode a push on the threads that make decisions,
//! and for any number of pushes at once.

use std::io::Read;

use alse_net::api::Invalid;
use axum::Json;
use axum::body::{Body, Bytes};
use axum::response::{IntoResponse, Response};
use flate2::read::MultiGzDecoder;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use http_body_util::{BodyExt, BodyStream, Full, StreamBody};
use prost::Message;
use serde::Serialize;
use serde_json::json;
use tonic::Code;

use crate::errors::{Rejected, shorten};

/// As sent, and unpacked.
pub(super) const MAX_PUSH_BYTES: usize = 4 << 20;
/// A flag for compression, and a length.
pub(super) const GRPC_PREFIX_BYTES: usize = 5;
const PROTOBUF: &str = "application/x-protobuf";
const JSON: &str = "application/json";
const GRPC: &str = "application/grpc";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Transport {
    Grpc,
    Protobuf,
    Json,
}

/// Why nothing of a push was taken.
pub(super) struct Refusal {
    pub status: StatusCode,
    pub message: String,
}

/// `google.rpc.Status`.
#[derive(Message, Serialize)]
struct Status {
    #[prost(int32, tag = "1")]
    code: i32,
    #[prost(string, tag = "2")]
    message: String,
}

/// It has the same numbers for spans and for metrics.
#[derive(Message)]
struct ExportResponse {
    #[prost(message, optional, tag = "1")]
    partial_success: Option<PartialSuccess>,
}

#[derive(Message)]
struct PartialSuccess {
    #[prost(uint64, tag = "1")]
    rejected: u64,
    #[prost(string, tag = "2")]
    error_message: String,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: shorten(message.into()) }
    }

    /// Of these, an exporter retries only `UNAVAILABLE`, as it does only 503.
    fn code(&self) -> Code {
        match self.status {
            StatusCode::BAD_REQUEST => Code::InvalidArgument,
            StatusCode::FORBIDDEN => Code::PermissionDenied,
            StatusCode::PAYLOAD_TOO_LARGE => Code::ResourceExhausted,
            StatusCode::UNSUPPORTED_MEDIA_TYPE => Code::Unimplemented,
            StatusCode::SERVICE_UNAVAILABLE => Code::Unavailable,
            _ => Code::Internal,
        }
    }
}

impl From<Invalid> for Refusal {
    fn from(Invalid(message): Invalid) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }
}

impl Transport {
    pub fn over_http(headers: &HeaderMap) -> Result<Self, Refusal> {
        match &*header(headers, "content-type") {
            PROTOBUF => Ok(Self::Protobuf),
            JSON => Ok(Self::Json),
            other => Err(Refusal::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                format!("content-type: expected {PROTOBUF} or {JSON}, not {other:?}"),
            )),
        }
    }

    /// The message in a body.
    pub fn unwrap(self, headers: &HeaderMap, body: Bytes) -> Result<Bytes, Refusal> {
        let (name, may_be_packed, body) = match (self, body.split_first_chunk::<GRPC_PREFIX_BYTES>()) {
            (Self::Grpc, Some((&[flag @ 0..=1, a, b, c, d], message)))
                if u32::from_be_bytes([a, b, c, d]) as usize == message.len() =>
            {
                ("grpc-encoding", flag == 1, body.slice(GRPC_PREFIX_BYTES..))
            }
            (Self::Grpc, _) => return Err(Invalid("expected one whole gRPC message".into()).into()),
            _ => ("content-encoding", true, body),
        };
        match &*header(headers, name) {
            "gzip" if may_be_packed => unpack(&body),
            "" | "identity" | "gzip" => Ok(body),
            other => Err(Refusal::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                format!("{name}: expected gzip, not {other:?}"),
            )),
        }
    }

    /// `count_name` is what JSON calls the number of rejected points or spans.
    pub fn accept(self, Rejected { count, reason }: Rejected, count_name: &str) -> Response {
        let partial = (count > 0).then(|| PartialSuccess { rejected: count, error_message: reason.clone() });
        let message = ExportResponse { partial_success: partial }.encode_to_vec();
        match self {
            Self::Json if count == 0 => Json(json!({})).into_response(),
            Self::Json => {
                Json(json!({ "partialSuccess": { count_name: count.to_string(), "errorMessage": reason } }))
                    .into_response()
            }
            Self::Protobuf => ([(CONTENT_TYPE, PROTOBUF)], message).into_response(),
            Self::Grpc => {
                let framed = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
                let trailers = HeaderMap::from_iter([(HeaderName::from_static("grpc-status"), 0.into())]);
                let body =
                    Full::new(Bytes::from(framed)).with_trailers(std::future::ready(Some(Ok(trailers))));
                // A body of a known size would get a content-length, after which a client may not wait for trailers.
                let body = Body::new(StreamBody::new(BodyStream::new(body)));
                ([(CONTENT_TYPE, GRPC)], body).into_response()
            }
        }
    }

    pub fn refuse(self, refusal: Refusal) -> Response {
        let (code, Refusal { status, message }) = (refusal.code(), refusal);
        let retry = (status == StatusCode::SERVICE_UNAVAILABLE).then_some([(RETRY_AFTER, "1")]);
        let body = Status { code: code.into(), message };
        match self {
            Self::Json => (status, retry, Json(body)).into_response(),
            Self::Protobuf => {
                (status, retry, [(CONTENT_TYPE, PROTOBUF)], body.encode_to_vec()).into_response()
            }
            Self::Grpc => {
                let mut response: Response = tonic::Status::new(code, body.message).into_http();
                response
                    .headers_mut()
                    .insert("grpc-accept-encoding", HeaderValue::from_static("gzip,identity"));
                response
            }
        }
    }
}

/// In lower case, and without parameters.
fn header(headers: &HeaderMap, name: &str) -> String {
    let value = headers.get(name).and_then(|value| value.to_str().ok()?.split(';').next());
    value.unwrap_or_default().trim().to_ascii_lowercase()
}

fn unpack(packed: &[u8]) -> Result<Bytes, Refusal> {
    let mut bytes = Vec::new();
    match MultiGzDecoder::new(packed).take(MAX_PUSH_BYTES as u64 + 1).read_to_end(&mut bytes) {
        Ok(..=MAX_PUSH_BYTES) => Ok(bytes.into()),
        Ok(_) => Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "over 4 MiB when unpacked")),
        Err(error) => Err(Invalid(format!("not gzip: {error}")).into()),
    }
}
