//! Bodies on HTTP/2 streams, for both sides of the proxy.
//!
//! This is h2 and not hyper, because hyper neither sends nor shows a 100 Continue in HTTP/2.

use std::error::Error;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use alse_http1::{BoxError, Outgoing};
use bytes::Bytes;
use h2::{Reason, RecvStream, SendStream};
use http::HeaderMap;
use http::header::CONTENT_LENGTH;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use tokio::time::timeout;

/// For each stream, beyond what its window lets out.
pub(crate) const MAX_UNSENT_BYTES: usize = 64 << 10;

pub(crate) struct Incoming {
    stream: RecvStream,
    /// If its head gave a length. h2 holds the peer to that.
    bytes_left: Option<u64>,
}

impl Incoming {
    pub fn new(stream: RecvStream, headers: &HeaderMap) -> Self {
        let declared = headers.get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
        Self { bytes_left: if stream.is_end_stream() { Some(0) } else { declared }, stream }
    }
}

impl Body for Incoming {
    type Data = Bytes;
    type Error = h2::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, h2::Error>>> {
        let Some(data) = ready!(self.stream.poll_data(cx)?) else {
            return self
                .stream
                .poll_trailers(cx)
                .map(|trailers| trailers.transpose().map(|read| read.map(Frame::trailers)));
        };
        self.stream.flow_control().release_capacity(data.len())?;
        self.bytes_left = self.bytes_left.map(|left| left.saturating_sub(data.len() as u64));
        Poll::Ready(Some(Ok(Frame::data(data))))
    }

    fn is_end_stream(&self) -> bool {
        self.stream.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.bytes_left.map(SizeHint::with_exact).unwrap_or_default()
    }
}

/// Sends `body` at the pace of the peer's window, which must open within `read_timeout`. It may be dropped, and
/// called again. If the body breaks off, the stream is reset, with the far side's reason if there is one.
pub(crate) async fn send_body(
    stream: &mut SendStream<Bytes>,
    body: &mut impl Outgoing,
    read_timeout: Option<Duration>,
) -> Result<(), BoxError> {
    loop {
        let frame = tokio::select! {
            biased;
            reason = poll_fn(|cx| stream.poll_reset(cx)) => return Err(h2::Error::from(reason?).into()),
            frame = body.frame() => frame,
        };
        let data = match frame.transpose().map(|frame| frame.map(Frame::into_data)) {
            Ok(Some(Ok(data))) => data,
            Ok(Some(Err(trailers))) => {
                return Ok(stream.send_trailers(trailers.into_trailers().unwrap_or_default())?);
            }
            Ok(None) => return Ok(stream.send_data(Bytes::new(), true)?),
            Err(error) => {
                stream.send_reset(reset_reason(&*error).unwrap_or(Reason::INTERNAL_ERROR));
                return Err(error);
            }
        };
        let is_last = body.is_end_stream();
        stream.send_data(data, is_last)?;
        if is_last {
            return Ok(());
        }
        stream.reserve_capacity(1);
        while stream.capacity() == 0 {
            let opened =
                timeout(read_timeout.unwrap_or(Duration::MAX), poll_fn(|cx| stream.poll_capacity(cx)));
            opened.await?.ok_or("the stream is closed")??;
        }
        // A reserve that idles would be kept from the connection's other streams.
        stream.reserve_capacity(0);
    }
}

/// Why a peer reset its stream, if that is what `error` comes from.
pub(crate) fn reset_reason(error: &(dyn Error + 'static)) -> Option<Reason> {
    error.downcast_ref::<h2::Error>().filter(|error| error.is_reset() && error.is_remote())?.reason()
}
