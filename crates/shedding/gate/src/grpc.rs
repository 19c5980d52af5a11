//! The parts of gRPC that show in HTTP headers.

use std::time::Duration;

use alse_shed::Outcome;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue};

pub(crate) const STATUS: HeaderName = HeaderName::from_static("grpc-status");
const TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");

const UNKNOWN: u16 = 2;
pub(crate) const DEADLINE_EXCEEDED: u16 = 4;
pub(crate) const RESOURCE_EXHAUSTED: u16 = 8;
const UNIMPLEMENTED: u16 = 12;
pub(crate) const UNAVAILABLE: u16 = 14;
const DATA_LOSS: u16 = 15;
const MAX_TIMEOUT_DIGITS: usize = 8;

/// gRPC-Web is not gRPC here: it is ordinary HTTP to a proxy.
pub fn is_call(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(is_content_type)
}

pub(crate) fn is_content_type(value: &HeaderValue) -> bool {
    let suffix = value.as_bytes().strip_prefix(b"application/grpc");
    matches!(suffix, Some([] | [b'+' | b';', ..]))
}

fn timeout(headers: &HeaderMap) -> Option<Duration> {
    timeout_in(headers.get(TIMEOUT)?)
}

pub(crate) fn timeout_in(value: &HeaderValue) -> Option<Duration> {
    let text = value.to_str().ok()?;
    let (digits, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let count: u64 = digits.parse().ok().filter(|_| digits.len() <= MAX_TIMEOUT_DIGITS)?;
    match unit {
        "H" => Some(Duration::from_hours(count)),
        "M" => Some(Duration::from_mins(count)),
        "S" => Some(Duration::from_secs(count)),
        "m" => Some(Duration::from_millis(count)),
        "u" => Some(Duration::from_micros(count)),
        "n" => Some(Duration::from_nanos(count)),
        _ => None,
    }
}

/// Takes the time that a call has `waited` off the deadline that the upstream will see.
pub fn shorten_timeout(headers: &mut HeaderMap, waited: Duration) {
    if !waited.is_zero()
        && let Some(timeout) = timeout(headers)
        && let millis = timeout.saturating_sub(waited).as_millis().max(1).to_string()
        && millis.len() <= MAX_TIMEOUT_DIGITS
        && let Ok(value) = (millis + "m").parse()
    {
        headers.insert(TIMEOUT, value);
    }
}

/// Whether `grpc-status` blames the server, as a 5xx would. The other codes are answers to what was asked.
pub fn is_server_failure(headers: &HeaderMap) -> bool {
    matches!(
        status(headers),
        Some(UNKNOWN | DEADLINE_EXCEEDED | RESOURCE_EXHAUSTED | UNIMPLEMENTED..=DATA_LOSS)
    )
}

fn status(headers: &HeaderMap) -> Option<u16> {
    headers.get(STATUS)?.to_str().ok()?.parse().ok()
}

/// What `grpc-status` says, in trailers or in the headers of a Trailers-Only answer.
pub(crate) fn outcome(headers: &HeaderMap) -> Option<Outcome> {
    Some(match status(headers)? {
        0 => Outcome::Success,
        DEADLINE_EXCEEDED | RESOURCE_EXHAUSTED | UNAVAILABLE => Outcome::Overload,
        _ => Outcome::Error,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_timeout(text: &str) -> HeaderMap {
        HeaderMap::from_iter([(TIMEOUT, text.parse().unwrap())])
    }

    #[test]
    fn a_malformed_timeout_is_no_timeout() {
        assert_eq!(timeout(&with_timeout("99999999H")), Some(Duration::from_hours(99_999_999)));
        for text in ["", "m", "5", "5s", "-5m", "123456789m", "18446744073709551615H"] {
            assert_eq!(timeout(&with_timeout(text)), None, "{text}");
        }
    }

    #[test]
    fn time_in_the_queue_comes_off_the_deadline() {
        let mut headers = with_timeout("2S");
        shorten_timeout(&mut headers, Duration::from_millis(30));
        assert_eq!(headers[TIMEOUT], "1970m");
    }
}
