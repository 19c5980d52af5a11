//! The clients. Each sends all its cases to one address, and gives what it got in each as JSON.

use std::fs::{self, File};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use alse_testkit::{Authority, Running, eventually};
use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use serde_json::{Map, Value, json};
use tempfile::TempDir;

use crate::copy_programs;
use crate::services::Service;

/// Where curl calls from. Envoy would report 127.0.0.1 as the machine's outside address.
pub const CURL_ADDRESS: &str = "127.0.0.9";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Client {
    Curl,
    Node,
    Chromium,
    Grpcio,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Endpoint {
    pub address: SocketAddr,
    pub has_tls: bool,
    pub is_http2: bool,
}

impl Endpoint {
    pub fn scheme(self) -> &'static str {
        if self.has_tls { "https" } else { "http" }
    }

    pub fn url(self) -> String {
        format!("{}://{}", self.scheme(), self.address)
    }
}

/// The folder in which clients run, with their files and the certificates.
pub struct Clients {
    folder: TempDir,
    service: Service,
    /// Node leaves out the cases whose names start with it.
    pub leave_out: &'static str,
}

impl Clients {
    pub fn new(service: Service) -> Self {
        let folder = TempDir::new().unwrap();
        let write = |name, content: &[u8]| fs::write(folder.path().join(name), content).unwrap();
        copy_programs(folder.path());
        write("large", &(0..=250).collect::<Vec<u8>>().repeat(12_000));
        write("small", &[b'a'; 2_000]);
        write("many", (0..300).map(|number| format!("x-{number}: 1\n")).collect::<String>().as_bytes());
        write("latin1", b"X-Name: Jos\xe9\nUser-Agent: caf\xe9\nReferer: /caf\xe9\n");
        Authority::new(&folder.path().join("ca.pem")).issue(folder.path(), "site");
        Self { folder, service, leave_out: "" }
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub async fn run(&self, client: Client, to: Endpoint) -> Map<String, Value> {
        match client {
            Client::Curl => self.curl(to),
            Client::Chromium => self.chromium(to).await,
            Client::Node | Client::Grpcio => self.finish(self.start_script(to, None)).await,
        }
    }

    /// Starts the Node or the grpcio client, whichever suits the service.
    pub fn start_script(&self, to: Endpoint, mode: Option<&str>) -> Running {
        let (protocol, service) = (if to.is_http2 { "http2" } else { "http1" }, self.service);
        let mut command = self.command(&match service {
            Service::Grpc => format!("python-with-servers grpc_client.py {}", to.url()),
            _ => format!("node-with-ws client.cjs {} {protocol} {service:?}", to.url()),
        });
        command.args(mode).env("LEAVE_OUT", self.leave_out).stdin(Stdio::piped());
        Running(command.stdout(File::create(self.folder().join("got")).unwrap()).spawn().unwrap())
    }

    pub async fn finish(&self, mut script: Running) -> Map<String, Value> {
        drop(script.0.stdin.take());
        eventually("the client exits", async || script.0.try_wait().unwrap().is_some()).await;
        serde_json::from_slice(&fs::read(self.folder().join("got")).unwrap()).unwrap()
    }

    fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(self.folder());
        command
    }

    fn curl(&self, to: Endpoint) -> Map<String, Value> {
        let pairs: Vec<_> = (0..120).map(|number| format!(r#"["x-{number}","1"]"#)).collect();
        let table =
            fs::read_to_string(self.folder().join("curl.txt")).unwrap().replace("{pairs}", &pairs.join(","));
        let table = [7_000, 17_000, 18_000]
            .iter()
            .fold(table, |table, &length| table.replace(&format!("{{{length}}}"), &"a".repeat(length)));
        let rows = table.lines().filter(|row| !row.starts_with('#'));
        rows.map(|row| {
            let cells: Vec<_> = row.split('|').map(str::trim).collect();
            (cells[0].to_owned(), self.curl_once(to, cells.try_into().unwrap()))
        })
        .collect()
    }

    fn curl_once(&self, to: Endpoint, [name, target, arguments, answer]: [&str; 4]) -> Value {
        let version = match (to.is_http2 && !name.starts_with("HTTP/1 only"), to.has_tls) {
            (false, _) => "--http1.1",
            (true, true) => "--http2",
            (true, false) => "--http2-prior-knowledge",
        };
        let mut curl = self.command(&format!(
            "curl -q -sS --noproxy * --max-time 15 --expect100-timeout 15 --interface {CURL_ADDRESS} --globoff
             --path-as-is --cacert ca.pem --dump-header head {version} {}{target}",
            to.url()
        ));
        curl.args(["-H", &format!("x-case: {name}"), "-H", &format!("x-answer: {answer}")]);
        let output = curl.args(shlex::split(arguments).unwrap()).output().unwrap();
        if !output.status.success() {
            return json!({ "error": String::from_utf8_lossy(&output.stderr) });
        }
        let heads = fs::read_to_string(self.folder().join("head")).unwrap();
        let heads: Vec<_> = heads.split_terminator("\r\n\r\n").collect();
        let statuses: Vec<_> = heads.iter().filter_map(|head| head.split(' ').nth(1)).collect();
        let fields = heads.last().unwrap().lines().skip(1).filter_map(|line| line.split_once(':'));
        let headers: Vec<_> = fields.map(|(name, value)| (name, value.trim())).collect();
        // For HEAD, curl prints the head in place of a body.
        let body = if arguments == "-I" { &[] } else { &output.stdout[..] };
        let body =
            format!("{} bytes, {:x}", body.len(), BuildHasherDefault::<DefaultHasher>::new().hash_one(body));
        json!({ "statuses": statuses.join(" "), "headers": headers, "body": body })
    }

    async fn chromium(&self, to: Endpoint) -> Map<String, Value> {
        let (profile, log) = (TempDir::new_in(self.folder()).unwrap(), self.folder().join("console"));
        let mut chromium = self.command(
            "chromium --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
             --disable-component-update --disable-sync --no-proxy-server --ignore-certificate-errors
             --enable-logging=stderr",
        );
        chromium.arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
        chromium.arg(format!("--user-data-dir={}", profile.path().display())).env("TMPDIR", profile.path());
        chromium.args(geteuid().is_root().then_some("--no-sandbox"));
        chromium.arg(format!("{}/page#{:?}", to.url(), self.service));
        chromium.stdout(Stdio::null()).stderr(File::create(&log).unwrap());
        let _browser = Group(Running(chromium.process_group(0).spawn().unwrap()));
        let got = || {
            let log = fs::read_to_string(&log).ok()?;
            Some(serde_json::from_str(log.split_once("<got>")?.1.split_once("</got>")?.0).unwrap())
        };
        eventually("the page has run its cases", async || got().is_some()).await;
        got().unwrap()
    }
}

/// A process whose children are killed with it.
struct Group(Running);

impl Drop for Group {
    fn drop(&mut self) {
        // It fails only if they have all ended.
        let _ = kill_process_group(Pid::from_child(&self.0.0), Signal::KILL);
    }
}
