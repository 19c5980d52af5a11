//! Chooses the config that one gate should run: the live bundle, a canary, or its own file.

use alse_gate::Policy;
use alse_rollout::canary::draw;
use alse_rollout::{Canary, DesiredState};
use alse_shed::Target;
use anyhow::{Context, bail};

use crate::config::{GateConfig, bundle};

pub(super) struct Selection {
    /// 0 for the gate's own file.
    pub number: u32,
    pub config: GateConfig,
    /// A bundle to run beside it, which refuses nothing.
    pub shadow: Option<(u32, Policy)>,
    /// The live bundle's target, which a canary is judged by too.
    pub reference_target: Option<Target>,
}

/// The canary, if there is one, and whether the gate called `name` runs it.
pub(super) fn canary(name: &str, desired: &DesiredState) -> Option<(Canary, bool)> {
    desired.rollout.canary.map(|canary| (canary, draw(name, canary.number) <= canary.cut))
}

pub(super) fn select(name: &str, desired: &DesiredState, local: &GateConfig) -> anyhow::Result<Selection> {
    let config_of = |number: u32| match desired.bundle(number) {
        Some(found) => bundle::apply(&found.text, &local.options).with_context(|| format!("bundle {number}")),
        None => Ok(local.clone()),
    };
    let own = canary(name, desired).filter(|&(_, is_chosen)| is_chosen).map(|(canary, _)| canary);
    let number = own.filter(|canary| !canary.is_shadow).map_or(desired.rollout.live, |canary| canary.number);
    let shadow_number = own.filter(|canary| canary.is_shadow).map(|canary| canary.number);
    let (config, shadow) = (config_of(number)?, shadow_number.map(config_of).transpose()?);
    // A trial of an engine that is not running would pass for a success.
    if let Some(error) = own.and(shadow.as_ref().unwrap_or(&config).refused_model.as_ref()) {
        bail!("{error}");
    }
    Ok(Selection {
        number,
        config,
        shadow: shadow_number.zip(shadow.map(|shadow| shadow.policy)),
        reference_target: config_of(desired.rollout.live).ok().map(|live| live.policy.settings.target),
    })
}
