//! The one place where ALSE's own answers take their HTTP or gRPC form.

use alse_shed::{Reason, Refusal};
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, Response, StatusCode};

use crate::grpc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Http,
    Grpc,
}

impl Protocol {
    pub fn of(request_headers: &HeaderMap) -> Self {
        if grpc::is_call(request_headers) { Self::Grpc } else { Self::Http }
    }

    /// An answer with `message`, which is plain ASCII, as its body. For gRPC it is Trailers-Only, the only
    /// form that clients retry, so the body is empty.
    pub fn failure(self, status: StatusCode, message: &'static str) -> Response<&'static str> {
        let mut response = Response::new("");
        match self {
            Self::Http => {
                (*response.status_mut(), *response.body_mut()) = (status, message);
                response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
            }
            Self::Grpc => {
                let code = if status == StatusCode::GATEWAY_TIMEOUT {
                    grpc::DEADLINE_EXCEEDED
                } else {
                    grpc::UNAVAILABLE
                };
                let headers = response.headers_mut();
                headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
                headers.insert(grpc::STATUS, code.into());
                headers.insert("grpc-message", HeaderValue::from_static(message.trim_end()));
            }
        }
        response
    }
}

pub fn refusal(protocol: Protocol, refusal: Refusal) -> Response<&'static str> {
    let mut response = match refusal.reason {
        Reason::CircuitOpen => {
            protocol.failure(StatusCode::SERVICE_UNAVAILABLE, "The service cannot be reached.\n")
        }
        _ => protocol.failure(StatusCode::TOO_MANY_REQUESTS, "The service is overloaded. Try again later.\n"),
    };
    // Clients wait exactly as long as they are told, so without jitter they would return together.
    let wait = refusal.retry_after.mul_f64(1.0 + 2.0 * fastrand::f64());
    let headers = response.headers_mut();
    headers.insert("x-shedding-reason", HeaderValue::from_static(refusal.reason.name()));
    match protocol {
        Protocol::Http => headers.insert(RETRY_AFTER, wait.as_secs().into()),
        Protocol::Grpc => headers.insert("grpc-retry-pushback-ms", (wait.as_millis() as u64).into()),
    };
    response
}
