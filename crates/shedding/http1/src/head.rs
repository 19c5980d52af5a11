//! Takes a head off the bytes that have come. Each parser returns None, and takes nothing, until it is whole.

use std::mem::MaybeUninit;

use bytes::{Buf, Bytes};
use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri, Version};
use httparse::{EMPTY_HEADER, Header, ParserConfig, Status};

use crate::Error::{self, Malformed};
use crate::target;

const MAX_FIELDS: usize = 1_000;
const MAX_TRAILERS: usize = 100;
/// For those that a proxy adds.
const SPARE_FIELDS: usize = 3;
pub(crate) const MAX_REQUEST_BYTES: usize = 64 << 10;
const MAX_RESPONSE_BYTES: usize = 400 << 10;

/// How the end of a body is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Framing {
    Length(u64),
    Chunked,
    UntilClose,
}

/// What a head says about its own connection.
#[derive(Clone, Copy)]
pub(crate) struct Hop {
    pub framing: Option<Framing>,
    pub stays_open: bool,
    /// It is chunked, and has a length too.
    is_ambiguous: bool,
}

/// A response's extension, if its reason phrase is not the usual one.
#[derive(Clone)]
pub(crate) struct Reason(pub String);

pub(crate) fn request(unread: &mut Bytes) -> Result<Option<(Request<()>, Hop)>, Error> {
    let error = match request_with_valid_uri(unread) {
        Err(error @ Malformed(_)) => error,
        parsed => return parsed,
    };
    let (mut escaped, raw) = target::escape(unread).ok_or(error)?;
    let Some((mut request, hop)) = request_with_valid_uri(&mut escaped)? else { return Ok(None) };
    request.extensions_mut().insert(raw);
    unread.advance(unread.len() - escaped.len());
    Ok(Some((request, hop)))
}

fn request_with_valid_uri(unread: &mut Bytes) -> Result<Option<(Request<()>, Hop)>, Error> {
    let (mut parsed, mut room) = (httparse::Request::new(&mut []), [MaybeUninit::uninit(); MAX_FIELDS]);
    let status = parsed.parse_with_uninit_headers(unread, &mut room)?;
    let Some(length) = length_within(MAX_REQUEST_BYTES, status, unread)? else { return Ok(None) };
    let mut request = Request::new(());
    let (method, target) = (parsed.method.unwrap_or_default(), parsed.path.unwrap_or_default());
    *request.method_mut() = Method::try_from(method).map_err(|_| Malformed("the method is invalid"))?;
    *request.uri_mut() = Uri::from_maybe_shared(unread.slice_ref(target.as_bytes()))
        .map_err(|_| Malformed("the target is invalid"))?;
    let version = version(parsed.version);
    *request.version_mut() = version;
    request.headers_mut().reserve(parsed.headers.len() + SPARE_FIELDS);
    let hop = take_fields(parsed.headers, unread, version, request.headers_mut())?;
    if hop.is_ambiguous {
        return Err(CONFLICT);
    }
    unread.advance(length);
    Ok(Some((request, hop)))
}

pub(crate) fn response(unread: &mut Bytes) -> Result<Option<(Response<()>, Hop)>, Error> {
    let (mut parsed, mut room) = (httparse::Response::new(&mut []), [MaybeUninit::uninit(); MAX_FIELDS]);
    // A proxy is to mend these two in a response (RFC 9112, 5.1 and 5.2).
    let status = ParserConfig::default()
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .parse_response_with_uninit_headers(&mut parsed, unread, &mut room)?;
    let Some(length) = length_within(MAX_RESPONSE_BYTES, status, unread)? else { return Ok(None) };
    let mut response = Response::new(());
    *response.status_mut() = StatusCode::from_u16(parsed.code.unwrap_or_default())
        .map_err(|_| Malformed("the status is invalid"))?;
    if let Some(reason) = parsed.reason.filter(|_| parsed.reason != response.status().canonical_reason()) {
        response.extensions_mut().insert(Reason(reason.into()));
    }
    response.headers_mut().reserve(parsed.headers.len());
    let hop = take_fields(parsed.headers, unread, version(parsed.version), response.headers_mut())?;
    if hop.is_ambiguous {
        response.headers_mut().remove(CONTENT_LENGTH);
    }
    unread.advance(length);
    Ok(Some((response, hop)))
}

