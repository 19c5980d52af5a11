//! Writes a message, in as few system calls as its parts allow.

use std::future::poll_fn;
use std::io::{self, Write};
use std::pin::Pin;
use std::task::Poll;

use bytes::{Buf, Bytes};
use http::header::{self, CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, Request, StatusCode, Version, response};
use http_body::Body;
use http_body_util::BodyExt;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::head::{Framing, Reason};
use crate::target::RawTarget;
use crate::{BoxError, Error};

const USUAL_HEAD_BYTES: usize = 512;
/// Up to here it is cheaper to copy parts together than to write each.
const MAX_GATHERED_BYTES: usize = 16 << 10;
const WRONG_LENGTH: &str = "it is not as long as it said";
/// A receiver that merges trailers into the head would act on these unchecked (RFC 9110, 6.5.1).
static NO_TRAILERS: [HeaderName; 8] = [
    header::AUTHORIZATION,
    header::CACHE_CONTROL,
    header::CONTENT_ENCODING,
    header::CONTENT_RANGE,
    header::CONTENT_TYPE,
    header::COOKIE,
    header::HOST,
    header::SET_COOKIE,
];

/// A body that can be sent.
pub trait Outgoing: Body<Data = Bytes, Error = BoxError> + Unpin {}
impl<B: Body<Data = Bytes, Error = BoxError> + Unpin> Outgoing for B {}

pub(crate) struct Message {
    unsent: Vec<u8>,
    /// A length counts down.
    framing: Framing,
}

impl Message {
    pub fn request(request: &Request<impl Body>) -> Self {
        let mut message =
            Self::new(request.body().size_hint().exact().map_or(Framing::Chunked, Framing::Length));
        message.put([request.method().as_str(), " "]);
        match (request.extensions().get(), request.uri().query()) {
            (Some(RawTarget(target)), _) => message.put([target]),
            (None, Some(query)) => message.put([request.uri().path(), "?", query]),
            (None, None) => message.put([request.uri().path()]),
        }
        message.put([" HTTP/1.1\r\n"]);
        if message.framing == Framing::Length(0) && !request.headers().contains_key(CONTENT_LENGTH) {
            message.put_fields(request.headers(), |name| name != TRANSFER_ENCODING);
        } else {
            message.put_framed_fields(request.headers());
        }
        message.put(["\r\n"]);
        message
    }

    /// With no `framing` there is no body, and a length in the head is that of the body which a GET would have.
    pub fn response(head: &response::Parts, framing: Option<Framing>, connection: &str) -> Self {
        let mut message = Self::new(framing.unwrap_or(Framing::Length(0)));
        let version = if head.version == Version::HTTP_10 { "HTTP/1.0 " } else { "HTTP/1.1 " };
        let reason = head.extensions.get().map(|Reason(reason)| &**reason).or(head.status.canonical_reason());
        message.put([version, head.status.as_str(), " ", reason.unwrap_or_default(), "\r\n"]);
        match framing {
            Some(_) => message.put_framed_fields(&head.headers),
            None if head.status == StatusCode::NO_CONTENT => {
                message.put_fields(&head.headers, |name| !is_framing(name))
            }
            None => message.put_fields(&head.headers, |name| name != TRANSFER_ENCODING),
        }
        message.put([connection, "\r\n"]);
        message
    }

    /// `body` is dropped as soon as it has ended, so that a slow reader does not keep what it holds.
    pub async fn send(
        mut self,
        mut body: impl Outgoing,
        io: &mut (impl AsyncWrite + Unpin),
    ) -> Result<(), Error> {
        let mut trailers = None;
        while !body.is_end_stream() && trailers.is_none() {
            let ready = poll_fn(|cx| Poll::Ready(Pin::new(&mut body).poll_frame(cx))).await;
            let frame = match ready {
                Poll::Ready(frame) => frame,
                // The body is polled meanwhile, or a peer that does not read would look like a slow source.
                Poll::Pending => tokio::try_join!(self.flush(io), async { Ok(body.frame().await) })?.1,
            };
            if let Some(Err(_)) = frame {
                self.flush(io).await?;
            }
            let Some(frame) = frame else { break };
            match frame.map_err(Error::Body)?.into_data() {
                Ok(data) => self.send_data(data, io).await?,
                Err(frame) => trailers = frame.into_trailers().ok(),
            }
        }
        drop(body);
        match self.framing {
            Framing::Length(1..) => return Err(Error::Body(WRONG_LENGTH.into())),
            Framing::Chunked => self.put_last_chunk(&trailers.unwrap_or_default()),
            Framing::Length(0) | Framing::UntilClose => {}
        }
        Ok(self.flush(io).await?)
    }

    pub async fn flush(&mut self, io: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        io.write_all(&self.unsent).await?;
        self.unsent.clear();
        io.flush().await
    }

    fn new(framing: Framing) -> Self {
        let body_bytes = match framing {
            Framing::Length(length) if length <= MAX_GATHERED_BYTES as u64 => length as usize,
            _ => 0,
        };
        Self { unsent: Vec::with_capacity(USUAL_HEAD_BYTES + body_bytes), framing }
    }

    async fn send_data(&mut self, data: Bytes, io: &mut (impl AsyncWrite + Unpin)) -> Result<(), Error> {
        match &mut self.framing {
            _ if data.is_empty() => return Ok(()),
            Framing::Length(left) => {
                *left = left.checked_sub(data.len() as u64).ok_or_else(|| Error::Body(WRONG_LENGTH.into()))?
            }
            Framing::Chunked => write!(self.unsent, "{:x}\r\n", data.len())?,
            Framing::UntilClose => {}
        }
        if self.unsent.len() + data.len() <= MAX_GATHERED_BYTES {
            self.unsent.extend_from_slice(&data);
        } else {
            io.write_all_buf(&mut Buf::chain(&self.unsent[..], data)).await?;
            self.unsent.clear();
        }
        if self.framing == Framing::Chunked {
            self.put(["\r\n"]);
        }
        Ok(())
    }

    fn put_framed_fields(&mut self, headers: &HeaderMap) {
        self.put_fields(headers, |name| !is_framing(name));
        match self.framing {
            Framing::Length(length) => {
                self.put(["content-length: ", itoa::Buffer::new().format(length), "\r\n"])
            }
            Framing::Chunked => self.put(["transfer-encoding: chunked\r\n"]),
            Framing::UntilClose => {}
        }
    }

    fn put_last_chunk(&mut self, trailers: &HeaderMap) {
        self.put(["0\r\n"]);
        self.put_fields(trailers, |name| !is_framing(name) && !NO_TRAILERS.contains(name));
        self.put(["\r\n"]);
    }

    fn put_fields(&mut self, fields: &HeaderMap, is_sent: impl Fn(&HeaderName) -> bool) {
        for (name, value) in fields.iter().filter(|(name, _)| is_sent(name)) {
            self.put([name.as_ref(), &b": "[..], value.as_bytes(), b"\r\n"]);
        }
    }

    fn put<const N: usize>(&mut self, parts: [impl AsRef<[u8]>; N]) {
        parts.iter().for_each(|part| self.unsent.extend_from_slice(part.as_ref()));
    }
}

fn is_framing(name: &HeaderName) -> bool {
    name == CONTENT_LENGTH || name == TRANSFER_ENCODING
}
