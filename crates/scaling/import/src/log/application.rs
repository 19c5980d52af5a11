//! Which of an application's JSON lines are requests. It logs other things too, may log a request when it comes and
//! when it is answered, and may give a status only on a failure.

use super::filter::{Filter, Test};
use crate::names::Name;
use crate::table::Table;

/// Words of a status that is not the answer to a request.
const OTHER_STATUSES: &str = "upstream backend origin db cache exit job";

/// What marks a request, and why the rows cannot be counted by it if they cannot.
pub(super) fn requests(table: &Table) -> (Option<Filter>, Option<String>) {
    let name = |field| Name::new(table.heading(field));
    let count = |field, test: Test| table.rows.iter().filter(|row| test.holds(row.cell(field))).count();
    let fields = || (0..table.width()).rev();
    let mut statuses: Vec<usize> =
        fields().filter(|&field| name(field).is_status() && count(field, Test::IsNumber) > 0).collect();
    let usual = statuses.iter().copied().max_by_key(|&field| count(field, Test::IsNumber));
    statuses.retain(|&field| Some(field) == usual || !name(field).has(OTHER_STATUSES));
    let any_of = |fields: &[usize]| Filter(fields.iter().map(|&field| (field, Test::IsNumber)).collect());

    let is_success = |cell: &str| Test::IsNumber.holds(cell) && !cell.starts_with(['4', '5']);
    let has_successes = |&field: &usize| table.rows.iter().any(|row| is_success(row.cell(field)));
    if statuses.iter().any(has_successes) {
        // A field that only failures have is then an error's own line, beside that of its request.
        statuses.retain(|field| Some(*field) == usual || has_successes(field));
        return (Some(any_of(&statuses)), None);
    }

    let mut failed = any_of(&statuses);
    let sign = fields()
        .filter(|&field| name(field).ends_with("method path url uri") || name(field).is_tokens())
        .max_by_key(|&field| count(field, Test::IsPresent))
        .filter(|&field| count(field, Test::IsPresent) > 0);
    let Some(sign) = sign else { return (usual.map(|_| failed), None) };
    let rows = |has_sign: bool, has_failed: bool| {
        let rows = table.rows.iter().filter(|row| row.cell(sign).is_empty() != has_sign);
        rows.filter(|&&row| failed.holds_of(row) == has_failed).count()
    };
    let (only_sign, only_status, both) = (rows(true, false), rows(false, true), rows(true, true));
    let failures = only_status + both;
    // A request that fails uses no tokens.
    if name(sign).is_tokens() || 100 * only_sign <= failures {
        failed.0.push((sign, Test::IsPresent));
        return (Some(failed), None);
    }
    let may_be_pairs = 10 * only_sign.abs_diff(failures) <= failures;
    let doubt = usual.filter(|_| may_be_pairs || 20 * only_status > only_sign + both).map(|status| {
        format!(
            "only failures have {:?}, and they may or may not be the same requests as the lines with {:?} and no \
             status: choose the requests with --column FIELD=VALUE, or keep one line for each",
            table.name(status),
            table.name(sign)
        )
    });
    (Some(Filter::new(sign, Test::IsPresent)), doubt)
}
