//! Every route, with every role.

use alse_testkit::{Answer, Client, Daemon, Process, Site, assert_fails_naming, body, free_port};
use http::Request;
use serde_json::{Value, json};

use crate::ALSE;

const ACTIONS: [&str; 5] = ["read", "decide", "signal", "policy", "override"];
/// The listener, the route, the action that it needs, and whether a tenant's principal may call it for that tenant.
const ROUTES: &[(&str, &str, &str, bool)] = &[
    ("admin", "GET /", "read", false),
    ("admin", "GET /status", "read", true),
    ("admin", "GET /metrics", "read", true),
    ("admin", "GET /demand", "read", false),
    ("admin", "POST /v1/history", "read", false),
    ("admin", "POST /v1/policy", "policy", false),
    ("admin", "POST /calibration", "policy", false),
    ("admin", "POST /v1/overrides", "override", true),
    ("gate", "GET /openapi.json", "read", true),
    ("gate", "POST /v1/should_shed", "decide", true),
    ("gate", "POST /v1/first_token", "decide", true),
    ("gate", "POST /v1/complete", "decide", true),
    ("gate", "POST /v1/events", "decide", true),
    ("gate", "GET /v1/nginx", "decide", false),
    ("gate", "GET /v1/envoy", "decide", false),
    ("gate", "GET /v1/envoy/a", "decide", false),
    ("gate", "POST /v1/signals", "signal", false),
    ("gate", "POST /v1/contracts", "signal", true),
    ("gate", "POST /v1/traces", "signal", false),
    ("gate", "POST /v1/metrics", "signal", false),
    ("gate", "GRPC /alse.v1.Gate/ShouldShed", "decide", true),
    ("gate", "GRPC /alse.v1.Gate/FirstToken", "decide", true),
    ("gate", "GRPC /alse.v1.Gate/Complete", "decide", true),
    ("gate", "GRPC /alse.v1.Gate/Publish", "decide", true),
    ("gate", "GRPC /alse.v1.Signals/Push", "signal", false),
    ("gate", "GRPC /alse.v1.Signals/Follow", "signal", false),
    ("gate", "GRPC /alse.v1.Signals/Grant", "signal", true),
    ("gate", "GRPC /opentelemetry.proto.collector.trace.v1.TraceService/Export", "signal", false),
    ("gate", "GRPC /opentelemetry.proto.collector.metrics.v1.MetricsService/Export", "signal", false),
    ("gate", "GRPC /envoy.service.auth.v3.Authorization/Check", "decide", false),
    ("gate", "GRPC /envoy.service.ext_proc.v3.ExternalProcessor/Process", "decide", false),
    ("gate", "GRPC /envoy.service.accesslog.v3.AccessLogService/StreamAccessLogs", "decide", false),
    (
        "gate",
        "GRPC /envoy.service.discovery.v3.AggregatedDiscoveryService/StreamAggregatedResources",
        "read",
        false,
    ),
    ("gate", "GRPC /grpc.reflection.v1.ServerReflection/ServerReflectionInfo", "read", true),
    ("allocator", "POST /v1/grants", "signal", false),
    ("allocator", "GET /v1/plan", "read", false),
    ("keda", "GRPC /externalscaler.ExternalScaler/GetMetrics", "read", false),
];

fn token(role: &str) -> String {
    format!("{role}-is-a-secret-token")
}

/// A principal for each action, and `acme`, which has them all for that tenant.
fn principals(site: &Site) -> String {
    let principal = |role: &str, rest: String| {
        site.write(role, token(role) + "\n");
        format!("[security.principal.{role}]\ntoken_file = {:?}\n{rest}\n", site.path(role))
    };
    ACTIONS.map(|action| principal(action, format!("actions = ['{action}']"))).concat()
        + &principal("acme", format!("actions = {ACTIONS:?}\ntenants = ['acme']"))
}

async fn call(client: &Client, route: &str, role: &str, json: Option<Value>) -> Answer {
    let (method, path) = route.split_once(' ').unwrap();
    let request = match method {
        "GRPC" => Request::post(path).header("content-type", "application/grpc"),
        _ => Request::builder().method(method).uri(path),
    };
    let request = request.header("authorization", format!("Bearer {}", token(role)));
    client.send(request.body(body(json.map(|json| json.to_string()).unwrap_or_default())).unwrap()).await
}

