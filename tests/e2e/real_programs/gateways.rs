//! The configs in `deploy`, in the real Envoy and nginx.

use std::fs;
use std::net::UdpSocket;

use alse_testkit::{
    Answer, Backend, Body, Client, Daemon, GATEWAYS, Raw, Server, body, eventually, gateway_config, signal,
    start_gateway, trial_with,
};
use futures_util::future::join_all;
use http::Request;
use http_body_util::{BodyExt, StreamBody};
use libtest_mimic::Trial;
use serde_json::json;

use crate::ALSE;

pub fn trials() -> Vec<Trial> {
    let mut trials = vec![
        trial_with(&["envoy"], "envoy::ext_proc_runs_the_full_gate_and_fails_open", ext_proc),
        trial_with(&["envoy"], "envoy::ext_proc_times_a_generation_to_its_first_token", event_stream),
        trial_with(&["envoy"], "envoy::ext_authz_over_grpc_runs_the_full_gate_and_fails_open", || {
            ext_authz("envoy/ext_authz_grpc.yaml")
        }),
        trial_with(&["envoy"], "envoy::ext_authz_over_http_runs_the_full_gate_and_fails_open", || {
            ext_authz("envoy/ext_authz_http.yaml")
        }),
        trial_with(&["envoy"], "envoy::the_istio_patches_run_the_full_gate", istio),
        trial_with(&["nginx"], "nginx::auth_request_runs_the_full_gate_and_fails_open", nginx),
        trial_with(&["nginx"], "nginx::with_no_log_a_signal_sheds_while_the_gate_lives", nginx_with_no_log),
        trial_with(&["envoy"], "envoy::an_answer_of_envoys_own_is_no_error", early_reply),
        trial_with(&["envoy"], "envoy::the_gate_removes_forged_marks_if_the_config_does_not", older_configs),
        trial_with(&[], "gateways::what_the_gate_cannot_use_is_counted_and_logged", errors),
        trial_with(&[], "gateways::a_stream_with_no_first_message_is_ended", silent_streams),
    ];
    for name in GATEWAYS {
        let programs: &[&str] = if name.starts_with("nginx") { &["nginx"] } else { &["envoy"] };
        let file = name.split('.').next().unwrap().replace("/nginx", "").replace('/', "::");
        trials.push(trial_with(programs, &format!("{file}::no_request_gets_round_the_gate"), move || {
            untidy(name)
        }));
        trials.push(trial_with(programs, &format!("{file}::only_the_gate_marks_a_request"), move || {
            marks(name)
        }));
    }
    trials
}

const POLICY: &str = "target_p95 = '10min'\naudit = 'audit.jsonl'\ntrusted_networks = ['127.0.0.0/8']
    tenant.blocked.min_shed = 1\n";
const BLOCKED: &[(&str, &str)] = &[("x-tenant-id", "blocked"), ("x-forwarded-for", "192.0.2.1")];

pub struct Site {
    pub alse: Daemon,
    pub client: Client,
    backend: Backend,
    gateway: Server,
}

impl Site {
    pub async fn start(config: &str, policy: &str) -> Self {
        let (backend, alse) = (Backend::start().await, Daemon::deciding(ALSE, policy).await);
        let gateway = start_gateway(config, alse.address, &[backend.address]).await;
        Self { alse, client: Client::http1(gateway.address), backend, gateway }
    }

    /// ALSE's own headers, as the service gets them from a client that sets them all.
    async fn marks(&self, tenant: &str) -> Vec<String> {
        let forged = ["x-alse-checked", "x-brownout", "x-shedding-reason"].map(|name| (name, "forged"));
        let answer = self.client.get_with("/", &[&forged[..], &[("x-tenant-id", tenant)]].concat()).await;
        let lines: Vec<String> = serde_json::from_value(answer.json()["headers"].take()).unwrap();
        let is_mark = |line: &String| line.contains("forged") || line.starts_with("x-shedding-reason");
        lines.into_iter().filter(is_mark).collect()
    }

