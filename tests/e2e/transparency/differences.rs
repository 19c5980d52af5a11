//! Compares two runs of a client, and lists the differences that the manual allows.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};

use self::Rule::{Any, Gone, Is, MayAdd, Present};
use crate::Setup;
use crate::clients::{CURL_ADDRESS, Client, Endpoint};
use crate::fronts::Front;
use crate::services::Service;

/// A run as facts, such as `plain/got/statuses` and `plain/saw/headers/host`.
#[derive(Clone, Default)]
pub struct Facts(BTreeMap<String, String>);

enum Rule {
    Any,
    /// The front may add it, but not change or remove it.
    MayAdd,
    Gone,
    Present,
    Is(String),
}

/// The first rule whose pattern matches a fact counts. `*` at either end matches anything.
/// `docs/reference/proxy.md` and `docs/guides/gateways.md` give each of them.
#[rustfmt::skip]
fn rules(Setup(front, service): Setup, client: Client, via: Endpoint) -> Vec<(&'static str, Rule)> {
    let is = |value: &str| Is(value.to_owned());
    let (is_proxy, is_nginx) = (matches!(front, Front::Proxy(..)), front.is_nginx());
    let (is_envoy, is_curl) = (!is_proxy && !is_nginx, client == Client::Curl);
    let has_http2 = via.is_http2 || service.speaks_http2(front.tls().1);
    let hops = ["192.0.2.1", CURL_ADDRESS].join(if is_nginx { ", " } else { "," });
    let groups = [
        // Who called. A gateway is the edge, so it does not take a client's word.
        (is_curl, vec![
            ("plain/saw/headers/x-forwarded-for", is(CURL_ADDRESS)),
            ("plain/saw/headers/x-forwarded-proto", is(via.scheme())),
            ("plain/saw/headers/x-forwarded-host", is("HOST")),
        ]),
        (is_curl && !is_proxy, vec![
            ("forwarded before/saw/headers/x-forwarded-for", Is(hops)),
            ("forwarded before/saw/headers/x-forwarded-proto", is("http")),
            ("forwarded before/saw/headers/x-forwarded-host", is("HOST")),
        ]),
        (true, vec![
            ("*/saw/headers/x-forwarded-for", MayAdd),
            ("*/saw/headers/x-forwarded-proto", MayAdd),
            ("*/saw/headers/x-forwarded-host", MayAdd),
            ("*/saw/headers/x-brownout", Gone),
            ("*/saw/headers/x-shedding-reason", Gone),
            // Each connection has its own, and so has each moment.
            ("*/headers/connection", Any),
            ("*/headers/keep-alive", Any),
            ("*/headers/transfer-encoding", Any),
            ("*/headers/sec-websocket-key", Any),
            ("*/headers/date", Any),
        ]),
        // RFC 9113, section 8.2.3.
        (is_curl && has_http2, vec![("two cookie headers/saw/headers/cookie", is("a=1; b=2"))]),
        // It sends this only in HTTP/2.
        (client == Client::Chromium && via.is_http2, vec![("*/saw/headers/priority", MayAdd)]),
        // The proxy's HTTP/2 library takes only valid URIs.
        (is_curl && is_proxy && via.is_http2, vec![
            ("a query with JSON/got/error", Present),
            ("a query with JSON/*", Gone),
        ]),
        (is_curl && is_proxy && has_http2, vec![
            ("a query with JSON/saw/target", is("/search?filter={%22a%22:[1]}&b=%3Cc%3E^%60")),
        ]),
        (!is_proxy, vec![("*/saw/headers/x-alse-checked", MayAdd), ("*/got/trailers/date", MayAdd)]),
        (is_envoy, vec![
            ("*/saw/headers/x-request-id", MayAdd),
            ("*/saw/headers/x-envoy-external-address", MayAdd),
            ("a browser's origin/saw/headers/content-length", MayAdd),
            ("odd headers/saw/headers/referer", Gone),
        ]),
        (is_nginx, vec![
            ("*/saw/headers/content-length", MayAdd),
            ("*/headers/server", MayAdd),
            ("*/saw/headers/expect", Gone),
            ("HTTP/1 only: Expect, 401/got/statuses", Any),
            ("Expect, refused/got/mayContinue", Any),
            ("*/trailers/x-sum", Gone),
            ("*/saw/headers/te", Gone),
        ]),
        (is_nginx && service == Service::Grpc, vec![
            ("*/saw/headers/host", is("HOST")),
            ("*/got/trailers/server", MayAdd),
            ("*/got/trailers/content-length", MayAdd),
        ]),
    ];
    groups.into_iter().filter(|(applies, _)| *applies).flat_map(|(_, rules)| rules).collect()
}

