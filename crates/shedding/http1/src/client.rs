//! The end of a connection that faces a service.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::UPGRADE;
use http::{Method, Request, Response, StatusCode};
use http_body::{Body, Frame, SizeHint};
use tokio::io::{AsyncWriteExt, WriteHalf};
use tokio::sync::oneshot;

use crate::decode::Decoder;
use crate::encode::Message;
use crate::head::{self, Framing, Hop};
use crate::reader::Reader;
use crate::{Error, Expectation, Io, Outgoing, Tunnel};

/// How long a service may go on reading a request's body after its answer has ended.
pub const UPLOAD_GRACE: Duration = Duration::from_mins(1);

pub struct Connection<S> {
    reader: Reader<S>,
    writer: WriteHalf<S>,
}

pub struct ResponseBody<S> {
    reader: Reader<S>,
    decoder: Decoder,
    sending: Sending<S>,
    stays_open: bool,
}

enum Sending<S> {
    Ended(WriteHalf<S>),
    /// A task goes on with it. Dropping this stops that, and a message lets it finish.
    Detached(oneshot::Sender<()>),
    Failed,
}

impl<S: Io> Connection<S> {
    pub fn new(stream: S) -> Self {
        let (reader, writer) = Reader::split(stream);
        Self { reader, writer }
    }

    /// False if the service is known to have closed it, or has spoken unasked. It takes no system call.
    pub fn is_idle(&mut self) -> bool {
        self.reader.poll_more(&mut Context::from_waker(Waker::noop())).is_pending()
    }

    /// Takes the body out of `request`, so one that has none can be sent again.
    pub async fn send<B>(self, request: &mut Request<B>) -> Result<Response<ResponseBody<S>>, Error>
    where
        B: Outgoing + Default + Send + 'static,
    {
        let (Self { mut reader, mut writer }, mut message) = (self, Message::request(request));
        let ((response, hop), sending) = if request.body().size_hint().exact() == Some(0) {
            message.flush(&mut writer).await?;
            drop(message);
            (poll_fn(|cx| poll_final_head(&mut reader, None, cx)).await?, Sending::Ended(writer))
        } else {
            let uploading = Box::pin(upload(message, std::mem::take(request.body_mut()), writer));
            Box::pin(head_beside(uploading, &mut reader, request.extensions().get())).await?
        };
        let has_switched = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        if has_switched && !request.headers().contains_key(UPGRADE) {
            return Err(Error::Malformed("it switched protocols unasked"));
        }
        let has_body =
            request.method() != Method::HEAD && !matches!(response.status().as_u16(), 101 | 204 | 304);
        let framing = if has_body { hop.framing.unwrap_or(Framing::UntilClose) } else { Framing::Length(0) };
        let stays_open = hop.stays_open && framing != Framing::UntilClose && !has_switched;
        Ok(response.map(|()| ResponseBody { reader, decoder: Decoder::new(framing), sending, stays_open }))
    }
}

fn poll_final_head(
    reader: &mut Reader<impl Io>,
    expectation: Option<&Expectation>,
    cx: &mut Context,
) -> Poll<Result<(Response<()>, Hop), Error>> {
    loop {
        match reader.poll_parse(cx, head::response) {
            Poll::Ready(Ok((interim, _))) if interim.status() == StatusCode::CONTINUE => {
                expectation.inspect(|expectation| expectation.meet());
            }
            Poll::Ready(Ok((interim, _))) if matches!(interim.status().as_u16(), 102..200) => {}
            polled => return polled,
        }
    }
}

async fn upload<S: Io>(
    message: Message,
    body: impl Outgoing,
    mut writer: WriteHalf<S>,
) -> Result<WriteHalf<S>, Error> {
    let Err(error) = message.send(body, &mut writer).await else { return Ok(writer) };
    // Or the service would wait for the rest.
    let _ = writer.shutdown().await;
    Err(error)
}

async fn head_beside<S: Io>(
    mut uploading: BoxFuture<'static, Result<WriteHalf<S>, Error>>,
    reader: &mut Reader<S>,
    expectation: Option<&Expectation>,
) -> Result<((Response<()>, Hop), Sending<S>), Error> {
    let mut head = poll_fn(|cx| poll_final_head(reader, expectation, cx));
    let sending = tokio::select! {
        biased;
        sent = &mut uploading => match sent {
            Ok(writer) => Sending::Ended(writer),
            // A service that refuses a body may answer and close without reading it.
            Err(Error::Io(_)) => Sending::Failed,
            Err(error) => return Err(error),
        },
        head = &mut head => {
            let head = head?;
            let is_refused = expectation.is_some_and(|asked| !asked.is_met()) && !head.0.status().is_success();
            return Ok((head, if is_refused { Sending::Failed } else { detach(uploading) }));
        }
    };
    Ok((head.await?, sending))
}

/// The upload must not wait for the answer to be read, since a client may read only once it has sent all.
fn detach<S: Io>(uploading: BoxFuture<'static, Result<WriteHalf<S>, Error>>) -> Sending<S> {
    let (sender, answer_ended) = oneshot::channel();
    let given_up = async {
        if answer_ended.await.is_ok() {
            tokio::time::sleep(UPLOAD_GRACE).await;
        }
    };
    tokio::spawn(async {
        tokio::select! { _ = uploading => {}, () = given_up => {} }
    });
    Sending::Detached(sender)
}

impl<S: Io> ResponseBody<S> {
    /// Its connection, if that is fit for another request.
    pub fn finish(self) -> Option<Connection<S>> {
        match self.sending {
            _ if self.decoder != Decoder::ENDED => None,
            Sending::Ended(writer) if self.stays_open && self.reader.unread.is_empty() => {
                Some(Connection { reader: self.reader, writer })
            }
            Sending::Detached(answer_ended) => {
                // It fails if the upload has already ended.
                let _ = answer_ended.send(());
                None
            }
            Sending::Ended(_) | Sending::Failed => None,
        }
    }

    /// After a 101. None if the request was not sent whole.
    pub fn into_tunnel(self) -> Option<Tunnel<S>> {
        let Sending::Ended(writer) = self.sending else { return None };
        Some(self.reader.into_tunnel(writer))
    }
}

impl<S: Io> Body for ResponseBody<S> {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let Self { reader, decoder, .. } = self.get_mut();
        reader.poll_frame(cx, decoder)
    }

    fn is_end_stream(&self) -> bool {
        self.decoder == Decoder::ENDED
    }

    fn size_hint(&self) -> SizeHint {
        self.decoder.size_hint()
    }
}
