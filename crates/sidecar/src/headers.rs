//! The only changes that the proxy makes to a message: those that a new hop requires.

use alse_layer::grpc;
use alse_ops::values::Origin;
use http::header::{CONNECTION, CONTENT_LENGTH, COOKIE, HOST, TE, TRANSFER_ENCODING, UPGRADE};
use http::request::Parts;
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Uri, Version};
use http_body::Body;

use crate::UpstreamProtocol;
use crate::upload::Upload;

const HOP_BY_HOP: [HeaderName; 5] = [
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

/// `Transfer-Encoding` stays, because hyper frames the next hop by it and drops it for HTTP/2.
pub(crate) fn strip_hop_by_hop(headers: &mut HeaderMap, keep_upgrade: bool) {
    if headers.contains_key(TRANSFER_ENCODING) {
        headers.remove(CONTENT_LENGTH);
    }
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
pub(crate) fn address(
    request: Request<Upload>,
    protocol: UpstreamProtocol,
    upstream: &Origin,
) -> Request<Upload> {
    let (mut head, body) = request.into_parts();
    let uses_http2 = match protocol {
        UpstreamProtocol::Auto => grpc::is_call(&head.headers),
        UpstreamProtocol::Http1 => false,
        UpstreamProtocol::Http2 => !head.headers.contains_key(UPGRADE),
    };
    if uses_http2 {
        address_as_http2(&mut head, upstream);
    } else {
        address_as_http1(&mut head, &upstream.authority, !body.is_end_stream());
    }
    Request::from_parts(head, body)
}

fn address_as_http1(head: &mut Parts, upstream: &Authority, has_body: bool) {
    if head.uri.authority().is_some() || !head.headers.contains_key(HOST) {
        let host = head.uri.authority().unwrap_or(upstream).as_str();
        head.headers.insert(HOST, HeaderValue::from_str(host).expect("an authority is visible ASCII"));
        head.uri = path_of(&head.uri).into();
    }
    if head.version == Version::HTTP_2 && head.headers.contains_key(COOKIE) {
        // HTTP/2 may split cookies over several fields, and HTTP/1.1 may not.
        let crumbs: Vec<&[u8]> = head.headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
        if let Ok(cookies) = HeaderValue::from_bytes(&crumbs.join(&b"; "[..])) {
            head.headers.insert(COOKIE, cookies);
        }
    }
    if has_body && !head.headers.contains_key(CONTENT_LENGTH) {
        head.headers.entry(TRANSFER_ENCODING).or_insert(HeaderValue::from_static("chunked"));
    }
    head.version = Version::HTTP_11;
}

fn address_as_http2(head: &mut Parts, upstream: &Origin) {
    let scheme = if upstream.is_secure { Scheme::HTTPS } else { Scheme::HTTP };
    if head.uri.scheme() != Some(&scheme) {
        let host = head
            .uri
            .authority()
            .cloned()
            .or_else(|| Authority::try_from(head.headers.remove(HOST)?.as_bytes()).ok());
        let uri = Uri::builder().scheme(scheme).authority(host.unwrap_or_else(|| upstream.authority.clone()));
        head.uri = uri.path_and_query(path_of(&head.uri)).build().expect("every part is valid and present");
    }
    head.version = Version::HTTP_2;
}

fn path_of(uri: &Uri) -> PathAndQuery {
    uri.path_and_query().cloned().unwrap_or_else(|| PathAndQuery::from_static("/"))
}

pub(crate) fn items(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    headers
        .get_all(name)
        .into_iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|list| list.split(','))
        .map(str::trim)
}

pub(crate) fn lists(headers: &HeaderMap, name: HeaderName, wanted: &str) -> bool {
    items(headers, name).any(|item| item.eq_ignore_ascii_case(wanted))
}
