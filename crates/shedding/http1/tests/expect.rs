//! A client that waits for leave to send its body.

use std::pin::pin;

use alse_http1::server::Connection;
use alse_http1::{BoxError, Error, Expectation};
use bytes::Bytes;
use http::Response;
use http_body_util::{BodyExt, Empty};
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

#[tokio::test]
async fn it_is_given_if_the_service_gives_it_however_soon_the_answer_follows() -> Result<(), Error> {
    for (is_given, first_status) in [(true, "HTTP/1.1 100"), (false, "HTTP/1.1 200")] {
        let (mut client, near) = duplex(1 << 10);
        client.write_all(b"POST / HTTP/1.1\r\ncontent-length: 9\r\nexpect: 100-continue\r\n\r\n").await?;
        let mut connection = Connection::new(near);
        let request = connection.request().await.unwrap();
        let answer = pin!(async move {
            if is_given {
                request.extensions().get::<Expectation>().unwrap().meet();
            }
            Response::new(Empty::<Bytes>::new().map_err(BoxError::from))
        });
        connection.respond(answer, || false).await?;
        let mut status = [0; 12];
        client.read_exact(&mut status).await?;
        assert_eq!(status, first_status.as_bytes());
    }
    Ok(())
}
