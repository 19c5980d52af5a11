//! A KEDA external scaler. It only reads each service's status, so KEDA's polls do not move the planner.

mod proto {
    tonic::include_proto!("externalscaler");
}

use std::time::Duration;

use alse_dashboard::status::StatusRegistry;
use alse_net::api::grpc_routes;
use axum::Router;
use futures_util::stream::{self, BoxStream, StreamExt};
use tonic::{Request, Response, Status};

use self::proto::external_scaler_server::{ExternalScaler, ExternalScalerServer};
use self::proto::{
    GetMetricSpecResponse, GetMetricsRequest, GetMetricsResponse, IsActiveResponse, MetricSpec, MetricValue,
    ScaledObjectRef,
};

const METRIC: &str = "alse-wanted-replicas";
const POLL_EVERY: Duration = Duration::from_millis(500);

pub fn routes(statuses: StatusRegistry) -> Router {
    grpc_routes(ExternalScalerServer::new(Keda(statuses)))
}

#[derive(Clone)]
struct Keda(StatusRegistry);

impl Keda {
    /// Unknown is an error and never zero, which KEDA would act on.
    fn wanted(&self, object: &ScaledObjectRef) -> Result<u32, Status> {
        let name = object.scaler_metadata.get("service").unwrap_or(&object.name);
        let wanted = self.0.read(name, |status| match status.wanted {
            _ if status.is_observed => {
                Err(Status::unavailable(format!("the service {name:?} is only observed")))
            }
            Some(wanted) => Ok(wanted),
            None => Err(Status::unavailable(format!("the size of the service {name:?} is not known yet"))),
        });
        wanted.ok_or_else(|| {
            Status::not_found(format!(
                "there is no service {name:?}: set `service` in the trigger's metadata"
            ))
        })?
    }
}

#[tonic::async_trait]
impl ExternalScaler for Keda {
    type StreamIsActiveStream = BoxStream<'static, Result<IsActiveResponse, Status>>;

    /// With a target of one, the metric is the number of replicas.
    async fn get_metric_spec(
        &self,
        _: Request<ScaledObjectRef>,
    ) -> Result<Response<GetMetricSpecResponse>, Status> {
        let spec = MetricSpec { metric_name: METRIC.to_owned(), target_size: 1, target_size_float: 1.0 };
        Ok(GetMetricSpecResponse { metric_specs: vec![spec] }.into())
    }

    async fn get_metrics(
        &self,
        request: Request<GetMetricsRequest>,
    ) -> Result<Response<GetMetricsResponse>, Status> {
        let object = request
            .into_inner()
            .scaled_object_ref
            .ok_or_else(|| Status::invalid_argument("scaledObjectRef is missing"))?;
        let wanted = self.wanted(&object)?;
        let value = MetricValue {
            metric_name: METRIC.to_owned(),
            metric_value: wanted.into(),
            metric_value_float: wanted.into(),
        };
        Ok(GetMetricsResponse { metric_values: vec![value] }.into())
    }

    async fn is_active(
        &self,
        request: Request<ScaledObjectRef>,
    ) -> Result<Response<IsActiveResponse>, Status> {
        Ok(IsActiveResponse { result: self.wanted(request.get_ref())? > 0 }.into())
    }

    async fn stream_is_active(
        &self,
        request: Request<ScaledObjectRef>,
    ) -> Result<Response<Self::StreamIsActiveStream>, Status> {
        let object = request.into_inner();
        self.wanted(&object)?;
        let changes = stream::unfold((self.clone(), object, None), async |(keda, object, last)| {
            loop {
                match keda.wanted(&object).map(|wanted| wanted > 0) {
                    Ok(result) if last != Some(result) => {
                        break Some((Ok(IsActiveResponse { result }), (keda, object, Some(result))));
                    }
                    _ => tokio::time::sleep(POLL_EVERY).await,
                }
            }
        });
        Ok(changes.boxed().into())
    }
}
