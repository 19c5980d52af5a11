//! The unit after a number: `K req/s`, `MiB/s`, `ms`. One that is not known here is never guessed at.

/// Words that multiply, as in `1.2K req/s` and `3 Mil`.
const SCALES: [(&str, f64); 12] = [
    ("K", 1e3),
    ("k", 1e3),
    ("thousand", 1e3),
    ("M", 1e6),
    ("Mil", 1e6),
    ("million", 1e6),
    ("B", 1e9),
    ("G", 1e9),
    ("Bil", 1e9),
    ("billion", 1e9),
    ("T", 1e12),
    ("Tri", 1e12),
];
const KIB: f64 = 1024.0;
const PREFIXES: [(&str, f64); 13] = [
    ("", 1.0),
    ("m", 1e-3),
    ("k", 1e3),
    ("K", 1e3),
    ("M", 1e6),
    ("G", 1e9),
    ("T", 1e12),
    ("P", 1e15),
    ("Ki", KIB),
    ("Mi", KIB * KIB),
    ("Gi", KIB * KIB * KIB),
    ("Ti", KIB * KIB * KIB * KIB),
    ("Pi", KIB * KIB * KIB * KIB * KIB),
];
/// Things that are counted, and may have a prefix. The short ones are Grafana's.
const THINGS: &str = "c p q r rd wr io op tx req evt msg rec row pkt tok txn key hit token query queries request event \
                      message record packet transaction";
/// A word that starts so may hold a multiplier, as `korders` and `megabytes` do.
const MULTIPLIERS: &str =
    "k K M G T mega giga tera mebi gibi mil mio mrd bil bn tsd thousand hundred lakh crore";

/// Cells of one series may differ in scale, but not in this.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Quantity {
    Things,
    Bytes,
    Bits,
    Time,
    Percent,
}

#[derive(Clone, Copy)]
pub(crate) struct Unit {
    /// Makes times seconds, and rates per second.
    pub factor: f64,
    /// None for a bare number, with or without a multiplier.
    pub quantity: Option<Quantity>,
}

/// `is_spaced` says that a space comes before `text`. Grafana writes `600 B` for bytes, and `1.2B` is a billion.
pub(crate) fn parse(text: &str, is_spaced: bool) -> Option<Unit> {
    let (word, rest) = text.split_at(text.find(|mark: char| !mark.is_alphabetic()).unwrap_or(text.len()));
    let is_bytes = word == "B" && (rest.trim_start().starts_with('/') || (is_spaced && rest.is_empty()));
    match SCALES.iter().find(|(scale, _)| *scale == word && !is_bytes) {
        Some((_, scale)) => unscaled(rest.trim()).map(|unit| Unit { factor: scale * unit.factor, ..unit }),
        None => unscaled(text),
    }
}

fn unscaled(text: &str) -> Option<Unit> {
    if text.is_empty() {
        return Some(Unit { factor: 1.0, quantity: None });
    }
    let unit = |factor, quantity| Some(Unit { factor, quantity: Some(quantity) });
    match text.to_lowercase().as_str() {
        "%" => return unit(1.0, Quantity::Percent),
        "s" => return unit(1.0, Quantity::Time),
        "ms" => return unit(1e-3, Quantity::Time),
        "µs" | "μs" | "us" => return unit(1e-6, Quantity::Time),
        "ns" => return unit(1e-9, Quantity::Time),
        "min" | "mins" => return unit(60.0, Quantity::Time),
        "req" | "requests" => return unit(1.0, Quantity::Things),
        "rpm" | "opm" | "cpm" => return unit(1.0 / 60.0, Quantity::Things),
        _ => {}
    }
    let Some((thing, period)) = text.rsplit_once('/') else {
        let is_rate =
            |symbol: &str| is_among(symbol, "rps qps tps ops iops pps reqps").then_some(Quantity::Things);
        return prefixed(text, |symbol| {
            data(symbol.strip_suffix("ps").unwrap_or(symbol)).or(is_rate(symbol))
        });
    };
    let seconds = match period.trim().to_lowercase().as_str() {
        "s" | "sec" | "second" => 1.0,
        "m" | "min" | "minute" => 60.0,
        "h" | "hr" | "hour" => 3_600.0,
        "d" | "day" => 86_400.0,
        _ => return None,
    };
    let is_thing = |symbol: &str| {
        is_among(symbol.strip_suffix(['s', 'S']).unwrap_or(symbol), THINGS) || is_among(symbol, THINGS)
    };
    let counted =
        prefixed(thing.trim(), |symbol| data(symbol).or(is_thing(symbol).then_some(Quantity::Things)));
    let counted =
        counted.or(unit(1.0, Quantity::Things).filter(|_| thing.split_whitespace().all(is_plain_word)))?;
    Some(Unit { factor: counted.factor * (1.0 / seconds), ..counted })
}

fn prefixed(text: &str, quantity_of: impl Fn(&str) -> Option<Quantity>) -> Option<Unit> {
    PREFIXES.iter().find_map(|&(prefix, factor)| {
        let symbol = text.strip_prefix(prefix)?;
        // People write `mb` and `mbps` for mega, and Grafana `mB` and `mp` for milli.
        let is_clear = prefix != "m" || ["B", "p"].contains(&symbol);
        Some(Unit { factor, quantity: Some(quantity_of(symbol).filter(|_| is_clear)?) })
    })
}

fn data(symbol: &str) -> Option<Quantity> {
    if symbol == "B" || is_among(symbol, "byte bytes") {
        return Some(Quantity::Bytes);
    }
    (symbol == "b" || is_among(symbol, "bit bits")).then_some(Quantity::Bits)
}

/// Such as `orders`: whatever it counts, it has no multiplier in it.
fn is_plain_word(word: &str) -> bool {
    let lower = word.to_lowercase();
    let is_prefixed =
        |rest: &str| data(rest).is_some() || is_among(rest.trim_end_matches('s'), THINGS) || rest == "ib";
    word.chars().count() >= 3
        && word.chars().all(char::is_alphabetic)
        && word.chars().skip(1).all(char::is_lowercase)
        && !MULTIPLIERS.split(' ').any(|start| word.starts_with(start) || lower.starts_with(start))
        && !lower.strip_prefix(['m', 'g', 't', 'u', 'µ', 'μ', 'n', 'e', 'p']).is_some_and(is_prefixed)
}

fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|listed| listed.eq_ignore_ascii_case(word))
}
