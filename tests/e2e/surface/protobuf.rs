//! Enough of protobuf and of gRPC's framing to talk to ALSE without the types that it was built from.

/// A message's fields by number. Fixed-width fields are not supported.
pub struct Message<'a> {
    numbers: Vec<(u64, u64)>,
    bytes: Vec<(u64, &'a [u8])>,
}

impl<'a> Message<'a> {
    /// The first message of a gRPC body.
    pub fn unframe(body: &'a [u8]) -> Self {
        let length = u32::from_be_bytes(body[1..5].try_into().unwrap());
        Self::decode(&body[5..][..length as usize])
    }

    fn decode(mut rest: &'a [u8]) -> Self {
        let mut message = Self { numbers: Vec::new(), bytes: Vec::new() };
        while !rest.is_empty() {
            let (tag, value) = (read_varint(&mut rest), read_varint(&mut rest));
            match tag & 7 {
                0 => message.numbers.push((tag >> 3, value)),
                2 => message.bytes.push((tag >> 3, rest.split_off(..value as usize).unwrap())),
                other => panic!("wire type {other}"),
            }
        }
        message
    }

    pub fn number(&self, field: u64) -> u64 {
        self.numbers.iter().find(|each| each.0 == field).map_or(0, |each| each.1)
    }

    pub fn text(&self, field: u64) -> &'a str {
        self.bytes.iter().find(|each| each.0 == field).map_or("", |each| str::from_utf8(each.1).unwrap())
    }

    pub fn messages(&self, field: u64) -> Vec<Self> {
        self.bytes.iter().filter(|each| each.0 == field).map(|each| Self::decode(each.1)).collect()
    }
}

pub fn number_field(field: u64, value: u64) -> Vec<u8> {
    [varint(field << 3), varint(value)].concat()
}

pub fn bytes_field(field: u64, value: impl AsRef<[u8]>) -> Vec<u8> {
    let value = value.as_ref();
    [&varint(field << 3 | 2), &varint(value.len() as u64), value].concat()
}

pub fn frame(message: &[u8]) -> Vec<u8> {
    [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat()
}

fn varint(value: u64) -> Vec<u8> {
    if value < 0x80 { vec![value as u8] } else { [vec![value as u8 | 0x80], varint(value >> 7)].concat() }
}

fn read_varint(rest: &mut &[u8]) -> u64 {
    let byte = u64::from(*rest.split_off_first().unwrap());
    if byte < 0x80 { byte } else { byte & 0x7f | read_varint(rest) << 7 }
}
