//! The configs in `deploy`, in the real Envoy and nginx.

use std::fs;
use std::net::SocketAddr;

use alse_testkit::{
    Answer, Backend, Client, Daemon, Server, body, eventually, free_port, signal, trial_with,
};
use http::Request;
use http_body_util::BodyExt;
use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::{ALSE, in_repository};

pub fn trials() -> Vec<Trial> {
    vec![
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
    ]
}

const POLICY: &str = "target_p95 = '10min'\naudit = 'audit.jsonl'\ntrusted_networks = ['127.0.0.0/8']
    tenant.blocked.min_shed = 1\n";
const BLOCKED: &[(&str, &str)] = &[("x-tenant-id", "blocked"), ("x-forwarded-for", "192.0.2.1")];
/// So that it needs no root, and dies when it is killed.
const NGINX_ALONE: &str = "daemon off; master_process off; pid nginx.pid;\n";
const NGINX_FOLDERS: &str = "http { client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t;
    uwsgi_temp_path t; scgi_temp_path t;";

pub struct Site {
    pub alse: Daemon,
    pub client: Client,
    backend: Backend,
    _gateway: Server,
}

pub fn shipped(name: &str) -> String {
    fs::read_to_string(in_repository("deploy").join(name)).unwrap()
}

impl Site {
    pub async fn envoy(config: &str, policy: &str) -> Self {
        Self::start("envoy -c config.yaml --concurrency 1 --disable-hot-restart -l warn", config, policy)
            .await
    }

    async fn nginx(config: &str, policy: &str) -> Self {
        let config = NGINX_ALONE.to_owned() + &config.replace("http {", NGINX_FOLDERS);
        Self::start("nginx -p . -e stderr -c nginx.conf", &config, policy).await
    }

    async fn start(command: &str, config: &str, policy: &str) -> Self {
        let (backend, alse) = (Backend::start().await, Daemon::deciding(ALSE, policy).await);
        let mut gateway = Server::new(command);
        let own =
            [gateway.address, backend.address, alse.address, SocketAddr::from(([127, 0, 0, 1], free_port()))];
        let ports = ["8080", "3000", "8081", "8082"].into_iter().zip(own.map(|address| address.port()));
        let config = ports.fold(config.to_owned(), |config, (shipped, own)| {
            [":", ": "].iter().fold(config, |config, before| {
                config.replace(&format!("{before}{shipped}"), &format!("{before}{own}"))
            })
        });
        gateway.write(command.split(' ').find(|word| word.contains("conf")).unwrap(), &config);
        gateway.start().await;
        let site = Self { alse, client: Client::http1(gateway.address), backend, _gateway: gateway };
        eventually("the gateway asks the gate", async || {
            site.client.get_with("/", BLOCKED).await.status == 429
        })
        .await;
        site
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
    let site = Site::envoy(&shipped("envoy/ext_proc.yaml"), POLICY).await;
    site.refuses_and_holds_slots().await;
    site.refuses_grpc().await;
    site.serves_without_the_gate().await;
}

pub async fn event_stream() {
    let site = Site::envoy(&shipped("envoy/ext_proc.yaml"), &format!("{POLICY}first_token = true")).await;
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
    let site = Site::envoy(&shipped(config), POLICY).await;
    site.until_the_log_flows().await;
    site.refuses_and_holds_slots().await;
    site.refuses_grpc().await;
    site.serves_without_the_gate().await;
}

pub async fn istio() {
    let parse = |name| serde_saphyr::from_str::<Value>(&shipped(name)).unwrap();
    let (mut config, istio) = (parse("envoy/ext_proc.yaml"), parse("envoy/istio.yaml"));
    let manager = "/static_resources/listeners/0/filter_chains/0/filters/0/typed_config";
    let places = [
        ("HTTP_FILTER", format!("{manager}/http_filters/0")),
        ("CLUSTER", "/static_resources/clusters/0".into()),
    ];
    for (patch, (kind, place)) in istio["spec"]["configPatches"].as_array().unwrap().iter().zip(places) {
        assert_eq!(patch["applyTo"], json!(kind));
        *config.pointer_mut(&place).unwrap() = patch["patch"]["value"].clone();
    }
    Site::envoy(&config.to_string(), POLICY).await.refuses_and_holds_slots().await;
}

pub async fn nginx() {
    let config = shipped("nginx/nginx.conf")
        .replace("proxy_pass http://service;", "proxy_pass http://service; proxy_buffering off;");
    let site = Site::nginx(&config, POLICY).await;
    site.until_the_log_flows().await;
    site.refuses_and_holds_slots().await;
    site.serves_without_the_gate().await;
}

pub async fn nginx_with_no_log() {
    let config = shipped("nginx/nginx.conf").replace("access_log syslog:", "access_log off; # ");
    let site = Site::nginx(&config, &format!("{POLICY}signal.p95.latency = true")).await;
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
