//! The reading half of a connection. It holds memory only for bytes that have come and are not yet used.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::Cursor;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::Frame;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, Chain, Join, ReadBuf, ReadHalf, WriteHalf};

use crate::Error;
use crate::decode::Decoder;

const MAX_READ_AT_ONCE: usize = 64 << 10;
/// Each piece has all before it copied and parsed again, so their number needs a bound.
const MAX_PIECES: u16 = 1_000;

thread_local! {
    /// All of a thread's connections read into this, and each keeps a copy of just what it got.
    static READ_BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; MAX_READ_AT_ONCE]);
}

pub trait Io: AsyncRead + AsyncWrite + Unpin + Send + 'static {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> Io for S {}

/// A connection that has left HTTP/1, with the bytes that were read ahead.
pub type Tunnel<S> = Join<Chain<Cursor<Bytes>, ReadHalf<S>>, WriteHalf<S>>;

pub(crate) struct Reader<S> {
    io: ReadHalf<S>,
    pub unread: Bytes,
    /// The reads since anything was last taken.
    pieces: u16,
}

impl<S: Io> Reader<S> {
    pub fn split(stream: S) -> (Self, WriteHalf<S>) {
        let (io, writer) = tokio::io::split(stream);
        (Self { io, unread: Bytes::new(), pieces: 0 }, writer)
    }

    pub fn into_tunnel(self, writer: WriteHalf<S>) -> Tunnel<S> {
        tokio::io::join(Cursor::new(self.unread).chain(self.io), writer)
    }

    pub fn unsplit(self, writer: WriteHalf<S>) -> S {
        self.io.unsplit(writer)
    }

    pub fn more(&mut self) -> impl Future<Output = Result<(), Error>> {
        poll_fn(|cx| self.poll_more(cx))
    }

    pub fn poll_more(&mut self, cx: &mut Context) -> Poll<Result<(), Error>> {
        if self.unread.is_empty() {
            // An empty slice would keep its last buffer alive.
            (self.unread, self.pieces) = (Bytes::new(), 0);
        } else if self.pieces >= MAX_PIECES {
            return Poll::Ready(Err(Error::Malformed("the head came in over 1,000 pieces")));
        }
        READ_BUFFER.with_borrow_mut(|buffer| {
            let mut read = ReadBuf::new(buffer);
            ready!(Pin::new(&mut self.io).poll_read(cx, &mut read))?;
            if read.filled().is_empty() {
                return Poll::Ready(Err(Error::Closed));
            }
            self.unread = [&self.unread, read.filled()].concat().into();
            self.pieces += 1;
            Poll::Ready(Ok(()))
        })
    }

    /// Reads until `parse` has enough.
    pub fn poll_parse<T>(
        &mut self,
        cx: &mut Context,
        parse: impl Fn(&mut Bytes) -> Result<Option<T>, Error>,
    ) -> Poll<Result<T, Error>> {
        loop {
            if !self.unread.is_empty()
                && let Some(parsed) = parse(&mut self.unread)?
            {
                self.pieces = 0;
                return Poll::Ready(Ok(parsed));
            }
            ready!(self.poll_more(cx))?;
        }
    }

    pub fn poll_frame(
        &mut self,
        cx: &mut Context,
        decoder: &mut Decoder,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        loop {
            let frame = decoder.decode(&mut self.unread)?;
            if frame.is_some() || *decoder == Decoder::ENDED {
                self.pieces = 0;
                return Poll::Ready(frame.map(Ok));
            }
            match ready!(self.poll_more(cx)) {
                Err(Error::Closed) if *decoder == Decoder::UntilClose => *decoder = Decoder::ENDED,
                read => read?,
            }
        }
    }
}
