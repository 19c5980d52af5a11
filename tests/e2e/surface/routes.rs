//! HTTP routes: the calls that they take, and the status and fields of their answers.

use alse_testkit::{Client, body};
use http::Request;

use crate::daemons::Daemons;
use crate::etcd;
use crate::list::{Found, fields, sections};

#[tokio::test]
async fn every_route_takes_the_same_call_and_keeps_the_fields_of_its_answer() {
    // The first has a canary to promote, and the second has none in the way of a push.
    let daemons = Daemons::start(&etcd::start(etcd::RECORDS).await, &etcd::start("{}").await).await;
    for section in sections(include_str!("v1/routes.txt")) {
        let mut words = section.heading.splitn(4, ' ');
        let [listeners, method, path, json] = [(); 4].map(|()| words.next().unwrap_or_default());
        for listener in listeners.split(',') {
            let client = Client::http1(daemons.address(listener).await);
            section.until_kept(async || answer(&client, method, path, json).await).await;
        }
    }
}

async fn answer(client: &Client, method: &str, path: &str, json: &str) -> Found {
    let request = Request::builder().method(method).uri(path).header("content-type", "application/json");
    let answer = client.send(request.body(body(json.to_owned())).unwrap()).await;
    let mut found = fields(&serde_json::from_slice(&answer.body).unwrap_or_default());
    found.insert(format!("status {}", answer.status.as_u16()));
    let media_type =
        answer.headers.get("content-type").and_then(|value| value.to_str().ok()?.split(';').next());
    found.extend(media_type.map(|media_type| format!("type {media_type}")));
    found
}
