//! Why an admitted request got no answer from the upstream, and what each side is told.

use std::io;

use alse_gate::Protocol;
use alse_http1::BoxError;
use alse_net::accept::is_out_of_descriptors;
use alse_shed::{Outcome, Reason};
use http::{Response, StatusCode};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("cannot connect to the upstream: {0}")]
    Unreachable(io::Error),
    #[error("out of file descriptors for the upstream: raise the limit on open files")]
    NoDescriptor,
    #[error("the upstream does not speak HTTP/2 without TLS")]
    NotHttp2,
    #[error("the exchange with the upstream broke: {0}")]
    Broken(#[from] BoxError),
    #[error("the upstream did not answer in time")]
    TimedOut,
    #[error("the client's request body broke off")]
    BadUpload,
    #[error("a slow upload found the stream budget spent")]
    NoStreamLeft,
}

/// Of connecting. ALSE's own shortage must not take a replica out of service, or open the circuit.
impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        if is_out_of_descriptors(&error) { Self::NoDescriptor } else { Self::Unreachable(error) }
    }
}

impl Failure {
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Unreachable(error) if error.kind() == io::ErrorKind::TimedOut => Outcome::Overload,
            Self::Broken(_) | Self::TimedOut => Outcome::Overload,
            Self::Unreachable(_)
            | Self::NoDescriptor
            | Self::NotHttp2
            | Self::BadUpload
            | Self::NoStreamLeft => Outcome::Ignore,
        }
    }

    pub fn reply(&self, protocol: Protocol) -> Response<&'static str> {
        match self {
            Self::Unreachable(_) | Self::NotHttp2 => {
                protocol.failure(StatusCode::BAD_GATEWAY, "The service cannot be reached.\n")
            }
            Self::NoDescriptor => {
                protocol.failure(StatusCode::SERVICE_UNAVAILABLE, "The proxy is out of file descriptors.\n")
            }
            Self::Broken(_) => {
                protocol.failure(StatusCode::BAD_GATEWAY, "The service did not give a valid answer.\n")
            }
            Self::TimedOut => {
                protocol.failure(StatusCode::GATEWAY_TIMEOUT, "The service did not answer in time.\n")
            }
            Self::BadUpload => protocol.failure(StatusCode::BAD_REQUEST, "The request body broke off.\n"),
            Self::NoStreamLeft => alse_gate::refusal(protocol, Reason::StreamBudget.into()),
        }
    }
}