    /// From then on the gate lets the blocked tenant through, with a mark.
    async fn observe(&self) {
        self.alse.write("alse.toml", &format!("{POLICY}observe = true"));
        eventually("the gate observes", async || self.client.get_with("/", BLOCKED).await.status == 200)
            .await;
    }

    async fn counts_a_websocket_as_a_stream(&self) {
        let socket = tokio_tungstenite::connect_async(format!("ws://{}/socket", self.client.address)).await;
        self.alse.until_gate_holds(0, 1).await;
        drop(socket.unwrap());
        self.alse.until_gate_holds(0, 0).await;
    }

    /// A check that the gate cannot read would fail open.
    async fn refuses_whatever_the_request_looks_like(&self) {
        let headers = |count| (0..count).map(|number| format!("x-{number}: 1\r\n")).collect::<String>();
        let many = headers(900);
        let large: String = (0..3).map(|number| format!("x-{number}: {}\r\n", "a".repeat(17_000))).collect();
        let requests: [(&[u8], &[u8]); 5] = [
            (b"/?a=\"<b>\"", b""),
            (b"/caf\xe9?\xff", b""),
            (b"/", b"x-name: \xe9\r\nuser-agent: \xff\r\n"),
            (b"/", many.as_bytes()),
            (b"/", large.as_bytes()),
        ];
        for (target, fields) in requests {
            let request =
                [b"GET ", target, b" HTTP/1.1\r\nhost: a\r\nx-tenant-id: blocked\r\n", fields, b"\r\n"];
            let head = Raw::send(self.client.address, request.concat()).await.head().await;
            // The gateway itself may find it malformed.
            let is_refused =
                head.starts_with("HTTP/1.1 429") || (!target.is_ascii() && head.starts_with("HTTP/1.1 400"));
            assert!(is_refused, "{} with {} bytes of headers: {head}", target.escape_ascii(), fields.len());
        }
        // Around the limit on headers, the gateway and the gate each count a few more than the client sent.
        for count in (990..1_002).chain([2_000]) {
            let request =
                format!("GET / HTTP/1.1\r\nhost: a\r\nx-tenant-id: blocked\r\n{}\r\n", headers(count));
            let head = Raw::send(self.client.address, request).await.head().await;
            assert!(head.starts_with("HTTP/1.1 4"), "{count} headers: {head}");
        }
    }

    async fn until_the_log_flows(&self) {
        eventually("the log flows", async || self.alse.metric("alse_access_log_up").await == 1.0).await;
    }

    async fn refuses_and_holds_slots(&self) {
        let refusal = self.client.get_with("/orders?page=2", BLOCKED).await;
        assert_eq!(
            (refusal.status.as_u16(), &refusal.headers["x-shedding-reason"]),
            (429, &"minimum_shed".parse().unwrap())
        );
        assert!(refusal.headers["retry-after"].to_str().unwrap().parse::<u32>().unwrap() >= 1);
        assert_eq!(self.alse.audited("audit.jsonl", "refused", 2).await[1]["tenant"], "blocked");

        assert_eq!(self.client.get("/orders?page=2").await.json()["uri"], "/orders?page=2");
        assert_eq!(self.client.post("/echo", "a body").await.text(), "a body");
        let own = self.client.get("/private").await;
        assert_eq!((own.status.as_u16(), own.text()), (403, "not for you"));
        self.alse.until_gate_holds(0, 0).await;

        let client = self.client.clone();
        let leaving = tokio::spawn(async move { client.get("/hold").await });
        self.alse.until_gate_holds(1, 0).await;
        leaving.abort();
        self.alse.until_gate_holds(0, 0).await;

        let mut download = self.client.open(Request::get("/download").body(body("")).unwrap()).await;
        download.frame().await;
        assert_eq!(self.alse.gate("in_flight").await, 1);
        self.backend.release();
        download.collect().await.unwrap();
        self.alse.until_gate_holds(0, 0).await;
    }

