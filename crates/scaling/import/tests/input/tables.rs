//! Units, tags and limits in tables of rates.

use std::io::{self, Read};

use crate::{START, assert_noted, assert_refused, at, gzip, read, try_read, values};

fn column(cells: &[&str]) -> String {
    let rows = (0..).zip(cells).map(|(minute, cell)| format!("{},{cell}\n", at(60 * minute)));
    format!("time,traffic\n{}", rows.collect::<String>())
}

/// Thirty minutes, with the rows that `rows` gives for the second at which each starts.
fn table(header: &str, rows: impl Fn(i64) -> String) -> String {
    format!("{header}\n{}", (0..30).map(|minute| rows(START + 60 * minute) + "\n").collect::<String>())
}

#[test]
fn a_unit_scales_its_number() {
    for (cells, expected) in [
        (["600 B/s", "5 kB/s"], [600.0, 5e3]),
        (["980 kb/s", "1.5 Mb/s"], [980e3, 1.5e6]),
        (["2 KiB/s", "1 MiB/s"], [2_048.0, 1_048_576.0]),
        (["500 mB/s", "2 GB/s"], [0.5, 2e9]),
        (["600 B", "2 kB"], [600.0, 2e3]),
        (["900 p/s", "1.5 kp/s"], [900.0, 1.5e3]),
        (["3 Mbps", "2 Gbit/s"], [3e6, 2e9]),
        (["1.5 kreq/s", "2B req/s"], [1.5e3, 2e9]),
        (["900M", "1.5B"], [9e8, 1.5e9]),
        (["2 Mil", "3 Bil"], [2e6, 3e9]),
        (["120 orders/min", "7200 orders/h"], [2.0, 2.0]),
        (["2 krps", "3 ops/s"], [2e3, 3.0]),
    ] {
        assert_eq!(values(&[], column(&cells)), expected, "{cells:?}");
    }
}

#[test]
fn a_unit_that_is_not_understood_is_refused() {
    for cell in [
        "5 korders/s",
        "5 Mfoo/s",
        "5 mb/s",
        "5 gb/s",
        "5 mib/s",
        "5 megabytes/s",
        "5 req/week",
        "5 X/s",
        "5 Quadr",
    ] {
        assert_refused(&[], column(&["1", cell, "2"]), &["line 3", cell, "not understood"]);
    }
    assert_refused(&[], column(&["600B", "700B"]), &["bytes or billions"]);
    assert_refused(&[], column(&["5 kB/s", "5 kb/s"]), &["line 3", "same thing"]);
    // The other column must not be taken in its place.
    assert_refused(
        &[],
        table("time,traffic,errors", |time| format!("{time},1.5zork/s,1")),
        &["--column", "traffic"],
    );
    assert_noted(
        &read(&[], table("time,Requests (per minute)", |time| format!("{time},5"))),
        "--values count",
    );
}

#[test]
fn series_of_a_long_table_are_chosen_by_their_tags() {
    let long = table("time,region,host,state,rps,errors", |time| {
        let state = if time % 420 == 0 { "warn" } else { "ok" };
        format!("{time},eu,a,{state},1,0\n{time},eu,b,ok,2,0\n{time},us,c,ok,3,9")
    });
    assert_refused(&[], &long, &["--column", "host=a rps", "host=c errors"]);
    for (wanted, value) in [("host=a rps", 1.0), ("b,rps", 2.0), ("region=us, errors", 9.0), ("4", 0.0)] {
        assert_eq!(values(&["--column", wanted], &long), [value; 30], "{wanted}");
    }
    assert_refused(&["--column", "eu,rps"], &long, &["fits several", "host=b rps"]);

    let coded = table("time,method,status,value", |time| {
        format!("{time},GET,200,5\n{time},GET,500,1\n{time},PUT,200,2")
    });
    assert_eq!(values(&["--column", "GET,status=500"], coded), [1.0; 30]);
    let staggered = table("time,pod,rps", |time| format!("{time},a,10\n{},b,90", time + 30));
    assert_eq!(values(&["--column", "b"], staggered), [90.0; 30]);
    let lines = table("", |time| {
        format!(
            "{{\"ts\":{time},\"tags\":{{\"pod\":\"a\"}},\"rps\":4}}\n{{\"ts\":{time},\"tags\":{{\"pod\":\"b\"}},\"rps\":6}}"
        )
    });
    assert_eq!(values(&["--column", "b"], lines), [6.0; 30]);
}

