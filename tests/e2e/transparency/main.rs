//! What works directly works through ALSE. Real clients send the same traffic to a real server directly and through a
//! front, and what they got and what the server saw must differ only as `differences.rs` allows.

mod clients;
mod differences;
mod fronts;
mod services;

use std::fs;
use std::path::Path;
use std::time::Duration;

use alse_testkit::{GATEWAYS, body, in_repository, trial_with};
use futures_util::future::join_all;
use http::Request;
use http_body_util::BodyExt;
use libtest_mimic::{Arguments, Trial};

use self::clients::{Client, Clients, Endpoint};
use self::differences::Facts;
use self::fronts::Front::{self, Gateway, Proxy};
use self::fronts::RunningFront;
use self::services::Service::{self, Grpc, Gunicorn, Node, Uvicorn};
use self::services::{restart, take_seen, until_it_serves};

#[derive(Clone, Copy)]
struct Setup(Front, Service);

const PLAIN: Front = Proxy(false, false);
const TLS: Front = Proxy(true, true);
const TLS_ENDS_HERE: Front = Proxy(true, false);
/// In a client's steady traffic.
const CALLS_AT_ONCE: u64 = 4;
/// The gateways are at the ends, so that a trial can take the part that it needs.
const PROGRAMS: [&str; 6] = ["envoy", "curl", "chromium", "node-with-ws", "python-with-servers", "nginx"];

fn main() {
    let [ext_proc, authz_grpc, authz_http, xds, istio, nginx] = GATEWAYS.map(Gateway);
    let compared: [(Front, &[Service]); 9] = [
        (PLAIN, &[Gunicorn, Uvicorn, Node, Grpc]),
        (TLS, &[Gunicorn, Node, Grpc]),
        (TLS_ENDS_HERE, &[Uvicorn]),
        (ext_proc, &[Node, Grpc]),
        (authz_grpc, &[Uvicorn, Grpc]),
        (authz_http, &[Node, Grpc]),
        (xds, &[Gunicorn, Grpc]),
        (istio, &[Uvicorn, Grpc]),
        (nginx, &[Node, Gunicorn, Grpc]),
    ];
    // An Istio sidecar has one replica behind it.
    let restarted: [(Front, &[Service]); 7] = [
        (PLAIN, &[Gunicorn, Node, Grpc]),
        (TLS, &[Uvicorn]),
        (ext_proc, &[Node]),
        (authz_grpc, &[Grpc]),
        (authz_http, &[Uvicorn]),
        (xds, &[Node]),
        (nginx, &[Uvicorn]),
    ];
    let setups = |table: &[(Front, &[Service])]| -> Vec<Setup> {
        table.iter().flat_map(|&(front, all)| all.iter().map(move |&service| Setup(front, service))).collect()
    };
    let mut trials =
        vec![trial_with(&PROGRAMS, "a_quiet_stream_outlasts_the_gateways_defaults", quiet_stream)];
    trials.extend(setups(&compared).into_iter().map(|setup| setup.trial("traffic_is_unchanged", compare)));
    trials.extend(
        setups(&restarted).into_iter().map(|setup| setup.trial("a_rolling_restart_loses_nothing", roll)),
    );
    let mut arguments = Arguments::from_args();
    // Much of a trial is waiting, whatever the number of cores.
    arguments.test_threads.get_or_insert(4);
    libtest_mimic::run(&arguments, trials).exit();
}

/// Copies the clients' and the servers' sources to where one of them will run.
fn copy_programs(folder: &Path) {
    for file in fs::read_dir(in_repository("tests/e2e/transparency/programs")).unwrap() {
        let file = file.unwrap();
        fs::copy(file.path(), folder.join(file.file_name())).unwrap();
    }
}

impl Setup {
    fn trial(self, claim: &str, test: impl AsyncFnOnce(Self) + Send + 'static) -> Trial {
        let (front, programs) = match self.0 {
            PLAIN => ("proxy", &PROGRAMS[1..5]),
            TLS => ("proxy_with_tls", &PROGRAMS[1..5]),
            Proxy(..) => ("proxy_that_ends_tls", &PROGRAMS[1..5]),
            Gateway(name) if self.0.is_nginx() => (name, &PROGRAMS[1..]),
            Gateway(name) => (name, &PROGRAMS[..5]),
        };
        let name = format!("{}::{:?}::{claim}", front.split(['/', '.']).nth_back(1).unwrap_or(front), self.1);
        trial_with(programs, &name.to_lowercase(), async move || test(self).await)
    }

