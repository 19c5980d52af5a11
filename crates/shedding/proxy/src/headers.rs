//! The only changes that the proxy makes to a message: those that a new hop requires.

use alse_config::Origin;
use alse_gate::grpc;
use alse_http1::{items, lists};
use http::header::{CONNECTION, COOKIE, HOST, TE, UPGRADE};
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Uri, Version};

use crate::UpstreamProtocol;

static HOP_BY_HOP: [HeaderName; 5] = [
    CONNECTION,
    TE,
    UPGRADE,
    HeaderName::from_static("keep-alive"),
    HeaderName::from_static("proxy-connection"),
];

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
    let named: Vec<HeaderName> = named.filter_map(|name| name.parse().ok()).collect();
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
pub(crate) fn address<B>(request: &mut Request<B>, protocol: UpstreamProtocol, upstream: &Origin) {
    let uses_http2 = match protocol {
        UpstreamProtocol::Auto => grpc::is_call(request.headers()),
        UpstreamProtocol::Http1 => false,
        UpstreamProtocol::Http2 => !request.headers().contains_key(UPGRADE),
    };
    if uses_http2 {
        address_as_http2(request, upstream)
    } else {
        address_as_http1(request, &upstream.authority)
    }
}

fn address_as_http1<B>(request: &mut Request<B>, upstream: &Authority) {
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
