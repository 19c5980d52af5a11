//! `alse allocate`.

use std::path::PathBuf;
use std::time::Duration;

use crate::process;
use alse_allocator::Plan;
use alse_allocator::config::Config;
use alse_config::values::Daemon;
use alse_net::client;
use alse_net::security::identity::CredentialFlags;
use anyhow::Context;
use clap::{ArgGroup, Args};

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Args)]
#[command(group = ArgGroup::new("what").args(["config", "plan"]).required(true))]
pub struct Flags {
    /// A TOML file with the pool, its regions and its tenants
    #[arg(long, value_name = "FILE", conflicts_with_all = ["token_file", "ca", "cert", "key"])]
    config: Option<PathBuf>,
    /// Print the capacity plan of the allocator that listens here; a bare port is loopback
    #[arg(long, value_name = "URL")]
    plan: Option<Daemon>,
    #[command(flatten)]
    credentials: CredentialFlags,
}

pub fn run(flags: Flags) -> anyhow::Result<()> {
    if let Some(Daemon(url)) = flags.plan {
        flags.credentials.install()?;
        let asking = async {
            client::call::<Plan>(client::client()?.get(url.join("/v1/plan")?), TIMEOUT, "an allocator").await
        };
        println!(
            "{}",
            process::runtime()?.block_on(asking).with_context(|| url.origin().ascii_serialization())?
        );
        return Ok(());
    }
    let path = flags.config.context("--config is missing")?;
    let config: Config = alse_config::read(&path)?;
    config.check().with_context(|| path.display().to_string())?;
    process::run_daemon(async |draining| alse_allocator::run(config, draining).await)
}
