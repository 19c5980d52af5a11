//! Request targets that services take and `http::Uri` does not, such as a query with a raw quote.

use bytes::Bytes;
use percent_encoding::{AsciiSet, percent_encode};

/// Beside the bytes that are not ASCII.
const REFUSED_BY_URI: &AsciiSet = &AsciiSet::EMPTY.add(b'"').add(b'<').add(b'>').add(b'`');

/// A request's extension: its target as it was sent. The request's URI has it percent-encoded.
#[derive(Clone)]
pub(crate) struct RawTarget(pub Bytes);

/// `unread` with its first target percent-encoded, and that target as far as it has come.
pub(crate) fn escape(unread: &Bytes) -> Option<(Bytes, RawTarget)> {
    let start = unread.windows(2).position(|pair| pair == b" /")? + 1;
    let end = start + unread[start..].iter().take_while(|&&byte| byte > b' ').count();
    if unread[..start].trim_ascii().iter().any(u8::is_ascii_whitespace) {
        return None;
    }
    let escaped = percent_encode(&unread[start..end], REFUSED_BY_URI).to_string();
    let whole = [&unread[..start], escaped.as_bytes(), &unread[end..]].concat();
    Some((whole.into(), RawTarget(unread.slice(start..end))))
}
