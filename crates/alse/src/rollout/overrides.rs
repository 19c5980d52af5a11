//! `alse override`.

use alse_config::values::{Count, Span};
use alse_rollout::Rule;
use alse_rollout::api::OverrideCall;
use clap::{Args, Subcommand};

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
    /// Pin each gate's concurrency limit
    #[command(after_help = "Example:\n  alse override limit 40 --for 30m --admin 9901")]
    Limit {
        limit: Count,
        #[command(flatten)]
        common: CommonFlags,
    },
    /// Refuse all of a tenant's requests
    #[command(after_help = "Example:\n  alse override block acme --for 1h -m 'runaway job' --admin 9901")]
    Block {
        tenant: String,
        #[command(flatten)]
        common: CommonFlags,
    },
    /// Let all of a tenant's requests past the gate
    #[command(after_help = "Example:\n  alse override exempt acme --for 10m --admin 9901")]
    Exempt {
        tenant: String,
        #[command(flatten)]
        common: CommonFlags,
    },
    /// Only observe
    #[command(after_help = "Example:\n  alse override stop-shedding --for 5m --admin 9901")]
    StopShedding(CommonFlags),
    /// List the overrides in force, with their ids
    #[command(after_help = "Example:\n  alse override list --admin 9901")]
    List,
    /// End an override early
    #[command(after_help = "Example:\n  alse override lift tenant/acme --admin 9901")]
    Lift {
        /// limit, shedding or tenant/ID
        id: String,
    },
}

#[derive(Args)]
struct CommonFlags {
    /// How long it lasts, up to 24h
    #[arg(long = "for", value_name = "TIME")]
    lasts: Span,
    /// Why, for the audit
    #[arg(long, short, default_value = "", hide_default_value = true)]
    message: String,
}

pub fn run(Flags { verb, to }: Flags) -> anyhow::Result<()> {
    let impose = |rule, CommonFlags { lasts, message }| OverrideCall::Impose {
        rule,
        seconds: lasts.0.as_secs_f64(),
        reason: message,
    };
    let call = match verb {
        Verb::Limit { limit, common } => impose(Rule::Limit(limit.0), common),
        Verb::Block { tenant, common } => impose(Rule::Block(tenant), common),
        Verb::Exempt { tenant, common } => impose(Rule::Exempt(tenant), common),
        Verb::StopShedding(common) => impose(Rule::StopShedding, common),
        Verb::List => OverrideCall::List,
        Verb::Lift { id } => OverrideCall::Lift { id },
    };
    to.print(&to.ask(OverrideCall::PATH, call, async |call: OverrideCall, store| {
        call.answer(store, author()).await
    })?)
}
