//! The headers that ALSE reads and sets, each shown by what it does. `v1/metrics.txt` has every reason for a refusal.

use alse_testkit::{Answer, Backend, Client, Daemon, Site, body, eventually, free_port};
use http::Request;
use tokio::task::JoinSet;

use crate::ALSE;
use crate::daemons::TARGET;

/// The tenant `acme` is served once.
const QUOTA: &str = "audit = 'audit.jsonl'\ntenant.acme.rate = '1/24h'\n";
const ACME: (&str, &str) = ("x-tenant-id", "acme");
const GRPC: (&str, &str) = ("content-type", "application/grpc");
const NGINX: [(&str, &str); 2] = [("x-original-method", "GET"), ("x-original-uri", "/")];

async fn proxy(keys: &str) -> Daemon {
    Daemon::start(ALSE, Backend::start().await.address, &format!("[gate]\n{keys}")).await
}

#[track_caller]
fn header<'a>(answer: &'a Answer, name: &str) -> &'a str {
    answer.headers.get(name).unwrap_or_else(|| panic!("no {name} in {answer:?}")).to_str().unwrap()
}

#[tokio::test]
async fn a_request_says_whose_it_is_and_what_it_is_worth() {
    let alse = proxy(&format!("{TARGET}{QUOTA}")).await;
    let said = [
        ("x-tenant-id", "acme", "tenant"),
        ("x-priority", "high", "priority"),
        ("x-request-id", "r1", "request_id"),
        ("x-lineage-id", "chat-7", "lineage_id"),
        ("x-token-budget", "500", "token_budget"),
    ];
    alse.client.get_with("/", &[ACME]).await;
    let answer = alse.client.get_with("/", &said.map(|(name, value, _)| (name, value))).await;
    assert_eq!(answer.status, 429, "x-tenant-id brings a quota");
    let line = &alse.audited("audit.jsonl", "refused", 1).await[0];
    for (name, value, field) in said {
        assert_eq!(line[field].to_string().trim_matches('"'), value, "{name}");
    }
}

#[tokio::test]
async fn a_request_says_its_priority_and_that_it_is_a_retry() {
    let alse = proxy(TARGET).await;
    for (name, value, priority) in [
        ("x-envoy-attempt-count", "2", "critical"),
        ("grpc-previous-rpc-attempts", "1", "high"),
        ("x-stainless-retry-count", "1", "low"),
    ] {
        alse.client.get_with("/", &[(name, value), ("x-priority", priority)]).await;
        let demand = alse.admin.get("/demand").await.json();
        let mut classes = demand["classes"].as_array().unwrap().iter();
        let is_counted = classes.any(|class| {
            class["priority"] == priority && class["is_retry"] == true && class["served"]["requests"] == 1
        });
        assert!(is_counted, "{name} with x-priority {priority}: {demand}");
    }
}

#[tokio::test]
async fn a_refusal_says_why_and_when_to_retry() {
    let alse = proxy(&format!("{TARGET}{QUOTA}")).await;
    alse.client.get_with("/", &[ACME]).await;
    let http = alse.client.get_with("/", &[ACME]).await;
    assert_eq!((http.status.as_u16(), header(&http, "x-shedding-reason")), (429, "rate_quota"));
    assert!(header(&http, "retry-after").parse::<u64>().is_ok());

    let grpc = Client::http2(alse.address).get_with("/", &[ACME, GRPC]).await;
    assert_eq!((header(&grpc, "grpc-status"), header(&grpc, "x-shedding-reason")), ("8", "rate_quota"));
    assert!(header(&grpc, "grpc-retry-pushback-ms").parse::<u64>().is_ok());
    assert!(!header(&grpc, "grpc-message").is_empty());
}

#[tokio::test]
async fn a_call_is_not_queued_past_its_grpc_timeout() {
    let alse = proxy("target_p95 = '30s'\nlimit = 1").await;
    let client = alse.client.clone();
    let _holder = tokio::spawn(async move { client.get("/hold").await });
    alse.until_gate_holds(1, 0).await;
    let answer = Client::http2(alse.address).get_with("/", &[GRPC, ("grpc-timeout", "1m")]).await;
    assert_eq!((header(&answer, "grpc-status"), header(&answer, "x-shedding-reason")), ("14", "deadline"));
}

#[tokio::test]
async fn a_request_says_that_it_is_a_stream() {
    let alse = proxy(&format!("{TARGET}listen = {}\nmax_streams = 1", free_port())).await;
    let _open = alse.client.open(Request::get("/events").body(body("")).unwrap()).await;
    alse.until_gate_holds(0, 1).await;
    for said in [("accept", "text/event-stream"), ("upgrade", "websocket")] {
        let answer = alse.client.get_with("/", &[said]).await;
        assert!(
            answer.headers.get("x-shedding-reason").is_some_and(|why| why == "stream_budget"),
            "{said:?}"
        );
    }
    let api = Client::http1(alse.address("gate_listen").await);
    let answer = api.get_with("/v1/nginx", &[NGINX[0], NGINX[1], ("x-original-upgrade", "websocket")]).await;
    assert_eq!(header(&answer, "x-shedding-reason"), "stream_budget", "x-original-upgrade");
}