pub(crate) fn trailers(unread: &mut Bytes) -> Result<Option<HeaderMap>, Error> {
    let (mut trailers, mut room) = (HeaderMap::new(), [EMPTY_HEADER; MAX_TRAILERS]);
    let Status::Complete((length, fields)) = httparse::parse_headers(unread, &mut room)? else {
        return length_within(MAX_REQUEST_BYTES, Status::Partial, unread).map(|_| None);
    };
    length_within(MAX_REQUEST_BYTES, Status::Complete(length), unread)?;
    if has_bare_line_feed(&unread[..length]) {
        return Err(Malformed("a trailer does not end in CRLF"));
    }
    for field in fields {
        trailers.append(name_of(field)?, value_of(field, unread)?);
    }
    unread.advance(length);
    Ok(Some(trailers))
}

/// Servers differ on whether it ends a line, so inside a body it could hide a second request.
pub(crate) fn has_bare_line_feed(lines: &[u8]) -> bool {
    lines.starts_with(b"\n") || lines.windows(2).any(|pair| pair[1] == b'\n' && pair[0] != b'\r')
}

fn length_within(most: usize, status: Status<usize>, unread: &[u8]) -> Result<Option<usize>, Error> {
    match status {
        Status::Complete(length) if length <= most => Ok(Some(length)),
        Status::Partial if unread.len() < most => Ok(None),
        _ => Err(Error::TooLarge),
    }
}

fn version(minor: Option<u8>) -> Version {
    if minor == Some(0) { Version::HTTP_10 } else { Version::HTTP_11 }
}

/// Leaves out the fields that say nothing but what the [`Hop`] does. A length stays, since HEAD needs it.
fn take_fields(
    fields: &[Header],
    head: &Bytes,
    version: Version,
    headers: &mut HeaderMap,
) -> Result<Hop, Error> {
    let (mut length, mut is_chunked) = (None, false);
    let (mut closes, mut keeps_alive) = (false, version == Version::HTTP_11);
    for field in fields {
        let name = name_of(field)?;
        if name == CONNECTION {
            let has = |option: &[u8]| {
                field
                    .value
                    .split(|&byte| byte == b',')
                    .any(|item| item.trim_ascii().eq_ignore_ascii_case(option))
            };
            (closes, keeps_alive) = (closes || has(b"close"), keeps_alive || has(b"keep-alive"));
            if field.value.eq_ignore_ascii_case(b"keep-alive") {
                continue;
            }
        } else if name == TRANSFER_ENCODING {
            if !field.value.eq_ignore_ascii_case(b"chunked") || version == Version::HTTP_10 {
                return Err(Malformed("only chunked is a supported Transfer-Encoding, and only in HTTP/1.1"));
            } else if std::mem::replace(&mut is_chunked, true) {
                return Err(CONFLICT);
            }
            continue;
        } else if name == CONTENT_LENGTH {
            let said = digits(field.value).ok_or(Malformed("Content-Length is no number"))?;
            match length.replace(said) {
                Some(earlier) if earlier == said => continue,
                Some(_) => return Err(CONFLICT),
                None if field.value.contains(&b',') => {
                    headers.append(name, said.into());
                    continue;
                }
                None => {}
            }
        }
        headers.append(name, value_of(field, head)?);
    }
    let framing = if is_chunked { Some(Framing::Chunked) } else { length.map(Framing::Length) };
    let is_ambiguous = is_chunked && length.is_some();
    Ok(Hop { framing, stays_open: keeps_alive && !closes && !is_ambiguous, is_ambiguous })
}

const CONFLICT: Error = Malformed("the length headers conflict");

/// It may be repeated in a list, as when an earlier hop has joined two fields.
fn digits(text: &[u8]) -> Option<u64> {
    let mut items = str::from_utf8(text).ok()?.split(',').map(str::trim_ascii);
    items.next().filter(|first| !first.starts_with('+') && items.all(|item| item == *first))?.parse().ok()
}

fn name_of(field: &Header) -> Result<HeaderName, Error> {
    HeaderName::try_from(field.name).map_err(|_| httparse::Error::HeaderName.into())
}

fn value_of(field: &Header, head: &Bytes) -> Result<HeaderValue, Error> {
    let unfolded =
        || field.value.iter().map(|&byte| if b"\r\n".contains(&byte) { b' ' } else { byte }).collect();
    HeaderValue::from_maybe_shared(head.slice_ref(field.value))
        .or_else(|_| HeaderValue::from_maybe_shared::<Bytes>(unfolded()))
        .map_err(|_| httparse::Error::HeaderValue.into())
}

/// The comma-separated items of every field of this name.
pub fn items(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let lists = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    lists.flat_map(|list| list.split(',')).map(str::trim)
}

pub fn lists(headers: &HeaderMap, name: HeaderName, wanted: &str) -> bool {
    items(headers, name).any(|item| item.eq_ignore_ascii_case(wanted))
}
