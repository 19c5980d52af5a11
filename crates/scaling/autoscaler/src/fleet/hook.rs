//! Any platform, through a command or a webhook. Values go as arguments or JSON, and never through a shell.

use std::process::Stdio;
use std::time::Duration;

use alse_dashboard::status::Change;
use anyhow::{Context, ensure};
use async_trait::async_trait;
use reqwest::{Client, Url};
use serde_json::json;
use tokio::process::Command;
use tokio::time::{Instant, timeout};

use super::{Fleet, ReplicaCounts};

const TIMEOUT: Duration = Duration::from_secs(30);
/// A failing platform is not asked at every poll.
const RETRY_AFTER: Duration = Duration::from_secs(10);
const MAX_ERROR_BYTES: usize = 300;

#[derive(Clone)]
pub enum Hook {
    /// `{replicas}` and `{service}` in its arguments are filled in.
    Command(Vec<String>),
    Webhook(Url),
}

pub(crate) struct HookFleet {
    hook: Hook,
    service: String,
    client: Client,
    ordered: Option<u32>,
    failure: Option<(Instant, String)>,
}

impl HookFleet {
    pub fn new(hook: Hook, service: &str, client: Client) -> Self {
        Self { hook, service: service.to_owned(), client, ordered: None, failure: None }
    }

    async fn run(&self, command: &[String], replicas: u32) -> anyhow::Result<()> {
        let fill = |word: &String| {
            word.replace("{replicas}", &replicas.to_string()).replace("{service}", &self.service)
        };
        let mut child = Command::new(&command[0]);
        child.args(command[1..].iter().map(fill)).stdin(Stdio::null()).kill_on_drop(true);
        let output = timeout(TIMEOUT, child.output()).await.context("it took over 30 s")??;
        ensure!(output.status.success(), "{}: {}", output.status, excerpt(&output.stderr));
        Ok(())
    }

    async fn post(&self, url: &Url, change: &Change) -> anyhow::Result<()> {
        let order = json!({ "service": self.service, "replicas": change.to, "reason": change.reason });
        let (status, body) =
            alse_net::client::fetch(self.client.post(url.clone()).json(&order), TIMEOUT).await?;
        ensure!(status.is_success(), "it answered {status}: {}", excerpt(&body));
        Ok(())
    }
}

fn excerpt(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim().chars().take(MAX_ERROR_BYTES).collect()
}

#[async_trait]
impl Fleet for HookFleet {
    async fn observe(&mut self) -> ReplicaCounts {
        ReplicaCounts { ordered: self.ordered, ..ReplicaCounts::default() }
    }

    async fn resize(&mut self, change: &Change) -> anyhow::Result<bool> {
        if self.failure.as_ref().is_none_or(|(at, _)| at.elapsed() >= RETRY_AFTER) {
            let done = match &self.hook {
                Hook::Command(command) => self
                    .run(command, change.to)
                    .await
                    .with_context(|| format!("the command {:?}", command[0])),
                Hook::Webhook(url) => self.post(url, change).await.context("the webhook"),
            };
            self.failure = done.err().map(|error| (Instant::now(), format!("{error:#}")));
        }
        if let Some((_, message)) = &self.failure {
            anyhow::bail!("{message}");
        }
        self.ordered = Some(change.to);
        Ok(true)
    }
}
