//! Decides from a file's first rows whether it is a log, which rows are requests, and what is added up.

use anyhow::{Context, bail, ensure};
use jiff::civil::Date;
use jiff::tz::TimeZone;

use super::clock::Clock;
use super::delimited::Delimited;
use super::filter::{Filter, Test, all_hold};
use super::sample::{Form, Sample, is_small_number};
use super::verdict::{self, Verdict};
use super::{Syntax, application, time_column};
use crate::names::Name;
use crate::numbers::{self, Numbers};
use crate::rows::Row;
use crate::table::Table;
use crate::{DateOrder, Source, Values, export, json, times};

/// The name of the series when rows are counted.
const REQUESTS: &str = "requests";
/// Where a trace with no dates is put. It is a Monday.
const TRACE_START: Date = Date::constant(2024, 1, 1);

pub(crate) enum Detected {
    Log(Box<Plan>),
    /// Anything else, with a note if it could be a log after all.
    Table {
        is_json_lines: bool,
        note: Option<String>,
    },
}

pub(crate) struct Plan {
    pub(super) syntax: Syntax,
    /// The fields to take from each row. The time is first, and then the time of day if it is apart.
    pub(super) fields: Vec<String>,
    pub(super) has_clock_field: bool,
    pub(super) clock: Clock,
    /// What makes a row a request.
    pub(super) requests: Vec<Filter>,
    /// What `--column` asks of a request.
    pub(super) wanted: Vec<Filter>,
    /// With none, rows are counted.
    pub(super) sums: Vec<(usize, Numbers)>,
    pub(super) name: String,
    pub(super) notes: Vec<String>,
}

/// A sample with its requests and their times found. Until the plan is made, a filter's field is a column of `table`.
struct Candidate<'a> {
    sample: &'a Sample,
    table: Table<'a>,
    /// The program that wrote it, if its fields leave no doubt.
    maker: Option<&'static str>,
    requests: Vec<Filter>,
    /// Why `requests` may count wrongly.
    doubt: Option<String>,
    verdict: Verdict,
}

pub(crate) fn detect(head: &str, source: &Source, zone: &TimeZone) -> anyhow::Result<Detected> {
    if json::is_answer(head) {
        return Ok(Detected::Table { is_json_lines: false, note: None });
    }
    let delimited = if json::is_json(head) { None } else { Sample::delimited(head) };
    let samples = [Sample::json(head), delimited, Sample::access(head)];
    let [json, delimited, access] = samples
        .each_ref()
        .map(|sample| sample.as_ref().and_then(|sample| Candidate::new(sample, source, zone)));
    // Docker wraps an access log's lines in JSON, and a table with a header may quote a request in a cell.
    let candidate = match (json, delimited, access) {
        (Some(json), _, access) if access.is_none() || json.table.column_named(&["log"]).is_none() => json,
        (_, Some(delimited), access) if access.is_none() || delimited.has_header() => delimited,
        (.., Some(access)) => access,
        _ => return Ok(Detected::Table { is_json_lines: false, note: None }),
    };
    let note = match (&candidate.verdict, source.values) {
        (Verdict::ProbablyTable(why), None) => {
            Some(format!("each row is read as a rate, though {why}: give --values log if each is a request"))
        }
        _ => None,
    };
    let table = Detected::Table { is_json_lines: candidate.sample.form == Form::Json, note };
    match (&candidate.verdict, source.values) {
        (_, Some(Values::Log)) | (Verdict::Log, None | Some(Values::Count)) => {
            Ok(Detected::Log(Box::new(candidate.into_plan(source, zone)?)))
        }
        (Verdict::Unsure(why), None) => bail!(
            "it may be a log with a row for each request, since {why}: give --values log to count the rows, \
             or --values rate if each row holds a rate"
        ),
        _ => match candidate.maker {
            Some(maker) => bail!(
                "it is a log of {maker} with a row for each request, and holds no rate: leave out --values"
            ),
            None => Ok(table),
        },
    }
}

impl<'a> Candidate<'a> {
    fn new(sample: &'a Sample, source: &Source, zone: &TimeZone) -> Option<Self> {
        let (maker, requests, doubt) = recognise(sample);
        // The start of k6's results may hold no request yet.
        let table = sample.table(|row| all_hold(&requests, row)).or_else(|| sample.table(|_| true))?;
        let has_tokens = table.header.iter().any(|name| Name::new(name).is_tokens());
        let verdict = if maker.is_some() {
            Verdict::Log
        } else if is_relative(&table) {
            if has_tokens { Verdict::Unsure("it has columns of tokens") } else { Verdict::Table }
        } else {
            verdict::judge(
                &table,
                source.date_order.or(table.date_order().ok()).unwrap_or(DateOrder::Dmy),
                zone,
            )
        };
        Some(Self { sample, table, maker, requests, doubt, verdict })
    }

