//! The networks that join the forecaster.

use alse_forecast::{Guest, Part};
use alse_ops::value;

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
pub fn guests(members: &[Member], training: Training, mut complain: impl FnMut(anyhow::Error)) -> Vec<Guest> {
    let named = members.iter().filter(|member| member.0 != "none");
    named.filter_map(|member| guest(&member.0, training).map_err(&mut complain).ok()).collect()
}

/// For a command that prints a result.
pub fn in_step(members: &[Member]) -> Vec<Guest> {
    guests(members, Training::InStep, |error| eprintln!("warning: {error:#}. Going on without it."))
}

#[cfg(feature = "learn")]
fn guest(name: &str, training: Training) -> anyhow::Result<Guest> {
    use alse_learn::forecasters::Model;

    let model = part(name).map_or_else(|| Model::read(name.as_ref()), |part| Ok(Model::new(part, 1)))?;
    Ok(match training {
        Training::InStep => model.in_step(),
        Training::InBackground => model.in_background(),
    })
}

#[cfg(not(feature = "learn"))]
fn guest(name: &str, _: Training) -> anyhow::Result<Guest> {
    anyhow::bail!("{name} is refused: this build has no networks")
}
