//! Which Secrets an AdaptiveScaler can have sent, and where, on a real control plane with the shipped RBAC.

use alse_testkit::{Process, Raw, Site, Stub, TIMEOUT, assert_fails_naming, trial_with};
use libtest_mimic::Trial;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::time::timeout;

use crate::ALSE;
use crate::cluster::Cluster;
use crate::prometheus::{
    PASSWORDS, TOKEN, assert_shows_none_of, gateway, prometheus, require, until_failing, until_measured,
};

const PROGRAMS: &[&str] =
    &["etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "prometheus", "nginx"];
const OWN_TOKEN: &str = "the-scalers-own-token";

pub fn trials() -> Vec<Trial> {
    vec![trial_with(
        PROGRAMS,
        "secrets::a_secret_goes_only_from_its_namespace_to_the_url_that_it_names",
        secrets,
    )]
}

fn secret(namespace: &str, name: &str, url: Option<&str>, value: &str) -> Value {
    let annotations = url.map(|url| json!({ "alse.dev/prometheus-url": url }));
    let metadata = json!({ "namespace": namespace, "name": name, "annotations": annotations });
    json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": { "value": value } })
}

fn resource(namespace: &str, name: &str, mut prometheus: Value) -> Value {
    prometheus["demand"] = "150".into();
    let spec = json!({
        "scaleTargetRef": { "apiVersion": "apps/v1", "kind": "Deployment", "name": name },
        "target": { "demand": 100 },
        "step": "1s",
        "prometheus": prometheus,
    });
    let metadata = json!({ "namespace": namespace, "name": name });
    json!({ "apiVersion": "alse.dev/v1", "kind": "AdaptiveScaler", "metadata": metadata, "spec": spec })
}

fn key(name: &str) -> Value {
    json!({ "name": name, "key": "value" })
}

async fn secrets() {
    let config = json!({});
    let (cluster, open, locked) = tokio::join!(Cluster::start(), prometheus(&config), prometheus(&config));
    let (gateway, stranger, [first, second]) =
        (gateway(&open, "").await, Stub::start(200, "").await, PASSWORDS);
    require(&locked, first);
    let apply = |items: &[Value]| {
        let output = cluster.apply(&json!({ "apiVersion": "v1", "kind": "List", "items": items }));
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    };
    let with_token = |url: &str, name| json!({ "url": url, "bearer_token_secret": key(name), "headers": { "X-Scope-OrgID": "shop" } });
    let (usual, to_stranger) = ("alse-prometheus", stranger.url());
    let with_password =
        json!({ "url": locked.url(), "basic_auth": { "username": "alse", "password_secret": key(usual) } });
    cluster.kubectl(
        "create role reader --verb=get --resource=secrets --resource-name=token --resource-name=database",
    );
    cluster.kubectl("create rolebinding reader --role=reader --serviceaccount=alse:alse");
    apply(&[
        secret("default", usual, Some(&locked.url()), first.0),
        secret("default", "token", Some(&format!("{}/", gateway.url())), TOKEN),
        secret("default", "database", None, "database-password"),
        secret("default", "ungranted", Some(&to_stranger), "ungranted-token"),
        secret("alse", usual, Some(&to_stranger), "another-namespaces-token"),
        resource("default", "password", with_password),
        resource("default", "token", with_token(&gateway.url(), "token")),
        resource("default", "other-host", with_token(&to_stranger, "token")),
        resource("default", "other-path", with_token(&format!("{}/other", gateway.url()), "token")),
        resource("default", "unmarked", with_token(&to_stranger, "database")),
        resource("default", "ungranted", with_token(&to_stranger, "ungranted")),
        resource("kube-public", "other-namespace", with_token(&to_stranger, usual)),
        resource("default", "host-header", json!({ "url": to_stranger, "headers": { "Host": "other" } })),
    ]);
    for (prometheus, said) in [
        (json!({ "bearer_token_file": "alse.json" }), "unknown field"),
        (
            json!({ "bearer_token_secret": { "namespace": "alse", "name": usual, "key": "value" } }),
            "unknown field",
        ),
        (json!({ "bearer_token_secret": key("../../alse/secrets/alse-prometheus") }), "should match"),
        (json!({ "headers": { "Authorization": "Bearer inline" } }), "belongs in a Secret"),
    ] {
        let mut wrong = resource("default", "wrong", prometheus);
        wrong["spec"]["prometheus"]["url"] = json!(to_stranger);
        assert_fails_naming(&cluster.apply(&wrong), &[said]);
    }

    let site = Site::new(ALSE);
    site.write("own", OWN_TOKEN);
    site.write("scale.toml", "[security]\ntoken_file = 'own'\ntoken_hosts = ['localhost', '*.shop.svc']");
    let mut command = site.alse();
    command.env("KUBECONFIG", cluster.log_in("alse", "alse"));
    let alse =
        Process::start(command.args(["scale", "--kubernetes", "--admin", "0", "--config", "scale.toml"]))
            .await;
    until_measured(&alse, "default/password").await;
    until_measured(&alse, "default/token").await;
    let not_allowed = "no such Secret whose annotation alse.dev/prometheus-url";
    for name in
        ["default/other-host", "default/other-path", "default/unmarked", "kube-public/other-namespace"]
    {
        until_failing(&alse, name, not_allowed).await;
    }
    until_failing(&alse, "default/ungranted", "is forbidden").await;
    assert!(alse.problem("default/host-header", "InvalidSpec").await.contains("Host"));

    require(&locked, second);
    cluster.until_described("password", &["401 Unauthorized"]).await;
    apply(&[secret("default", usual, Some(&locked.url()), second.0)]);
    until_measured(&alse, "default/password").await;
    cluster.kubectl("annotate secret alse-prometheus alse.dev/prometheus-url-");
    // A refusal has the Secret read again at once.
    require(&locked, first);
    until_failing(&alse, "default/password", not_allowed).await;

    assert_eq!(stranger.asked("/api/v1/query").len() + stranger.asked("/api/v1/query_range").len(), 0);
    let secrets = ["p@ssword", TOKEN, "database-password", "-token"];
    assert_shows_none_of(&alse, &secrets).await;
    let shown = cluster.kubectl("get adaptivescalers,events --all-namespaces --output json");
    assert!(!secrets.iter().any(|secret| shown.contains(secret)), "{shown}");
    own_token(&cluster).await;
}

/// It goes only to gates and allocators, on hosts that the operator has listed.
async fn own_token(cluster: &Cluster) {
    for (name, host, is_listed) in [("listed", "localhost", true), ("unlisted", "127.0.0.1", false)] {
        let listen = async || TcpListener::bind("127.0.0.1:0").await.unwrap();
        let [gate, allocator, prometheus] = [listen().await, listen().await, listen().await];
        let url = |server: &TcpListener| format!("http://{host}:{}", server.local_addr().unwrap().port());
        let mut resource = resource("default", name, json!({ "url": url(&prometheus) }));
        resource["spec"]["gates"] = json!({ "urls": [url(&gate)] });
        resource["spec"]["allocator"] = json!({ "urls": [url(&allocator)], "region": "west" });
        cluster.kubectl(&format!("create deployment {name} --image=api"));
        assert!(cluster.apply(&resource).status.success());
        for (server, is_sent) in [(gate, is_listed), (allocator, is_listed), (prometheus, false)] {
            let (stream, _) = timeout(TIMEOUT, server.accept()).await.unwrap().unwrap();
            let head = Raw(stream).head().await;
            assert!(head.contains("HTTP/1.1") && head.contains(OWN_TOKEN) == is_sent, "{name}: {head}");
        }
    }
}
