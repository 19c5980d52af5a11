//! Prints the answers to `alse policy` and `alse override`.

use std::collections::BTreeSet;

use alse_rollout::api::{Answer, Reply};
use alse_rollout::canary::{Comparison, Difference};
use alse_rollout::confirmation::{Confirmation, Replaced};
use alse_rollout::heartbeat::Heartbeat;
use alse_rollout::{Bundle, Rollout};

use crate::output::as_printable;

/// The JSON has all the names.
const MAX_NAMES: usize = 5;

pub(super) fn describe(Reply { answer, confirmation }: &Reply) -> String {
    let mut lines = match answer {
        Answer::Bundle(bundle) => return bundle.text.clone(),
        Answer::Done(what) => vec![format!(
            "{}{}.",
            what.get(..1).unwrap_or_default().to_uppercase(),
            what.get(1..).unwrap_or(what)
        )],
        Answer::Overrides(all) if all.is_empty() => vec!["No override is in force.".to_owned()],
        Answer::Overrides(all) => {
            all.iter().map(|each| format!("{}: {each}, by {}", each.rule.id(), each.author)).collect()
        }
        Answer::Listing { rollout, bundles, gates } => listing(rollout, bundles, gates),
        Answer::Report(comparison) => report(comparison),
    };
    lines.extend(confirmation.iter().flat_map(progress));
    lines.iter().map(|line| as_printable(line.trim_end()) + "\n").collect()
}

pub(super) fn names(gates: &[String]) -> String {
    let (shown, more) = gates.split_at(gates.len().min(MAX_NAMES));
    if more.is_empty() { shown.join(", ") } else { format!("{} and {} more", shown.join(", "), more.len()) }
}

fn progress(
    Confirmation { gates, applied, pending, unknown, rejected, error, replaced }: &Confirmation,
) -> Vec<String> {
    let mut lines = vec![match (gates, error) {
        (0, None) => {
            "No gate that it is for is reporting to this group, so none has confirmed it.".to_owned()
        }
        (0, Some(_)) if *applied > 0 => "No other gate has it. To undo it, call this gate.".to_owned(),
        (0, Some(_)) => "No gate has confirmed it.".to_owned(),
        (1, _) => format!("{applied} of 1 gate has applied it."),
        _ => format!("{applied} of {gates} gates have applied it."),
    }];
    lines.extend(rejected.iter().take(MAX_NAMES).map(|(gate, why)| format!("{gate} rejects it: {why}")));
    lines
        .extend((rejected.len() > MAX_NAMES).then(|| format!("In all, {} gates reject it.", rejected.len())));
    lines.extend((!pending.is_empty()).then(|| format!("It is not confirmed by {}.", names(pending))));
    lines.extend(
        (!unknown.is_empty())
            .then(|| format!("It cannot be confirmed for {}, of another release.", names(unknown))),
    );
    lines.extend(error.iter().map(|error| format!("The count ended early: {error}.")));
    for Replaced { gates, settings } in replaced {
        let Some(settings) = settings else {
            lines.push(format!(
                "The bundle replaces all own settings of {}, which are not reported.",
                names(gates)
            ));
            continue;
        };
        lines.push(format!("The bundle drops or changes these own settings of {}:", names(gates)));
        lines.extend(settings.lines.iter().map(|line| format!("  {line}")));
        lines.extend((settings.omitted > 0).then(|| format!("  and up to {} more", settings.omitted)));
    }
    lines
}

fn listing(rollout: &Rollout, bundles: &[Bundle], gates: &[Heartbeat]) -> Vec<String> {
    let running =
        |number| gates.iter().filter(|gate| gate.bundle == number && gate.unreadable.is_none()).count();
    let row = |Bundle { number, time, author, message, .. }: &Bundle| {
        let role = match rollout.canary.filter(|canary| canary.number == *number) {
            Some(canary) if canary.is_shadow => "shadow",
            Some(_) => "canary",
            None if rollout.live == *number => "live",
            None => "",
        };
        format!(
            "{number:>6}  {role:6}  {:>5}  {}  {author:24}  {message}",
            running(*number),
            time.strftime("%F %R")
        )
    };
    let mut lines = vec![format!("Bundle  Role    Gates  Pushed (UTC)      {:24}  Message", "By")];
    lines.extend(bundles.iter().map(row));
    let unlisted = gates
        .iter()
        .map(|gate| gate.bundle)
        .filter(|&number| bundles.iter().all(|bundle| bundle.number != number));
    lines.extend(BTreeSet::from_iter(unlisted).into_iter().filter_map(|number| {
        match (number, running(number)) {
            (_, 0) => None,
            (0, 1) => Some("1 gate runs its own file.".to_owned()),
            (0, count) => Some(format!("{count} gates run their own files.")),
            (_, 1) => Some(format!("1 gate runs bundle {number}.")),
            (_, count) => Some(format!("{count} gates run bundle {number}.")),
        }
    }));
    lines.extend(rollout.is_lost(gates).then(|| {
        "etcd has lost the group's policy: push it again. Each gate's policy_cache has its text.".to_owned()
    }));
    lines.extend(
        gates.iter().filter_map(|gate| Some(format!("{}: {}", gate.name, gate.unreadable.as_ref()?))),
    );
    lines.extend(
        gates.iter().filter_map(|gate| {
            Some(format!("{} rejects its bundle: {}", gate.name, gate.rejected.as_ref()?))
        }),
    );
    lines.extend(
        (!rollout.note.is_empty())
            .then(|| format!("The last change, by {}: {}.", rollout.author, rollout.note)),
    );
    lines
}

fn report(
    Comparison { canary, gates, goodput, latency, refused, served, worse, inconclusive }: &Comparison,
) -> Vec<String> {
    let row = |(name, figure): (&str, &Option<Difference>)| match figure {
        Some(Difference { live, canary, margin }) => format!(
            "{name:22} {:>7.1} {:>7.1}  {:>+7.1} ± {:.1}",
            100.0 * live,
            100.0 * canary,
            100.0 * (canary - live),
            100.0 * margin
        ),
        None => format!("{name:22} not measured"),
    };
    let mut lines = vec![
        format!(
            "{:22} {:>7} {:>7}  Difference, with three standard errors",
            format!("Bundle {}", canary.number),
            "Live",
            if canary.is_shadow { "Shadow" } else { "Canary" }
        ),
        format!("{:22} {:>7} {:>7}", "Gates", gates[0], gates[1]),
    ];
    lines.extend(
        [
            ("Goodput, %", goodput),
            ("Refused, %", refused),
            ("Rate served, %", served),
            ("Latency, % of target", latency),
        ]
        .map(row),
    );
    lines.push(match (worse, inconclusive, goodput) {
        (Some(why), ..) => format!("It is worse: {why}."),
        (None, Some(why), _) => format!("There is no verdict: {why}."),
        (None, None, Some(_)) => "It is not clearly worse at this load.".to_owned(),
        // From a gate of the first release.
        (None, None, None) => "There is no verdict: each side needs ten seconds of traffic.".to_owned(),
    });
    lines
}
