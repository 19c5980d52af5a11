//! Numbers as spreadsheets and Grafana write them: `1.234,5`, `1.2K req/s`, `850 ms`.

use anyhow::{anyhow, bail, ensure};

use crate::Decimal;
use crate::units::{self, Quantity, Unit};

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

fn unit_of(cell: &str) -> Option<Unit> {
    let unit = split(cell).1;
    units::parse(unit, cell[..cell.len() - unit.len()].ends_with(char::is_whitespace))
}

fn parse(cell: &str, decimal: Decimal) -> Option<f64> {
    Some(without_unit(split(cell).0, decimal)? * unit_of(cell)?.factor).filter(|number| number.is_finite())
}

fn without_unit(digits: &str, decimal: Decimal) -> Option<f64> {
    if let (Decimal::Point, Ok(number)) = (decimal, digits.parse()) {
        return Some(number);
    }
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
    format!("{first}{}{point}{fraction}", rest.concat()).parse().ok()
}

pub(crate) fn is_number(cell: &str) -> bool {
    parse(cell, Decimal::Point).or_else(|| parse(cell, Decimal::Comma)).is_some()
}

/// Whether it says what it measures, as `5 req/s` does and `5K` does not.
pub(crate) fn has_quantity(cell: &str) -> bool {
    unit_of(cell).is_some_and(|unit| unit.quantity.is_some())
}

/// An error if it is a number with an unknown unit.
pub(crate) fn check_unit(cell: &str) -> anyhow::Result<()> {
    let (digits, symbol) = split(cell);
    // Digits after the letters make it a name or a clock, unless they are in a period, as in `req/5m`.
    let thing = symbol.split('/').next().unwrap_or_default();
    let is_unit =
        !thing.contains(|mark: char| mark.is_ascii_digit()) && (!thing.is_empty() || cell.contains(" /"));
    if is_number(digits) && is_unit && unit_of(cell).is_none() {
        return Err(unknown_unit(cell));
    }
    Ok(())
}

fn unknown_unit(cell: &str) -> anyhow::Error {
    anyhow!("{cell:?} has the unit {:?}, which is not understood: export plain numbers", split(cell).1)
}

/// Also true of a number with an unknown unit, so that its column is reported rather than passed over.
pub(crate) fn looks_numeric(cell: &str) -> bool {
    let (digits, unit) = split(cell);
    // `2xx` and `1a` are names.
    let has_unit = || {
        unit.chars().all(|mark| mark.is_alphabetic() || mark == '/')
            && cell.contains(['/', '.'])
            && digits.parse::<f64>().is_ok()
    };
    is_number(cell)
        || (cell.starts_with(char::is_numeric) && !cell.contains(':') && (cell.contains(' ') || has_unit()))
}

/// The decimal mark that a column uses. `separator` is the one between cells.
fn decimal_of<'a>(cells: impl Iterator<Item = &'a str>, separator: u8) -> anyhow::Result<Decimal> {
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

/// Reads the cells of one series, which must all measure the same thing.
pub(crate) struct Numbers {
    decimal: Decimal,
    /// `1.2B` is a billion only beside such as `900M`.
    has_multipliers: bool,
    first_unit: Option<(Quantity, String)>,
}

impl Numbers {
    pub fn of<'a>(
        mut cells: impl Iterator<Item = &'a str> + Clone,
        decimal: Option<Decimal>,
        separator: u8,
    ) -> anyhow::Result<Self> {
        let decimal = decimal.map_or_else(|| decimal_of(cells.clone(), separator), Ok)?;
        let has_multipliers = cells.any(|cell| cell.ends_with(['k', 'K', 'M']));
        Ok(Self { decimal, has_multipliers, first_unit: None })
    }

    /// None for a gap.
    pub fn read(&mut self, cell: &str) -> anyhow::Result<Option<f64>> {
        if let (Decimal::Point, Ok(number)) = (self.decimal, cell.parse::<f64>())
            && number.is_finite()
        {
            return Ok(Some(number));
        }
        if is_gap(cell) {
            return Ok(None);
        }
        let (digits, symbol) = split(cell);
        let Some(number) = without_unit(digits, self.decimal) else { bail!("{cell:?} is not a number") };
        let is_billions = symbol == "B" && self.has_multipliers;
        let Some(unit) = (if is_billions { units::parse(symbol, false) } else { unit_of(cell) }) else {
            return Err(unknown_unit(cell));
        };
        ensure!(
            symbol != "B" || is_billions || unit.quantity.is_some(),
            "{cell:?} may be bytes or billions: export plain numbers"
        );
        if let Some(quantity) = unit.quantity {
            let (first, example) = self.first_unit.get_or_insert_with(|| (quantity, cell.to_owned()));
            ensure!(*first == quantity, "{cell:?} and {example:?} do not measure the same thing");
        }
        ensure!((number * unit.factor).is_finite(), "{cell:?} is not a number");
        Ok(Some(number * unit.factor))
    }
}
