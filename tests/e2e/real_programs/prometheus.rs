//! Prometheus as it is run: with a password, behind a gateway that wants a token and a tenant, and with a store down.

use std::net::TcpListener;
use std::process::Output;

use alse_testkit::{
    Client, Daemon, Process, Server, Site, Stub, assert_fails_naming, eventually, trial_with,
};
use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::ALSE;

pub fn trials() -> Vec<Trial> {
    vec![
        trial_with(
            &["prometheus"],
            "prometheus::every_client_gives_a_password_and_follows_its_rotation",
            password,
        ),
        trial_with(
            &["prometheus", "nginx"],
            "prometheus::a_token_and_a_tenant_go_to_their_url_and_nowhere_else",
            token,
        ),
        trial_with(
            &["prometheus", "nginx"],
            "prometheus::a_partial_answer_shrinks_nothing_and_hanging_history_holds_nothing_up",
            degraded,
        ),
    ]
}

/// Each with its bcrypt hash.
pub const PASSWORDS: [(&str, &str); 2] = [
    ("first p@ssword", "$2b$04$u1NLtr2zKMGjRqvt7aKS6OWulfQY/g81ODseqAMJTyFsriS5RBMKq"),
    ("second p@ssword", "$2b$04$mNlP/vO70RU8LlYXXEshUOpvLLRBPyapjlVXmscvLT72k/3N2NGaS"),
];
pub const TOKEN: &str = "right-9f8e7d6c5b4a";
const BACKFILLED: &str = "history was backfilled";

/// It is open until it is told to [`require`] a password.
pub async fn prometheus(config: &Value) -> Server {
    let mut server = Server::new(
        "prometheus --config.file=config.yml --web.config.file=web.yml --storage.tsdb.path=data
         --web.listen-address=127.0.0.1:{port}",
    );
    server.write("config.yml", &config.to_string());
    server.write("web.yml", "{}");
    server.start().await;
    server.until_it_knows("vector(1)").await;
    server
}

/// Prometheus reads the file again for each request.
pub fn require(prometheus: &Server, (_, hash): (&str, &str)) {
    prometheus.write("draft", &json!({ "basic_auth_users": { "alse": hash } }).to_string());
    std::fs::rename(prometheus.folder().join("draft"), prometheus.folder().join("web.yml")).unwrap();
}

async fn nginx(locations: &str) -> Server {
    let mut nginx = Server::new("nginx -p . -e stderr -c nginx.conf");
    let folders =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path {kind};"));
    let http =
        format!("access_log off; {} server {{ listen {}; {locations} }}", folders.concat(), nginx.address);
    nginx.write(
        "nginx.conf",
        &format!("daemon off; master_process off; pid pid; events {{}} http {{ {http} }}"),
    );
    nginx.start().await;
    nginx
}

/// It wants [`TOKEN`] and the tenant `shop`, and echoes a wrong token as some gateways do.
pub async fn gateway(prometheus: &Server, more: &str) -> Server {
    nginx(&format!(
        "{more} location / {{
            if ($http_authorization != 'Bearer {TOKEN}') {{ return 401 '<h1>Unknown:</h1> $http_authorization'; }}
            if ($http_x_scope_orgid != shop) {{ return 401 'no org id'; }}
            proxy_set_header Authorization '';
            proxy_pass {};
        }}",
        prometheus.url()
    ))
    .await
}

/// It has ten replicas, and needs one for each 100 of demand.
fn service(name: &str, demand: &str, server: &str) -> String {
    format!(
        "[service.{name}]\nstep = '1s'\nstartup = '1s'\ntarget.demand = 100\n\
         prometheus = {{ {server}, ready = '10', demand = '{demand}' }}\n"
    )
}

async fn signal(query: &str, server: &str) -> Daemon {
    let signal = format!("signal.jobs = {{ prometheus = {{ {server} }}, query = '{query}', target = 10 }}");
    Daemon::deciding(ALSE, &format!("target_p95 = '1s'\n{signal}")).await
}

async fn until_signal(gate: &Daemon, what: &str, holds: impl Fn(&Value) -> bool) {
    eventually(what, async || holds(&gate.status().await["signals"]["readings"]["jobs"])).await;
}

