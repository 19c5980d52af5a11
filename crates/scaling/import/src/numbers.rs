//! Numbers as spreadsheets and Grafana write them: `1.234,5`, `1.2K req/s`, `850 ms`.

use anyhow::{Context, bail};

use crate::Decimal;

const GAPS: [&str; 13] =
    ["", "-", "–", "—", "undefined", "null", "none", "nan", "n/a", "na", "#n/a", "no data", "+inf"];

pub(crate) fn is_gap(cell: &str) -> bool {
    GAPS.iter().any(|gap| gap.eq_ignore_ascii_case(cell))
}

/// The digits with their marks, and the unit after them.
fn split(cell: &str) -> (&str, &str) {
    let is_exponent = |at: usize| {
        cell[at..].starts_with(['e', 'E'])
            && cell[at + 1..].starts_with(|next: char| next.is_ascii_digit() || "+-".contains(next))
    };
    let ends = |&(at, mark): &(usize, char)| {
        !(mark.is_ascii_digit() || mark.is_whitespace() || ".,+-−'’".contains(mark) || is_exponent(at))
    };
    let (digits, unit) = cell.split_at(cell.char_indices().find(ends).map_or(cell.len(), |(at, _)| at));
    (digits.trim(), unit)
}

/// Times become seconds, and rates become per second.
fn factor(unit: &str) -> Option<f64> {
    let plain = |unit: &str| match unit.trim().to_lowercase().as_str() {
        "" | "%" | "s" | "rps" | "qps" | "ops" | "req" | "reqps" | "requests" => Some(1.0),
        "ms" => Some(1e-3),
        "µs" | "μs" | "us" => Some(1e-6),
        "ns" => Some(1e-9),
        "min" | "mins" => Some(60.0),
        "rpm" | "opm" | "cpm" => Some(1.0 / 60.0),
        other => match other.rsplit_once('/')?.1 {
            "s" | "sec" => Some(1.0),
            "m" | "min" => Some(1.0 / 60.0),
            "h" | "hour" => Some(1.0 / 3600.0),
            _ => None,
        },
    };
    let scaled = [("K", 1e3), ("k", 1e3), ("Mil", 1e6), ("M", 1e6), ("Bil", 1e9), ("B", 1e9)]
        .into_iter()
        .find_map(|(prefix, scale)| {
            let rest = unit.strip_prefix(prefix).filter(|rest| !rest.starts_with(char::is_alphabetic))?;
            Some(scale * plain(rest)?)
        });
    scaled.or_else(|| plain(unit))
}

pub(crate) fn parse(cell: &str, decimal: Decimal) -> Option<f64> {
    let (digits, unit) = split(cell);
    let (mark, grouping) = if decimal == Decimal::Comma { (',', '.') } else { ('.', ',') };
    let (whole, fraction) = digits.split_once(mark).unwrap_or((digits, ""));
    let mut groups =
        whole.split(|sign: char| sign == grouping || sign.is_whitespace() || "'’".contains(sign));
    let first = groups.next()?.replace('−', "-");
    // Groups of two are Indian, and the last is always of three.
    let rest: Vec<&str> = groups.collect();
    if rest.iter().any(|group| !(2..=3).contains(&group.len()))
        || rest.last().is_some_and(|group| group.len() != 3)
    {
        return None;
    }
    let point = if fraction.is_empty() { "" } else { "." };
    let number: f64 = format!("{first}{}{point}{fraction}", rest.concat()).parse().ok()?;
    Some(number * factor(unit)?).filter(|number| number.is_finite())
}

pub(crate) fn is_number(cell: &str) -> bool {
    parse(cell, Decimal::Point).or_else(|| parse(cell, Decimal::Comma)).is_some()
}

/// The decimal mark that a column uses. `separator` is the one between cells.
pub(crate) fn decimal_of<'a>(cells: impl Iterator<Item = &'a str>, separator: u8) -> anyhow::Result<Decimal> {
    let (mut ambiguous, mut has_plain) = (None, false);
    for cell in cells {
        let whole = split(cell).0.split(['.', ',']).next().unwrap_or_default().trim_start_matches('-');
        let could_be_grouped = (1..=3).contains(&whole.len()) && !whole.starts_with('0');
        match (parse(cell, Decimal::Point), parse(cell, Decimal::Comma)) {
            (Some(_), None) => return Ok(Decimal::Point),
            (None, Some(_)) => return Ok(Decimal::Comma),
            (Some(point), Some(comma)) if point == comma => has_plain = true,
            (Some(_), Some(_)) if could_be_grouped => ambiguous = ambiguous.or(Some(cell)),
            (Some(_), Some(_)) => {
                return Ok(if cell.contains(',') { Decimal::Comma } else { Decimal::Point });
            }
            (None, None) => {}
        }
    }
    match ambiguous.map(|cell| (cell, cell.contains(','))) {
        None => Ok(Decimal::Point),
        Some((_, false)) if separator == b',' || (separator != b';' && !has_plain) => Ok(Decimal::Point),
        Some((_, true)) if separator == b',' && has_plain => Ok(Decimal::Point),

        Some((cell, _)) => {
            bail!("{cell:?} may have decimals or thousands: give --decimal point or --decimal comma")
        }
    }
}

pub(crate) fn read(cell: &str, decimal: Decimal) -> anyhow::Result<Option<f64>> {
    (!is_gap(cell))
        .then(|| parse(cell, decimal).with_context(|| format!("{cell:?} is not a number")))
        .transpose()
}
