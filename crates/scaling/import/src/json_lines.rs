//! The fields of one line of JSON, without building the object.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

const MAX_DEPTH: usize = 4;
/// A longer key is data, and would be copied into the name of each field inside it.
const MAX_KEY_BYTES: usize = 256;

/// Gives `take` each field's name, such as `request.method`, and its text. It passes over a field, and all
/// inside it, unless `wants` holds of its name. Returns false if the line is not an object, when some fields may have
/// been given already.
pub(crate) fn for_each_field(
    line: &str,
    wants: &dyn Fn(&str) -> bool,
    take: &mut dyn FnMut(&str, &str),
) -> bool {
    // A container's runtime may put its own time or name in front.
    let Some(start) = line.find('{') else { return false };
    let mut read =
        |object: &str| Fields { parent: "", depth: 0, is_unwrapped: false, wants, take }.read(object).is_ok();
    // nginx writes `\x22` unless it is told `escape=json`.
    read(&line[start..]) || (line.contains("\\x") && read(&line[start..].replace("\\x", "\\u00")))
}

struct Fields<'a> {
    parent: &'a str,
    depth: usize,
    /// Whether the object was the text of another's field.
    is_unwrapped: bool,
    wants: &'a dyn Fn(&str) -> bool,
    take: &'a mut dyn FnMut(&str, &str),
}

impl Fields<'_> {
    fn read(self, object: &str) -> serde_json::Result<()> {
        let mut reader = serde_json::Deserializer::from_str(object);
        reader.deserialize_map(self)?;
        reader.end()
    }

    fn give(&mut self, name: &str, value: &RawValue) -> serde_json::Result<()> {
        if !value.get().starts_with('{') {
            (self.take)(name, &text_of(value));
        } else if self.depth < MAX_DEPTH {
            Fields {
                parent: name,
                depth: self.depth + 1,
                is_unwrapped: self.is_unwrapped,
                wants: self.wants,
                take: self.take,
            }
            .read(value.get())?;
        }
        Ok(())
    }
}

impl<'de> Visitor<'de> for Fields<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<(), M::Error> {
        let (mut path, mut is_first) = (String::new(), self.depth == 0);
        while let Some(key) = map.next_key::<&RawValue>()? {
            let key = text_of(key);
            // Docker puts the container's line first, as text. If that is an object, its fields are the row's.
            if std::mem::take(&mut is_first) && key == "log" && !self.is_unwrapped {
                let value: &RawValue = map.next_value()?;
                let is_wrapped = value.get().starts_with("\"{");
                let (wants, take) = (self.wants, &mut *self.take);
                if is_wrapped
                    && (Fields { parent: "", depth: 0, is_unwrapped: true, wants, take })
                        .read(&text_of(value))
                        .is_ok()
                {
                    continue;
                }
                if (self.wants)(&key) {
                    self.give(&key, value).map_err(serde::de::Error::custom)?;
                }
                continue;
            }
            let mut name = &*key;
            if self.depth > 0 {
                path.clear();
                path.extend([self.parent, ".", name]);
                name = &path;
            }
            if key.len() > MAX_KEY_BYTES || !(self.wants)(name) {
                map.next_value::<IgnoredAny>()?;
                continue;
            }
            self.give(name, map.next_value()?).map_err(serde::de::Error::custom)?;
        }
        Ok(())
    }
}

fn text_of(value: &RawValue) -> Cow<'_, str> {
    match value.get().strip_prefix('"').and_then(|text| text.strip_suffix('"')) {
        // Half of a surrogate pair stays as it was written.
        Some(text) if text.bytes().any(|byte| byte == b'\\') => {
            serde_json::from_str(value.get()).map_or(text.into(), Cow::Owned)
        }
        Some(text) => text.into(),
        None if value.get() == "null" => "".into(),
        None => value.get().into(),
    }
}
