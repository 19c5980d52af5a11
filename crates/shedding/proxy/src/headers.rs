//! The only changes that the proxy makes to a message: those that a new hop requires.

use alse_config::Origin;
use alse_gate::grpc;
use alse_http1::{items, lists};
use http::header::{CONNECTION, CONTENT_LENGTH, COOKIE, HOST, TE, UPGRADE};
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Uri, Version};
use http_body::Body;

use crate::UpstreamProtocol;
use crate::forwarded::speaks_of_caller;

static HOP_BY_HOP: [HeaderName; 5] = [
    CONNECTION,
    TE,
    UPGRADE,
    HeaderName::from_static("keep-alive"),
    HeaderName::from_static("proxy-connection"),
];

/// Why servers might differ on which host or path a request is for, if they might (RFC 9112, 3.2).
pub(crate) fn ambiguity<B>(request: &Request<B>) -> Option<&'static str> {
    let (hosts, uri) = (request.headers().get_all(HOST).iter().count(), request.uri());
    if hosts > 1 {
        Some("The request has more than one Host header.\n")
    } else if hosts == 0 && request.version() == Version::HTTP_11 {
        Some("The request has no Host header.\n")
    } else if uri.authority().is_some_and(|authority| authority.as_str().contains('@')) {
        Some("The request's target has a user name.\n")
    } else {
        uri.path().is_empty().then_some("The request's target has no path.\n")
    }
}

/// An `h2c` upgrade is not passed on: every later request on that connection would bypass the gate.
pub(crate) fn asks_for_upgrade(headers: &HeaderMap) -> bool {
    headers.contains_key(UPGRADE) && lists(headers, CONNECTION, "upgrade") && !lists(headers, UPGRADE, "h2c")
}

pub(crate) fn strip_hop_by_hop(headers: &mut HeaderMap, keep_upgrade: bool) {
    if !headers.keys().any(|name| HOP_BY_HOP.contains(name)) {
        return;
    }
    let wants_trailers = lists(headers, TE, "trailers");
    let upgrade = headers.get(UPGRADE).filter(|_| keep_upgrade).cloned();
    let named = items(headers, CONNECTION).filter(|name| headers.contains_key(*name));
    // Or a client could have the proxy drop what it says of that client.
    let is_kept = |name: &HeaderName| name == HOST || speaks_of_caller(name.as_str());
    let named: Vec<HeaderName> =
        named.filter_map(|name| name.parse().ok()).filter(|name| !is_kept(name)).collect();
    for name in named.iter().chain(&HOP_BY_HOP) {
        headers.remove(name);
    }
    if wants_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    if let Some(upgrade) = upgrade {
        headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(UPGRADE, upgrade);
    }
}

/// Chooses the version of HTTP for the next hop. `upstream` is the host of a request that names none.
pub(crate) fn address<B: Body>(request: &mut Request<B>, protocol: UpstreamProtocol, upstream: &Origin) {
    let uses_http2 = match protocol {
        UpstreamProtocol::Auto => grpc::is_call(request.headers()),
        UpstreamProtocol::Http1 => false,
        UpstreamProtocol::Http2 => true,
    };
    if uses_http2 && !request.headers().contains_key(UPGRADE) {
        address_as_http2(request, upstream)
    } else {
        address_as_http1(request, &upstream.authority)
    }
}

fn address_as_http1<B: Body>(request: &mut Request<B>, upstream: &Authority) {
    if request.uri().authority().is_some() || !request.headers().contains_key(HOST) {
        let host = HeaderValue::from_str(request.uri().authority().unwrap_or(upstream).as_str());
        request.headers_mut().insert(HOST, host.expect("an authority is visible ASCII"));
        *request.uri_mut() = path_of(request.uri()).into();
    }
    if request.version() == Version::HTTP_2 && request.headers().contains_key(COOKIE) {
        // HTTP/2 may split cookies over several fields, and HTTP/1.1 may not.
        let crumbs: Vec<&[u8]> =
            request.headers().get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
        if let Ok(cookies) = HeaderValue::from_bytes(&crumbs.join(&b"; "[..])) {
            request.headers_mut().insert(COOKIE, cookies);
        }
    }
    // Some servers answer 411 to these if they say nothing of a body, which in HTTP/2 they need not.
    if request.version() == Version::HTTP_2
        && matches!(*request.method(), Method::POST | Method::PUT | Method::PATCH)
        && request.body().is_end_stream()
    {
        request.headers_mut().insert(CONTENT_LENGTH, 0.into());
    }
    *request.version_mut() = Version::HTTP_11;
}

fn address_as_http2<B>(request: &mut Request<B>, upstream: &Origin) {
    let scheme = if upstream.is_secure { Scheme::HTTPS } else { Scheme::HTTP };
    if request.uri().scheme() != Some(&scheme) {
        let named = request.uri().authority().cloned();
        let host = named.or_else(|| Authority::try_from(request.headers_mut().remove(HOST)?.as_bytes()).ok());
        let uri = Uri::builder().scheme(scheme).authority(host.unwrap_or_else(|| upstream.authority.clone()));
        *request.uri_mut() =
            uri.path_and_query(path_of(request.uri())).build().expect("every part is valid and present");
    }
    *request.version_mut() = Version::HTTP_2;
}

fn path_of(uri: &Uri) -> PathAndQuery {
    uri.path_and_query().cloned().unwrap_or_else(|| PathAndQuery::from_static("/"))
}
