//! Settings that are wrong, and the examples in the docs.

use std::process::Output;

use alse_testkit::assert_fails_naming;

use crate::site;

const GATES: &str = "gates = { count = 'gates', urls = ['http://127.0.0.1:9901'] }";

fn check(config: &str) -> Output {
    let site = site();
    site.write("scale.toml", config);
    site.write("two.csv", "time,a,b\n2026-01-05T09:00Z,1,2\n2026-01-05T09:01Z,1,2\n");
    site.alse().args(["check", "scale.toml"]).output().unwrap()
}

#[test]
fn a_wrong_key_is_named_with_what_is_allowed() {
    for (keys, said) in [
        ("maximum = 3", &["maximum", "`max`"][..]),
        ("step = '7s'", &["7s", "divide a minute"]),
        ("min = 9\nmax = 3", &["[service.web]", "min 9 is over max 3"]),
        ("target.cpu = 0.6", &["[service.web]", "prometheus.cpu"]),
        (
            "schedules = [{ from = '08:00', to = '2026-01-01', min = 3 }]",
            &["schedules[0]", "two times of day"],
        ),
        ("ignore = [{ from = 2026-01-01T08:00:00Z, to = 2026-01-02 }]", &["no offset"]),
        ("fleet.run = ['./server --port 1']\nfleet.proxy.listen = 0", &["no program", "No shell"]),
        ("fleet.command = ['true']", &["{replicas}"]),
        ("fleet = { command = ['true'], webhook = 'http://127.0.0.1:1' }", &["exactly one of"]),
        ("history.file = 'absent.csv'", &["absent.csv", "not a file"]),
        ("history.file = 'two.csv'", &["[service.web]", "column", "\"b\""]),
    ] {
        assert_fails_naming(&check(&format!("[service.web]\ntarget.latency = '1s'\n{GATES}\n{keys}")), said);
    }
}

#[test]
fn credentials_in_the_wrong_place_are_refused_without_being_quoted() {
    for (keys, said) in [
        ("bearer_token = 's3cret'", "bearer_token_file"),
        ("basic_auth = { username = 'a', password = \"it's3cret\" }", "password_file"),
        ("authorization.credentials = 's3cret'", "bearer_token_file"),
        ("headers.Authorization = 'Bearer s3cret'", "give a bearer token or basic_auth"),
        ("headers.X-Key = \"s3cret\\nHost: other\"", "one line"),
        ("headers.Host = 'other'", "cannot be set"),
        ("bearer_token_secret = { name = 'a', key = 'b' }", "only an AdaptiveScaler"),
        ("basic_auth.username = 'a'", "password_file is missing"),
        ("bearer_token_file = 'a', basic_auth = { username = 'a', password_file = 'b' }", "only one of"),
    ] {
        let prometheus = format!("prometheus = {{ url = 'http://127.0.0.1:9090', {keys} }}");
        let output = check(&format!("[service.web]\ntarget.latency = '1s'\n{GATES}\n{prometheus}"));
        assert_fails_naming(&output, &[said]);
        assert!(!String::from_utf8_lossy(&output.stderr).contains("s3cret"), "{output:?}");
    }
}

#[test]
fn a_service_must_have_a_plain_name_and_a_way_to_be_measured() {
    assert_fails_naming(
        &check(&format!("[service.'../web']\ntarget.demand = 1\n{GATES}")),
        &["../web", "letters"],
    );
    assert_fails_naming(&check("[service.web]\ntarget.demand = 1"), &["gates.urls or prometheus.demand"]);
    assert_fails_naming(&check("[scale]"), &["nothing to scale"]);
}

#[test]
fn flags_for_one_form_are_refused_in_another() {
    for (flags, said) in [
        ("", "nothing to scale"),
        ("--stdio", "--target-latency"),
        ("--stdio --target-latency 1s --observe", "--stdio"),
        ("--stdio --target-latency 1s --min 0", "--min 0"),
        ("--kubernetes --max 3", "--stdio|COMMAND"),
        ("--config scale.toml --max 3", "--config"),
        ("--target-latency 1s -- true", "--listen"),
    ] {
        assert_fails_naming(
            &site().alse().arg("scale").args(flags.split_whitespace()).output().unwrap(),
            &[said],
        );
    }
}
