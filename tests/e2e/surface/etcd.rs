//! A stand-in for etcd that holds fixed records. It accepts every write and keeps none.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::future::{pending, ready};

use alse_testkit::{Body, body};
use http::{HeaderMap, Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::Value;
use tokio::net::TcpListener;

use crate::protobuf::{Message, bytes_field, frame, number_field};

/// A record of each kind, by its key.
pub const RECORDS: &str = include_str!("v1/stored/etcd.json");

/// Returns its URL, with the group `shop`.
pub async fn start(records: &'static str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/shop", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            stream.set_nodelay(true).unwrap();
            let service = service_fn(move |request| answer(request, records));
            tokio::spawn(
                http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service),
            );
        }
    });
    url
}

/// The numbers are those of etcd's `rpc.proto`.
async fn answer(request: Request<Incoming>, records: &str) -> hyper::Result<Response<Body>> {
    let rest = match request.uri().path() {
        "/etcdserverpb.KV/Range" => range(&Message::unframe(&request.collect().await?.to_bytes()), records),
        // A transaction has succeeded, or a lease has the id 1.
        "/etcdserverpb.KV/Txn" | "/etcdserverpb.Lease/LeaseGrant" => number_field(2, 1),
        // A watch, which never has news.
        _ => match pending::<Infallible>().await {},
    };
    let header = bytes_field(1, [1, 2, 3, 4].map(|field| number_field(field, 1)).concat());
    let ok = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
    let message = body(frame(&[header, rest].concat())).with_trailers(ready(Some(Ok(ok))));
    Ok(Response::builder().header("content-type", "application/grpc").body(message.boxed()).unwrap())
}

fn range(request: &Message, records: &str) -> Vec<u8> {
    let records: BTreeMap<String, Value> = serde_json::from_str(records).unwrap();
    let (first, end) = (request.text(1), request.text(2));
    let wanted = records.iter().filter(|(key, _)| *key == first || (first..end).contains(&key.as_str()));
    let pair = |(key, value): (&String, &Value)| {
        bytes_field(
            2,
            [bytes_field(1, key), number_field(2, 1), number_field(3, 1), bytes_field(5, value.to_string())]
                .concat(),
        )
    };
    wanted.flat_map(pair).collect()
}