fn forecast(site: &Site, url: &str, query: &str, flags: &[&str]) -> Output {
    let mut command = site.alse();
    command.args(["forecast", "--members", "none", "--range", "2h", "--horizon", "1m"]);
    command.args(["--prometheus", url, "--query", query]).args(flags).output().unwrap()
}

pub async fn until_measured(alse: &Process, service: &str) {
    let is_measured = |view: &Value| view["latest"]["offered"].is_f64();
    alse.until(service, &format!("{service} is measured"), is_measured).await;
}

/// Waits until what fails the service's queries has these words.
pub async fn until_failing(alse: &Process, service: &str, words: &str) {
    eventually(words, async || alse.problem(service, "SourceFailed").await.contains(words)).await;
}

pub async fn assert_shows_none_of(alse: &Process, secrets: &[&str]) {
    let shown = format!("{} {}", alse.status().await, json!(alse.logs()));
    assert!(!secrets.iter().any(|secret| shown.contains(secret)), "{shown}");
}

async fn password() {
    let (prometheus, site, [first, second]) = (prometheus(&json!({})).await, Site::new(ALSE), PASSWORDS);
    require(&prometheus, first);
    site.write("password", format!("{}\n", first.0));
    let (url, file) = (prometheus.url(), site.path("password"));
    let server = format!("url = '{url}', basic_auth = {{ username = 'alse', password_file = {file:?} }}");
    let in_url = format!("url = 'http://alse:first%20p%40ssword@{}'", prometheus.address);
    let absent = format!("url = '{url}', bearer_token_file = 'absent'");
    let services = [("web", &server), ("in-url", &in_url), ("absent", &absent)];
    let scaler = site.scale(&services.map(|(name, server)| service(name, "950", server)).concat()).await;
    let gate = signal("5", &server).await;
    until_measured(&scaler, "web").await;
    until_measured(&scaler, "in-url").await;
    until_failing(&scaler, "absent", "cannot use the file absent: No such file").await;
    until_signal(&gate, "it has a value", |signal| signal["value"] == 5.0).await;
    let flags = ["--prometheus-username", "alse", "--prometheus-password-file", "password"];
    assert!(forecast(&site, &url, "950", &flags).status.success());

    require(&prometheus, second);
    let refusal = "answered 401 Unauthorized: Unauthorized";
    until_failing(&scaler, "web", refusal).await;
    until_signal(&gate, refusal, |signal| signal["error"].to_string().contains(refusal)).await;
    assert_fails_naming(&forecast(&site, &url, "950", &flags), &[refusal]);

    site.write("password", second.0);
    until_measured(&scaler, "web").await;
    until_signal(&gate, "it has no error", |signal| signal["error"].is_null()).await;
    for alse in [&scaler, &*gate] {
        assert_shows_none_of(alse, &["ssword@", "p@ssword", "p%40ssword", "YWxzZTp"]).await;
    }
}

