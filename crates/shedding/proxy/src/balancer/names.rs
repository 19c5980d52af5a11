//! Keeps the replicas in step with what the upstreams' names resolve to.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use alse_config::Origin;
use tokio::net::lookup_host;
use tracing::warn;

use super::Balancer;

const RESOLVE_EVERY: Duration = Duration::from_secs(5);

impl Balancer {
    /// Returns after the first look, and goes on in the background.
    pub(crate) async fn follow_names(self: &Arc<Self>) {
        self.resolve(true).await;
        let balancer = Arc::clone(self);
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(RESOLVE_EVERY).await;
                balancer.resolve(false).await;
            }
        });
    }

    async fn resolve(self: &Arc<Self>, is_first: bool) {
        for name in &self.settings.upstreams {
            match lookup_host(format!("{}:{}", name.authority.host(), name.port())).await {
                Ok(addresses) => self.set_addresses(name, &addresses.collect::<Vec<_>>(), is_first),
                Err(error) => {
                    warn!(upstream = %name, %error, "cannot resolve it, so its last addresses stay")
                }
            }
        }
    }

    /// Replicas that were there before the proxy are taken to be healthy and warm. Those that leave finish
    /// their requests.
    fn set_addresses(self: &Arc<Self>, name: &Origin, addresses: &[SocketAddr], are_warm: bool) {
        addresses.iter().for_each(|&address| self.insert(name.clone(), address, are_warm));
        self.remove(|replica| {
            replica.upstream.dialer.origin == *name && !addresses.contains(&replica.upstream.dialer.address)
        });
    }
}

#[cfg(test)]
mod tests {
    use prometheus::Registry;

    use super::*;
    use crate::Settings;

    #[tokio::test]
    async fn a_changed_answer_replaces_only_its_own_names_replicas_and_newcomers_wait_their_turn() {
        let [one, other] = ["one", "other"].map(|name| Origin::plain(name.parse().unwrap()));
        let balancer =
            Balancer::new(Settings::new(vec![one.clone(), other.clone()]), &Registry::new()).unwrap();
        let at = |port| SocketAddr::from(([127, 0, 0, 1], port));
        balancer.set_addresses(&one, &[at(1), at(2)], true);
        balancer.set_addresses(&other, &[at(3)], true);
        balancer.set_addresses(&one, &[at(2), at(4)], false);
        let replicas: Vec<_> =
            balancer.replicas().iter().map(|replica| (replica.address.port(), replica.in_service)).collect();
        assert_eq!(replicas, [(2, true), (3, true), (4, false)]);
    }
}