#[test]
fn a_column_of_notes_parts_nothing() {
    let noted = table("time,note,rps", |time| {
        format!("{time},{},7", if time % 420 == 0 { "deploy" } else { "calm" })
    });
    assert_eq!(values(&[], noted), [7.0; 30]);
    let twice = ["01:30,CEST", "02:00,CEST", "02:30,CEST", "02:00,CET", "02:30,CET", "03:00,CET"];
    assert_eq!(values(&[], twice.map(|row| format!("2025-10-26 {row},7\n")).concat()), [7.0; 6]);
}

#[test]
fn influxdb_tables_are_read_each_by_its_own_header() {
    let block = |number: u8, tags: &str, cells: &str| {
        let row = |minute: i64| format!(",,{number},{},{},{},{cells}\r\n", at(0), at(600), at(60 * minute));
        format!(
            "#group,false,false,true,true,false,false\r\n#datatype,string,long,dateTime:RFC3339\r\n#default,mean,,,,,\r\n\
             ,result,table,_start,_stop,_time,{tags}\r\n{}\r\n",
            (0..5).map(row).collect::<String>()
        )
    };
    let one = block(0, "_value,_field,endpoint", "40,reqs,search");
    assert_eq!(values(&[], &one), [40.0; 5]);
    assert_eq!(values(&["--column", "2"], &one), [40.0; 5]);
    let two = one + &block(1, "endpoint,zone,_field,_value", "login,a,reqs,90");
    assert_refused(&[], &two, &["--column"]);
    assert_eq!(values(&["--column", "search"], &two), [40.0; 5]);
    assert_eq!(values(&["--column", "endpoint=login"], &two), [90.0; 5]);
}

#[test]
fn a_table_may_be_gzipped_but_not_cut_off() {
    let packed = gzip(table("time,rps", |time| format!("{time},3")));
    assert_eq!(values(&[], &packed), [3.0; 30]);
    assert_refused(&[], &packed[..packed.len() - 12], &["cut off"]);
}

#[test]
fn input_past_a_limit_is_refused_without_reading_it_all() {
    assert_refused(&[], ",".repeat(2 << 20), &["line 1", "16384 cells"]);
    assert_refused(&[], column(&["1", "2", &"9".repeat(5 << 20)]), &["line 4", "limit"]);
    assert_refused(
        &[],
        table("time,rps", |time| format!("{time},1")).repeat(2) + &",".repeat(20_000),
        &["line 63", "cells"],
    );
    assert_refused(&[], "{}".repeat(20_000), &["10000 objects"]);
    let log = "::1 - - [13/Jan/2025:08:00:00 +0000] \"GET / HTTP/1.1\" 200 1\n";
    for (start, limit) in [("", "64 MiB"), (log, "4 MiB")] {
        let error = try_read(&[], start.as_bytes().chain(io::repeat(b'x'))).err().unwrap();
        assert!(format!("{error:#}").contains(limit), "{error:#}");
    }
}

#[test]
fn an_unknown_unit_on_every_row_is_named_with_its_line() {
    for (cell, unit) in [
        ("8 gb/s", "\"gb/s\""),
        ("8 widgets", "\"widgets\""),
        ("8 req/10s", "req/10s"),
        ("8zork", "\"zork\""),
    ] {
        assert_refused(&[], column(&[cell; 4]), &["line 2", unit, "not understood"]);
    }
}

#[test]
fn a_column_of_units_is_applied_or_gets_a_note() {
    let with = |cells: &str| table("time,value,Unit", |time| format!("{time},{cells}"));
    for cells in ["180,req/min", "180,requests per minute", "180,rpm", "3 req/s,req/min"] {
        assert_eq!(values(&[], with(cells)), [3.0; 30], "{cells}");
        assert_noted(&read(&[], with(cells)), "converted");
    }
    assert_eq!(values(&["--values", "count"], with("180,req/min")), [3.0; 30]);
    assert!(read(&[], with("3,req/s")).notes.is_empty());
    for cells in ["3,K", "3,sales"] {
        assert_eq!(values(&[], with(cells)), [3.0; 30]);
        assert_noted(&read(&[], with(cells)), "not applied");
    }
    assert_eq!(values(&[], column(&["40%", "60%"])), [40.0, 60.0]);
}

#[test]
fn a_table_with_two_columns_of_times_says_which_it_used() {
    let both = table("time,stored,rps", |time| format!("{time},{},4", at(time - START + 90)));
    assert_noted(&read(&[], both), "from \"time\", and not from \"stored\"");
}
