//! What follows the head that a client receives.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use alse_gate::{GatedBody, Slot};
use alse_http1::{BoxError, Io};
use bytes::Bytes;
use http::Response;
use http_body::{Body, Frame, SizeHint};

use crate::upstream::Download;

/// It is moved a dozen times on its way out, so what is large is boxed.
pub(crate) enum Content {
    Upstream(Box<GatedBody<Download>>),
    Own(Bytes),
    /// After a 101: no body, but the upstream's connection.
    Switched(Box<(Download, Slot)>),
}

pub(crate) fn own(response: Response<impl Into<Bytes>>) -> Response<Content> {
    response.map(|body| Content::Own(body.into()))
}

impl Content {
    pub async fn tunnel(self, mut client: impl Io) -> io::Result<()> {
        if let Self::Switched(mut held) = self
            && let Some(mut upstream) = held.0.take_tunnel()
        {
            tokio::io::copy_bidirectional(&mut client, &mut upstream).await?;
        }
        Ok(())
    }
}

impl Body for Content {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        match self.get_mut() {
            Self::Upstream(body) => Pin::new(body).poll_frame(cx),
            Self::Own(text) if !text.is_empty() => Poll::Ready(Some(Ok(Frame::data(std::mem::take(text))))),
            Self::Own(_) | Self::Switched(_) => Poll::Ready(None),
        }
    }

    fn is_end_stream(&self) -> bool {
        if let Self::Upstream(body) = self {
            body.is_end_stream()
        } else {
            self.size_hint().exact() == Some(0)
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Upstream(body) => body.size_hint(),
            Self::Own(text) => SizeHint::with_exact(text.len() as u64),
            Self::Switched(_) => SizeHint::with_exact(0),
        }
    }
}
