//! The names under which tenants appear in messages, metrics and the audit log.
//!
//! A client may send any bytes as its id, so a few ids are escaped. No two ids share a name of up to
//! [`MAX_NAME_BYTES`], and no id has the name [`OTHER`].

use std::borrow::Cow;
use std::fmt::Write;

/// Requests that name no tenant.
pub const NONE: &str = "(none)";
/// Tenants that are not counted apart.
pub const OTHER: &str = "(other)";
/// An allocator refuses a report with a longer name.
pub const MAX_NAME_BYTES: usize = 256;
const ESCAPED: &str = "(id:";

/// The id itself, unless it is a reserved name or is not plain text.
pub fn name_of(id: &[u8]) -> Cow<'_, str> {
    match str::from_utf8(id) {
        Ok("") => NONE.into(),
        Ok(text) if !is_reserved(text) && !text.contains(char::is_control) => text.into(),
        _ => escape(id).into(),
    }
}

/// Undoes [`name_of`]. Other text is taken to be an id already.
pub fn id_of(name: &str) -> Cow<'_, [u8]> {
    match name.strip_prefix(ESCAPED).and_then(|rest| rest.strip_suffix(')')) {
        Some(escaped) => percent_encoding::percent_decode_str(escaped).into(),
        None if name == NONE => Cow::default(),
        None => name.as_bytes().into(),
    }
}

fn is_reserved(text: &str) -> bool {
    text == NONE || text == OTHER || text.starts_with(ESCAPED)
}

fn escape(id: &[u8]) -> String {
    let mut name = ESCAPED.to_owned();
    // The rest would cost time, and the name is too long to be used by then.
    for &byte in id.iter().take(MAX_NAME_BYTES) {
        match byte {
            b' '..=b'~' if byte != b'%' => name.push(byte.into()),
            _ => write!(name, "%{byte:02X}").expect("a string takes any text"),
        }
    }
    name + ")"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_ids_are_their_own_names_and_the_rest_get_names_that_no_other_id_has() {
        for (id, name) in [
            (&b""[..], "(none)"),
            ("café (100%)".as_bytes(), "café (100%)"),
            (b"(none)", "(id:(none))"),
            (b"(other)", "(id:(other))"),
            (b"(id:(other))", "(id:(id:(other)))"),
            (b"caf\xe9", "(id:caf%E9)"),
            (b"\x1b%1B", "(id:%1B%251B)"),
        ] {
            assert_eq!((&*name_of(id), &*id_of(name)), (name, id));
        }
    }
}
