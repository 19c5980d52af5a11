//! The decision API over gRPC.

use std::sync::Arc;

use alse_net::api::grpc_routes;
use alse_net::security::Caller;
use axum::Router;
use tonic::{Request, Response, Status};

use super::proto::gate_server::{Gate, GateServer};
use super::proto::{
    CompleteRequest, Decision, Event, FirstTokenRequest, LeaseState, Published, ShouldShedRequest,
};
use super::{Decisions, MAX_CALL_BYTES};

pub(super) fn routes(decisions: Arc<Decisions>) -> Router {
    grpc_routes(GateServer::new(Grpc(decisions)).max_decoding_message_size(MAX_CALL_BYTES))
}

struct Grpc(Arc<Decisions>);

fn reply<T>(answer: Result<T, impl Into<Status>>) -> Result<Response<T>, Status> {
    answer.map(Response::new).map_err(Into::into)
}

#[tonic::async_trait]
impl Gate for Grpc {
    async fn should_shed(&self, call: Request<ShouldShedRequest>) -> Result<Response<Decision>, Status> {
        let (caller, (metadata, _, call)) = (Caller::of(&call), call.into_parts());
        reply(self.0.should_shed(call, &caller, &metadata.into_headers()).await)
    }

    async fn first_token(&self, call: Request<FirstTokenRequest>) -> Result<Response<LeaseState>, Status> {
        reply(self.0.first_token(call.get_ref(), &Caller::of(&call)))
    }

    async fn complete(&self, call: Request<CompleteRequest>) -> Result<Response<LeaseState>, Status> {
        reply(self.0.complete(call.get_ref(), &Caller::of(&call)))
    }

    async fn publish(&self, event: Request<Event>) -> Result<Response<Published>, Status> {
        reply(self.0.publish_for(&Caller::of(&event), Ok(event.into_inner())))
    }
}
