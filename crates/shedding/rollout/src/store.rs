//! The records of one group of gates in etcd. Every change of the rollout is conditional on the one that it was based on.

use std::time::Duration;

use alse_store::Format;
use alse_store::etcd::{Cluster, Entry, Etcd, Write};
use anyhow::{Context, ensure};
use jiff::Timestamp;

use crate::canary::{self, Heartbeat};
use crate::{Baseline, Bundle, Canary, DesiredState, Override, Rollout};

/// Gates watch this folder.
const CONTROL: &str = "control";
const ROLLOUT: &str = "control/rollout";
const BASELINE: &str = "control/baseline";
const OVERRIDES: &str = "control/overrides/";
const BUNDLES: &str = "bundles";
const GATES: &str = "gates";
const LISTED: usize = 50;
const REMEMBERED: usize = 100;

pub struct PolicyStore(Etcd);

/// A bundle before it has a number.
pub(crate) struct Push {
    pub bundle: Bundle,
    /// The share of gates, and whether it is a shadow.
    pub canary: Option<(f64, bool)>,
    /// The number of the newest bundle that its author knew of.
    pub after: Option<u32>,
}

impl PolicyStore {
    pub fn new(cluster: &Cluster) -> anyhow::Result<Self> {
        Etcd::new(cluster).map(Self)
    }

    /// With the revision that they are as of. Bundles that `known` has are not read again.
    pub async fn desired_state(&self, known: &DesiredState) -> anyhow::Result<(DesiredState, i64)> {
        let ((entries, revision), mut desired) = (self.0.list(CONTROL, 0).await?, DesiredState::default());
        for entry in entries {
            match entry.key.as_str() {
                ROLLOUT => desired.rollout = entry.decode()?,
                BASELINE => desired.baseline = Some(entry.decode()?),
                key if key.starts_with(OVERRIDES) => desired.overrides.push(entry.decode()?),
                _ => {}
            }
        }
        ensure!(
            known.rollout.live == 0 || desired.rollout != Rollout::default(),
            "etcd has lost the group's policy: push it again"
        );
        let Rollout { live, canary, .. } = desired.rollout;
        for number in
            [live].into_iter().chain(canary.map(|canary| canary.number)).filter(|&number| number > 0)
        {
            desired.bundles.push(match known.bundle(number).filter(|_| known.rollout == desired.rollout) {
                Some(bundle) => bundle.clone(),
                None => self.bundle(number).await?,
            });
        }
        Ok((desired, revision))
    }

    pub async fn until_changed(&self, revision: i64) -> anyhow::Result<()> {
        self.0.until_changed(CONTROL, revision).await
    }

    pub async fn lease(&self, time: Duration) -> anyhow::Result<i64> {
        self.0.lease(time).await
    }

    pub async fn announce(&self, heartbeat: &Heartbeat, lease: i64) -> anyhow::Result<()> {
        self.put(format!("{GATES}/{}", heartbeat.name), heartbeat, lease).await
    }

    pub async fn gates(&self) -> anyhow::Result<Vec<Heartbeat>> {
        self.0.list(GATES, 0).await?.0.iter().rev().map(Entry::decode).collect()
    }

    pub(crate) async fn bundle(&self, number: u32) -> anyhow::Result<Bundle> {
        self.0
            .get(&bundle_key(number))
            .await?
            .with_context(|| format!("there is no bundle {number}"))?
            .decode()
    }

    /// The newest first.
    pub(crate) async fn bundles(&self) -> anyhow::Result<Vec<Bundle>> {
        self.0.list(BUNDLES, LISTED).await?.0.iter().map(Entry::decode).collect()
    }

    pub(crate) async fn rollout(&self) -> anyhow::Result<(Rollout, i64)> {
        let Some(entry) = self.0.get(ROLLOUT).await? else { return Ok(Default::default()) };
        Ok((entry.decode()?, entry.revision))
    }