#[tokio::test]
async fn a_snapshot_is_marked() {
    let alse = proxy("target_p95 = '200ms'\nlimit = 1\nroute = [{ path = '/page', snapshot = '1h' }]").await;
    eventually("the page is served", async || alse.client.get("/page").await.status == 200).await;
    let _holders = alse.saturate().await;
    let answer = alse.client.get("/page").await;
    assert_eq!((header(&answer, "x-degraded"), header(&answer, "cache-control")), ("snapshot", "no-store"));
    assert!(
        header(&answer, "age").parse::<u64>().is_ok() && !header(&answer, "x-shedding-reason").is_empty()
    );
}

#[tokio::test]
async fn the_service_is_told_the_brownout_stage_and_why() {
    let alse = proxy("target_p95 = '200ms'\nlimit = 1\nmax_shed = 0\nbrownout = ['brief']").await;
    let mut holders = JoinSet::new();
    eventually("the service gets x-brownout and x-shedding-reason", async || {
        for client in vec![alse.client.clone(); 5] {
            holders.spawn(async move { client.get("/hold").await });
        }
        let seen = alse.client.get("/").await;
        seen.text().contains("x-brownout: brief") && seen.text().contains("x-shedding-reason: ")
    })
    .await;
}

#[tokio::test]
async fn a_gateway_describes_its_request_and_is_told_the_decision() {
    let route = "route = [{ path = '/pay', methods = ['PUT'], priority = 'critical' }]";
    let from = ("x-real-ip", "192.0.2.1");
    let nginx = [ACME, from, ("x-original-method", "PUT"), ("x-original-uri", "/pay?a=1")];
    for (path, headers, statuses) in
        [("/v1/nginx", &nginx[..], [204, 403]), ("/v1/envoy/pay", &[ACME, from], [200, 429])]
    {
        // The tenant counts only if the client's address is read.
        let gate =
            Daemon::deciding(ALSE, &format!("{TARGET}{QUOTA}trusted_networks = ['192.0.2.1']\n{route}"))
                .await;
        let ask = async || {
            let request =
                headers.iter().fold(Request::put(path), |all, &(name, value)| all.header(name, value));
            gate.client.send(request.body(body("")).unwrap()).await
        };
        let [admitted, refused] = [ask().await, ask().await];
        assert_eq!([admitted.status.as_u16(), refused.status.as_u16()], statuses, "{path} with {headers:?}");
        assert!(
            !header(&admitted, "x-alse-checked").is_empty() && !header(&refused, "retry-after").is_empty()
        );
        assert_eq!(header(&refused, "x-shedding-reason"), "rate_quota");
        let line = &gate.audited("audit.jsonl", "refused", 1).await[0];
        assert!(line["route"] == "/pay" && line["priority"] == "critical", "{path}: {line}");
    }
}

#[tokio::test]
async fn nginx_names_a_request_and_its_access_log_ends_it() {
    let (gate, syslog) =
        (Daemon::deciding(ALSE, TARGET).await, std::net::UdpSocket::bind("127.0.0.1:0").unwrap());
    let log =
        |id: &str| syslog.send_to(format!("<190>x alse: {id} 200 0.001").as_bytes(), gate.address).unwrap();
    eventually("the access log is read", async || {
        log("earlier");
        gate.metric("alse_access_log_up").await == 1.0
    })
    .await;
    gate.client.get_with("/v1/nginx", &[NGINX[0], NGINX[1], ("x-original-id", "r1")]).await;
    assert_eq!(gate.gate("in_flight").await, 1);
    eventually("the entry ends the request of that x-original-id", async || {
        log("r1");
        gate.gate("in_flight").await == 0
    })
    .await;
}

#[tokio::test]
async fn a_principal_proves_itself_with_a_bearer_token() {
    let site = Site::new(ALSE);
    site.write("token", "0123456789abcdef");
    let principal =
        format!("[security.principal.oncall]\ntoken_file = {:?}\nactions = ['read']", site.path("token"));
    let gate = Daemon::deciding(ALSE, &format!("{TARGET}{principal}")).await;
    let denied = gate.admin.get("/status").await;
    assert!(denied.status == 401 && header(&denied, "www-authenticate").starts_with("Bearer"), "{denied:?}");
    let allowed = gate.admin.get_with("/status", &[("authorization", "Bearer 0123456789abcdef")]).await;
    assert_eq!(allowed.status, 200, "authorization");
}
