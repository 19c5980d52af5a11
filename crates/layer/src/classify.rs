//! Reads from a request's head what the gate needs to know.

use alse_shed::{Kind, Priority};
use http::header::{ACCEPT, CONTENT_TYPE, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue, Request};

use crate::{Arrival, grpc, retries};

static REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
static TOKEN_BUDGET: HeaderName = HeaderName::from_static("x-token-budget");

#[derive(Clone, Debug)]
pub struct Classifier {
    pub priority_header: HeaderName,
    pub tenant_header: HeaderName,
    /// Exact paths that bypass the gate.
    pub health_paths: Vec<String>,
    /// Prefixes of paths whose responses stay open for long.
    pub stream_paths: Vec<String>,
}

impl Default for Classifier {
    fn default() -> Self {
        Self {
            priority_header: HeaderName::from_static("x-priority"),
            tenant_header: HeaderName::from_static("x-tenant-id"),
            health_paths: Vec::new(),
            stream_paths: Vec::new(),
        }
    }
}

impl Classifier {
    pub fn classify<'a, B>(&self, request: &'a Request<B>) -> Arrival<'a> {
        let (headers, path) = (request.headers(), request.uri().path());
        let header = |name| headers.get(name).map_or(&[][..], HeaderValue::as_bytes).trim_ascii();
        let kind = if self.health_paths.iter().any(|health| health == path) {
            Kind::HealthCheck
        } else if headers.get(UPGRADE).is_some_and(|upgrade| upgrade != "h2c")
            || names_event_stream(headers, ACCEPT)
            || self.stream_paths.iter().any(|prefix| path.starts_with(prefix))
        {
            Kind::Stream
        } else {
            Kind::Call
        };
        Arrival {
            priority: Priority::from_name(header(&self.priority_header)),
            tenant_id: header(&self.tenant_header),
            kind,
            timeout: grpc::timeout(headers),
            request_id: header(&REQUEST_ID),
            is_marked_retry: retries::is_marked(headers),
            tokens: number(headers, &TOKEN_BUDGET),
        }
    }
}

/// Zero if the header is absent or holds anything else.
pub(crate) fn number(headers: &HeaderMap, name: &HeaderName) -> u32 {
    headers.get(name).and_then(|value| value.to_str().ok()?.trim().parse().ok()).unwrap_or(0)
}

pub(crate) fn is_event_stream(response_headers: &HeaderMap) -> bool {
    names_event_stream(response_headers, CONTENT_TYPE)
}

fn names_event_stream(headers: &HeaderMap, name: HeaderName) -> bool {
    headers.get(name).is_some_and(|value| value.as_bytes().starts_with(b"text/event-stream"))
}
