//! What the service is told of its caller, and what a caller cannot tell it.

use alse_testkit::Client;

use crate::{GENEROUS, start};

async fn seen(client: &Client, headers: &[(&str, &str)]) -> Vec<String> {
    let seen = client.get_with("/", headers).await.json()["headers"].take();
    let lines: Vec<String> = serde_json::from_value(seen).unwrap();
    let host = client.address.to_string();
    let short = |line: &String| line.replace("x-forwarded-", "").replace(&host, "alse");
    lines.iter().filter(|line| !line.starts_with("host:")).map(short).collect()
}

#[tokio::test]
async fn each_mode_treats_a_first_hop_and_a_later_one_as_it_says() {
    let own = ["for: 127.0.0.1", "host: alse", "proto: http"];
    let earlier = [
        ("x-forwarded-for", "203.0.113.9"),
        ("x-forwarded-for", "10.0.0.1"),
        ("x-forwarded-host", "shop"),
        ("x-forwarded-proto", "https"),
        ("x_real_ip", "203.0.113.9"),
    ];
    let kept = ["for: 203.0.113.9", "for: 10.0.0.1", "host: shop", "proto: https", "x_real_ip: 203.0.113.9"];
    let appended = [&["for: 203.0.113.9, 10.0.0.1, 127.0.0.1"], &kept[2..]].concat();
    let cases: [(_, &[&str], &[&str]); 4] =
        [("add", &own, &kept), ("append", &own, &appended), ("replace", &own, &own), ("off", &[], &kept)];
    for (mode, first, later) in cases {
        let (_backend, alse) = start(&format!("forwarded_headers = '{mode}'\n{GENEROUS}")).await;
        for client in [Client::http1(alse.address), Client::http2(alse.address)] {
            assert_eq!(seen(&client, &[]).await, first, "{mode}");
            assert_eq!(seen(&client, &earlier).await, later, "{mode}");
        }
    }
}

#[tokio::test]
async fn a_client_can_neither_hide_its_address_nor_speak_for_the_gate() {
    let (_backend, alse) = start(GENEROUS).await;
    let headers = [
        ("connection", "x-forwarded-for"),
        ("x-brownout", "a"),
        ("x_brownout", "a"),
        ("x-shedding-reason", "b"),
    ];
    assert_eq!(seen(&alse.client, &headers).await, ["for: 127.0.0.1", "host: alse", "proto: http"]);
}

#[tokio::test]
async fn a_scheme_that_an_earlier_hop_gave_in_other_words_is_not_contradicted() {
    let (_backend, alse) = start(GENEROUS).await;
    assert_eq!(
        seen(&alse.client, &[("x-forwarded-ssl", "on")]).await,
        ["for: 127.0.0.1", "host: alse", "ssl: on"]
    );
}

#[tokio::test]
async fn every_spelling_of_a_path_meets_its_routes_cap() {
    let (_backend, alse) =
        start(&format!("{GENEROUS}[[gate.route]]\npath = '/hold'\nmax_concurrency = 1")).await;
    let client = alse.client.clone();
    let _holder = tokio::spawn(async move { client.get("/hold").await });
    alse.until_gate_holds(1, 0).await;
    for path in ["//hold", "/%68old", "/x/../hold", "/./hold;a=1"] {
        assert_eq!(alse.client.get(path).await.headers["x-shedding-reason"], "route_cap", "{path}");
    }
    assert_eq!(alse.client.get("/holder").await.status, 200);
}
