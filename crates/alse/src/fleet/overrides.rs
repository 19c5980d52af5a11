//! `alse override`.

use alse_fleet::Rule;
use alse_fleet::desk::Overruling;
use alse_ops::values::{Count, Span};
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
        terms: Terms,
    },
    /// Refuse all of a tenant's requests
    #[command(after_help = "Example:\n  alse override block acme --for 1h -m 'runaway job' --admin 9901")]
    Block {
        tenant: String,
        #[command(flatten)]
        terms: Terms,
    },
    /// Let all of a tenant's requests past the gate
    #[command(after_help = "Example:\n  alse override exempt acme --for 10m --admin 9901")]
    Exempt {
        tenant: String,
        #[command(flatten)]
        terms: Terms,
    },
    /// Only observe
    #[command(after_help = "Example:\n  alse override stop-shedding --for 5m --admin 9901")]
    StopShedding(Terms),
    /// Those in force, with their ids
    #[command(after_help = "Example:\n  alse override list --admin 9901")]
    List,
    /// End one early
    #[command(after_help = "Example:\n  alse override lift tenant/acme --admin 9901")]
    Lift {
        /// limit, shedding or tenant/ID
        id: String,
    },
}

#[derive(Args)]
struct Terms {
    /// How long it lasts, up to 24h
    #[arg(long = "for", value_name = "TIME")]
    lasts: Span,
    /// Why, for the audit
    #[arg(long, short, default_value = "", hide_default_value = true)]
    message: String,
}

pub fn run(Flags { verb, to }: Flags) -> anyhow::Result<()> {
    let impose = |rule, Terms { lasts, message }| Overruling::Impose {
        rule,
        seconds: lasts.0.as_secs_f64(),
        reason: message,
    };
    let call = match verb {
        Verb::Limit { limit, terms } => impose(Rule::Limit(limit.0), terms),
        Verb::Block { tenant, terms } => impose(Rule::Block(tenant), terms),
        Verb::Exempt { tenant, terms } => impose(Rule::Exempt(tenant), terms),
        Verb::StopShedding(terms) => impose(Rule::StopShedding, terms),
        Verb::List => Overruling::List,
        Verb::Lift { id } => Overruling::Lift { id },
    };
    to.print(&to.ask(Overruling::PATH, call, async |call: Overruling, registry| {
        call.answer(registry, author()).await
    })?)
}
