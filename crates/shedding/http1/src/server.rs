//! The end of a connection that faces a client.

use std::future::{pending, poll_fn};
use std::pin::Pin;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, Version};
use tokio::io::{AsyncWriteExt, WriteHalf};
use tokio::time::timeout;

use crate::encode::Message;
use crate::head::{self, Framing, Hop, MAX_REQUEST_BYTES};
use crate::reader::Reader;
use crate::request_body::Feed;
use crate::{Error, Expectation, Io, Outgoing, RequestBody, Tunnel};

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const CLOSE: &str = "connection: close\r\n";
/// Closing with bytes unread resets a connection, and that may destroy an answer that is on its way.
const LINGER: Duration = Duration::from_secs(1);

pub struct Connection<S> {
    reader: Reader<S>,
    writer: WriteHalf<S>,
    /// Of the present request or, if its answer came early, of the last.
    feed: Option<Feed>,
    request_info: RequestInfo,
}

/// What an answer needs to know of its request.
#[derive(Default)]
struct RequestInfo {
    is_head: bool,
    version: Version,
    stays_open: bool,
    /// Until the client has been told to send its body.
    expectation: Option<Expectation>,
}

/// What follows an answer.
pub enum AfterResponse<B> {
    Next,
    Close,
    /// A body with no framing broke off. After an orderly close it would look whole.
    Reset,
    /// The answer was a 101, with this for a body.
    Switch(B),
}

impl<S: Io> Connection<S> {
    pub fn new(stream: S) -> Self {
        let (reader, writer) = Reader::split(stream);
        Self { reader, writer, feed: None, request_info: RequestInfo::default() }
    }

    /// Waits until the client's first bytes tell.
    pub async fn is_http2(&mut self) -> Result<bool, Error> {
        let tell = |unread: &mut Bytes| {
            let is_undecided = unread.len() < HTTP2_PREFACE.len() && HTTP2_PREFACE.starts_with(unread);
            Ok((!is_undecided).then(|| unread.starts_with(HTTP2_PREFACE)))
        };
        poll_fn(|cx| self.reader.poll_parse(cx, tell)).await
    }

    /// None if the client has left, or has been told that what it sent is no request.
    pub async fn request(&mut self) -> Option<Request<RequestBody>> {
        if let Some(feed) = &mut self.feed {
            Box::pin(feed.run(&mut self.reader)).await;
            self.feed.take_if(|feed| feed.has_ended())?;
        }
        let error = match poll_fn(|cx| self.reader.poll_parse(cx, head::request)).await {
            Ok((request, hop)) => return Some(self.accept(request, hop)),
            Err(error) => error,
        };
        Box::pin(self.reject(error)).await;
        None
    }

    /// Sends what `answer` comes to, unless the client leaves first. `is_last` is asked once that is known.
    pub async fn respond<B: Outgoing>(
        &mut self,
        answer: Pin<&mut impl Future<Output = Response<B>>>,
        is_last: impl FnOnce() -> bool,
    ) -> Result<AfterResponse<B>, Error> {
        let (mut head, body) = self.wait_for(answer).await?.into_parts();
        head.version = self.request_info.version;
        if head.status == StatusCode::SWITCHING_PROTOCOLS {
            Message::response(&head, None, "").flush(&mut self.writer).await?;
            return Ok(AfterResponse::Switch(body));
        }
        let unknown_length =
            if head.version == Version::HTTP_10 { Framing::UntilClose } else { Framing::Chunked };
        let framing = (!self.request_info.is_head && !matches!(head.status.as_u16(), 204 | 304))
            .then(|| body.size_hint().exact().map_or(unknown_length, Framing::Length));
        let must_close = framing == Some(Framing::UntilClose) || head.status == StatusCode::REQUEST_TIMEOUT;
        let stays_open = self.may_stay_open() && !must_close && !is_last();
        let connection = match (stays_open, head.version) {
            (false, _) => CLOSE,
            (true, Version::HTTP_10) => "connection: keep-alive\r\n",
            (true, _) => "",
        };
        let mut message = Message::response(&head, framing, connection);
        drop(head);
        if framing.is_some() {
            tokio::select! {
                biased;
                sent = message.send(body, &mut self.writer) => match sent {
                    Err(Error::Body(_)) if framing == Some(Framing::UntilClose) => return Ok(AfterResponse::Reset),
                    sent => sent?,
                },
                gone = watch_client(&mut self.reader, &mut self.feed) => return Err(gone),
            }
        } else {
            drop(body);
            message.flush(&mut self.writer).await?;
        }
        // A service may answer at once, and go on reading.
        if let Some(feed) = &mut self.feed {
            Box::pin(feed.run_while_wanted(&mut self.reader)).await;
        }
        Ok(if stays_open { AfterResponse::Next } else { AfterResponse::Close })
    }

