//! A request's body. It may be read on any task, while its connection's task feeds it.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use tokio::sync::mpsc;

use crate::decode::Decoder;
use crate::head::Framing;
use crate::reader::Reader;
use crate::{Error, Io};

/// Up to here it is cheaper to read an unwanted body than to have the client connect again.
const MAX_DISCARDED_BYTES: u64 = 64 << 10;

/// A frame, and what is expected after it.
type Fed = (Option<Result<Frame<Bytes>, Error>>, Decoder);

pub struct RequestBody(Source);

enum Source {
    /// It came with its head, as most do.
    Whole(Bytes),
    Fed {
        frames: mpsc::Receiver<Fed>,
        expected: Decoder,
    },
}

pub(crate) struct Feed {
    frames: mpsc::Sender<Fed>,
    decoder: Decoder,
    has_failed: bool,
    discarded: u64,
}

impl RequestBody {
    /// With no feed if all of it is in `unread`.
    pub(crate) fn new(framing: Framing, unread: &mut Bytes) -> (Self, Option<Feed>) {
        if let Framing::Length(length) = framing
            && length <= unread.len() as u64
        {
            return (Self(Source::Whole(unread.split_to(length as usize))), None);
        }
        let ((sender, frames), decoder) = (mpsc::channel(1), Decoder::new(framing));
        let feed = Feed { frames: sender, decoder, has_failed: false, discarded: 0 };
        (Self(Source::Fed { frames, expected: decoder }), Some(feed))
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        Poll::Ready(match &mut self.0 {
            Source::Whole(data) => (!data.is_empty()).then(|| Ok(Frame::data(std::mem::take(data)))),
            Source::Fed { expected: Decoder::ENDED, .. } => None,
            Source::Fed { frames, expected } => {
                // A feed that has gone must not look like a body that has ended.
                let (frame, next) = ready!(frames.poll_recv(cx)).ok_or(Error::Closed)?;
                *expected = next;
                frame
            }
        })
    }

    fn is_end_stream(&self) -> bool {
        self.size_hint().exact() == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Source::Whole(data) => SizeHint::with_exact(data.len() as u64),
            Source::Fed { expected, .. } => expected.size_hint(),
        }
    }
}

impl Feed {
    pub fn has_ended(&self) -> bool {
        self.decoder == Decoder::ENDED
    }

    /// Whether the connection is sure to be of no use for another request.
    pub fn is_unrecoverable(&self) -> bool {
        let left = self.decoder.size_hint().lower();
        self.has_failed
            || (self.frames.is_closed() && left.saturating_add(self.discarded) > MAX_DISCARDED_BYTES)
    }

    /// Like [`run`](Self::run), but only for as long as somebody reads the body.
    pub async fn run_while_wanted(&mut self, reader: &mut Reader<impl Io>) {
        let frames = self.frames.clone();
        tokio::select! { () = frames.closed() => {}, () = self.run(reader) => {} }
    }

    /// Goes on until the body has ended or is hopeless. It may be dropped, and called again.
    pub async fn run(&mut self, reader: &mut Reader<impl Io>) {
        while !self.has_ended() && !self.is_unrecoverable() {
            let room = self.frames.reserve().await;
            let frame = poll_fn(|cx| reader.poll_frame(cx, &mut self.decoder)).await;
            self.has_failed = matches!(frame, Some(Err(_)));
            match (room, frame) {
                (Ok(room), frame) => room.send((frame, self.decoder)),
                (Err(_), Some(Ok(frame))) => self.discarded += frame.data_ref().map_or(0, Bytes::len) as u64,
                (Err(_), _) => {}
            }
        }
    }
}
