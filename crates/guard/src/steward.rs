//! Puts a gate's policy together: its own file, a bundle in place of that, and overrides on top.

use std::sync::Arc;

use alse_fleet::canary::draw;
use alse_fleet::{Canary, Orders, Override};
use alse_gateway::Xds;
use alse_layer::{Gate, Policy};
use alse_ops::security::Security;
use alse_shed::Target;
use alse_sidecar::auditor::Auditor;
use alse_signals::Signals;
use anyhow::{Context, ensure};
use parking_lot::Mutex;
use prometheus::{IntGauge, Registry, register_int_gauge_with_registry};
use serde_json::{Value, json};
use tracing::error;

use crate::baseline;
use crate::config::{GateConfig, bundle};
use crate::overrides::{Overrides, impose};

pub(crate) const MOST_OVERRIDES: usize = 1_000;

/// All that a change of policy reaches.
pub(crate) struct Parts {
    pub gate: Gate,
    pub auditor: Arc<Auditor>,
    pub signals: Signals,
    pub xds: Option<Arc<Xds>>,
    pub security: Arc<Security>,
}

pub(crate) struct Steward {
    pub name: String,
    pub parts: Parts,
    layers: Mutex<Layers>,
    /// The bundle in force, whether one is rejected, and the overrides in force.
    gauges: [IntGauge; 3],
}

struct Layers {
    local: GateConfig,
    orders: Orders,
    /// The number and the text of the bundle in force.
    bundle: Option<(u32, String)>,
    rejected: Option<String>,
    shadow: Option<u32>,
    yardstick: Option<Target>,
    /// Before overrides.
    policy: Policy,
    overrides: Overrides,
    in_force: Vec<Override>,
}

pub(crate) struct Standing {
    pub bundle: u32,
    pub rejected: Option<String>,
    /// With whether this gate runs it.
    pub canary: Option<(Canary, bool)>,
    /// The live bundle's target, which a canary is judged by too.
    pub yardstick: Target,
}

impl Steward {
    pub fn new(
        name: String,
        parts: Parts,
        local: GateConfig,
        registry: &Registry,
    ) -> prometheus::Result<Self> {
        let gauge = |name: &str, help: &str| register_int_gauge_with_registry!(name, help, registry);
        let gauges = [
            gauge("alse_policy_bundle", "The bundle in force, or 0 for the gate's own file.")?,
            gauge("alse_policy_rejected", "1 while the gate cannot take the bundle that it should.")?,
            gauge("alse_overrides", "Overrides in force.")?,
        ];
        complain_of_model(&local);
        let layers = Layers {
            policy: local.policy.clone(),
            local,
            orders: Orders::default(),
            bundle: None,
            rejected: None,
            shadow: None,
            yardstick: None,
            overrides: Overrides::default(),
            in_force: Vec::new(),
        };
        Ok(Self { name, parts, layers: layers.into(), gauges })
    }

    /// On an error nothing has changed.
    pub fn set_local(&self, local: GateConfig) -> anyhow::Result<()> {
        let layers = &mut *self.layers.lock();
        let bundled =
            layers.bundle.as_ref().map(|(_, text)| bundle::apply(text, &local.options)).transpose()?;
        self.install(layers, bundled.unwrap_or_else(|| local.clone()))?;
        layers.local = local;
        Ok(())
    }

    /// False if it keeps an earlier bundle. Overrides hold either way.
    pub fn obey(&self, orders: Orders) -> bool {
        let layers = &mut *self.layers.lock();
        let old = std::mem::replace(&mut layers.orders, orders);
        if (&old.rollout, &old.baseline) != (&layers.orders.rollout, &layers.orders.baseline) {
            layers.rejected = self.take_bundles(layers).err().map(|error| format!("{error:#}"));
            self.gauges[1].set(layers.rejected.is_some().into());
            if let Some(error) = &layers.rejected {
                error!(error, "a bundle is rejected, and the last good one stays");
            } else if old.rollout != layers.orders.rollout {
                self.parts
                    .security
                    .note_change(&layers.orders.rollout.author, layers.orders.rollout.note.clone());
            }
        }
        self.overrule(layers, false);
        layers.rejected.is_none()
    }

    /// Those that are this gate's alone.
    pub fn change_overrides<T>(&self, change: impl FnOnce(&mut Vec<Override>) -> T) -> T {
        let layers = &mut *self.layers.lock();
        let outcome = change(&mut layers.overrides.own);
        self.overrule(layers, false);
        outcome
    }

    /// Ends an override on this gate. Says whether one was its own, and whether one was the fleet's.
    pub fn lift(&self, id: &str) -> [bool; 2] {
        let layers = &mut *self.layers.lock();
        let found = layers.overrides.lift(id, &layers.orders.overrides);
        self.overrule(layers, false);
        found
    }

