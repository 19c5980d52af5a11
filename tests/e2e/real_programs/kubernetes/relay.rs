//! Stands between ALSE and the API server, to get a write in before ALSE's, or to hold back what watches say.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use alse_testkit::{Process, Server, Site};
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;
use kube::api::{Api, Patch};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::ALSE;
use crate::cluster::Cluster;

/// Enough that a request's first line comes in one read.
const BUFFER: usize = 16 << 10;

pub struct Relay {
    site: Site,
    shared: Arc<Shared>,
    /// `kubectl proxy`, which logs in as ALSE and takes TLS off.
    _proxy: Server,
}

struct Shared {
    proxy: SocketAddr,
    deployments: Api<Deployment>,
    patches: Mutex<Box<dyn Iterator<Item = Value> + Send>>,
    last_patch: Mutex<Option<Timestamp>>,
    is_silencing: AtomicBool,
}

impl Relay {
    pub async fn start(cluster: &Cluster) -> Self {
        let account = cluster.log_in("alse", "alse");
        let mut proxy =
            Server::new(&format!("kubectl proxy --port={{port}} --kubeconfig={}", account.display()));
        proxy.start().await;
        let shared = Arc::new(Shared {
            proxy: proxy.address,
            deployments: Api::default_namespaced(cluster.client.clone()),
            patches: Mutex::new(Box::new(std::iter::empty())),
            last_patch: Mutex::default(),
            is_silencing: AtomicBool::default(),
        });
        let (listener, site) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Site::new(ALSE));
        let kubeconfig = json!({
            "current-context": "relay",
            "clusters": [{ "name": "relay", "cluster": { "server": format!("http://{}", listener.local_addr().unwrap()) } }],
            "contexts": [{ "name": "relay", "context": { "cluster": "relay", "namespace": "alse" } }],
        });
        site.write("relay.json", kubeconfig.to_string());
        let relay = Self { site, shared: Arc::clone(&shared), _proxy: proxy };
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(Arc::clone(&shared).pass_on(client));
            }
        });
        relay
    }

    pub async fn alse(&self) -> Process {
        let arguments = ["scale", "--kubernetes", "--admin", "0"];
        Process::start(self.site.alse().env("KUBECONFIG", "relay.json").args(arguments)).await
    }

    /// The Deployment `api` gets one of these just before each write of its size.
    pub fn interfere(&self, patches: impl Iterator<Item = Value> + Send + 'static) {
        *self.shared.patches.lock() = Box::new(patches);
    }

    pub fn last_interference(&self) -> Timestamp {
        self.shared.last_patch.lock().unwrap()
    }

    /// Their connections stay open, as when a firewall has forgotten them.
    pub fn silence_watches(&self) {
        self.shared.is_silencing.store(true, Ordering::Relaxed);
    }
}

impl Shared {
    async fn pass_on(self: Arc<Self>, mut client: TcpStream) -> std::io::Result<()> {
        let mut server = TcpStream::connect(self.proxy).await?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        let (mut request, mut answer) = (Vec::with_capacity(BUFFER), Vec::with_capacity(BUFFER));
        let mut is_watch = false;
        loop {
            tokio::select! {
                length = client.read_buf(&mut request) => {
                    if length? == 0 {
                        return Ok(());
                    }
                    if let Some((line, _)) = String::from_utf8_lossy(&request).split_once(" HTTP/1.1\r\n") {
                        is_watch = line.contains("watch=true");
                        if line.starts_with("PUT ") && line.contains("/scale") {
                            self.patch().await;
                        }
                    }
                    server.write_all(&request).await?;
                }
                length = server.read_buf(&mut answer) => {
                    if length? == 0 {
                        return Ok(());
                    }
                    if !(is_watch && self.is_silencing.load(Ordering::Relaxed)) {
                        client.write_all(&answer).await?;
                    }
                }
            }
            request.clear();
            answer.clear();
        }
    }

    async fn patch(&self) {
        let Some(patch) = self.patches.lock().next() else { return };
        *self.last_patch.lock() = Some(Timestamp::now());
        self.deployments.patch("api", &Default::default(), &Patch::Merge(patch)).await.unwrap();
    }
}
