//! The decision API as JSON over HTTP.

use std::sync::Arc;

use alse_net::api::read;
use alse_net::security::Caller;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use http::{HeaderMap, header::CONTENT_TYPE};

use super::{Decisions, MAX_CALL_BYTES};

type Api = State<Arc<Decisions>>;

pub(super) fn routes(decisions: Arc<Decisions>) -> Router {
    Router::new()
        .route(
            "/v1/should_shed",
            post(async |api: Api, caller: Extension<Caller>, headers: HeaderMap, body: Bytes| {
                api.should_shed(read(&body)?, &caller, &headers).await.map(Json)
            }),
        )
        .route(
            "/v1/first_token",
            post(async |api: Api, caller: Extension<Caller>, body: Bytes| {
                api.first_token(&read(&body)?, &caller).map(Json)
            }),
        )
        .route(
            "/v1/complete",
            post(async |api: Api, caller: Extension<Caller>, body: Bytes| {
                api.complete(&read(&body)?, &caller).map(Json)
            }),
        )
        .route(
            "/v1/events",
            post(async |api: Api, caller: Extension<Caller>, body: Bytes| {
                api.publish_for(&caller, read(&body)).map(Json)
            }),
        )
        .route(
            "/openapi.json",
            get(([(CONTENT_TYPE, "application/json")], include_str!("../../api/openapi.json"))),
        )
        .layer(DefaultBodyLimit::max(MAX_CALL_BYTES))
        .with_state(decisions)
}