    fn has_header(&self) -> bool {
        self.table.separator != b' '
            && Name::new(self.table.heading(self.table.time_column)).has("time timestamp date")
    }

    fn into_plan(mut self, source: &Source, zone: &TimeZone) -> anyhow::Result<Plan> {
        let (mut wanted, mut summed) = self.choose(source.column.as_deref())?;
        if let Some(doubt) = self.doubt.take().filter(|_| wanted.is_empty()) {
            bail!(doubt);
        }
        // One row of JMeter's stands for several requests if it was told to batch them.
        let batch = self
            .table
            .column_named(&["SampleCount"])
            .filter(|_| self.maker == Some("JMeter") && summed.is_empty());
        let mut notes = vec![self.summary(&summed)];
        notes.extend(time_column::explain(&self.table)?);
        summed.extend(batch);
        // Whoever asks for rows that are not requests by the usual sign knows better.
        let all = self.sample.untimed().rows;
        let chosen: Vec<Row> = all.into_iter().filter(|&row| all_hold(&wanted, row)).collect();
        self.requests.retain(|filter| {
            let is_met = chosen.iter().any(|&row| filter.holds_of(row));
            let is_replaced = wanted.iter().any(|own| own.shares_a_field(filter));
            wanted.is_empty() || is_met || (chosen.is_empty() && !is_replaced)
        });

        let (table, clock) = (&self.table, self.clock(source, zone, &mut notes)?);
        let mut columns: Vec<usize> = [table.time_column].into_iter().chain(table.clock_column).collect();
        let mut place = |column: usize| {
            columns.push(column);
            columns.len() - 1
        };
        let tests = self.requests.iter_mut().chain(&mut wanted).flat_map(|filter| &mut filter.0);
        tests.for_each(|(field, _)| *field = place(*field));
        let sum = |&column: &usize| {
            let cells = table.rows.iter().map(|row| row.cell(column));
            Ok((place(column), Numbers::of(cells, source.decimal, table.separator)?))
        };
        let sums = summed.iter().map(sum).collect::<anyhow::Result<Vec<_>>>()?;
        let fields: Vec<String> = columns.iter().map(|&column| table.name(column)).collect();
        let syntax = match self.sample.form {
            Form::Access => Syntax::Access,
            Form::Json => Syntax::Json,
            Form::Delimited(separator) => {
                let width = if table.header.is_empty() { table.width() } else { table.header.len() };
                let (first_line, is_strict) = (self.sample.first_line, !sums.is_empty());
                Syntax::Delimited(Box::new(Delimited::new(
                    separator,
                    fields.clone(),
                    columns,
                    width,
                    first_line,
                    is_strict,
                )))
            }
        };
        let name = source.column.as_deref().unwrap_or(REQUESTS).to_owned();
        let (has_clock_field, requests) = (table.clock_column.is_some(), self.requests);
        Ok(Plan { syntax, fields, has_clock_field, clock, requests, wanted, sums, name, notes })
    }

    /// `--column` has terms between commas: `FIELD=VALUE` chooses rows, and `FIELD` or `FIELD+FIELD` is summed.
    fn choose(&self, selector: Option<&str>) -> anyhow::Result<(Vec<Filter>, Vec<usize>)> {
        let names: Vec<String> = (0..self.table.width()).map(|column| self.table.name(column)).collect();
        let find = |wanted: &str| {
            let wanted = wanted.trim();
            let position = |fits: &dyn Fn(&str) -> bool| names.iter().position(|name| fits(name));
            position(&|name| name == wanted)
                .or_else(|| position(&|name| name.eq_ignore_ascii_case(wanted)))
                .or_else(|| {
                    position(&|name| name.strip_suffix(wanted).is_some_and(|rest| rest.ends_with('.')))
                })
                .or_else(|| wanted.parse::<usize>().ok()?.checked_sub(1).filter(|&index| index < names.len()))
                .with_context(|| {
                    format!(
                        "--column: {wanted:?} is none of the log's fields:\n{}",
                        export::list((1..).zip(&names))
                    )
                })
        };
        let (mut filters, mut summed) = (Vec::new(), Vec::new());
        let terms: Vec<&str> = match selector {
            Some(whole) if find(whole).is_ok() => vec![whole],
            _ => selector.into_iter().flat_map(|terms| terms.split(',')).collect(),
        };
        for term in terms {
            match (find(term), term.split_once('=')) {
                (Ok(column), _) => summed.push(column),
                (_, Some((field, value))) => {
                    filters.push(Filter::new(find(field)?, Test::Is(value.trim().to_owned())))
                }
                _ if term.trim() == REQUESTS => {}
                _ => summed.extend(term.split('+').map(find).collect::<anyhow::Result<Vec<_>>>()?),
            }
        }
        for &column in &summed {
            let is_text = self.table.is_mostly(column, |cell| !numbers::looks_numeric(cell));
            ensure!(
                !is_text,
                "--column: {:?} holds no numbers to sum. To choose rows by it, add = and a value",
                names[column]
            );
        }
        Ok((filters, summed))
    }