    async fn refuses_grpc(&self) {
        let call = Request::post("/a.B/C")
            .header("content-type", "application/grpc")
            .header("x-tenant-id", "blocked");
        let Answer { status, headers, .. } =
            Client::http2(self.client.address).send(call.body(body("")).unwrap()).await;
        assert!(
            status == 200 && headers["grpc-status"] == "14" && headers.contains_key("grpc-retry-pushback-ms"),
            "{headers:?}"
        );
    }

    async fn serves_without_the_gate(self) {
        signal("STOP", self.alse.id());
        assert_eq!(self.client.get_with("/", BLOCKED).await.status, 200);
        signal("CONT", self.alse.id());
        eventually("the gate is asked again", async || {
            self.client.get_with("/", BLOCKED).await.status == 429
        })
        .await;
        drop(self.alse);
        assert_eq!(self.client.get_with("/", BLOCKED).await.status, 200);
    }
}

pub async fn ext_proc() {
    let site = Site::start(&gateway_config("envoy/ext_proc.yaml"), POLICY).await;
    site.refuses_and_holds_slots().await;
    site.refuses_grpc().await;
    site.serves_without_the_gate().await;
}

pub async fn event_stream() {
    let site =
        Site::start(&gateway_config("envoy/ext_proc.yaml"), &format!("{POLICY}first_token = true")).await;
    let mut events = site.client.open(Request::get("/events").body(body("")).unwrap()).await;
    assert_eq!(events.frame().await.unwrap().unwrap().into_data().unwrap(), "data: first\n\n");
    site.backend.release();
    assert_eq!(events.collect().await.unwrap().to_bytes(), "data: last\n\n");
    site.alse.until_gate_holds(0, 0).await;
    eventually("its first token is timed", async || {
        site.alse.metric("alse_upstream_latency_seconds_count").await == 1.0
    })
    .await;
}

pub async fn ext_authz(config: &str) {
    let site = Site::start(&gateway_config(config), POLICY).await;
    site.until_the_log_flows().await;
    site.refuses_and_holds_slots().await;
    site.refuses_grpc().await;
    site.serves_without_the_gate().await;
}

pub async fn istio() {
    Site::start(&gateway_config("envoy/istio.yaml"), POLICY).await.refuses_and_holds_slots().await;
}

pub async fn nginx() {
    let config = gateway_config("nginx/nginx.conf")
        .replace("proxy_pass http://service;", "proxy_pass http://service; proxy_buffering off;");
    let site = Site::start(&config, POLICY).await;
    site.until_the_log_flows().await;
    site.refuses_and_holds_slots().await;
    site.serves_without_the_gate().await;
}

pub async fn nginx_with_no_log() {
    let config = gateway_config("nginx/nginx.conf").replace("access_log syslog:", "access_log off; # ");
    let site = Site::start(&config, &format!("{POLICY}signal.p95.latency = true")).await;
    eventually("a late signal sheds", async || {
        site.alse.client.post("/v1/signals", json!({ "name": "p95", "value": 3_000 })).await;
        let (first, second) = tokio::join!(site.client.get("/"), site.client.get("/"));
        [first, second]
            .iter()
            .any(|answer| answer.headers.get("x-shedding-reason").is_some_and(|reason| reason == "signal"))
    })
    .await;
    site.alse.until_gate_holds(0, 0).await;
    drop(site.alse);
    for _ in 0..50 {
        assert_eq!(site.client.get("/").await.status, 200);
    }
}

async fn untidy(name: &str) {
    let site = Site::start(&gateway_config(name), POLICY).await;
    if name.contains("authz") || name.contains("nginx") {
        site.until_the_log_flows().await;
    }
    site.counts_a_websocket_as_a_stream().await;
    site.refuses_whatever_the_request_looks_like().await;
}