#[tokio::test]
async fn each_role_reaches_the_routes_of_its_action_and_no_others() {
    let (site, keda) = (Site::new(ALSE), free_port());
    let gate =
        Daemon::deciding(ALSE, &format!("target_p95 = '1s'\naudit = 'audit.jsonl'\n{}", principals(&site)))
            .await;
    site.write(
        "pool.toml",
        format!("allocate = {{ listen = 0, pool = 9 }}\nregion.eu = {{}}\n{}", principals(&site)),
    );
    let allocator = Process::start(site.alse().args(["allocate", "--config", "pool.toml"])).await;
    let service =
        "[service.shop]\ntarget.latency = '1s'\ngates = { urls = ['http://127.0.0.1:1'], count = 'gates' }";
    let _scaler = site.scale(&format!("scale.keda = {keda}\n{service}\n{}", principals(&site))).await;

    let mut denied_by_gate = 0;
    for &(listener, route, action, is_per_tenant) in ROUTES {
        let client = Client::http2(match listener {
            "admin" => gate.admin.address,
            "gate" => gate.address,
            "allocator" => allocator.admin.address,
            _ => ([127, 0, 0, 1], keda).into(),
        });
        for role in ACTIONS.into_iter().chain(["acme", "stranger"]) {
            let Answer { status, headers, .. } = call(&client, route, role, None).await;
            let code = headers.get("grpc-status").map_or(status.as_str(), |code| code.to_str().unwrap());
            let is_allowed = role == action || (role == "acme" && is_per_tenant);
            let expected: &[&str] = if role == "stranger" { &["401", "16"] } else { &["403", "7"] };
            assert!(
                expected.contains(&code) != is_allowed && code != "12" && (code != "404" || route == "GET /"),
                "{role} got {code} from {route}"
            );
            denied_by_gate += usize::from(!is_allowed && ["admin", "gate"].contains(&listener));
        }
    }
    for path in ["/healthz", "/readyz"] {
        assert_eq!(gate.admin.get(path).await.status, 200);
    }
    let denials = gate.audited("audit.jsonl", "denied", denied_by_gate).await;
    assert_eq!(
        [&denials[0]["by"], &denials[0]["route"], &denials[0]["reason"]],
        ["decide", "/", "decide lacks the action read"]
    );
    assert!(!format!("{denials:?} {:?}", gate.logs()).contains("secret-token"));
}

#[tokio::test]
async fn a_tenants_principal_sees_and_touches_only_that_tenant() {
    let site = Site::new(ALSE);
    let gate = Daemon::deciding(ALSE, &format!("target_p95 = '1min'\n{}", principals(&site))).await;
    let block = |tenant| json!({ "call": "impose", "rule": { "block": tenant }, "seconds": 600 });
    for (tenant, by, status) in [("rival", "", 200), ("acme", "acme", 200), ("rival", "acme", 403)] {
        for (client, route, action, json) in [
            (
                &gate.client,
                "POST /v1/should_shed",
                "decide",
                json!({ "request_id": "1", "tenant_id": tenant, "lineage_id": tenant }),
            ),
            (&gate.client, "POST /v1/events", "decide", json!({ "lineage_id": tenant, "tokens_spent": 1 })),
            (
                &gate.client,
                "POST /v1/contracts",
                "signal",
                json!({ "tenant_id": tenant, "max_concurrency": 9, "ttl_ms": 9 }),
            ),
            (&gate.admin, "POST /v1/overrides", "override", block(tenant)),
        ] {
            let answer = call(client, route, if by.is_empty() { action } else { by }, Some(json)).await;
            assert_eq!(answer.status, status, "{route} for {tenant}: {answer:?}");
        }
    }
    for json in [
        json!({ "call": "impose", "rule": "stop_shedding", "seconds": 9 }),
        json!({ "call": "lift", "id": "tenant/rival" }),
    ] {
        assert_eq!(call(&gate.admin, "POST /v1/overrides", "acme", Some(json)).await.status, 403);
    }
    for (route, json) in [
        ("GET /metrics", None),
        ("GET /status", None),
        ("POST /v1/overrides", Some(json!({ "call": "list" }))),
    ] {
        let seen = call(&gate.admin, route, "acme", json).await;
        assert!(
            seen.text().contains("acme") && !seen.text().contains("rival") && !seen.text().contains("limit"),
            "{seen:?}"
        );
    }
}

