//! Times reading a million rows of each kind of log: `cargo bench -p alse-import --bench logs`. Each file is read by a
//! process of its own, so that the peak memory that Linux reports is that file's.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::process::Command;
use std::time::Instant;
use std::{env, process};

use alse_import::Source;
use clap::{Args, FromArgMatches};
use flate2::Compression;
use flate2::write::GzEncoder;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

const ROWS: u64 = 1_000_000;
const SPAN_MS: u64 = 14 * 86_400_000;
const AGENT: &str =
    "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/126.0 Safari/537.36";

/// A row from its time and a random number.
type Row = fn(Timestamp, u64) -> String;

fn main() -> anyhow::Result<()> {
    if env::args().nth(1).is_some_and(|first| first == "read") {
        return read();
    }
    let jmeter = "timeStamp,elapsed,label,responseCode,responseMessage,threadName,dataType,success,bytes,URL,Latency\n";
    let azure = "TIMESTAMP,ContextTokens,GeneratedTokens\n";
    let k6 = "metric_name,timestamp,metric_value,check,method,name,proto,scenario,status,url,extra_tags,metadata\n";
    let logs: [(&str, &str, Row, &[&str]); 10] = [
        ("combined", "", combined, &[]),
        ("combined, gzip", "", combined, &[]),
        ("combined, shuffled", "", combined, &[]),
        ("nginx JSON", "", nginx_json, &[]),
        ("Caddy JSON", "", caddy, &[]),
        (
            "JMeter",
            jmeter,
            |time, n| {
                format!(
                    "{},{},Home,200,OK,Users 1-{},text,true,{},http://shop.example/,{}",
                    time.as_millisecond(),
                    n % 900,
                    n % 50,
                    n % 60_000,
                    n % 800
                )
            },
            &[],
        ),
        (
            "k6 CSV",
            k6,
            |time, n| {
                format!(
                    "http_reqs,{},1.000000,,GET,item,HTTP/1.1,default,200,http://shop.example/{n},,",
                    time.as_second()
                )
            },
            &[],
        ),
        ("k6 JSON", "", k6_json, &[]),
        (
            "Azure, tokens summed",
            azure,
            |time, n| format!("{},{},{}", time.strftime("%F %T%.7f"), n % 4_000, n % 500),
            &["--column", "ContextTokens+GeneratedTokens"],
        ),
        (
            "CSV with US dates",
            "time,method,path,status\n",
            |time, n| format!("{},GET,/items/{n},200", time.strftime("%m/%d/%Y %I:%M:%S %p")),
            &[],
        ),
    ];
    let path = env::temp_dir().join(format!("alse-bench-{}.log", process::id()));
    for (name, header, row, flags) in logs {
        let mut out: Box<dyn Write> = Box::new(File::create(&path)?);
        if name.ends_with("gzip") {
            out = Box::new(GzEncoder::new(out, Compression::fast()));
        }
        let (mut out, start) = (BufWriter::new(out), "2025-01-13T00:00:00Z".parse::<Timestamp>()?);
        out.write_all(header.as_bytes())?;
        let mut random = 1_u64;
        for index in 0..ROWS {
            random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            let drawn = random >> 32;
            let at = if name.ends_with("shuffled") {
                drawn % SPAN_MS
            } else {
                index * SPAN_MS / ROWS + drawn % 5_000
            };
            writeln!(out, "{}", row(start + SignedDuration::from_millis(at as i64), drawn % 100_000))?;
        }
        out.flush()?;
        drop(out);
        let output = Command::new(env::current_exe()?).arg("read").arg(&path).args(flags).output()?;
        let said =
            String::from_utf8_lossy(if output.status.success() { &output.stdout } else { &output.stderr });
        print!("{name:22} {:4} MB  {said}", fs::metadata(&path)?.len() / 1_000_000);
    }
    Ok(fs::remove_file(path)?)
}

fn read() -> anyhow::Result<()> {
    let matches = Source::augment_args(clap::Command::new("read")).get_matches_from(env::args().skip(1));
    let (source, zone) =
        (Source::from_arg_matches(&matches)?, TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3")?);
    let started = Instant::now();
    let series = source.demand(&mut source.read(&zone)?)?;
    let (took, status) = (started.elapsed(), fs::read_to_string("/proc/self/status")?);
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or_default().trim();
    // Other work on the machine adds to the time, and much less to this.
    let nanoseconds: f64 =
        fs::read_to_string("/proc/self/schedstat")?.split(' ').next().unwrap_or_default().parse()?;
    println!(
        "{took:.2?}, {:.2}s of CPU, peak memory {peak}, {} steps",
        nanoseconds / 1e9,
        series.values.len()
    );
    Ok(())
}

fn combined(time: Timestamp, n: u64) -> String {
    let time = time.strftime("%d/%b/%Y:%T +0000");
    format!(
        r#"10.0.{}.{} - - [{time}] "GET /items/{n} HTTP/1.1" 200 {} "https://shop.example/" "{AGENT}""#,
        n % 256,
        n % 251,
        n % 9_000
    )
}

fn nginx_json(time: Timestamp, n: u64) -> String {
    let time = time.strftime("%FT%T+00:00");
    format!(
        r#"{{"time":"{time}","remote_addr":"10.0.0.{}","request":"GET /items/{n} HTTP/1.1","status":"200","body_bytes_sent":"{}","request_time":"0.{:03}","http_user_agent":"{AGENT}"}}"#,
        n % 251,
        n % 9_000,
        n % 1_000
    )
}

fn caddy(time: Timestamp, n: u64) -> String {
    format!(
        r#"{{"level":"info","ts":{},"logger":"http.log.access.log0","msg":"handled request","request":{{"remote_ip":"10.0.0.1","remote_port":"41342","proto":"HTTP/2.0","method":"GET","host":"shop.example","uri":"/items/{n}","headers":{{"User-Agent":["{AGENT}"],"Accept":["*/*"],"Accept-Encoding":["gzip, br"]}}}},"bytes_read":0,"user_id":"","duration":0.0{n},"size":{n},"status":200,"resp_headers":{{"Server":["Caddy"],"Content-Type":["text/html"]}}}}"#,
        time.as_millisecond() as f64 / 1e3
    )
}

fn k6_json(time: Timestamp, n: u64) -> String {
    format!(
        r#"{{"metric":"http_reqs","type":"Point","data":{{"time":"{time}","value":1,"tags":{{"expected_response":"true","group":"","method":"GET","name":"item","proto":"HTTP/1.1","scenario":"default","status":"200","url":"http://shop.example/{n}"}}}}}}"#
    )
}
