//! Why an exchange broke.

use std::io;

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the connection closed before the message ended")]
    Closed,
    #[error("the head is too large, or has over 1,000 fields")]
    TooLarge,
    #[error("{0}")]
    Malformed(&'static str),
    #[error("the body to send broke off: {0}")]
    Body(BoxError),
}

impl From<httparse::Error> for Error {
    fn from(error: httparse::Error) -> Self {
        match error {
            httparse::Error::TooManyHeaders => Self::TooLarge,
            httparse::Error::HeaderName | httparse::Error::HeaderValue => {
                Self::Malformed("a header is invalid")
            }
            _ => Self::Malformed("the message is not HTTP/1.1"),
        }
    }
}
