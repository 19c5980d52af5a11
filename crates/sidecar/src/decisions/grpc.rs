//! The decision API over gRPC, with reflection.

use std::sync::Arc;

use axum::Router;
use tonic::server::NamedService;
use tonic::{Request, Response, Status};
use tonic_reflection::server::Builder;

use super::proto::gate_server::{Gate, GateServer};
use super::proto::{
    CompleteRequest, Decision, Event, FirstTokenRequest, LeaseState, Published, ShouldShedRequest,
};
use super::{Decisions, Invalid, LARGEST_CALL};

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/gate.bin"));

pub(super) fn routes(decisions: Arc<Decisions>) -> Router {
    let gate = GateServer::new(Grpc(decisions)).max_decoding_message_size(LARGEST_CALL);
    let reflection = || Builder::configure().register_encoded_file_descriptor_set(DESCRIPTORS);
    let valid = "the descriptors were compiled with the binary";
    let (new, old) = (reflection().build_v1().expect(valid), reflection().build_v1alpha().expect(valid));
    Router::new()
        .route_service(&path(&gate), gate)
        .route_service(&path(&new), new)
        .route_service(&path(&old), old)
}

fn path<S: NamedService>(_: &S) -> String {
    format!("/{}/{{method}}", S::NAME)
}

struct Grpc(Arc<Decisions>);

fn reply<T>(answer: Result<T, Invalid>) -> Result<Response<T>, Status> {
    answer.map(Response::new).map_err(|Invalid(message)| Status::invalid_argument(message))
}

#[tonic::async_trait]
impl Gate for Grpc {
    async fn should_shed(&self, call: Request<ShouldShedRequest>) -> Result<Response<Decision>, Status> {
        reply(self.0.should_shed(call.into_inner()).await)
    }

    async fn first_token(&self, call: Request<FirstTokenRequest>) -> Result<Response<LeaseState>, Status> {
        reply(self.0.first_token(call.get_ref()))
    }

    async fn complete(&self, call: Request<CompleteRequest>) -> Result<Response<LeaseState>, Status> {
        reply(self.0.complete(call.get_ref()))
    }

    async fn publish(&self, event: Request<Event>) -> Result<Response<Published>, Status> {
        reply(self.0.publish(Ok(event.into_inner())))
    }
}