async fn marks(name: &str) {
    let site = Site::start(&gateway_config(name), POLICY).await;
    assert_eq!(site.marks("acme").await, [""; 0]);
    site.observe().await;
    assert_eq!(site.marks("blocked").await, ["x-shedding-reason: minimum_shed"]);
    signal("KILL", site.alse.id());
    assert_eq!(site.marks("acme").await, [""; 0]);
}

async fn older_configs() {
    for name in &GATEWAYS[..3] {
        let config = gateway_config(name)
            .replace("{ remove: x-", "{ remove: y-")
            .replace("path_override", "path_prefix");
        let site = Site::start(&config, POLICY).await;
        assert_eq!(site.marks("acme").await, [""; 0], "{name}");
        site.observe().await;
        assert_eq!(site.marks("blocked").await, ["x-shedding-reason: minimum_shed"], "{name}");
    }
}

async fn early_reply() {
    let site = Site::start(&gateway_config("envoy/ext_proc.yaml").replace("SKIP", "SEND"), POLICY).await;
    let head = Raw::send(site.client.address, "OPTIONS * HTTP/1.1\r\nhost: a\r\n\r\n").await.head().await;
    assert!(head.starts_with("HTTP/1.1 404"), "{head}");
    // Envoy writes its log in order, so an error of the gate's would come before this one.
    drop(site.alse);
    let log = || fs::read_to_string(site.gateway.folder().join("log")).unwrap();
    eventually("Envoy misses the gate", async || {
        site.client.get("/").await;
        log().contains("[ext_proc]")
    })
    .await;
    assert!(!log().contains("error on stream: 3"), "{}", log());
}

const STREAMS: [&str; 2] = [
    "/envoy.service.ext_proc.v3.ExternalProcessor/Process",
    "/envoy.service.discovery.v3.AggregatedDiscoveryService/StreamAggregatedResources",
];

async fn call(alse: &Daemon, path: &str, messages: Body) -> String {
    let call = Request::post(path).header("content-type", "application/grpc").body(messages).unwrap();
    let Answer { headers, trailers, .. } = Client::http2(alse.address).send(call).await;
    trailers.get("grpc-status").unwrap_or_else(|| &headers["grpc-status"]).to_str().unwrap().to_owned()
}

async fn until_errors(alse: &Daemon, cause: &str, count: f64) {
    let series = format!("alse_gateway_errors_total{{cause=\"{cause}\"}}");
    eventually(&series, async || alse.metric(&series).await == count).await;
}

async fn errors() {
    let alse = Daemon::deciding(ALSE, POLICY).await;
    for _ in 0..5 {
        assert_eq!(alse.client.get("/v1/nginx").await.status, 400);
    }
    until_errors(&alse, "bad_check", 5.0).await;
    let message = "a message from a gateway could not be used";
    assert_eq!(alse.until_logged(message, 3).await["count"], 4);

    UdpSocket::bind("127.0.0.1:0").unwrap().send_to(b"<190>host alse: GET /a", alse.address).unwrap();
    until_errors(&alse, "bad_log_entry", 1.0).await;

    for path in STREAMS.into_iter().chain(["/envoy.service.accesslog.v3.AccessLogService/StreamAccessLogs"]) {
        assert_eq!(call(&alse, path, body(&b"\0\0\0\0\x01\xff"[..])).await, "13", "{path}");
    }
    until_errors(&alse, "unreadable", 3.0).await;

    assert_eq!(call(&alse, &STREAMS[1].replace("/Stream", "/Delta"), body("")).await, "12");
    until_errors(&alse, "xds_refused", 1.0).await;
}

async fn silent_streams() {
    let alse = Daemon::deciding(ALSE, POLICY).await;
    let silence = || BodyExt::boxed(StreamBody::new(futures_util::stream::pending()));
    let codes = join_all(STREAMS.map(|path| call(&alse, path, silence()))).await;
    assert_eq!(codes, ["4", "4"]);
    until_errors(&alse, "timeout", 2.0).await;
    eventually("the Envoy is forgotten", async || {
        alse.status().await["envoys"].as_array().is_none_or(Vec::is_empty)
    })
    .await;
}
