//! The body that a client receives: the upstream's, or a line of ALSE's own.

use std::pin::Pin;
use std::task::{Context, Poll};

use alse_layer::GatedBody;
use bytes::Bytes;
use http::Response;
use http_body::{Body, Frame, SizeHint};
use http_body_util::{Either, Full};

use crate::connections::Busy;
use crate::upstream::Download;

pub(crate) type Content = Either<GatedBody<Download>, Full<Bytes>>;

pub(crate) fn own(response: Response<impl Into<Bytes>>) -> Response<Content> {
    response.map(|body| Either::Right(Full::new(body.into())))
}

/// Keeps its connection from counting as idle.
pub(crate) struct ResponseBody {
    pub content: Content,
    pub _busy: Busy,
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = <Content as Body>::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        Pin::new(&mut self.content).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.content.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.content.size_hint()
    }
}
