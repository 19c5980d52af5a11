//! Tells the service who called, in `X-Forwarded-For`, `-Proto` and `-Host`.

use std::net::IpAddr;

use alse_gate::remove_headers;
use http::header::HOST;
use http::{HeaderName, HeaderValue, Request};

const FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ForwardedHeaders {
    /// Each is added if the request lacks it, so a service that counts the hops in front of it counts the same.
    #[default]
    Add,
    /// The same, and the client's address also joins an existing `X-Forwarded-For`.
    Append,
    /// For the edge: whatever the client says of itself is dropped first.
    Replace,
    Off,
}

/// The near end of a request.
#[derive(Clone)]
pub(crate) struct Caller {
    pub address: IpAddr,
    /// Made once for a connection.
    address_text: HeaderValue,
    is_secure: bool,
}

impl Caller {
    pub fn new(address: IpAddr, is_secure: bool) -> Self {
        Self {
            address,
            address_text: address.to_string().try_into().expect("an address is ASCII"),
            is_secure,
        }
    }
}

impl ForwardedHeaders {
    pub(crate) fn apply<B>(self, request: &mut Request<B>, caller: &Caller) {
        match self {
            Self::Off => return,
            Self::Replace => remove_headers(request.headers_mut(), speaks_of_caller),
            Self::Add | Self::Append => {}
        }
        let (mut has_address, mut has_scheme, mut has_host, mut host) = (false, false, false, None);
        for (name, value) in request.headers() {
            match name.as_str() {
                "x-forwarded-for" => has_address = true,
                "x-forwarded-host" => has_host = true,
                // gunicorn refuses a request in which two of these disagree.
                "x-forwarded-proto"
                | "x-forwarded-protocol"
                | "x-forwarded-scheme"
                | "x-forwarded-ssl"
                | "front-end-https" => has_scheme = true,
                "forwarded" => {
                    has_scheme |= value.as_bytes().windows(6).any(|part| part.eq_ignore_ascii_case(b"proto="))
                }
                _ if name == HOST => host = Some(value),
                _ => {}
            }
        }
        let authority = request.uri().authority().and_then(|authority| authority.as_str().parse().ok());
        let host = authority.or_else(|| host.cloned()).filter(|_| !has_host);
        let headers = request.headers_mut();
        if !has_address {
            headers.insert(FOR, caller.address_text.clone());
        } else if self == Self::Append {
            let hops: Vec<&[u8]> = headers
                .get_all(FOR)
                .iter()
                .chain([&caller.address_text])
                .map(HeaderValue::as_bytes)
                .filter(|hop| !hop.is_empty())
                .collect();
            headers.insert(FOR, hops.join(&b", "[..]).try_into().expect("each part is a valid value"));
        }
        if !has_scheme {
            headers.insert(PROTO, HeaderValue::from_static(if caller.is_secure { "https" } else { "http" }));
        }
        if let Some(host) = host {
            headers.insert(FORWARDED_HOST, host);
        }
    }
}

pub(crate) fn speaks_of_caller(name: &str) -> bool {
    name.starts_with("x-forwarded-") || matches!(name, "forwarded" | "x-real-ip" | "front-end-https")
}
