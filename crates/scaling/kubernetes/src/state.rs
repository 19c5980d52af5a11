//! Keeps a service's state in a ConfigMap of the scaler's own namespace, so that it needs no volume.

use async_trait::async_trait;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Api, ObjectMeta, Patch, PatchParams};

use crate::election::Leadership;
use crate::{MANAGER, in_time};
use alse_autoscaler::store::Store;

const KEY: &str = "state.json.gz";

pub(crate) struct StateMap {
    pub maps: Api<ConfigMap>,
    pub name: String,
    pub leadership: Leadership,
}

#[async_trait]
impl Store for StateMap {
    fn place(&self) -> String {
        format!("the ConfigMap {}", self.name)
    }

    async fn read(&self) -> anyhow::Result<Option<Vec<u8>>> {
        let map = in_time(self.maps.get_opt(&self.name)).await?;
        Ok(map.map(|map| map.binary_data.and_then(|mut data| data.remove(KEY)).unwrap_or_default().0))
    }

    async fn write(&self, bytes: Vec<u8>) -> anyhow::Result<()> {
        let labels = Some([("app.kubernetes.io/managed-by".to_owned(), MANAGER.to_owned())].into());
        let map = ConfigMap {
            metadata: ObjectMeta { name: Some(self.name.clone()), labels, ..ObjectMeta::default() },
            binary_data: Some([(KEY.to_owned(), ByteString(bytes))].into()),
            ..ConfigMap::default()
        };
        in_time(self.maps.patch(&self.name, &PatchParams::apply(MANAGER).force(), &Patch::Apply(map)))
            .await
            .map(drop)
    }

    fn may_write(&self) -> bool {
        self.leadership.is_held()
    }
}
