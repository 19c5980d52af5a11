//! Reads the Secret that an AdaptiveScaler names for Prometheus.
//!
//! Whoever may create the resource chooses the URL, and may have no right to read Secrets. So a Secret must be in the
//! resource's own namespace, and must itself name the URL that it may be sent to.

use alse_autoscaler::spec::Url;
use alse_net::promql::{ReadError, SecretKey, Secrets};
use anyhow::anyhow;
use futures_util::future::BoxFuture;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, ResourceExt};

use crate::in_time;

const ANNOTATION: &str = "alse.dev/prometheus-url";
const MAX_NAME_BYTES: usize = 253;

pub(crate) struct NamespaceSecrets(Api<Secret>);

impl NamespaceSecrets {
    pub fn new(client: Client, namespace: &str) -> Self {
        Self(Api::namespaced(client, namespace))
    }

    async fn get(&self, name: &str) -> Result<Option<Secret>, ReadError> {
        // The name becomes part of a path, where a slash could lead to another namespace.
        let is_plain = name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte));
        if !is_plain || name.len() > MAX_NAME_BYTES {
            return Err(ReadError::Denied(anyhow!("expected the name of a Secret in this namespace")));
        }
        let getting = async {
            match self.0.get_opt(name).await {
                Err(kube::Error::Api(status)) if status.code == 403 => Ok(Err(status.message)),
                other => other.map(Ok),
            }
        };
        in_time(getting).await.map_err(ReadError::Unavailable)?.map_err(|why| ReadError::Denied(anyhow!(why)))
    }
}

impl Secrets for NamespaceSecrets {
    fn read<'a>(&'a self, wanted: &'a SecretKey, url: &'a Url) -> BoxFuture<'a, Result<Vec<u8>, ReadError>> {
        Box::pin(async move {
            // One message for both, so that a resource cannot find out which Secrets there are.
            let Some(secret) = self.get(&wanted.name).await?.filter(|secret| allows(secret, url)) else {
                return Err(ReadError::Denied(anyhow!(
                    "this namespace has no such Secret whose annotation {ANNOTATION} is this prometheus.url"
                )));
            };
            let value = secret.data.and_then(|mut data| data.remove(&wanted.key));
            value.map(|value| value.0).ok_or_else(|| ReadError::Denied(anyhow!("it has no such key")))
        })
    }
}

/// The whole URL must be the same, since a gateway may send each path to a different server.
fn allows(secret: &Secret, url: &Url) -> bool {
    let bare = |url: &Url| url.0.as_str().trim_end_matches('/').to_owned();
    let allowed = secret.annotations().get(ANNOTATION).and_then(|text| text.parse().ok());
    allowed.is_some_and(|allowed| bare(&allowed) == bare(url))
}
