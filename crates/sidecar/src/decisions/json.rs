//! The decision API as JSON over HTTP.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::middleware::map_request;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use http::StatusCode;
use http::header::{CONTENT_TYPE, ORIGIN};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::{Decisions, Invalid, LARGEST_CALL};

type Api = State<Arc<Decisions>>;

pub(super) fn routes(decisions: Arc<Decisions>) -> Router {
    Router::new()
        .route(
            "/v1/should_shed",
            post(async |api: Api, body: Bytes| api.should_shed(read(&body)?).await.map(Json)),
        )
        .route(
            "/v1/first_token",
            post(async |api: Api, body: Bytes| api.first_token(&read(&body)?).map(Json)),
        )
        .route("/v1/complete", post(async |api: Api, body: Bytes| api.complete(&read(&body)?).map(Json)))
        .route("/v1/events", post(async |api: Api, body: Bytes| api.publish(read(&body)).map(Json)))
        .route_layer(map_request(refuse_browsers))
        .route(
            "/openapi.json",
            get(([(CONTENT_TYPE, "application/json")], include_str!("../../api/openapi.json"))),
        )
        .fallback((StatusCode::NOT_FOUND, "See /openapi.json.\n"))
        .layer(DefaultBodyLimit::max(LARGEST_CALL))
        .with_state(decisions)
}

pub(super) fn read<T: DeserializeOwned>(body: &[u8]) -> Result<T, Invalid> {
    // serde would also take a list, as the fields in order.
    if !body.trim_ascii().starts_with(b"{") {
        return Err(Invalid("expected a JSON object".into()));
    }
    let mut reader = serde_json::Deserializer::from_slice(body);
    let call = serde_path_to_error::deserialize(&mut reader).map_err(|error| Invalid(error.to_string()))?;
    reader.end().map(|()| call).map_err(|error| Invalid(error.to_string()))
}

/// Any web page can post to loopback, and could otherwise use up the slots.
async fn refuse_browsers(request: Request) -> Result<Request, (StatusCode, &'static str)> {
    if request.headers().contains_key(ORIGIN) {
        Err((StatusCode::FORBIDDEN, "Calls from a web page are refused.\n"))
    } else {
        Ok(request)
    }
}

impl IntoResponse for Invalid {
    fn into_response(self) -> Response {
        (StatusCode::BAD_REQUEST, Json(json!({ "error": self.0 }))).into_response()
    }
}
