//! Engines and models, through the built binary.

use std::fmt::Write;
use std::fs;
use std::process::Output;

use alse_testkit::{Backend, Daemon, Site, assert_fails_naming, eventually};
use tokio::task::JoinSet;

const ALSE: &str = env!("CARGO_BIN_EXE_alse");
const POLICY_V1: &[u8] = include_bytes!("policy-v1.safetensors");
const TIDE_V1: &[u8] = include_bytes!("tide-v1.safetensors");

fn engine(model: &str) -> String {
    format!(
        "[gate]\ntarget_p95 = '200ms'\nlimit = 2\nbrownout = ['brief']\n[gate.engine]\n{model}
        class = [{{ name = 'pay', tenants = ['pay'], value = 100 }}, {{ name = 'crawl', value = 1, degraded_value = 0.5 }}]"
    )
}

fn run(site: &Site, line: &str) -> Output {
    site.alse().args(line.split(' ')).output().unwrap()
}

fn export(points: i64) -> String {
    (0..points).fold("time,value\n".to_owned(), |mut text, step| {
        writeln!(text, "{},{}", 1_736_121_600 + 600 * step, 100 + (step * 7 % 31) + step % 144).unwrap();
        text
    })
}

#[tokio::test]
async fn the_value_rule_refuses_the_class_that_is_worth_least() {
    let alse = Daemon::start(ALSE, Backend::start().await.address, &engine("")).await;
    let mut requests = JoinSet::new();
    eventually("one is refused for its value", async || {
        for tenant in ["pay", "crawl"].repeat(10) {
            let client = alse.client.clone();
            requests
                .spawn(async move { (tenant, client.get_with("/hold", &[("x-tenant-id", tenant)]).await) });
        }
        std::iter::from_fn(|| requests.try_join_next()).flatten().any(|(tenant, answer)| {
            let is_by_value = answer.headers["x-shedding-reason"] == "value";
            assert!(!is_by_value || tenant == "crawl");
            is_by_value
        })
    })
    .await;
}

#[tokio::test]
async fn a_bad_model_is_refused_by_name_and_the_pi_controller_runs() {
    let site = Site::new(ALSE);
    let (model, mut flipped) = (format!("model = {:?}", site.path("m.safetensors")), POLICY_V1.to_vec());
    *flipped.last_mut().unwrap() ^= 1;
    let (old, new) = (br#"version\":1"#, br#"version\":2"#);
    let at = POLICY_V1.windows(old.len()).position(|bytes| bytes == old).unwrap();
    let newer = [&POLICY_V1[..at], new, &POLICY_V1[at + old.len()..]].concat();
    let check = |bytes: &[u8], config: &str| {
        site.write("m.safetensors", bytes);
        site.write("alse.toml", config);
        run(&site, "check alse.toml")
    };
    assert!(check(POLICY_V1, &engine(&model)).status.success());
    assert_fails_naming(
        &check(POLICY_V1, &engine(&model).replace("'crawl'", "'browse'")),
        &["m.safetensors", "crawl", "browse"],
    );
    for (bytes, words) in [
        (&POLICY_V1[..999], "cut short"),
        (&flipped, "damaged"),
        (&newer, "newer ALSE"),
        (TIDE_V1, "a tide model"),
    ] {
        assert_fails_naming(&check(bytes, &engine(&model)), &["m.safetensors", words]);
    }
    let alse =
        Daemon::start(ALSE, Backend::start().await.address, &engine(&model).replace("limit = 2", "")).await;
    alse.until_logged("the PI controller runs in place of the engine", 1).await;
    drop(alse.until_it_probes().await);
}

#[test]
fn training_a_policy_repeats_exactly_for_a_seed() {
    let site = Site::new(ALSE);
    site.write("alse.toml", engine(""));
    site.write("demand.csv", export(200));
    let train = |seed| {
        let output =
            run(&site, &format!("train policy --config alse.toml demand.csv --episodes 1 --seed {seed}"));
        assert!(String::from_utf8_lossy(&output.stdout).contains("This model"), "{output:?}");
        fs::read(site.path("model.safetensors")).unwrap()
    };
    let first = train(1);
    assert!(first == train(1) && first != train(2));
    assert_fails_naming(&run(&site, "train policy demand.csv --capacity 999"), &["never passes"]);
}

#[test]
fn a_network_joins_a_backtest_repeatably_and_a_bad_one_is_left_out() {
    let site = Site::new(ALSE);
    site.write("demand.csv", export(420));
    site.write("tide.safetensors", TIDE_V1);
    site.write("cut.safetensors", &TIDE_V1[..999]);
    let backtest = |members: &str| {
        run(
            &site,
            &format!("forecast demand.csv --horizon 20m --backtest 6h --format csv --members {members}"),
        )
    };
    let (plain, learned, damaged) =
        (backtest("none"), backtest("tide.safetensors,patchtst --alone"), backtest("cut.safetensors"));
    assert!(
        learned.stdout == backtest("tide.safetensors,patchtst --alone").stdout
            && learned.stdout != plain.stdout
    );
    assert!(String::from_utf8_lossy(&learned.stderr).contains("tide"));
    assert!(
        damaged.stdout == plain.stdout
            && String::from_utf8_lossy(&damaged.stderr).contains("cut.safetensors is refused")
    );
    assert_fails_naming(
        &run(&site, "train forecaster --network tide demand.csv"),
        &["420 points", "needs 434", "3days"],
    );
}

#[tokio::test]
async fn a_live_scaler_decides_while_its_network_trains() {
    let (site, gate) = (Site::new(ALSE), Daemon::deciding(ALSE, "target_p95 = '1s'").await);
    let service = format!(
        "target.latency = '1s'\nstep = '1s'\ngates = {{ urls = ['http://{}'], count = 'gates' }}",
        gate.admin.address
    );
    let scaler = site
        .scale(&format!("scale.members = ['lstnet', 'missing.safetensors']\n[service.shop]\n{service}"))
        .await;
    scaler.until("shop", "it decides", |view| view["wanted"] == 1).await;
    scaler.until_logged("a member is left out", 1).await;
    assert!(
        scaler.logged("a member is left out")[0]["error"].as_str().unwrap().contains("missing.safetensors")
    );
}