    pub async fn close(mut self) {
        let closing = async {
            self.writer.shutdown().await?;
            while self.reader.more().await.is_ok() {
                self.reader.unread.clear();
            }
            std::io::Result::Ok(())
        };
        // Every answer has been sent, so a failure to part well loses nothing.
        let _ = timeout(LINGER, closing).await;
    }

    pub fn into_tunnel(self) -> Tunnel<S> {
        self.reader.into_tunnel(self.writer)
    }

    pub fn into_stream(self) -> S {
        self.reader.unsplit(self.writer)
    }

    fn accept(&mut self, mut request: Request<()>, hop: Hop) -> Request<RequestBody> {
        let (body, feed) =
            RequestBody::new(hop.framing.unwrap_or(Framing::Length(0)), &mut self.reader.unread);
        let (is_head, version) = (request.method() == Method::HEAD, request.version());
        let expectation = feed.as_ref().and_then(|_| Expectation::attach(&mut request));
        (self.feed, self.request_info) =
            (feed, RequestInfo { is_head, version, stays_open: hop.stays_open, expectation });
        request.map(|()| body)
    }

    async fn reject(&mut self, error: Error) {
        let status = match error {
            Error::TooLarge => StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
            Error::Malformed(_) => StatusCode::BAD_REQUEST,
            Error::Io(_) | Error::Closed | Error::Body(_) => return,
        };
        let text = format!("The request is refused: {error}.\n");
        let fields = format!("content-type: text/plain\r\ncontent-length: {}\r\n{CLOSE}", text.len());
        // The connection is closed next, whether or not the client hears why.
        let _ = self.writer.write_all(format!("HTTP/1.1 {status}\r\n{fields}\r\n{text}").as_bytes()).await;
    }

    async fn wait_for<T>(&mut self, mut answer: Pin<&mut impl Future<Output = T>>) -> Result<T, Error> {
        loop {
            let met = async {
                let Some(expectation) = &self.request_info.expectation else { return pending().await };
                Box::pin(expectation.until_met()).await;
            };
            let answer = tokio::select! {
                biased;
                answer = &mut answer => Some(answer),
                gone = watch_client(&mut self.reader, &mut self.feed) => return Err(gone),
                () = met => None,
            };
            // A quick service's 100 and its answer may come together.
            if self.request_info.expectation.take_if(|expectation| expectation.is_met()).is_some() {
                self.writer.write_all(b"HTTP/1.1 100 Continue\r\n\r\n").await?;
                self.writer.flush().await?;
            }
            if let Some(answer) = answer {
                return Ok(answer);
            }
        }
    }

    /// A client that was never told to go on may send its body or its next request, and nothing tells which.
    fn may_stay_open(&self) -> bool {
        let can_be_finished = |feed: &Feed| {
            feed.has_ended() || !(self.request_info.expectation.is_some() || feed.is_unrecoverable())
        };
        self.request_info.stays_open && self.feed.as_ref().is_none_or(can_be_finished)
    }
}

/// Feeds the request's body, and returns when the client has left.
async fn watch_client(reader: &mut Reader<impl Io>, feed: &mut Option<Feed>) -> Error {
    if let Some(feed) = feed {
        Box::pin(feed.run(reader)).await;
    }
    while reader.unread.len() < MAX_REQUEST_BYTES {
        if let Err(error) = reader.more().await {
            return error;
        }
    }
    pending().await
}
