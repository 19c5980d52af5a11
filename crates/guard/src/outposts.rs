//! What a gate may lean on outside itself: etcd, a store for its state, and an allocator. It runs without each.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use alse_ops::grants::AllocatorOptions;
use alse_ops::health::Dependency;
use alse_store::{Location, Place};
use parking_lot::Mutex;
use prometheus::Registry;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::allotment;
use crate::config::GateOptions;
use crate::member::Member;
use crate::resume::{Keeper, USUAL_MAX_AGE};
use crate::steward::Steward;

const EXPIRE_EVERY: Duration = Duration::from_millis(250);

pub(crate) struct Outposts {
    pub member: Option<Arc<Member>>,
    steward: Arc<Steward>,
    cache: PathBuf,
    state: Option<(Mutex<Option<Keeper>>, Arc<Dependency>)>,
    allocator: Option<(AllocatorOptions, Arc<Dependency>)>,
}

impl Outposts {
    pub fn new(steward: Arc<Steward>, options: &GateOptions, registry: &Registry) -> anyhow::Result<Self> {
        let dependency = |name| Dependency::new(name, registry);
        let member = |cluster| {
            anyhow::Ok(
                Member {
                    registry: alse_fleet::Registry::new(cluster)?,
                    etcd: dependency("etcd")?,
                    cache: dependency("policy_cache")?,
                    steward: Arc::clone(&steward),
                }
                .into(),
            )
        };
        let state = |location: Location| {
            // A file is already one gate's own, whatever that is called after a restart.
            let (kind, name) = if location.is_redis() {
                ("redis", format!("gate:{}", steward.name))
            } else {
                ("state_file", "gate".to_owned())
            };
            let place = Place::new(location, name, steward.parts.security.keys.clone());
            let max_age = options.state_max_age.map_or(USUAL_MAX_AGE, |given| given.0);
            anyhow::Ok((
                Some(Keeper { gate: steward.parts.gate.clone(), place, max_age }).into(),
                dependency(kind)?.into(),
            ))
        };
        let fleet = options.etcd.as_ref().map_or("", |cluster| &cluster.0.1);
        Ok(Self {
            member: options.etcd.as_ref().map(member).transpose()?,
            cache: options.policy_cache.clone().unwrap_or_else(|| format!("alse-policy-{fleet}.json").into()),
            state: options.state.clone().map(state).transpose()?,
            allocator: options
                .allocator
                .clone()
                .map(|options| dependency("allocator").map(|up| (options, up.into())))
                .transpose()?,
            steward,
        })
    }

    /// Returns once the gate has what it stored. The tasks run until they are dropped.
    pub async fn start(&self) -> JoinSet<()> {
        let (mut tasks, steward) = (JoinSet::new(), Arc::clone(&self.steward));
        if let Some(member) = &self.member {
            let mut cache = Place::new(
                Location::file(self.cache.clone()),
                "policy".to_owned(),
                steward.parts.security.keys.clone(),
            );
            let (known, follower, reporter) =
                (member.recall(&mut cache).await, Arc::clone(member), Arc::clone(member));
            tasks.spawn(async move { follower.follow(known, cache).await });
            tasks.spawn(async move { reporter.report().await });
        }
        if let Some((mut keeper, store)) =
            self.state.as_ref().and_then(|(keeper, store)| Some((keeper.lock().take()?, Arc::clone(store))))
        {
            keeper.recall(&store).await;
            tasks.spawn(async move { keeper.keep(&store).await });
        }
        if let Some((options, allocator)) = self.allocator.clone() {
            let (gate, name) = (steward.parts.gate.clone(), steward.name.clone());
            tasks.spawn(async move { allotment::follow(gate, name, options, &allocator).await });
        }
        tasks.spawn(async move {
            loop {
                tokio::time::sleep(EXPIRE_EVERY).await;
                steward.change_overrides(|_| ());
            }
        });
        tasks
    }

    /// What is wrong with each, or null.
    pub fn status(&self) -> Value {
        json!({
            "etcd": self.member.as_ref().and_then(|member| member.etcd.error()),
            "policy_cache": self.member.as_ref().and_then(|member| member.cache.error()),
            "state": self.state.as_ref().and_then(|(_, store)| store.error()),
            "allocator": self.allocator.as_ref().and_then(|(_, allocator)| allocator.error()),
        })
    }
}
