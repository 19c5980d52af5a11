//! `alse policy`.

use std::path::PathBuf;

use alse_config::text_of;
use alse_config::values::Ratio;
use alse_rollout::api::{PolicyChange, PolicyQuery, Reply};
use alse_server::VALIDATORS;
use anyhow::Context;
use clap::{Args, Subcommand};

use super::{Destination, author, diff, write_out};

#[derive(Args)]
pub struct Flags {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    to: Destination,
}

#[derive(Subcommand)]
enum Verb {
    /// Validate a file with a [gate] table, and store it as the next bundle
    #[command(
        after_help = "Example:\n  alse policy push policy.toml --canary 10% -m 'a quota for acme' --etcd http://127.0.0.1:2379"
    )]
    Push {
        file: PathBuf,
        /// Why
        #[arg(long, short, default_value = "", hide_default_value = true)]
        message: String,
        /// Run it on this share of the gates, and roll it back if it does worse
        #[arg(long, value_name = "SHARE")]
        canary: Option<Ratio>,
        /// Run it beside the live one, where it refuses nothing
        #[arg(long)]
        shadow: bool,
        /// Fail unless this is the newest bundle
        #[arg(long, value_name = "NUMBER")]
        after: Option<u32>,
    },
    /// The newest bundles, and how many gates run each
    #[command(after_help = "Example:\n  alse policy list --admin 9901")]
    List,
    /// A bundle's text; by default the live one's
    #[command(after_help = "Example:\n  alse policy show 7 --admin 9901")]
    Show { number: Option<u32> },
    /// How a bundle or a file differs from another; by default from the live one, or else from each gate's own file
    #[command(after_help = "Example:\n  alse policy diff policy.toml --admin 9901")]
    Diff {
        #[arg(value_name = "NUMBER_OR_FILE", required = true, num_args = 1..=2)]
        sides: Vec<String>,
    },
    /// Compare the canary or the shadow with the live bundle
    #[command(after_help = "Example:\n  alse policy report --admin 9901")]
    Report,
    /// Make the canary or the shadow live
    #[command(after_help = "Example:\n  alse policy promote --admin 9901")]
    Promote,
    /// Cancel the canary, or restore the previous bundle or a given one (0 is each gate's own file)
    #[command(after_help = "Example:\n  alse policy rollback --admin 9901")]
    Rollback { number: Option<u32> },
    /// Store a calibration's result for all gates that have none of their own
    #[command(after_help = "Example:\n  alse policy baseline alse-baseline.json --admin 9901")]
    Baseline { file: PathBuf },
}

pub fn run(Flags { verb, to }: Flags) -> anyhow::Result<()> {
    let query = |call| {
        to.ask(PolicyQuery::PATH, call, async |call: PolicyQuery, store| {
            call.answer(store).await.map(Reply::from)
        })
    };
    let change = |call| {
        to.ask(PolicyChange::PATH, call, async |call: PolicyChange, store| {
            Ok(call.make(store, author(), VALIDATORS).await?.reply(Some(store)).await)
        })
    };
    let answer = match verb {
        Verb::Push { file, message, canary, shadow, after } => {
            let text = text_of(&file)?;
            (VALIDATORS.bundle)(&text).with_context(|| file.display().to_string())?;
            change(PolicyChange::Push { text, message, canary: canary.map(|share| share.0), shadow, after })?
        }
        Verb::List => query(PolicyQuery::List)?,
        Verb::Show { number } => query(PolicyQuery::Show { number })?,
        Verb::Report => query(PolicyQuery::Report)?,
        Verb::Promote => change(PolicyChange::Promote)?,
        Verb::Rollback { number } => change(PolicyChange::Rollback { to: number })?,
        Verb::Baseline { file } => change(PolicyChange::Baseline { text: text_of(&file)? })?,
        Verb::Diff { sides } => return write_out(&diff::of(&sides, |call| Ok(query(call)?.answer))?),
    };
    to.print(&answer)
}