    pub fn overrides(&self) -> Vec<Override> {
        self.layers.lock().in_force.clone()
    }

    pub fn standing(&self) -> Standing {
        let layers = self.layers.lock();
        let bundle = layers.bundle.as_ref().map_or(0, |&(number, _)| number);
        Standing {
            bundle,
            rejected: layers.rejected.clone(),
            canary: self.canary(&layers.orders),
            yardstick: layers.yardstick.unwrap_or(layers.policy.settings.target),
        }
    }

    pub fn status(&self) -> Value {
        let (Standing { bundle, rejected, .. }, layers) = (self.standing(), self.layers.lock());
        json!({ "name": self.name, "bundle": bundle, "shadow": layers.shadow, "rejected": rejected, "overrides": layers.in_force })
    }

    fn canary(&self, orders: &Orders) -> Option<(Canary, bool)> {
        orders.rollout.canary.map(|canary| (canary, draw(&self.name, canary.number) <= canary.cut))
    }

    fn take_bundles(&self, layers: &mut Layers) -> anyhow::Result<()> {
        let own = self.canary(&layers.orders).filter(|&(_, is_chosen)| is_chosen).map(|(canary, _)| canary);
        let number =
            own.filter(|canary| !canary.is_shadow).map_or(layers.orders.rollout.live, |canary| canary.number);
        let shadow = own.filter(|canary| canary.is_shadow).map(|canary| canary.number);
        let config = |number: u32| match layers.orders.bundle(number) {
            Some(found) => {
                bundle::apply(&found.text, &layers.local.options).with_context(|| format!("bundle {number}"))
            }
            None => Ok(layers.local.clone()),
        };
        let (live, shadowing) = (config(number)?, shadow.map(config).transpose()?);
        shadowing.iter().try_for_each(|config| check_phases(&layers.policy, &config.policy))?;
        // A trial of an engine that is not running would pass for a success.
        if let Some(error) = own.and(shadowing.as_ref().unwrap_or(&live).refused_model.as_ref()) {
            anyhow::bail!("{error}");
        }
        let yardstick = config(layers.orders.rollout.live).map(|config| config.policy.settings.target).ok();
        self.install(layers, live)?;
        layers.yardstick = yardstick;
        layers.bundle = layers.orders.bundle(number).map(|found| (number, found.text.clone()));
        self.gauges[0].set(number.into());
        if std::mem::replace(&mut layers.shadow, shadow) != shadow {
            self.parts.gate.set_shadow(shadowing.map(|config| config.policy));
        }
        Ok(())
    }

    fn install(&self, layers: &mut Layers, mut config: GateConfig) -> anyhow::Result<()> {
        check_phases(&layers.policy, &config.policy)?;
        if let (None, Some(shared)) = (config.policy.settings.baseline, &layers.orders.baseline) {
            config.policy.settings.baseline = Some(baseline::parse(&shared.text).context("the baseline")?);
        }
        self.parts.auditor.set_places(config.audit.clone())?;
        complain_of_model(&config);
        self.parts.signals.reconfigure(config.signals);
        layers.policy = config.policy;
        self.overrule(layers, true);
        Ok(())
    }

    fn overrule(&self, layers: &mut Layers, is_new: bool) {
        let in_force = layers.overrides.in_force(&layers.orders.overrides);
        if !is_new && in_force == layers.in_force {
            return;
        }
        let mut policy = layers.policy.clone();
        in_force.iter().for_each(|each| impose(&mut policy, &each.rule));
        self.parts.xds.iter().for_each(|xds| xds.publish(&policy));
        self.parts.gate.set_policy(policy);
        for ended in layers.in_force.iter().filter(|old| !in_force.contains(old)) {
            self.parts.security.note_change(&ended.author, format!("no longer so: {ended}"));
        }
        for begun in in_force.iter().filter(|new| !layers.in_force.contains(new)) {
            self.parts.security.note_change(&begun.author, begun.to_string());
        }
        self.gauges[2].set(in_force.len() as i64);
        layers.in_force = in_force;
    }
}

fn complain_of_model(config: &GateConfig) {
    if let Some(error) = &config.refused_model {
        error!(error, "the PI controller runs in place of the engine");
    }
}

fn check_phases(old: &Policy, new: &Policy) -> anyhow::Result<()> {
    let [old, new] = [old, new].map(|policy| policy.phases.iter().map(|(name, _)| name));
    ensure!(old.eq(new), "adding, removing or renaming a phase needs a restart");
    Ok(())
}
