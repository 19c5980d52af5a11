//! Walks a push without decoding it.
//!
//! An empty span is 2 bytes on the wire and hundreds when decoded, so a push of 4 MiB could take half a gigabyte.
//! Its lists are therefore read one element at a time, and only small messages are decoded whole.

use std::fmt;
use std::iter::{from_fn, once};

use alse_net::api::{Invalid, read};
use serde::de::{DeserializeOwned, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

/// Of a data point or a resource.
const MAX_MESSAGE_BYTES: usize = 256 << 10;

/// A message.
#[derive(Clone, Copy)]
pub(super) enum Encoded<'a> {
    Protobuf(&'a [u8]),
    Json(&'a [u8]),
}

/// Its number in protobuf, and its name in JSON.
pub(super) type Field = (usize, &'static str);

type Messages<'a> = Box<dyn Iterator<Item = Result<Encoded<'a>, Invalid>> + 'a>;

impl<'a> Encoded<'a> {
    /// The messages in a field, whether or not it is repeated.
    pub fn list(self, (number, name): Field) -> Messages<'a> {
        match self {
            Self::Protobuf(mut rest) => Box::new(from_fn(move || {
                while !rest.is_empty() {
                    match next_field(&mut rest) {
                        Some((own, Some(bytes))) if own == number => return Some(Ok(Self::Protobuf(bytes))),
                        Some((own, _)) if own != number => {}
                        _ => {
                            rest = &[];
                            return Some(Err(Invalid(format!("cannot decode the protobuf around {name}"))));
                        }
                    }
                }
                None
            })),
            Self::Json(object) => match member(object, name) {
                Ok(value) => Box::new(elements(value).map(|element| Ok(Self::Json(element.as_bytes())))),
                Err(error) => {
                    Box::new(once(Err(Invalid(format!("cannot decode the JSON around {name}: {error}")))))
                }
            },
        }
    }

    pub fn child(self, field: Field) -> Result<Option<Self>, Invalid> {
        self.list(field).last().transpose()
    }

    /// For a type that holds lists, and so may be far larger than its encoding.
    pub fn decode<T: prost::Message + Default + DeserializeOwned>(self) -> Result<T, Invalid> {
        let (Self::Protobuf(bytes) | Self::Json(bytes)) = self;
        if bytes.len() > MAX_MESSAGE_BYTES {
            return Err(Invalid("a data point or a resource is over 256 KiB".into()));
        }
        self.scalars()
    }

    /// For a type that holds no lists.
    pub fn scalars<T: prost::Message + Default + DeserializeOwned>(self) -> Result<T, Invalid> {
        match self {
            Self::Protobuf(bytes) => T::decode(bytes).map_err(|error| Invalid(error.to_string())),
            Self::Json(bytes) => read(bytes),
        }
    }
}

/// A field's number, and its bytes if it is delimited by a length. None if it is malformed.
fn next_field<'a>(rest: &mut &'a [u8]) -> Option<(usize, Option<&'a [u8]>)> {
    let key = prost::decode_length_delimiter(&mut *rest).ok().filter(|key| key >> 3 > 0)?;
    let length = match key & 7 {
        0 => rest.iter().position(|byte| *byte < 0x80)? + 1,
        1 => 8,
        2 => prost::decode_length_delimiter(&mut *rest).ok()?,
        5 => 4,
        _ => return None,
    };
    let bytes = rest.split_off(..length)?;
    Some((key >> 3, (key & 7 == 2).then_some(bytes)))
}

/// The text of an object's member. One that is missing is null.
fn member<'a>(object: &'a [u8], name: &str) -> serde_json::Result<&'a str> {
    struct Member<'name>(&'name str);

    impl<'a> Visitor<'a> for Member<'_> {
        type Value = &'a str;

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("a JSON object")
        }

        fn visit_map<A: MapAccess<'a>>(self, mut members: A) -> Result<&'a str, A::Error> {
            let mut found = "null";
            while let Some((name, value)) = members.next_entry::<String, &RawValue>()? {
                found = if name == self.0 { value.get() } else { found };
            }
            Ok(found)
        }
    }

    let mut reader = serde_json::Deserializer::from_slice(object);
    let value = reader.deserialize_map(Member(name))?;
    reader.end().map(|()| value)
}

/// Of valid JSON: an array's elements, nothing for null, or else the value itself.
fn elements(value: &str) -> impl Iterator<Item = &str> {
    let mut rest = if value == "null" { "" } else { value.strip_prefix('[').unwrap_or(value) };
    from_fn(move || {
        let mut values = serde_json::Deserializer::from_str(rest).into_iter::<&RawValue>();
        // The only error can be the closing bracket.
        let element = values.next()?.ok()?;
        rest = rest[values.byte_offset()..].trim_start().strip_prefix(',').unwrap_or_default();
        Some(element.get())
    })
}