impl Facts {
    pub fn new(got: Map<String, Value>, seen: Vec<(String, Value)>, at: Endpoint) -> Self {
        let mut facts = Self::default();
        got.iter().for_each(|(case, value)| facts.add(format!("{case}/got"), value));
        seen.iter().for_each(|(case, value)| facts.add(format!("{case}/saw"), value));
        // Each run dials another address, and the service must be told that one.
        for value in facts.0.values_mut() {
            *value = value.replace(&at.url(), "ORIGIN").replace(&at.address.to_string(), "HOST");
        }
        facts
    }

    /// A list holds header fields. A fact that comes twice has both values, so a request that is sent twice shows.
    fn add(&mut self, name: String, value: &Value) {
        match value {
            Value::Object(parts) => {
                parts.iter().for_each(|(key, part)| self.add(format!("{name}/{key}"), part))
            }
            Value::Array(fields) => {
                for field in fields {
                    self.add(format!("{name}/{}", field[0].as_str().unwrap().to_lowercase()), &field[1]);
                }
            }
            _ => {
                let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                self.0.entry(name).and_modify(|all| *all += &format!("\n{text}")).or_insert(text);
            }
        }
    }

    /// A case that fails directly would prove nothing.
    pub fn assert_all_worked(&self) {
        let errors: Vec<_> = self.0.iter().filter(|(name, _)| name.ends_with("/got/error")).collect();
        assert!(errors.is_empty(), "without a front: {errors:#?}");
        assert!(self.0.keys().any(|name| name.contains("/saw/")), "the service saw nothing");
    }

    /// One line for each way in which `through` differs from these facts and should not.
    pub fn differences(&self, through: &Self, setup: Setup, client: Client, via: Endpoint) -> Vec<String> {
        let rules = rules(setup, client, via);
        let names: BTreeSet<_> = self
            .0
            .keys()
            .chain(through.0.keys())
            .map(String::as_str)
            .chain(rules.iter().map(|&(name, _)| name).filter(|name| !name.contains('*')))
            .collect();
        let (mut lines, something) = (Vec::new(), "something".to_owned());
        for name in names {
            let (direct, found) = (self.0.get(name), through.0.get(name));
            let expected =
                match rules.iter().find(|(pattern, _)| matches(pattern, name)).map(|(_, rule)| rule) {
                    Some(Any) => found,
                    Some(MayAdd) => direct.or(found),
                    Some(Gone) => None,
                    Some(Present) => found.or(Some(&something)),
                    Some(Is(value)) => Some(value),
                    None => direct,
                };
            if found != expected {
                let short =
                    |value: Option<&String>| value.map_or("nothing".into(), |value| format!("{value:.100}"));
                lines.push(format!("{name}: expected {:?}, found {:?}", short(expected), short(found)));
            }
            // A gateway fails open, so a request that upsets the gate would otherwise pass for a success.
            if let (Front::Gateway(_), Some(request)) = (setup.0, name.strip_suffix("/headers/x-case"))
                && found.is_some()
                && !through.0.contains_key(&format!("{request}/headers/x-alse-checked"))
            {
                lines.push(format!("{request}: it did not pass the gate"));
            }
        }
        lines
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    match (pattern.strip_prefix('*'), pattern.strip_suffix('*')) {
        (Some(end), _) => name.ends_with(end),
        (_, Some(start)) => name.starts_with(start),
        _ => name == pattern,
    }
}
