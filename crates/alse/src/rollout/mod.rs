//! `alse policy` and `alse override`: where their calls go. `docs/guides/shared-policy.md` is the manual.

mod diff;
pub mod overrides;
pub mod policy;
mod print;

use std::io::Write;
use std::time::Duration;

use crate::process;
use alse_config::values::Daemon;
use alse_net::client;
use alse_net::security::identity::CredentialFlags;
use alse_rollout::PolicyStore;
use alse_rollout::api::{CONFIRM, Reply};
use alse_store::etcd::Cluster;
use anyhow::{Context, bail, ensure};
use clap::Args;
use serde::Serialize;

/// A gate may have to pass over members of etcd, and then waits for the other gates.
const TIMEOUT: Duration = Duration::from_secs(40);

#[derive(Args)]
struct Destination {
    /// The group's etcd, such as http://127.0.0.1:2379/shop
    #[arg(long, value_name = "URLS", global = true)]
    etcd: Option<Cluster>,
    /// Or the admin listener of any gate, whose access control then applies; a bare port is loopback
    #[arg(long, value_name = "URL", global = true)]
    admin: Option<Daemon>,
    /// Print the answer as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    credentials: CredentialFlags,
}

impl Destination {
    /// `directly` does in etcd what a gate does on `path`.
    fn ask<T: Serialize>(
        &self,
        path: &str,
        call: T,
        directly: impl AsyncFnOnce(T, &PolicyStore) -> anyhow::Result<Reply>,
    ) -> anyhow::Result<Reply> {
        self.credentials.install()?;
        process::runtime()?.block_on(async {
            match (&self.etcd, &self.admin) {
                (Some(cluster), None) => directly(call, &PolicyStore::new(cluster)?).await,
                (None, Some(Daemon(url))) => {
                    let answer = client::call(
                        client::client()?.post(url.join(&format!("{path}?{CONFIRM}"))?).json(&call),
                        TIMEOUT,
                        "a gate's admin listener",
                    );
                    answer
                        .await
                        .with_context(|| format!("the gate at {}", url.origin().ascii_serialization()))
                }
                _ => bail!("give either --etcd http://127.0.0.1:2379 or --admin 9901"),
            }
        })
    }

    /// A change that is stored but does not hold is an error.
    fn print(&self, reply: &Reply) -> anyhow::Result<()> {
        let is_failure = reply.confirmation.as_ref().is_some_and(|confirmation| confirmation.is_failure());
        let text = print::describe(reply);
        let printed = match self.json {
            true => write_out(&(serde_json::to_string_pretty(reply)? + "\n")),
            false if is_failure => Ok(()),
            false => write_out(&text),
        };
        ensure!(
            !is_failure,
            "the change is stored in etcd, but a gate has rejected it or none has applied it.\n{text}"
        );
        printed
    }
}

/// Unlike `print!`, it does not panic on a closed pipe.
fn write_out(text: &str) -> anyhow::Result<()> {
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}

/// etcd takes its word for it.
pub fn author() -> String {
    format!(
        "{}@{}",
        std::env::var("USER").unwrap_or_else(|_| "somebody".into()),
        gethostname::gethostname().display()
    )
}
