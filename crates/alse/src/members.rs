//! The networks that join the forecaster.

use alse_config::value;
use alse_forecast::{Part, Plugin};

value!(
    Member(String),
    "perceptron, patchtst, tide, lstnet, none, or a file that ends in .safetensors",
    |text| {
        (text == "none" || text.ends_with(".safetensors") || part(text).is_some()).then(|| text.to_owned())
    }
);

#[derive(Clone, Copy)]
pub enum Training {
    InStep,
    InBackground,
}

fn part(name: &str) -> Option<Part> {
    Part::NETWORKS.into_iter().find(|part| part.name() == name)
}

/// One that cannot be had is left out, and `complain` is told why.
pub fn plugins(
    members: &[Member],
    training: Training,
    mut complain: impl FnMut(anyhow::Error),
) -> Vec<Plugin> {
    let named = members.iter().filter(|member| member.0 != "none");
    named.filter_map(|member| plugin(&member.0, training).map_err(&mut complain).ok()).collect()
}

/// For a command that prints a result.
pub fn in_step(members: &[Member]) -> Vec<Plugin> {
    plugins(members, Training::InStep, |error| eprintln!("warning: {error:#}. Going on without it."))
}

#[cfg(feature = "learn")]
fn plugin(name: &str, training: Training) -> anyhow::Result<Plugin> {
    use alse_learn::forecasters::Model;

    let model = part(name).map_or_else(|| Model::read(name.as_ref()), |part| Ok(Model::new(part, 1)))?;
    Ok(match training {
        Training::InStep => model.in_step(),
        Training::InBackground => model.in_background(),
    })
}

#[cfg(not(feature = "learn"))]
fn plugin(name: &str, _: Training) -> anyhow::Result<Plugin> {
    anyhow::bail!("{name} is refused: this build has no networks")
}
