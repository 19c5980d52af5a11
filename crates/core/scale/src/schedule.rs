//! Times at which a user wants a minimum of replicas.

use jiff::civil::{DateTime, Time, Weekday};

/// At least `min` replicas are ready throughout, on the wall clock.
#[derive(Clone, Debug, PartialEq)]
pub struct Schedule {
    pub when: When,
    pub min: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub enum When {
    Once {
        from: DateTime,
        to: DateTime,
    },
    /// It starts on each of `days`, and runs past midnight if `to` is not after `from`.
    Weekly {
        days: Vec<Weekday>,
        from: Time,
        to: Time,
    },
}

impl When {
    pub(crate) fn overlaps(&self, first: DateTime, last: DateTime) -> bool {
        match self {
            Self::Once { from, to } => *from <= last && first < *to,
            Self::Weekly { days, from, to } => {
                let dates = [first.date().yesterday().ok(), Some(first.date()), Some(last.date())];
                dates.into_iter().flatten().filter(|date| days.contains(&date.weekday())).any(|date| {
                    let end = if to > from { date } else { date.tomorrow().unwrap_or(date) };
                    date.to_datetime(*from) <= last && first < end.to_datetime(*to)
                })
            }
        }
    }
}
