//! What regions may hold, written down before it is granted. Any change to [`Ledger`] is a change of format.
//!
//! In etcd it is also the election: a write succeeds only on top of the last one that its writer saw, and whoever has
//! seen none for two periods may try. An allocator that has lost can grant only what its own last write covers.

use std::collections::BTreeMap;
use std::fs::File;
use std::time::{Duration, Instant};

use alse_net::security::Keys;
use alse_store::etcd::{Etcd, Write};
use alse_store::{Format, Location, StateStore};
use anyhow::Context;
use serde::{Deserialize, Serialize};

use crate::config::Options;

const KEY: &str = "allocator";
const DEFAULT_FILE: &str = "alse-allocator.json";

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Ledger {
    pub held: BTreeMap<String, u32>,
    /// How long the grants that it covers may last, from when it was written.
    pub ttl_ms: u64,
}

impl Format for Ledger {
    const VERSION: u64 = 1;
}

pub(crate) enum LedgerStore {
    File {
        place: StateStore,
        _lock: File,
    },
    /// With the revision that it last saw, and since when.
    Etcd {
        etcd: Etcd,
        keys: Keys,
        seen: Option<(i64, Instant)>,
    },
}

impl LedgerStore {
    pub fn open(options: &Options, keys: Keys) -> anyhow::Result<Self> {
        if let Some(cluster) = &options.etcd {
            return Ok(Self::Etcd { etcd: Etcd::new(cluster)?, keys, seen: None });
        }
        let path = options.state.clone().unwrap_or_else(|| DEFAULT_FILE.into());
        let lock = File::create(path.with_extension("lock"))
            .with_context(|| format!("cannot keep state in {}", path.display()))?;
        lock.try_lock().with_context(|| format!("another ALSE is using {}", path.display()))?;
        Ok(Self::File { place: StateStore::new(Location::file(path), KEY.to_owned(), keys), _lock: lock })
    }

    pub fn name(&self) -> &'static str {
        if matches!(self, Self::File { .. }) { "state_file" } else { "etcd" }
    }

    /// The ledger to take over, unless another allocator has written it within `silence`.
    pub async fn vacancy(&mut self, silence: Duration) -> anyhow::Result<Option<Ledger>> {
        let (etcd, keys, seen) = match self {
            Self::File { place, .. } => return Ok(Some(place.load().await?.unwrap_or_default())),
            Self::Etcd { etcd, keys, seen } => (etcd, keys, seen),
        };
        let Some(entry) = etcd.get(KEY).await? else {
            *seen = Some((0, Instant::now()));
            return Ok(Some(Ledger::default()));
        };
        let (_, since) = *seen.insert(
            seen.filter(|&(revision, _)| revision == entry.revision)
                .unwrap_or((entry.revision, Instant::now())),
        );
        let ledger = keys
            .open(KEY, entry.value)
            .and_then(|plain| Ledger::decode(&plain))
            .context("cannot read the ledger in etcd, so nothing is granted")?;
        Ok((since.elapsed() >= silence).then_some(ledger))
    }

    /// False if another allocator has written since.
    pub async fn record(&mut self, ledger: &Ledger) -> anyhow::Result<bool> {
        match self {
            Self::File { place, .. } => place.save(ledger).await.map(|()| true),
            Self::Etcd { etcd, keys, seen } => {
                let write = Write::Put(KEY.to_owned(), keys.seal(KEY, ledger.encode())?, 0);
                let revision =
                    etcd.commit(&[(KEY, seen.map_or(0, |(revision, _)| revision))], vec![write]).await?;
                *seen = revision.map(|revision| (revision, Instant::now()));
                Ok(revision.is_some())
            }
        }
    }
}
