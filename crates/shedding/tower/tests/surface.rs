//! The public items of the first release. Later releases may add to them, so nothing here is changed or removed.
//! Most of it is checked by compiling. The crate re-exports nothing from other crates.

use std::convert::Infallible;
use std::error::Error;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::time::Duration;

use alse_tower::{Alse, AlseLayer, ResponseBody};
use bytes::Bytes;
use http::{Extensions, Request, Response};
use http_body::Body;
use http_body_util::{BodyExt, Full};
use tower::{Layer, Service, ServiceExt, service_fn};

type BoxError = Box<dyn Error + Send + Sync>;
type FindPeer = fn(&Extensions) -> Option<IpAddr>;
type ResponseFuture<B, E> = Pin<Box<dyn Future<Output = Result<Response<ResponseBody<B>>, E>> + Send>>;

const _: [fn(Duration) -> AlseLayer; 3] = [AlseLayer::p95, AlseLayer::p99, AlseLayer::p999];
const _: fn(AlseLayer) -> AlseLayer = AlseLayer::observe;
const _: fn(&AlseLayer) -> String = AlseLayer::metrics;
const _: fn(AlseLayer, &'static str) -> AlseLayer = health_path;

// These need the feature `config`, which this crate's dev-dependency on itself names.
const _: fn(&'static Path) -> Result<AlseLayer, BoxError> = from_file;
const _: fn(&AlseLayer, &str, f64) -> Result<(), BoxError> = AlseLayer::signal;
const _: fn(AlseLayer, FindPeer) -> AlseLayer = AlseLayer::peer;

// Generic functions compile only while the crate's bounds are no tighter than theirs.

fn health_path(layer: AlseLayer, path: impl Into<String>) -> AlseLayer {
    layer.health_path(path)
}

fn from_file(path: impl Into<PathBuf>) -> Result<AlseLayer, BoxError> {
    AlseLayer::from_file(path)
}

fn layered<S>(layer: &AlseLayer, inner: S) -> Alse<S> {
    Layer::layer(layer, inner)
}

fn cloned<S: Clone>(service: &Alse<S>) -> Alse<S> {
    Clone::clone(service)
}

fn as_service<S, In, Out>(
    service: Alse<S>,
) -> impl Service<
    Request<In>,
    Response = Response<ResponseBody<Out>>,
    Error = S::Error,
    Future = ResponseFuture<Out, S::Error>,
>
where
    S: Service<Request<In>, Response = Response<Out>, Future: Send> + Clone + Send + 'static,
    In: Send + 'static,
    Out: Body,
{
    service
}

fn as_body<B: Body<Data = Bytes>>(body: ResponseBody<B>) -> impl Body<Data = Bytes, Error = B::Error> {
    body
}

const fn is_shareable<T: Send + Sync + Unpin + 'static>() {}

const fn is_clone<T: Clone>() {}

const fn passes_on_auto_traits<T: Send + Sync + Unpin + 'static>() {
    is_shareable::<Alse<T>>();
    is_shareable::<ResponseBody<T>>();
}

const _: () = {
    is_clone::<AlseLayer>();
    is_shareable::<AlseLayer>();
    passes_on_auto_traits::<()>();
};

#[tokio::test]
async fn a_program_written_against_the_first_release_serves_a_request() {
    let layer = AlseLayer::p95(Duration::from_secs(600));
    let inner = service_fn(async |_: Request<()>| Ok::<_, Infallible>(Response::new(Full::from("hello"))));
    let response = as_service(cloned(&layered(&layer, inner))).oneshot(Request::new(())).await.unwrap();
    let body: ResponseBody<Full<Bytes>> = response.into_body();
    assert_eq!(as_body(body).collect().await.unwrap().to_bytes(), "hello");
    assert!(layer.metrics().contains("alse_requests_total"));
}