    pub(crate) async fn push(&self, Push { mut bundle, canary, after }: Push) -> anyhow::Result<Rollout> {
        let (mut rollout, revision) = self.rollout().await?;
        let newest = self
            .0
            .list(BUNDLES, 1)
            .await?
            .0
            .first()
            .map(Entry::decode::<Bundle>)
            .transpose()?
            .map_or(0, |newest| newest.number);
        ensure!(
            after.is_none_or(|after| after == newest),
            "the newest bundle is {newest}: look at it, and push again"
        );
        ensure!(rollout.canary.is_none(), "a canary is running: promote it or roll it back first");
        bundle.number = newest + 1;
        rollout.note = match canary {
            Some((share, is_shadow)) => {
                let gates = self.gates().await?;
                let (cut, count) = canary::cut(
                    gates.iter().map(|gate| gate.name.as_str()),
                    bundle.number,
                    share,
                    is_shadow,
                )?;
                rollout.canary = Some(Canary { number: bundle.number, cut, is_shadow });
                format!(
                    "bundle {} is a {} on {count} of {} gates",
                    bundle.number,
                    if is_shadow { "shadow" } else { "canary" },
                    gates.len()
                )
            }
            None => rollout.go_live(bundle.number),
        };
        let write = Write::Put(bundle_key(bundle.number), bundle.encode(), 0);
        self.change(Rollout { author: bundle.author, ..rollout }, revision, Some(write)).await
    }

    pub(crate) async fn promote(&self, author: String) -> anyhow::Result<Rollout> {
        let (mut rollout, revision) = self.rollout().await?;
        let canary = rollout.canary.context("there is no canary")?;
        rollout.note = rollout.go_live(canary.number);
        self.change(Rollout { author, ..rollout }, revision, None).await
    }

    /// With no number: ends the canary, or else goes back to the bundle that was live before.
    pub(crate) async fn roll_back(&self, to: Option<u32>, author: String) -> anyhow::Result<Rollout> {
        let (mut rollout, revision) = self.rollout().await?;
        rollout.note = match (to, rollout.canary.take()) {
            (Some(0), _) => rollout.go_live(0),
            (Some(number), _) => rollout.go_live(self.bundle(number).await?.number),
            (None, Some(canary)) => format!("the canary {} is rolled back", canary.number),
            (None, None) => {
                rollout.live = rollout.earlier.pop().context("nothing was live before")?;
                rollout.what_is_live()
            }
        };
        self.change(Rollout { author, ..rollout }, revision, None).await
    }

    /// Unless it is over already.
    pub async fn abort(&self, canary: Canary, author: String, why: &str) -> anyhow::Result<()> {
        let (rollout, revision) = self.rollout().await?;
        if rollout.canary == Some(canary) {
            let note = format!("the canary {} is rolled back: {why}", canary.number);
            self.change(Rollout { canary: None, author, note, ..rollout }, revision, None).await?;
        }
        Ok(())
    }

    pub(crate) async fn set_baseline(&self, baseline: &Baseline) -> anyhow::Result<()> {
        self.put(BASELINE.to_owned(), baseline, 0).await
    }

    pub(crate) async fn impose(&self, wanted: &Override) -> anyhow::Result<()> {
        let lease = self
            .0
            .lease(wanted.until.duration_since(Timestamp::now()).try_into().unwrap_or_default())
            .await?;
        self.put([OVERRIDES, &wanted.rule.id()].concat(), wanted, lease).await
    }

    /// False if there is none.
    pub(crate) async fn lift(&self, id: &str) -> anyhow::Result<bool> {
        let key = [OVERRIDES, id].concat();
        let exists = self.0.get(&key).await?.is_some();
        self.0.commit(&[], vec![Write::Delete(key)]).await.map(|_| exists)
    }

    async fn put(&self, key: String, record: &impl Format, lease: i64) -> anyhow::Result<()> {
        self.0.commit(&[], vec![Write::Put(key, record.encode(), lease)]).await.map(drop)
    }

    async fn change(&self, rollout: Rollout, revision: i64, also: Option<Write>) -> anyhow::Result<Rollout> {
        let writes = also.into_iter().chain([Write::Put(ROLLOUT.to_owned(), rollout.encode(), 0)]).collect();
        let made = self.0.commit(&[(ROLLOUT, revision)], writes).await?;
        made.map(|_| rollout)
            .context("somebody else changed the policy just now, so nothing was stored: look, and try again")
    }
}

impl Rollout {
    fn go_live(&mut self, number: u32) -> String {
        self.earlier.push(std::mem::replace(&mut self.live, number));
        self.earlier.drain(..self.earlier.len().saturating_sub(REMEMBERED));
        self.canary = None;
        self.what_is_live()
    }

    fn what_is_live(&self) -> String {
        match self.live {
            0 => "each gate's own file is live".to_owned(),
            number => format!("bundle {number} is live"),
        }
    }
}

fn bundle_key(number: u32) -> String {
    format!("{BUNDLES}/{number:010}")
}
