//! Takes the framing off a body.

use bytes::{Buf, Bytes};
use http_body::{Frame, SizeHint};
use httparse::Status;

use crate::Error::{self, Malformed};
use crate::head::{self, Framing};

const MAX_CHUNK_LINE_BYTES: usize = 4 << 10;
const BAD_CHUNK: Error = Malformed("a chunk of the body is malformed");

/// What is expected next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Decoder {
    Length(u64),
    UntilClose,
    ChunkSize,
    Chunk(u64),
    Trailers,
}

impl Decoder {
    pub const ENDED: Self = Self::Length(0);

    pub fn new(framing: Framing) -> Self {
        match framing {
            Framing::Length(length) => Self::Length(length),
            Framing::Chunked => Self::ChunkSize,
            Framing::UntilClose => Self::UntilClose,
        }
    }

    pub fn size_hint(self) -> SizeHint {
        if let Self::Length(left) = self { SizeHint::with_exact(left) } else { SizeHint::new() }
    }

    /// None if more must be read first, or if the body has ended.
    pub fn decode(&mut self, unread: &mut Bytes) -> Result<Option<Frame<Bytes>>, Error> {
        while !unread.is_empty() {
            *self = match self {
                Self::Length(0) => break,
                Self::Chunk(0) => match unread[..] {
                    [b'\r'] => break,
                    [b'\r', b'\n', ..] => {
                        unread.advance(2);
                        Self::ChunkSize
                    }
                    _ => return Err(BAD_CHUNK),
                },
                Self::Length(left) | Self::Chunk(left) => {
                    let data = unread.split_to((*left).min(unread.len() as u64) as usize);
                    *left -= data.len() as u64;
                    return Ok(Some(Frame::data(data)));
                }
                Self::UntilClose => return Ok(Some(Frame::data(std::mem::take(unread)))),
                Self::ChunkSize => match chunk_size(unread)? {
                    Some(0) => Self::Trailers,
                    Some(size) => Self::Chunk(size),
                    None => break,
                },
                Self::Trailers => {
                    let Some(trailers) = head::trailers(unread)? else { break };
                    *self = Self::ENDED;
                    return Ok((!trailers.is_empty()).then(|| Frame::trailers(trailers)));
                }
            };
        }
        Ok(None)
    }
}

fn chunk_size(unread: &mut Bytes) -> Result<Option<u64>, Error> {
    let line = &unread[..unread.len().min(MAX_CHUNK_LINE_BYTES)];
    match httparse::parse_chunk_size(line) {
        // httparse reads a line with no digits as the last chunk.
        _ if !line[0].is_ascii_hexdigit() => Err(BAD_CHUNK),
        Ok(Status::Complete((length, size))) if !head::has_bare_line_feed(&line[..length]) => {
            unread.advance(length);
            Ok(Some(size))
        }
        Ok(Status::Partial) if line.len() < MAX_CHUNK_LINE_BYTES => Ok(None),
        _ => Err(BAD_CHUNK),
    }
}
