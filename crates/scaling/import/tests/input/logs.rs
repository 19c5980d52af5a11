//! Logs with a row for each request.

use alse_import::Series;
use jiff::{SignedDuration, Timestamp};

use crate::{assert_noted, assert_refused, at, gzip, read, values, zone};

type Row = fn(Timestamp) -> String;

const MINUTES: i64 = 40;
const SILENT_MINUTE: i64 = 17;
const JMETER: &str = "timeStamp,elapsed,label,responseCode,responseMessage,success,failureMessage,bytes\n";

fn count_in(minute: i64) -> i64 {
    if minute == SILENT_MINUTE { 0 } else { 20 + minute % 7 }
}

/// At random within each minute, and from the first second of the first minute to the last of the last.
fn arrivals() -> Vec<Timestamp> {
    let mut random = 7_u64;
    let mut within = || {
        random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (random >> 33) as i64 % 60_000
    };
    let minutes = (0..MINUTES).flat_map(|minute| (0..count_in(minute)).map(move |_| minute));
    let mut times: Vec<_> =
        minutes.map(|minute| at(60 * minute) + SignedDuration::from_millis(within())).collect();
    times.sort();
    (times[0], *times.last_mut().unwrap()) = (at(0), at(60 * MINUTES - 1));
    times
}

fn log(header: &str, row: impl Fn(Timestamp) -> String) -> String {
    arrivals().into_iter().fold(header.to_owned(), |text, time| text + &row(time) + "\n")
}

fn local(time: Timestamp, format: &str) -> String {
    time.to_zoned(zone()).strftime(format).to_string()
}

fn common(time: Timestamp) -> String {
    format!("10.0.0.1 - ann [{}] \"GET /a?b=[1] HTTP/1.1\" 200 50", local(time, "%d/%b/%Y:%T %z"))
}

fn totals(series: &Series) -> Vec<i64> {
    series.values.iter().map(|value| (value.unwrap() * series.step.as_secs_f64()).round() as i64).collect()
}

/// That each arrival added `amount` to its minute.
#[track_caller]
fn assert_adds(amount: i64, flags: &[&str], input: impl AsRef<[u8]>) -> Series {
    let series = read(flags, &input);
    let expected: Vec<i64> = (0..MINUTES).map(|minute| amount * count_in(minute)).collect();
    assert_eq!((series.start, totals(&series)), (at(0), expected), "{}", crate::start_of(input.as_ref()));
    series
}

