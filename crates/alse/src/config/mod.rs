//! Turns flags and config files into complete, checked settings.

mod gate;
mod options;
mod proxy;
mod routes;
mod scale;
mod tenants;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};
use serde::de::DeserializeOwned;

pub use self::gate::GateConfig;
pub use self::options::{GateFlags, Options, ProxyOptions};
pub use self::proxy::{Form, ProxyConfig, SidecarConfig};
pub use self::scale::{Actuator, FleetOptions, ScaleConfig, ScaleFile, ScaleOptions, ServiceConfig};

const MAX_FILE_BYTES: u64 = 1 << 20;

pub fn read<T: DeserializeOwned>(path: &Path) -> anyhow::Result<T> {
    toml::from_str(&text_of(path)?).with_context(|| path.display().to_string())
}

/// What a valid file would run, be it a proxy's, a gate's or a scaler's.
pub fn check(path: &Path) -> anyhow::Result<String> {
    let text = text_of(path)?;
    let described = || {
        let tables: toml::Table = toml::from_str(&text)?;
        if !tables.contains_key("scale") && !tables.contains_key("service") {
            let options: Options = toml::from_str(&text)?;
            let is_gate = !tables.contains_key("proxy") && options.gate.listen.is_some();
            return anyhow::Ok(
                SidecarConfig::new(if is_gate { Form::Gate } else { Form::Proxy }, options)?.to_string(),
            );
        }
        let config = ScaleConfig::try_from(toml::from_str::<ScaleFile>(&text)?)?;
        for service in &config.services {
            let history = service
                .history
                .as_ref()
                .map(|source| crate::scale::history::read(source, &service.spec.settings));
            history.transpose().with_context(|| format!("[service.{}]", service.name))?;
        }
        Ok(config.to_string())
    };
    described().with_context(|| path.display().to_string())
}

pub fn text_of(path: &Path) -> anyhow::Result<String> {
    let (name, mut bytes) = (path.display(), Vec::new());
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {name}"))?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "{name} is over 1 MiB, the limit for a config file");
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "{name} is not UTF-8 text: save it as UTF-8");
    Ok(text.into_owned())
}
