//! Reads from a request's head what the gate needs to know.

use std::net::IpAddr;
use std::time::Duration;

use alse_shed::{Kind, Priority, Terms};
use http::header::{ACCEPT, CONTENT_TYPE, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use ipnet::IpNet;

use crate::{Policy, Route, grpc, retries};

static REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
static LINEAGE_ID: HeaderName = HeaderName::from_static("x-lineage-id");
static TOKEN_BUDGET: HeaderName = HeaderName::from_static("x-token-budget");

/// An id is empty if the request has none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Arrival<'a> {
    pub priority: Priority,
    pub tenant_id: &'a [u8],
    pub request_id: &'a [u8],
    pub lineage_id: &'a [u8],
    pub path: &'a str,
    pub method: Option<&'a Method>,
    pub kind: Kind,
    /// How long the client says that it will wait.
    pub timeout: Option<Duration>,
    pub is_marked_retry: bool,
    pub tokens: u32,
    /// The gate will not learn when it ends.
    pub is_unwatched: bool,
    /// Where its trace context is.
    pub headers: Option<&'a HeaderMap>,
    /// Counted from 1.
    pub phase: Option<usize>,
    /// These five are set by [`Policy::apply`].
    pub is_blocked: bool,
    pub class: Option<u8>,
    pub terms: Option<&'a Terms>,
    pub is_named: bool,
    pub route: Option<&'a Route>,
}

#[derive(Clone, Debug)]
pub struct Classifier {
    pub priority_header: HeaderName,
    pub tenant_header: HeaderName,
    /// Whose priority, tenant, lineage and token headers are believed. None stands for everybody.
    pub trusted_networks: Option<Vec<IpNet>>,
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
            trusted_networks: None,
            health_paths: Vec::new(),
            stream_paths: Vec::new(),
        }
    }
}

impl Policy {
    pub fn classify<'a>(
        &'a self,
        method: &'a Method,
        path: &'a str,
        headers: &'a HeaderMap,
        peer: IpAddr,
    ) -> Arrival<'a> {
        let classifier = &self.classifier;
        let header = |name| headers.get(name).map_or(&[][..], HeaderValue::as_bytes).trim_ascii();
        let kind = if classifier.health_paths.iter().any(|health| health == path) {
            Kind::HealthCheck
        } else if headers.get(UPGRADE).is_some_and(|upgrade| upgrade != "h2c")
            || names_event_stream(headers, ACCEPT)
            || classifier.stream_paths.iter().any(|prefix| path.starts_with(prefix))
        {
            Kind::Stream
        } else {
            Kind::Call
        };
        let mut arrival = Arrival {
            path,
            method: Some(method),
            kind,
            headers: Some(headers),
            timeout: grpc::timeout(headers),
            request_id: header(&REQUEST_ID),
            is_marked_retry: retries::is_marked(headers),
            ..Arrival::default()
        };
        let networks = classifier.trusted_networks.as_deref();
        if networks
            .is_none_or(|networks| networks.iter().any(|network| network.contains(&peer.to_canonical())))
        {
            arrival.priority = Priority::from_name(header(&classifier.priority_header)).unwrap_or_default();
            (arrival.tenant_id, arrival.lineage_id) =
                (header(&classifier.tenant_header), header(&LINEAGE_ID));
            arrival.tokens = number(headers, &TOKEN_BUDGET);
        }
        self.apply(arrival, Some(method))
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