#[tokio::test]
async fn a_tenants_principal_removes_its_own_overrides_and_nobody_elses() {
    let site = Site::new(ALSE);
    let gate = Daemon::deciding(ALSE, &format!("target_p95 = '1min'\n{}", principals(&site))).await;
    let impose =
        |rule: &str, seconds| json!({ "call": "impose", "rule": { rule: "acme" }, "seconds": seconds });
    let lift = json!({ "call": "lift", "id": "tenant/acme" });
    for (by, json, status) in [
        ("acme", impose("block", 600), 200),
        ("acme", lift.clone(), 200),
        ("acme", impose("exempt", 600), 200),
        ("override", impose("block", 600), 200),
        ("acme", lift.clone(), 403),
        ("acme", impose("exempt", 600), 403),
        ("acme", impose("block", 1), 403),
        ("override", lift, 200),
    ] {
        let answer = call(&gate.admin, "POST /v1/overrides", by, Some(json.clone())).await;
        assert_eq!(answer.status, status, "{by} with {json}: {answer:?}");
    }
}

#[tokio::test]
async fn with_no_matrix_loopback_is_open_but_not_to_a_web_page() {
    let (gate, list) = (Daemon::deciding(ALSE, "target_p95 = '1s'").await, r#"{"call":"list"}"#);
    let browser = ("user-agent", "Mozilla/5.0");
    assert_eq!(gate.admin.post("/v1/overrides", list).await.status, 200);
    assert_eq!(gate.admin.get_with("/status", &[browser]).await.status, 200);
    assert_eq!(gate.admin.get_with("/status", &[browser, ("host", "rebound.example")]).await.status, 403);
    let posted =
        Request::post("/v1/overrides").header("origin", "https://page.example").body(body(list)).unwrap();
    assert_eq!(gate.admin.send(posted).await.status, 403);
}

#[test]
fn a_mistake_is_named_and_no_secret_is_shown() {
    let site = Site::new(ALSE);
    site.write("short", "hunter2");
    assert_fails_naming(
        &site.alse().args(["gate", "--etcd", "htp://a:hunter2@host"]).output().unwrap(),
        &["htp://*********@host"],
    );
    for (config, words) in [
        ("state = 'redis://:hunter2@host'", &["state_keys", "state_plaintext"][..]),
        ("state = 'reds://:hunter2@host'", &["line 4", "redis://HOST"]),
        ("[security]\nstate_keys = 'short'", &["short, line 1", "64 hex"]),
        ("[security.principal.a]\ntoken_file = 'short'\nactions = []", &["principal.a", "16 or more"]),
        ("[security.principal.a]\nactions = ['reed']", &["reed", "read"]),
        ("[security.tls]\ncert = 'short'\nkey = 'short'", &["short has no private key"]),
        ("[security.tls]\nmutual = ['admin']", &["tls.mutual"]),
    ] {
        site.write("alse.toml", format!("[gate]\nlisten = 0\ntarget_p95 = '1s'\n{config}"));
        let output = site.alse().args(["check", "alse.toml"]).output().unwrap();
        assert_fails_naming(&output, words);
        assert!(!String::from_utf8_lossy(&output.stderr).contains("hunter2"));
    }
}

#[tokio::test]
async fn a_tenants_principal_replaces_its_own_contract_and_nobody_elses() {
    let site = Site::new(ALSE);
    let gate = Daemon::deciding(ALSE, &format!("target_p95 = '1min'\n{}", principals(&site))).await;
    let contract = json!({ "tenant_id": "acme", "max_concurrency": 9, "ttl_ms": 600_000 });
    for (by, status) in [("acme", 200), ("acme", 200), ("signal", 200), ("acme", 403)] {
        assert_eq!(
            call(&gate.client, "POST /v1/contracts", by, Some(contract.clone())).await.status,
            status,
            "{by}"
        );
    }
}
