//! What daemons send to each other and to users' programs. They are upgraded apart, so each side is tried alone.

use std::fs::File;

use alse_testkit::{Daemon, Process, Site, Stub, eventually};
use serde_json::{Value, json};

use crate::daemons::TARGET;
use crate::list::{Found, fields, sections};
use crate::{ALSE, stdout_of};

const GRANT: &str = include_str!("v1/messages/grant.json");
const DEMAND: &str = include_str!("v1/messages/demand.json");

#[tokio::test]
async fn what_is_sent_keeps_its_fields() {
    let (site, peer) = (Site::new(ALSE), Stub::start(200, GRANT).await);
    let allocator = format!("allocator = {{ urls = ['{}'], region = 'eu' }}\n", peer.url());
    let gate = Daemon::deciding(ALSE, &format!("{TARGET}{allocator}")).await;
    let service = format!(
        "[service.web]\ntarget.demand = 1\nstep = '1s'\nstartup = '0s'\nmin = 2\n{allocator}\
         gates = {{ count = 'gates', urls = ['http://{}'] }}\nfleet.webhook = '{}/webhook'",
        gate.admin.address,
        peer.url()
    );
    let _scaler = site.scale(&service).await;
    for section in sections(include_str!("v1/messages/sent.txt")) {
        let sent = async || {
            gate.check("shop").await;
            peer.asked(section.heading).iter().flat_map(|json| fields_of(json)).collect()
        };
        section.until_kept(sent).await;
    }
}

#[tokio::test]
async fn a_scaler_reads_the_demand_and_obeys_the_grant_of_the_first_release() {
    let (site, gate, allocator) =
        (Site::new(ALSE), Stub::start(200, DEMAND).await, Stub::start(200, GRANT).await);
    let service = format!(
        "[service.web]\ntarget.demand = 1\nstep = '1s'\nstartup = '0s'\n\
         gates = {{ count = 'upstreams', urls = ['{}'] }}\nallocator = {{ urls = ['{}'], region = 'eu' }}",
        gate.url(),
        allocator.url()
    );
    let (scaler, mut demand) = (site.scale(&service).await, serde_json::from_str::<Value>(DEMAND).unwrap());
    let mut seconds = 10;
    eventually("100 requests a second on 5 replicas are read, and the grant of 3 is obeyed", async || {
        seconds += 1;
        demand["seconds"] = seconds.into();
        demand["classes"][0]["served"]["requests"] = (100 * seconds).into();
        gate.answer(200, &demand.to_string());
        let view = &scaler.status().await["services"]["web"];
        view["latest"]["offered"] == 100.0 && view["latest"]["ready"] == 5 && view["wanted"] == 3
    })
    .await;
}

#[tokio::test]
async fn a_gate_obeys_the_grant_of_the_first_release() {
    let allocator = Stub::start(200, GRANT).await;
    let config = format!("{TARGET}allocator = {{ urls = ['{}'], region = 'eu' }}", allocator.url());
    let gate = Daemon::deciding(ALSE, &config).await;
    eventually("the tenant is held to its grant", async || {
        gate.check("acme").await.is_some_and(|reason| reason == "contract")
    })
    .await;
}

#[tokio::test]
async fn an_allocator_reads_the_reports_of_the_first_release() {
    let site = Site::new(ALSE);
    site.write("pool.toml", "allocate = { listen = 0, pool = 10, period = '1s' }\nregion.eu = {}");
    let allocator = Process::start(site.alse().args(["allocate", "--config", "pool.toml"])).await;
    for section in sections(include_str!("v1/messages/reports.txt")) {
        let answers = async || {
            let mut grants = Vec::new();
            for report in section.heading.split(' ') {
                grants.push(allocator.admin.post("/v1/grants", report).await.json());
            }
            fields(&json!({ "grants": grants, "plan": allocator.admin.get("/v1/plan").await.json() }))
        };
        section.until_kept(answers).await;
    }
}

#[test]
fn a_scaler_on_standard_input_reads_and_writes_the_same_fields() {
    let site = Site::new(ALSE);
    for section in sections(include_str!("v1/messages/stdio.txt")) {
        site.write("line", section.heading);
        let mut scale = site.alse();
        scale.args(["scale", "--stdio", "--target-latency", "200ms"]);
        let answer = stdout_of(scale.stdin(File::open(site.path("line")).unwrap()));
        let mut found = fields_of(&answer);
        // An unknown field is ignored, so only a complaint of its value shows that a field is read.
        found.extend(answer.split('`').nth(1).map(|field| format!("complains of {field}")));
        section.assert_kept(&found);
    }
}

fn fields_of(json: &str) -> Found {
    fields(&serde_json::from_str(json).unwrap())
}
