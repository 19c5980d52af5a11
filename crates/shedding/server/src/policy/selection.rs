//! Chooses the config that one gate should run: the live bundle, a canary, or its own file.

use alse_gate::Policy;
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

/// `own` is the canary or shadow that this gate runs.
pub(super) fn select(
    own: Option<Canary>,
    desired: &DesiredState,
    local: &GateConfig,
) -> anyhow::Result<Selection> {
    let config_of = |number: u32| match desired.bundle(number) {
        Some(found) => bundle::apply(&found.text, &local.options).with_context(|| format!("bundle {number}")),
        None => Ok(local.clone()),
    };
    let number = own.filter(|canary| !canary.is_shadow).map_or(desired.rollout.live, |canary| canary.number);
    let shadow_number = own.filter(|canary| canary.is_shadow).map(|canary| canary.number);
    let (config, shadow) = (config_of(number)?, shadow_number.map(config_of).transpose()?);
    // A trial of an engine that is not running would pass for a success.
    if let Some(error) = own.and(shadow.as_ref().unwrap_or(&config).refused_model.as_ref()) {
        bail!("{error}");
    }
    let reference_target = match number == desired.rollout.live {
        true => Some(config.policy.settings.target),
        // The gates that run the live bundle report what is wrong with it, and this one then goes by its own target.
        false => config_of(desired.rollout.live).ok().map(|live| live.policy.settings.target),
    };
    Ok(Selection {
        number,
        config,
        shadow: shadow_number.zip(shadow.map(|shadow| shadow.policy)),
        reference_target,
    })
}