    fn summary(&self, summed: &[usize]) -> String {
        let mut summary = match summed {
            [] => "Each row is counted as one request.".to_owned(),
            _ => "Each row is one request, and the rows of each step are summed.".to_owned(),
        };
        let is_tokens = |&column: &usize| {
            Name::new(self.table.heading(column)).is_tokens()
                && self.table.is_mostly(column, numbers::is_number)
        };
        if let (Some(column), []) = ((0..self.table.width()).rfind(is_tokens), summed) {
            summary +=
                &format!(" To sum tokens instead, give such as --column {:?}.", self.table.name(column));
        }
        if matches!(self.verdict, Verdict::Table) && !is_relative(&self.table) {
            summary += " The file looks like a table of rates, though. If it is one, leave out --values log.";
        }
        summary
    }

    fn clock(&self, source: &Source, zone: &TimeZone, notes: &mut Vec<String>) -> anyhow::Result<Clock> {
        let table = &self.table;
        let is_trace = matches!(self.maker, Some("BurstGPT" | "Mooncake"));
        if !(is_relative(table) || (is_trace && table.is_mostly(table.time_column, is_small_number))) {
            let cells = table.rows.iter().map(|row| (row.line, row.cell(table.time_column)));
            let order = source.date_order.map_or_else(|| times::order_of(cells), Ok)?;
            return Ok(Clock::dated(order, zone));
        }
        let heading = table.name(table.time_column);
        let name = Name::new(&heading);
        let (unit, units) = match self.maker {
            _ if name.ends_with("ms millis milliseconds") => (1e-3, "milliseconds"),
            _ if name.ends_with("s sec secs seconds") => (1.0, "seconds"),
            Some("Mooncake") => (1e-3, "milliseconds"),
            Some("BurstGPT") => (1.0, "seconds"),
            _ => bail!(
                "{heading:?} counts from the start, in a unit that is not stated: end its name with _s or _ms"
            ),
        };
        notes.push(format!(
            "{heading:?} is read as {units} since the start, which is put at midnight on {TRACE_START}."
        ));
        Ok(Clock::Relative { origin: TRACE_START.to_zoned(zone.clone())?.timestamp().as_second(), unit })
    }
}

/// Whether times count from the start of the trace. A spreadsheet's days are as small, but have fractions.
fn is_relative(table: &Table) -> bool {
    let is_day = |cell: &str| cell.contains(['.', ',']) && times::is_time(cell);
    table.is_mostly(table.time_column, |cell| is_small_number(cell) && !is_day(cell))
}

/// The program that wrote the sample if it is known, what tells its requests from its other rows, and any doubt of that.
fn recognise(sample: &Sample) -> (Option<&'static str>, Vec<Filter>, Option<String>) {
    let table = sample.untimed();
    let has = |names: &[&str]| names.iter().all(|name| table.column_named(&[name]).is_some());
    let filter = |name: &str, test| table.column_named(&[name]).map(|field| Filter::new(field, test));
    let is = |name: &str, value: &str| filter(name, Test::Is(value.to_owned()));
    let is_seen = |filter: &Filter| table.rows.iter().any(|&row| filter.holds_of(row));
    let (maker, filters) = if sample.form == Form::Access {
        (Some("a web server"), [None, None])
    } else if has(&["timeStamp", "elapsed", "label"]) {
        // A transaction's row sums up requests that have rows of their own.
        let test = Test::DoesNotStartWith("Number of samples in transaction");
        (Some("JMeter"), [filter("responseMessage", test).filter(is_seen), None])
    } else if has(&["metric_name", "timestamp", "metric_value", "extra_tags"]) {
        (Some("k6"), [is("metric_name", "http_reqs"), None])
    } else if has(&["metric", "type", "data.time", "data.value"]) {
        (Some("k6"), [is("metric", "http_reqs"), is("type", "Point")])
    } else if has(&["Timestamp", "Model", "Request tokens", "Response tokens"]) {
        (Some("BurstGPT"), [None, None])
    } else if has(&["timestamp", "input_length", "output_length", "hash_ids"]) {
        (Some("Mooncake"), [None, None])
    } else if let Some(logger) = filter("logger", Test::StartsWith("http.log.access")).filter(is_seen) {
        (Some("Caddy"), [Some(logger), None])
    } else if sample.form == Form::Json {
        let (sign, doubt) = application::requests(&table);
        return (None, sign.into_iter().collect(), doubt);
    } else {
        (None, [None, None])
    };
    (maker, filters.into_iter().flatten().collect(), None)
}
