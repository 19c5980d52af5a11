//! `alse policy`.

use std::path::PathBuf;

use alse_config::text_of;
use alse_config::values::Ratio;
use alse_rollout::api::{Answer, PolicyChange, PolicyQuery};
use alse_server::VALIDATORS;
use anyhow::{Context, bail};
use clap::{Args, Subcommand};
use similar::TextDiff;

use super::{Destination, author};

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
    /// How a bundle or a file differs from another; by default from the live one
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
    let query =
        |call| to.ask(PolicyQuery::PATH, call, async |call: PolicyQuery, store| call.answer(store).await);
    let change = |call| {
        to.ask(PolicyChange::PATH, call, async |call: PolicyChange, store| {
            call.make(store, author(), VALIDATORS).await.map(Answer::Done)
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
        Verb::Diff { sides } => {
            let side =
                |name: Option<&String>| match name.map(|name| name.parse().map_err(|_| name)).transpose() {
                    Err(file) => Ok((file.clone(), text_of(file.as_ref())?)),
                    Ok(number) => match query(PolicyQuery::Show { number })? {
                        Answer::Bundle(bundle) => Ok((format!("bundle {}", bundle.number), bundle.text)),
                        _ => bail!("the answer is no bundle"),
                    },
                };
            let [old, new] = [side(sides.first().filter(|_| sides.len() == 2))?, side(sides.last())?]
                .map(|(name, text)| (name, text.replace("\r\n", "\n")));
            print!("{}", TextDiff::from_lines(&old.1, &new.1).unified_diff().header(&old.0, &new.0));
            return Ok(());
        }
    };
    to.print(&answer)
}
