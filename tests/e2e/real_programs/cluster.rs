//! A Kubernetes control plane with RBAC on, ALSE's shipped manifests, and a stand-in for the kubelet.

use std::path::PathBuf;
use std::process::{Command, Output};
use std::time::Duration;

use alse_testkit::{Process, Server, Site, eventually};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, Patch};
use kube::config::Kubeconfig;
use kube::{Client, ResourceExt};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::{ALSE, in_repository, stdout_of};

const ADMIN_TOKEN: &str = "admin-token";

pub struct Cluster {
    pub api_server: Server,
    pub client: Client,
    site: Site,
    _others: (Server, Server, JoinSet<()>),
}

fn kubeconfig(api_server: &Server, token: &str, namespace: &str) -> Value {
    let authority = api_server.folder().join("apiserver.crt");
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "clusters": [{ "name": "test", "cluster": { "server": format!("https://{}", api_server.address), "certificate-authority": authority } }],
        "users": [{ "name": "test", "user": { "token": token } }],
        "contexts": [{ "name": "test", "context": { "cluster": "test", "user": "test", "namespace": namespace } }],
    })
}

impl Cluster {
    pub async fn start() -> Self {
        let cluster = Self::empty().await;
        cluster.install_rules();
        cluster.install_definition().await;
        cluster
    }

    pub fn install_rules(&self) {
        stdout_of(self.command("apply -f").arg(in_repository("deploy/kubernetes/rbac.yaml")));
        self.log_in("alse", "alse");
    }

    pub async fn install_definition(&self) {
        stdout_of(self.command("apply -f").arg(in_repository("deploy/kubernetes/crd.yaml")));
        let is_served = async || self.command("get adaptivescalers").output().unwrap().status.success();
        eventually("the resource is served", is_served).await;
    }

    /// With nothing of ALSE's in it.
    pub async fn empty() -> Self {
        let (etcd, site) = (Server::etcd().await, Site::new(ALSE));
        let mut api_server = Server::new(&format!(
            "kube-apiserver --etcd-servers={} --bind-address=127.0.0.1 --advertise-address=127.0.0.1
             --secure-port={{port}} --endpoint-reconciler-type=none --cert-dir=. --token-auth-file=tokens
             --authorization-mode=RBAC --service-cluster-ip-range=10.0.0.0/24 --service-account-issuer=https://127.0.0.1
             --service-account-key-file=apiserver.key --service-account-signing-key-file=apiserver.key
             --feature-gates=HPAConfigurableTolerance=true",
            etcd.url()
        ));
        api_server.write("tokens", &format!("{ADMIN_TOKEN},admin,1,system:masters\n"));
        api_server.start().await;
        let admin = kubeconfig(&api_server, ADMIN_TOKEN, "default");
        site.write("admin.json", admin.to_string());
        let mut manager = Server::new(
            "kube-controller-manager --kubeconfig=admin.json --secure-port=0 --leader-elect=false
             --controllers=deployment,replicaset,resourcequota,serviceaccount",
        );
        manager.write("admin.json", &admin.to_string());
        let is_ready = async || kubectl(&site, "get --raw /readyz").output().unwrap().status.success();
        eventually("the API server is ready", is_ready).await;
        manager.spawn();

        let client = Client::try_from(serde_json::from_value::<Kubeconfig>(admin).unwrap()).unwrap();
        let mut kubelet = JoinSet::new();
        kubelet.spawn(make_pods_ready(client.clone()));
        Self { api_server, client, site, _others: (etcd, manager, kubelet) }
    }

    /// Writes a kubeconfig for a service account, and returns its path.
    pub fn log_in(&self, account: &str, namespace: &str) -> PathBuf {
        let token = self.kubectl(&format!("create token {account} --namespace {namespace}"));
        let name = format!("{account}.json");
        self.site.write(&name, kubeconfig(&self.api_server, token.trim(), namespace).to_string());
        self.site.path(&name)
    }

    pub fn admin_kubeconfig(&self) -> PathBuf {
        self.site.path("admin.json")
    }

    /// It runs as its own service account.
    pub async fn alse(&self) -> Process {
        self.alse_with(&[]).await
    }

    pub async fn alse_with(&self, flags: &[&str]) -> Process {
        let mut command = self.site.alse();
        command.env("KUBECONFIG", "alse.json").args(["scale", "--kubernetes", "--admin", "0"]);
        Process::start(command.args(flags)).await
    }

    pub fn command(&self, line: &str) -> Command {
        kubectl(&self.site, line)
    }

    #[track_caller]
    pub fn kubectl(&self, line: &str) -> String {
        String::from_utf8(stdout_of(&mut self.command(line))).unwrap()
    }

    pub fn apply(&self, object: &Value) -> Output {
        self.site.write("object.json", object.to_string());
        self.command("apply -f object.json").output().unwrap()
    }

    /// Applies an object that must be accepted.
    #[track_caller]
    pub fn put(&self, object: &Value) {
        self.kubectl_with("apply", object);
    }

    #[track_caller]
    pub fn kubectl_with(&self, line: &str, object: &Value) -> String {
        self.site.write("object.json", object.to_string());
        self.kubectl(&format!("{line} -f object.json"))
    }

    /// How many replicas a Deployment is set to, and how many times that has been changed.
    pub async fn deployment(&self, name: &str) -> (i32, i64) {
        let deployment = Api::<Deployment>::default_namespaced(self.client.clone()).get(name).await.unwrap();
        (deployment.spec.unwrap().replicas.unwrap(), deployment.metadata.generation.unwrap() - 1)
    }

    /// The planner may add a spare replica.
    pub async fn until_replicas(&self, name: &str, replicas: i32) {
        let what = format!("{name} is set to {replicas} or more");
        eventually(&what, async || self.deployment(name).await.0 >= replicas).await;
    }

    /// Waits until `kubectl describe` has each of `words`.
    pub async fn until_described(&self, name: &str, words: &[&str]) {
        eventually(&format!("{name} is described with {words:?}"), async || {
            let description = self.kubectl(&format!("describe adaptivescaler {name}"));
            let description = description.split_whitespace().collect::<Vec<_>>().join(" ");
            words.iter().all(|word| description.contains(word))
        })
        .await;
    }
}

fn kubectl(site: &Site, line: &str) -> Command {
    let mut command = Command::new("kubectl");
    command
        .current_dir(site.path(""))
        .args(["--kubeconfig=admin.json", "--cache-dir=cache"])
        .args(line.split(' '));
    command
}

async fn make_pods_ready(client: Client) {
    let ready =
        json!({ "status": { "phase": "Running", "conditions": [{ "type": "Ready", "status": "True" }] } });
    let pending = kube::api::ListParams::default().fields("status.phase=Pending");
    loop {
        // Errors are expected: a test may have killed the API server.
        for pod in Api::<Pod>::all(client.clone()).list(&pending).await.into_iter().flatten() {
            let pods = Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap());
            let _ = pods.patch_status(&pod.name_any(), &Default::default(), &Patch::Merge(&ready)).await;
        }
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
}
