//! What `alse policy` and `alse override` ask for. The same calls go straight to etcd, or through a gate.

use std::time::Duration;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::canary::{Comparison, Heartbeat};
use crate::store::Push;
use crate::{Baseline, Bundle, DesiredState, Override, PolicyStore, Rollout, Rule};

const MAX_TEXT_BYTES: usize = 256;
const MAX_BUNDLE_BYTES: usize = 1 << 20;

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "call", rename_all = "snake_case", deny_unknown_fields)]
pub enum PolicyQuery {
    List,
    /// The live one by default.
    Show {
        number: Option<u32>,
    },
    Report,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "call", rename_all = "snake_case", deny_unknown_fields)]
pub enum PolicyChange {
    Push {
        text: String,
        #[serde(default)]
        message: String,
        canary: Option<f64>,
        #[serde(default)]
        shadow: bool,
        after: Option<u32>,
    },
    Promote,
    Rollback {
        to: Option<u32>,
    },
    Baseline {
        text: String,
    },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "call", rename_all = "snake_case", deny_unknown_fields)]
pub enum OverrideCall {
    Impose {
        rule: Rule,
        seconds: f64,
        #[serde(default)]
        reason: String,
    },
    Lift {
        id: String,
    },
    List,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Done(String),
    Bundle(Bundle),
    /// The bundles have no text.
    Listing {
        rollout: Rollout,
        bundles: Vec<Bundle>,
        gates: Vec<Heartbeat>,
    },
    Report(Comparison),
    Overrides(Vec<Override>),
}

/// Only a gate's own code knows what it can run.
pub struct Validators {
    pub bundle: fn(&str) -> anyhow::Result<()>,
    pub baseline: fn(&str) -> anyhow::Result<()>,
}

impl PolicyQuery {
    pub const PATH: &str = "/v1/history";

    pub async fn answer(self, store: &PolicyStore) -> anyhow::Result<Answer> {
        let (rollout, _) = store.rollout().await?;
        Ok(match self {
            Self::List => {
                let bundles = store
                    .bundles()
                    .await?
                    .into_iter()
                    .map(|bundle| Bundle { text: String::new(), ..bundle })
                    .collect();
                Answer::Listing { rollout, bundles, gates: store.gates().await? }
            }
            Self::Show { number } => {
                let number =
                    number.or((rollout.live > 0).then_some(rollout.live)).context("no bundle is live")?;
                Answer::Bundle(store.bundle(number).await?)
            }
            Self::Report => match rollout.canary {
                Some(canary) => Answer::Report(Comparison::of(canary, &store.gates().await?)),
                None if rollout.note.is_empty() => Answer::Done("there is no canary".into()),
                None => Answer::Done(format!("there is no canary, and by the last change {}", rollout.note)),
            },
        })
    }
}

impl PolicyChange {
    pub const PATH: &str = "/v1/policy";

    pub async fn make(
        self,
        store: &PolicyStore,
        author: String,
        validators: Validators,
    ) -> anyhow::Result<String> {
        let rollout = match self {
            Self::Push { text, message, canary, shadow, after } => {
                ensure!(text.len() <= MAX_BUNDLE_BYTES, "the bundle is over 1 MiB");
                ensure!(message.len() <= MAX_TEXT_BYTES, "the message is over {MAX_TEXT_BYTES} bytes");
                (validators.bundle)(&text)?;
                let bundle = Bundle { number: 0, time: Timestamp::now(), author, message, text };
                let canary = canary.or(shadow.then_some(1.0)).map(|share| (share, shadow));
                store.push(Push { bundle, canary, after }).await?
            }
            Self::Promote => store.promote(author).await?,
            Self::Rollback { to } => store.roll_back(to, author).await?,
            Self::Baseline { text } => {
                (validators.baseline)(&text)?;
                return store
                    .set_baseline(&Baseline { text })
                    .await
                    .map(|()| "the baseline is stored".to_owned());
            }
        };
        Ok(rollout.note)
    }
}

impl OverrideCall {
    pub const PATH: &str = "/v1/overrides";

    pub async fn answer(self, store: &PolicyStore, author: String) -> anyhow::Result<Answer> {
        Ok(match self {
            Self::Impose { rule, seconds, reason } => {
                let wanted = Override::new(rule, seconds, author, reason)?;
                store.impose(&wanted).await?;
                Answer::Done(wanted.to_string())
            }
            Self::Lift { id } => {
                ensure!(store.lift(&id).await?, "there is no override {id:?}");
                Answer::Done(format!("{id} is lifted"))
            }
            Self::List => Answer::Overrides(store.desired_state(&DesiredState::default()).await?.0.overrides),
        })
    }
}

impl Override {
    pub fn new(rule: Rule, seconds: f64, author: String, reason: String) -> anyhow::Result<Self> {
        ensure!((1.0..=86_400.0).contains(&seconds), "an override lasts from 1 s to 24 h");
        ensure!(!matches!(rule, Rule::Limit(0 | 1_000_001..)), "the limit must be from 1 to 1000000");
        ensure!(
            rule.tenant().is_none_or(|tenant| (1..=MAX_TEXT_BYTES).contains(&tenant.len())),
            "a tenant's id is 1 to {MAX_TEXT_BYTES} bytes"
        );
        ensure!(reason.len() <= MAX_TEXT_BYTES, "the reason is over {MAX_TEXT_BYTES} bytes");
        Ok(Self { rule, until: Timestamp::now() + Duration::from_secs_f64(seconds), author, reason })
    }
}