    /// Each with whether it speaks HTTP/2 to the front.
    fn clients(self) -> Vec<(Client, bool)> {
        if self.1 == Grpc {
            return vec![(Client::Grpcio, true)];
        }
        let mut clients =
            vec![(Client::Curl, false), (Client::Node, false), (Client::Chromium, self.0.tls().0)];
        if !self.0.is_nginx() {
            clients.extend([(Client::Curl, true), (Client::Node, true)]);
        }
        clients
    }
}

async fn compare(setup @ Setup(front, service): Setup) {
    let (mut clients, (front_has_tls, service_has_tls)) = (Clients::new(service), front.tls());
    if front.is_nginx() {
        // It reads a whole upload before it calls the service.
        clients.leave_out = "duplex";
    }
    let server = service.start(service_has_tls.then_some(clients.folder())).await;
    let running = RunningFront::start(setup, &[server.address], clients.folder()).await;
    let run = async |client, to| {
        take_seen(&server);
        Facts::new(clients.run(client, to).await, take_seen(&server), to)
    };
    let (mut baselines, mut report) = (Vec::new(), Vec::new());
    for (client, is_http2) in setup.clients() {
        let via = Endpoint { address: running.address, has_tls: front_has_tls, is_http2 };
        let is_http2 = is_http2 && service.speaks_http2(service_has_tls);
        let direct = Endpoint { address: server.address, has_tls: service_has_tls, is_http2 };
        if !baselines.iter().any(|(key, _)| *key == (client, direct)) {
            baselines.push(((client, direct), run(client, direct).await));
        }
        let (_, baseline) = baselines.iter().find(|(key, _)| *key == (client, direct)).unwrap();
        baseline.assert_all_worked();
        let differences = baseline.differences(&run(client, via).await, setup, client, via);
        let version = if via.is_http2 { 2 } else { 1 };
        report.extend(differences.iter().map(|line| format!("{client:?}, HTTP/{version}: {line}")));
    }
    assert!(report.is_empty(), "\n{}", report.join("\n"));

    running.alse.until_gate_holds(0, 0).await;
    let warnings: Vec<_> = running.alse.logged("a message from a gateway could not be used");
    assert!(warnings.is_empty(), "{warnings:?}");
    if let Some(gateway) = running.gateway {
        let log = fs::read_to_string(gateway.folder().join("log")).unwrap();
        assert!(!log.contains("[ext_proc]") && !log.contains("auth request"), "{log}");
    }
}

async fn roll(setup @ Setup(front, service): Setup) {
    let (clients, (has_tls, service_has_tls)) = (Clients::new(service), front.tls());
    let keys = service_has_tls.then_some(clients.folder());
    let mut replicas = join_all([service.start(keys), service.start(keys)]).await;
    let addresses: Vec<_> = replicas.iter().map(|replica| replica.address).collect();
    let running = RunningFront::start(setup, &addresses, clients.folder()).await;
    let via = Endpoint { address: running.address, has_tls, is_http2: has_tls };
    let traffic = clients.start_script(via, Some("steady"));
    for replica in &mut replicas {
        until_it_serves(replica).await;
        restart(replica).await;
        until_it_serves(replica).await;
    }
    let mut outcomes = clients.finish(traffic).await;
    // A grpcio server that stops cancels the calls that it has received and not begun, for a direct client too.
    let cancelled = outcomes.remove("CANCELLED").map_or(0, |count| count.as_u64().unwrap());
    assert!(
        outcomes.keys().eq(["OK"]) && cancelled <= 2 * CALLS_AT_ONCE,
        "{outcomes:?}, {cancelled} cancelled"
    );
    running.alse.until_gate_holds(0, 0).await;
}

async fn quiet_stream() {
    let (clients, server) = (Clients::new(Node), Node.start(None).await);
    let mut streams = Vec::new();
    for front in GATEWAYS.map(Gateway).into_iter().chain([PLAIN]) {
        let running = RunningFront::start(Setup(front, Node), &[server.address], clients.folder()).await;
        let client = alse_testkit::Client::http1(running.address);
        let mut events = client.open(Request::get("/events").body(body("")).unwrap()).await;
        events.frame().await;
        streams.push((running, events));
    }
    // Envoy's default is to end a response after 15 s.
    tokio::time::sleep(Duration::from_secs(16)).await;
    for _ in &streams {
        alse_testkit::Client::http1(server.address).get("/signal").await;
    }
    for (_running, events) in streams {
        assert_eq!(events.collect().await.unwrap().to_bytes(), "data: last\n\n");
    }
}
