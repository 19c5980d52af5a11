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
use tracing::warn;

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
    File { place: StateStore, _lock: File },
    Etcd { etcd: Etcd, keys: Keys, seen: Option<Seen> },
}

/// The last ledger that this allocator read or wrote in etcd.
pub(crate) struct Seen {
    ledger: Ledger,
    /// 0 once etcd has lost it.
    revision: i64,
    /// When that revision was first seen.
    since: Instant,
    is_own: bool,
}

pub(crate) enum Vacancy {
    /// With the ledger to take over.
    Open(Ledger),
    /// The ledger has been written since the last look.
    Taken,
    /// It has not, but it is too early to tell.
    Unknown,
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

    /// The lead is open unless another allocator has written the ledger within `silence`.
    pub async fn vacancy(&mut self, silence: Duration) -> anyhow::Result<Vacancy> {
        let (etcd, keys, seen) = match self {
            Self::File { place, .. } => return Ok(Vacancy::Open(place.load().await?.unwrap_or_default())),
            Self::Etcd { etcd, keys, seen } => (etcd, keys, seen),
        };
        let (seen, is_lost) = match (etcd.get(KEY).await?, seen) {
            (None, None) => return Ok(Vacancy::Open(Ledger::default())),
            // Its grants are still in force. The allocator that wrote it has the newest copy, and goes first.
            (None, Some(seen)) => {
                if seen.revision != 0 {
                    warn!("etcd has lost the ledger, so the last one that was seen stands in for it");
                    (seen.revision, seen.since) = (0, Instant::now());
                }
                (seen, true)
            }
            (Some(entry), Some(seen)) if entry.revision == seen.revision => (seen, false),
            (Some(entry), seen) => {
                let ledger = keys
                    .open(KEY, entry.value)
                    .and_then(|plain| Ledger::decode(&plain))
                    .context("cannot read the ledger in etcd, so nothing is granted")?;
                *seen = Some(Seen { ledger, revision: entry.revision, since: Instant::now(), is_own: false });
                return Ok(Vacancy::Taken);
            }
        };
        let is_open = (is_lost && seen.is_own) || seen.since.elapsed() >= silence;
        Ok(if is_open { Vacancy::Open(seen.ledger.clone()) } else { Vacancy::Unknown })
    }

    /// False if the ledger is no longer as this allocator last saw it.
    pub async fn record(&mut self, ledger: &Ledger) -> anyhow::Result<bool> {
        match self {
            Self::File { place, .. } => place.save(ledger).await.map(|()| true),
            Self::Etcd { etcd, keys, seen } => {
                let write = Write::Put(KEY.to_owned(), keys.seal(KEY, ledger.encode())?, 0);
                let expected = seen.as_ref().map_or(0, |seen| seen.revision);
                let Some(revision) = etcd.commit(&[(KEY, expected)], vec![write]).await? else {
                    return Ok(false);
                };
                *seen = Some(Seen { ledger: ledger.clone(), revision, since: Instant::now(), is_own: true });
                Ok(true)
            }
        }
    }
}
