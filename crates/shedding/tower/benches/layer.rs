//! Times a request through a service that does nothing, with and without the layer: `cargo bench -p alse-tower`.

use std::convert::Infallible;
use std::pin::pin;
use std::task::{Context, Waker};
use std::time::Duration;

use alse_tower::AlseLayer;
use bytes::Bytes;
use criterion::{Criterion, criterion_group, criterion_main};
use http::{Request, Response};
use http_body::Body;
use http_body_util::{BodyExt, Full};
use tower::{Layer, Service, service_fn};

fn time<B: Body + Unpin>(
    criterion: &mut Criterion,
    name: &str,
    mut service: impl Service<Request<()>, Response = Response<B>>,
) {
    criterion.bench_function(name, |bencher| {
        bencher.iter(|| {
            let exchange = pin!(async { service.call(Request::new(())).await.ok()?.frame().await.map(drop) });
            assert_eq!(exchange.poll(&mut Context::from_waker(Waker::noop())), Some(()).into());
        });
    });
}

fn layer(criterion: &mut Criterion) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let _entered = runtime.enter();
    let bare = service_fn(async |_| Ok::<_, Infallible>(Response::new(Full::new(Bytes::from_static(b"ok")))));
    time(criterion, "bare", bare);
    time(criterion, "with the layer", AlseLayer::p95(Duration::from_millis(200)).layer(bare));
}

criterion_group!(benches, layer);
criterion_main!(benches);