#[test]
fn access_logs_are_counted_whatever_surrounds_the_usual_fields() {
    let rows: [Row; 10] = [
        common,
        |time| common(time).replace('"', "\t"),
        |time| {
            common(time)
                + r#" "https://a.example/" "Mozilla/5.0 (KHTML, like Gecko) \"x\"" 0.004 0.003, 0.001 [up-80]"#
        },
        |time| format!("shop.example:443 [::1] {}", common(time)),
        |time| format!("Jan 13 09:00:00 web nginx[12]: {}", common(time)),
        |time| format!(r#"{{"log":{:?},"stream":"stdout","time":"{time}"}}"#, common(time)),
        |time| format!(r#"[{time}] "GET /a HTTP/2" 200 - 0 50 4 3 "-" "curl""#),
        |time| {
            format!(
                r#"10.0.0.1:5 [{}] in app/a 0/0/1/2/3 200 50 - - ---- "GET / HTTP/1.1""#,
                local(time, "%d/%b/%Y:%T%.3f")
            )
        },
        |time| {
            format!(
                r#"https {time} app/lb 10.0.0.1:5 0.001 200 200 34 50 "GET https://a.example:443/ HTTP/1.1" "curl""#
            )
        },
        |time| {
            format!("{}\n2025/01/13 09:00:00 [error] 7#7: failed, request: \"GET /a HTTP/1.1\"", common(time))
        },
    ];
    for row in rows {
        assert_adds(1, &[], log("", row));
    }
    assert_adds(50, &["--column", "bytes"], log("", rows[2]));
    let mixed = log("", |time| format!("{}\n{}", common(time), common(time).replace("GET", "PUT")));
    assert_adds(1, &["--column", "method=PUT"], &mixed);
    assert_refused(&["--column", "method=HEAD"], &mixed, &["no request", "HEAD"]);
    assert_refused(&["--column", "size"], &mixed, &["size", "bytes"]);
    assert_refused(&["--column", "path"], &mixed, &["no numbers"]);
}

#[test]
fn json_lines_are_counted_once_for_each_request() {
    let rows: [Row; 6] = [
        |time| {
            format!(
                r#"{{"time_local":"{}","request":"GET /\x22 HTTP/1.1","status":"200","request_time":"0.004"}}"#,
                local(time, "%d/%b/%Y:%T %z")
            )
        },
        |time| {
            format!(
                r#"{{"bytes_sent":45000,"duration":4,"method":"GET","path":"/","response_code":0,"start_time":"{time}","upstream_host":null}}"#
            )
        },
        |time| {
            let line = |logger| {
                format!(
                    r#"{{"ts":{},"logger":"{logger}","request":{{"uri":"/"}},"status":502}}"#,
                    time.as_millisecond() as f64 / 1e3
                )
            };
            format!("{}\n{}", line("http.log.error"), line("http.log.access.log0"))
        },
        |time| {
            let start = format!(r#"{{"level":30,"time":{},"reqId":"r""#, time.as_millisecond());
            format!(
                "{start},\"req\":{{\"method\":\"GET\"}}}}\n{start},\"res\":{{\"statusCode\":200}},\"responseTime\":3.5}}"
            )
        },
        |time| {
            format!(
                r#"web-1  | {{"@timestamp":"{time}","http":{{"response":{{"status_code":200}}}},"url":{{"path":"/"}}}}"#
            )
        },
        |time| {
            format!(
                r#"{{"created":{},"model":"m","usage":{{"prompt_tokens":7,"completion_tokens":2}}}}"#,
                time.as_second()
            )
        },
    ];
    for row in rows {
        assert_adds(1, &[], log("", row));
    }
    assert_adds(9, &["--column", "prompt_tokens+completion_tokens"], log("", rows[5]));

    let events = log("", |time| {
        format!("{{\"ts\":\"{time}\",\"msg\":\"order\"}}\n{{\"ts\":\"{time}\",\"msg\":\"cache\"}}")
    });
    assert_refused(&[], &events, &["--values log"]);
    assert_adds(1, &["--values", "log", "--column", "msg=order"], &events);
}

#[test]
fn jmeter_results_are_counted_without_their_transactions() {
    let results = log(JMETER, |time| {
        let time = time.as_millisecond();
        let failure = if time % 5 == 0 { "\"Expected:\n\n\"\"a\"\", 1\nGot: b\"" } else { "" };
        format!(
            "{time},40000,Home,200,OK,true,{failure},50\n\
             {time},9,Visit,200,\"Number of samples in transaction : 1, number of failing samples : 0\",true,,50"
        )
    });
    assert!(!assert_adds(1, &[], &results).notes.concat().contains("not a whole row"));
    assert_adds(50, &["--column", "bytes"], &results);
    assert_adds(1, &["--column", "label=Visit"], &results);
    assert_refused(&["--values", "rate", "--column", "elapsed"], &results, &["JMeter", "each request"]);
    assert_adds(
        1,
        &[],
        log(JMETER, |time| format!("{},4,Home,200,OK,true,,50", local(time, "%Y/%m/%d %T%.3f"))),
    );
    assert_adds(
        3,
        &[],
        log("timeStamp,elapsed,label,SampleCount\n", |time| format!("{},4,Home,3", time.as_millisecond())),
    );
}

#[test]
fn llm_traces_are_counted_or_have_their_tokens_summed() {
    let azure = log("TIMESTAMP,ContextTokens,GeneratedTokens\n", |time| {
        format!("{},400,30", local(time, "%F %T%.7f"))
    });
    assert_noted(&assert_adds(1, &[], &azure), "GeneratedTokens");
    assert_adds(
        430,
        &["--column", "ContextTokens+GeneratedTokens"],
        azure.to_lowercase().replace('\n', "\r"),
    );
    assert_adds(430, &["--column", "ContextTokens+GeneratedTokens"], &azure);
    assert_refused(
        &["--column", "GeneratedTokens"],
        azure.replace(",30\n", ",30 zorks\n"),
        &["line 2", "zorks"],
    );

    // Its seconds pass through the numbers that a spreadsheet has for days.
    let header = "Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type\n";
    let second = |time: Timestamp| 36_000 + time.duration_since(at(0)).as_secs();
    let burst =
        log(header, |time| format!("{0}.0,GPT-4,5,2,7,API log\n{0}.0,ChatGPT,1,1,2,API log", second(time)));
    let series = read(&["--column", "Model=GPT-4,Total tokens"], &burst);
    assert_eq!(local(series.start, "%a %R"), "Mon 10:00");
    assert_eq!(totals(&series), (0..MINUTES).map(|minute| 7 * count_in(minute)).collect::<Vec<_>>());

    let unitless = log("timestamp,input_tokens\n", |time| format!("{},5", 1_000 * second(time)));
    assert_refused(&["--values", "log"], &unitless, &["unit", "_ms"]);
    assert_eq!(
        totals(&read(&["--values", "log"], unitless.replace("timestamp", "timestamp_ms")))[0],
        count_in(0)
    );
}

#[test]
fn the_order_of_rows_and_the_packing_of_the_file_change_nothing() {
    let clean = log("", common);
    let (older, newer) = clean.split_at(clean[..clean.len() / 2].rfind('\n').unwrap() + 1);
    assert_adds(1, &[], [newer, older].concat());
    assert_adds(1, &[], clean.lines().rev().collect::<Vec<_>>().join("\r\n"));
    assert_adds(1, &[], [gzip(newer), gzip(older)].concat());
    assert_adds(
        1,
        &[],
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    assert_refused(&[], [gzip(older), newer.into()].concat(), &["zcat -f"]);

    let packed = gzip(&clean);
    let cut = read(&[], &packed[..packed.len() * 19 / 20]);
    assert_noted(&cut, "cut off");
    let last = cut.values.len() as i64 - 1;
    let mut lacks = (0..).zip(totals(&cut)).map(|(minute, total)| (minute, count_in(minute) - total));
    assert!(last > 30 && lacks.all(|(minute, rows)| rows == 0 || (minute == last && rows <= 3)));

    let swapped =
        |time: Timestamp| if time < at(1_200) { format!("{time},/,7") } else { format!("7,/,{time}") };
    let joined = log("time,path,bytes\n", swapped).replacen("\n7,", "\nbytes,path,time\n7,", 1);
    assert_adds(7, &["--column", "bytes"], joined);
}

#[test]
fn junk_and_wild_dates_are_left_out_with_a_note() {
    let rows: [(&str, Row); 3] = [
        ("", common),
        ("", |time| format!(r#"{{"time":"{time}","path":"/a","status":200}}"#)),
        ("time,path,status\n", |time| format!("{time},/a,200")),
    ];
    for (header, row) in rows {
        let mut lines: Vec<Vec<u8>> = log(header, row).lines().map(Vec::from).collect();
        let slash = lines[9].windows(2).position(|pair| pair == b"/a").unwrap();
        lines[9].insert(slash + 1, 0xff);
        lines[20].splice(..0, [0; 300]);
        lines.insert(30, b"\x16\x03\xfe,\"never closed".to_vec());
        for wild in [at(-55 * 365 * 86_400), at(3 * 3_600), at(70 * 365 * 86_400)] {
            lines.insert(40, row(wild).into());
        }
        lines.push(row(at(5))[..15].into());
        let series = assert_adds(1, &[], lines.join(&b'\n'));
        assert_noted(&series, "2 lines are skipped, from line 31");
        assert_noted(&series, "3 in all, the first at 1970");
    }
}

#[test]
fn steps_that_the_log_covers_only_in_part_are_left_out() {
    let steady =
        |seconds: std::ops::Range<i64>| seconds.map(|second| common(at(second)) + "\n").collect::<String>();
    for (seconds, start, step, len) in
        [(45..1_930, 60, 60, 31), (59..1_921, 60, 60, 31), (7..403, 10, 10, 39), (0..20, 1, 1, 18)]
    {
        let series = read(&[], steady(seconds));
        assert_eq!(
            (series.start, series.step.as_secs(), series.values),
            (at(start), step, vec![Some(1.0); len])
        );
    }
    assert_refused(&[], steady(0..2), &["under two whole steps"]);
    let by_the_minute = (0..600)
        .fold("time,path,status\n".to_owned(), |text, second| text + &local(at(second), "%F %R,/,200\n"));
    assert_eq!(values(&["--values", "log"], by_the_minute), [1.0; 8]);
}

#[test]
fn a_long_silence_is_no_demand_and_gets_a_note() {
    let series = read(&[], log("", common) + &log("", |time| common(time + SignedDuration::from_hours(5))));
    assert!(series.values[40..300].iter().all(|&value| value == Some(0.0)));
    assert_noted(&series, "from 2025-01-13T08:40:00Z to 2025-01-13T13:00:00Z");
}

#[test]
fn local_times_are_placed_across_both_changes_of_the_clocks() {
    let around = |change: &str| -> Vec<String> {
        let change: Timestamp = change.parse().unwrap();
        let times = (-1_440..1_440).map(|row| change + SignedDuration::from_secs(5 * row + row % 2));
        times.map(|time| local(time, "%F,%T,GET,/,200\n")).collect()
    };
    let file = |rows: &[String]| format!("date,time,method,path,status\n{}", rows.concat());
    let mut autumn = around("2025-10-26T01:00:00Z");
    for rows in [around("2025-03-30T01:00:00Z"), autumn.clone(), autumn.iter().rev().cloned().collect()] {
        let totals = totals(&read(&[], file(&rows)));
        assert!(totals.len() >= 238 && totals.iter().all(|&total| total == 12), "{totals:?}");
    }
    autumn.sort();
    let sorted = read(&[], file(&autumn));
    assert_noted(&sorted, "clocks go back");
    assert_eq!(sorted.values.iter().filter(|value| value.is_none()).count(), 120);
    assert!(sorted.values.iter().flatten().all(|&value| value == 0.2));
    assert_refused(&[], file(&autumn).replace("2025-10-26", "2025-03-30"), &["--timezone"]);
}

#[test]
fn a_table_of_rates_is_never_counted() {
    let rows = |row: &dyn Fn(i64) -> String| (0..200).map(|index| row(index) + "\n").collect::<String>();
    for (flags, table) in [
        (&[][..], log("time,rps\n", |time| format!("{time},7"))),
        (&[], rows(&|second| format!("{},7", at(second)))),
        (&[], rows(&|minute| format!("{},7", at(60 * (minute * minute / 50 + minute))))),
        (&[], rows(&|minute| format!("{},7", at(60 * minute + minute % 5)))),
        (&[], rows(&|minute| format!("{},7", at(60 * minute))).repeat(2)),
        (&[], rows(&|second| format!(r#"{{"time":"{}","path":"/","rps":7}}"#, at(second)))),
        (&[], "time,input_tokens\n".to_owned() + &rows(&|minute| format!("{},7", at(60 * minute)))),
        (
            &["--column", "b"],
            "time,path,count\n".to_owned() + &rows(&|second| format!("{0},a,1\n{0},b,7", at(second))),
        ),
    ] {
        assert!(read(flags, &table).values.iter().flatten().all(|&value| value == 7.0), "{table}");
    }
}

#[test]
fn what_may_be_a_log_or_a_table_is_settled_by_a_flag() {
    for header in ["", "time,latency\n", "time,value\n"] {
        let unsure = log(header, |time| format!("{time},7"));
        if header.contains("latency") {
            assert_refused(&[], &unsure, &["not evenly spaced", "--values log", "--values rate"]);
        } else {
            assert_noted(&read(&[], &unsure), "--values log");
        }
        assert_adds(1, &["--values", "log"], &unsure);
        assert!(read(&["--values", "rate"], &unsure).values.iter().flatten().all(|&value| value == 7.0));
    }
    let paced: String = (0..50).map(|row| format!("{},7\n", at(2 * row))).collect();
    assert_refused(&[], format!("time,tokens\n{paced}"), &["evenly spaced", "--values log"]);
    let busy: String = (0..900).map(|row| format!("{},7\n", at(row / 3))).collect();
    assert_refused(&[], busy, &["share a time", "--values log"]);
    assert_adds(1, &[], log("time\n", |time| time.to_string()));
    assert_adds(1, &["--values", "log"], log("", |time| local(time, "%F %T INFO served")));
}

/// Some days before `time`, in no order.
fn long_before(time: Timestamp) -> Timestamp {
    time - SignedDuration::from_secs(86_400 + time.as_millisecond() % 9_973 * 7_919 % 500_000)
}

#[test]
fn of_several_times_the_finest_that_runs_in_order_is_used() {
    let rows: [(&str, Row); 5] = [
        ("joined_at,served_at", |time| format!("{},{time}", long_before(time))),
        ("start_time,served_at", |time| format!("{},{time}", long_before(time))),
        ("start_time,served_at", |time| format!("{},{time}", at(-500))),
        ("date,served_at", |time| format!("{},{time}", local(time, "%F"))),
        ("served_at,ended_at", |time| format!("{time},{}", time + SignedDuration::from_secs(9))),
    ];
    for (header, row) in rows {
        let text = log(&format!("{header},method,status\n"), |time| row(time) + ",GET,200");
        assert_noted(&assert_adds(1, &[], text), "taken from \"served_at\"");
    }

    let shuffled = |header: &str, row: Row| {
        let mut times = arrivals();
        times
            .sort_by_key(|time| time.as_millisecond() % 101 * 37 % 101 * 1_000 + time.as_millisecond() % 997);
        times
            .into_iter()
            .fold(format!("{header},method,status\n"), |text, time| text + &row(time) + ",GET,200\n")
    };
    assert_adds(1, &[], shuffled("date,served_at", rows[3].1));
    assert_adds(1, &[], shuffled("joined_at,timestamp", rows[0].1));
    assert_adds(1, &[], shuffled("exported_at,timestamp", |time| format!("{},{time}", at(90_000))));
    assert_adds(1, &[], shuffled("client,served_at", |time| format!("1.2.3.4:55,{time}")));
    assert_refused(&[], shuffled("joined_at,served_at", rows[0].1), &["joined_at", "served_at", "sort"]);
}

#[test]
fn requests_are_counted_whichever_of_them_have_a_status() {
    let line = |time: Timestamp, fields: &str| format!(r#"{{"time":"{time}",{fields}}}"#);
    let tokens = r#""usage":{"total_tokens":6}"#;
    for (usual, rare) in [
        (tokens, r#""status":503"#),
        (tokens, r#""usage":{"total_tokens":0},"error":{"status":429}"#),
        (r#""method":"PUT","path":"/a""#, r#""method":"PUT","path":"/a","status":500"#),
        (r#""method":"PUT","status":200"#, r#""method":"PUT","status_code":201"#),
    ] {
        let text = log("", |time| line(time, if time.as_millisecond() % 9 == 0 { rare } else { usual }));
        assert_adds(1, &[], text);
    }
    let pairs = |first, second| log("", |time| line(time, first) + "\n" + &line(time, second));
    assert_adds(1, &[], pairs(r#""path":"/a","status":200"#, r#""upstream_status":200"#));
    let unclear = pairs(r#""path":"/a","msg":"in""#, r#""path":"/a","status":502"#);
    assert_refused(&[], &unclear, &["only failures", "--column"]);
    assert_adds(1, &["--column", "msg=in"], &unclear);
}

#[test]
fn envoys_bytes_are_those_it_sent() {
    for middle in ["200 -", "503 UF,URX", r#"200 - via_upstream - "-""#] {
        let text = log("", |time| format!(r#"[{time}] "PUT /a HTTP/2" {middle} 11 70 5 4 "-" "curl""#));
        assert_adds(70, &["--column", "bytes"], text);
    }
}

#[test]
fn a_sum_to_which_no_row_adds_is_refused() {
    for size in ["304 -", "304 0"] {
        let text = log("", |time| common(time).replace("200 50", size));
        assert_refused(&["--column", "bytes"], text, &["no row adds", "bytes"]);
    }
}

#[test]
fn json_lines_inside_dockers_json_are_unwrapped() {
    let text = log("", |time| {
        let request = format!(r#"{{"time":"{time}","method":"GET","status":200,"res":{{"bytes":8}}}}"#);
        let lines = [&request, r#"{"msg":"cache"}"#, "{starting"];
        lines
            .map(|line| format!(r#"{{"log":{:?},"stream":"stdout","time":"{time}"}}"#, format!("{line}\n")))
            .join("\n")
    });
    assert_adds(1, &[], &text);
    assert_adds(8, &["--values", "log", "--column", "bytes"], &text);
}
