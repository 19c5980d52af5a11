//! Reads from a request's head what the gate needs to know.

use std::net::IpAddr;
use std::time::Duration;

use alse_shed::{Kind, Priority, Terms};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use ipnet::IpNet;

use crate::{Policy, Route, grpc};

/// An id is empty if the request has none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Arrival<'a> {
    pub priority: Priority,
    pub tenant_id: &'a [u8],
    pub request_id: &'a [u8],
    pub lineage_id: &'a [u8],
    pub path: &'a str,
    pub method: Option<&'a Method>,
    pub is_grpc: bool,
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

impl Arrival<'_> {
    /// Whether it may rightly get no answer for any length of time. A gRPC watch sends not even headers until it
    /// has news, and only the lack of a deadline tells it from a unary call.
    pub fn may_stay_quiet(&self) -> bool {
        self.kind == Kind::Stream || (self.is_grpc && (self.timeout.is_none() || self.kind == Kind::Exempt))
    }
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
        let said = Said::read(headers, classifier);
        let kind = if classifier.health_paths.iter().any(|health| health == path) {
            Kind::HealthCheck
        } else if said.upgrade.is_some_and(|upgrade| upgrade != "h2c")
            || said.accept.is_some_and(names_event_stream)
            || classifier.stream_paths.iter().any(|prefix| path.starts_with(prefix))
        {
            Kind::Stream
        } else {
            Kind::Call
        };
        let mut arrival = Arrival {
            path,
            method: Some(method),
            is_grpc: method == Method::POST && said.content_type.is_some_and(grpc::is_content_type),
            kind,
            headers: Some(headers),
            timeout: said.timeout.and_then(grpc::timeout_in),
            request_id: id(said.request_id),
            is_marked_retry: number(said.attempt) > 1 || number(said.retries) > 0,
            ..Arrival::default()
        };
        let networks = classifier.trusted_networks.as_deref();
        if networks
            .is_none_or(|networks| networks.iter().any(|network| network.contains(&peer.to_canonical())))
        {
            arrival.priority = Priority::from_name(id(said.priority)).unwrap_or_default();
            (arrival.tenant_id, arrival.lineage_id) = (id(said.tenant), id(said.lineage_id));
            arrival.tokens = number(said.tokens);
        }
        self.apply(arrival, Some(method))
    }
}

/// The first of each header that matters.
#[derive(Default)]
struct Said<'a> {
    priority: Option<&'a HeaderValue>,
    tenant: Option<&'a HeaderValue>,
    request_id: Option<&'a HeaderValue>,
    lineage_id: Option<&'a HeaderValue>,
    tokens: Option<&'a HeaderValue>,
    timeout: Option<&'a HeaderValue>,
    upgrade: Option<&'a HeaderValue>,
    accept: Option<&'a HeaderValue>,
    content_type: Option<&'a HeaderValue>,
    attempt: Option<&'a HeaderValue>,
    retries: Option<&'a HeaderValue>,
}

impl<'a> Said<'a> {
    /// In one pass, since most are absent and a lookup hashes its name.
    fn read(headers: &'a HeaderMap, classifier: &Classifier) -> Self {
        let mut said = Self::default();
        for (name, value) in headers {
            if name == classifier.priority_header {
                said.priority.get_or_insert(value);
            }
            if name == classifier.tenant_header {
                said.tenant.get_or_insert(value);
            }
            let field = match name.as_str() {
                "x-request-id" => &mut said.request_id,
                "x-lineage-id" => &mut said.lineage_id,
                "x-token-budget" => &mut said.tokens,
                "grpc-timeout" => &mut said.timeout,
                "upgrade" => &mut said.upgrade,
                "accept" => &mut said.accept,
                "content-type" => &mut said.content_type,
                "x-envoy-attempt-count" => &mut said.attempt,
                // The second is sent by the OpenAI and Anthropic SDKs.
                "grpc-previous-rpc-attempts" | "x-stainless-retry-count" => &mut said.retries,
                _ => continue,
            };
            field.get_or_insert(value);
        }
        said
    }
}

fn id(value: Option<&HeaderValue>) -> &[u8] {
    value.map_or(&[][..], HeaderValue::as_bytes).trim_ascii()
}

/// Zero if the header is absent or holds anything else.
fn number(value: Option<&HeaderValue>) -> u32 {
    value.and_then(|value| value.to_str().ok()?.trim().parse().ok()).unwrap_or(0)
}

pub(crate) fn is_event_stream(response_headers: &HeaderMap) -> bool {
    response_headers.get(CONTENT_TYPE).is_some_and(names_event_stream)
}

fn names_event_stream(value: &HeaderValue) -> bool {
    value.as_bytes().starts_with(b"text/event-stream")
}