async fn token() {
    let (prometheus, elsewhere) = (prometheus(&json!({})).await, Stub::start(200, "a private page").await);
    let moved = format!("location /moved/ {{ return 307 {}/taken; }}", elsewhere.url());
    let (gateway, site) = (gateway(&prometheus, &moved).await, Site::new(ALSE));
    site.write("token", TOKEN);
    site.write("wrong", "wrong-0a1b2c3d4e5f");
    let (url, tenant) = (gateway.url(), "headers.X-Scope-OrgID = 'shop'");
    let server = |path, file| format!("url = '{url}{path}', bearer_token_file = {:?}", site.path(file));
    let services = [
        ("web", format!("{}, {tenant}", server("", "token"))),
        ("no-tenant", server("", "token")),
        ("wrong", server("", "wrong")),
        ("moved", server("/moved", "token")),
        ("moved-tenant", format!("url = '{url}/moved', {tenant}")),
    ];
    let scaler =
        site.scale(&services.each_ref().map(|(name, server)| service(name, "950", server)).concat()).await;
    until_measured(&scaler, "web").await;
    assert!(scaler.until_logged(BACKFILLED, 1).await["steps"].as_u64() > Some(40_000));
    until_failing(&scaler, "no-tenant", "401 Unauthorized: no org id").await;
    until_failing(&scaler, "wrong", "401 Unauthorized: Unknown: Bearer ***").await;
    until_failing(&scaler, "moved", "follow no redirect").await;
    until_failing(&scaler, "moved-tenant", "follow no redirect").await;
    assert_eq!(elsewhere.asked("/taken").len(), 0);
    assert_shows_none_of(&scaler, &[TOKEN, "0a1b2c3d"]).await;

    until_signal(&signal("5", &services[0].1).await, "it has a value", |signal| signal["value"] == 5.0).await;
    let flags = ["--prometheus-bearer-token-file", "token", "--prometheus-header", "X-Scope-OrgID: shop"];
    assert!(forecast(&site, &url, "950", &flags).status.success());
    // With nothing to give away, a redirect is followed, but the page that it leads to is not quoted.
    let redirected = forecast(&site, &format!("{url}/moved"), "950", &[]);
    assert_fails_naming(&redirected, &["200 OK, and not with numbers"]);
    assert!(!String::from_utf8_lossy(&redirected.stderr).contains("private"));
}

async fn degraded() {
    let store = nginx("return 503 'the store is down';").await;
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let remote = json!({ "url": store.url(), "read_recent": true, "required_matchers": { "far": "yes" } });
    let prometheus = prometheus(&json!({ "remote_read": [remote] })).await;
    // Prometheus makes such remarks only from 2.48.
    let remark = r#"{"warnings":["PromQL info: metric might not be a counter"],"status""#;
    let (hanging, url) = (silent.local_addr().unwrap(), prometheus.url());
    let gateway = nginx(&format!(
        "location /hanging/api/v1/query_range {{ proxy_pass http://{hanging}; proxy_read_timeout 5m; }}
         location /hanging/ {{ proxy_pass {url}/; }}
         location /remarked/ {{ proxy_pass {url}/; sub_filter_types *; sub_filter '{{\"status\"' '{remark}'; }}"
    ))
    .await;
    let answer = Client::http1(gateway.address).get("/remarked/api/v1/query?query=1").await;
    assert!(answer.json()["warnings"].is_array(), "{}", answer.text());
    let (site, direct) = (Site::new(ALSE), format!("url = '{url}'"));
    let partial = r#"sum(demand{far="yes"}) or vector(150)"#;
    let through = |name| service(name, "150", &format!("url = '{}/{name}'", gateway.url()));
    let services = [
        service("partial", partial, &direct),
        through("remarked"),
        through("hanging"),
        service("uncounted", "150", &direct).replace("'10'", &format!("'{}'", partial.replace("150", "3"))),
    ];
    let mut scaler = site.scale(&services.concat()).await;
    let message = scaler.problem("partial", "PartialAnswer").await;
    assert!(message.contains("prometheus.demand") && message.contains("the store is down"), "{message}");
    assert_fails_naming(&forecast(&site, &url, partial, &[]), &["partial", "the store is down"]);
    let is_flagged =
        |signal: &Value| signal["value"] == 150.0 && signal["error"].to_string().contains("partial");
    until_signal(&signal(partial, &direct).await, "it is used and flagged", is_flagged).await;

    assert!(scaler.problem("hanging", "BackfillFailed").await.contains("has not come"));
    for name in ["remarked", "hanging"] {
        scaler
            .until(name, "it shrinks", |view| view["wanted"].as_u64().is_some_and(|wanted| wanted < 10))
            .await;
    }
    let services = &scaler.status().await["services"];
    assert_eq!(services["remarked"]["problems"], json!([]));
    assert_eq!(
        [&services["partial"]["wanted"], &services["uncounted"]["wanted"]],
        [&json!(10), &Value::Null]
    );

    scaler.terminate();
    assert!(scaler.exit_status().await.success());
    let remembered = |name| site.state(name)["memory"]["demand"].as_array().unwrap().len();
    assert!(remembered("remarked") > 40_000 && remembered("partial") < 1_000);
}
