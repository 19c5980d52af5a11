//! What the JSON and gRPC routes of a listener have in common.

use std::convert::Infallible;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use serde::de::DeserializeOwned;
use serde_json::json;
use tonic::codegen::Service;
use tonic::server::NamedService;

use crate::security::Denied;

/// Names the field of a malformed call, and what is allowed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

impl IntoResponse for Invalid {
    fn into_response(self) -> Response {
        (StatusCode::BAD_REQUEST, Json(json!({ "error": self.0 }))).into_response()
    }
}

impl From<Invalid> for tonic::Status {
    fn from(Invalid(message): Invalid) -> Self {
        Self::invalid_argument(message)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error(transparent)]
    Denied(#[from] Denied),
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        match self {
            Self::Invalid(invalid) => invalid.into_response(),
            Self::Denied(denied) => denied.into_response(),
        }
    }
}

impl From<Rejection> for tonic::Status {
    fn from(rejection: Rejection) -> Self {
        match rejection {
            Rejection::Invalid(invalid) => invalid.into(),
            Rejection::Denied(denied) => denied.into(),
        }
    }
}

pub fn grpc_routes<S>(service: S) -> Router
where
    S: Service<Request, Error = Infallible, Response: IntoResponse, Future: Send>
        + NamedService
        + Clone
        + Send
        + Sync
        + 'static,
{
    Router::new().route_service(&format!("/{}/{{method}}", S::NAME), service)
}

pub fn read<T: DeserializeOwned>(body: &[u8]) -> Result<T, Invalid> {
    // serde would also take a list, as the fields in order.
    if !body.trim_ascii().starts_with(b"{") {
        return Err(Invalid("expected a JSON object".into()));
    }
    let mut reader = serde_json::Deserializer::from_slice(body);
    let call = serde_path_to_error::deserialize(&mut reader).map_err(|error| Invalid(error.to_string()))?;
    reader.end().map(|()| call).map_err(|error| Invalid(error.to_string()))
}
