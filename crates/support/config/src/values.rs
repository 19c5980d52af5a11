//! The kinds of value that a setting can have. Each says what it allows; clap and toml add the name and the value.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use http::uri::PathAndQuery;
use http::{HeaderName, Uri};
use jiff::{civil::Date, tz::TimeZone};
use serde::de::{Deserialize, Deserializer};

use crate::Origin;

/// Declares a value that is parsed from text the same way as a flag and as a config key.
#[macro_export]
macro_rules! value {
    ($name:ident($inner:ty), $allowed:literal, $parse:expr) => {
        #[derive(Clone)]
        pub struct $name(pub $inner);

        impl std::str::FromStr for $name {
            type Err = &'static str;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                let parse: fn(&str) -> Option<$inner> = $parse;
                parse(text.trim()).map(Self).ok_or(concat!("expected ", $allowed))
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let text = $crate::values::as_text(deserializer)?;
                let value = text.and_then(|text| text.parse().ok());
                value.ok_or_else(|| serde::de::Error::custom(concat!("expected ", $allowed)))
            }
        }
    };
}

/// A string, number or date as it would be written in a flag.
pub fn as_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Ok(match toml::Value::deserialize(deserializer)? {
        toml::Value::String(text) => Some(text),
        toml::Value::Integer(number) => Some(number.to_string()),
        toml::Value::Float(number) => Some(number.to_string()),
        toml::Value::Datetime(time) => Some(time.to_string()),
        _ => None,
    })
}

value!(
    Address(SocketAddr),
    "a port, or an IP address and port, such as 8080, 0.0.0.0:8080 or [::1]:8080",
    |text| {
        match text.strip_prefix("localhost:").unwrap_or(text).parse() {
            Ok(port) => Some((Ipv4Addr::LOCALHOST, port).into()),
            Err(_) => text.parse().ok(),
        }
    }
);

value!(
    Upstream(Origin),
    "http://HOST:PORT or https://HOST:PORT with no path, such as http://127.0.0.1:3000",
    |text| {
        let uri: Uri = text.parse().ok()?;
        let authority = uri.authority()?;
        let has_valid_port =
            authority.as_str() == authority.host() || authority.port_u16().is_some_and(|port| port > 0);
        let is_bare =
            uri.path_and_query()? == "/" && !authority.as_str().contains('@') && !authority.host().is_empty();
        let is_secure = ["http", "https"].iter().position(|&scheme| uri.scheme_str() == Some(scheme))? == 1;
        (has_valid_port && is_bare).then(|| Origin { authority: authority.clone(), is_secure })
    }
);

value!(Daemon(url::Url), "a port, an address, or a URL such as https://gate-1:9901", |text| {
    let url =
        text.parse::<Address>().map_or_else(|_| text.to_owned(), |address| format!("http://{}", address.0));
    url.parse::<Url>().ok().map(|url| url.0)
});

value!(Name(String), "a name of up to 64 letters, digits, - and _", |text| {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    (is_plain && (1..=64).contains(&text.len())).then(|| text.to_owned())
});

value!(Weight(f64), "a number from 0.01 to 1000", |text| {
    text.parse().ok().filter(|weight| (0.01..=1_000.0).contains(weight))
});

value!(Url(url::Url), "an http:// or https:// URL, such as http://127.0.0.1:9090", |text| {
    url::Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
});

value!(Span(Duration), "a time from 1ms to 24h with its unit, such as 200ms or 1.5s", |text| {
    let allowed = Duration::from_millis(1)..=Duration::from_hours(24);
    humantime::parse_duration(text).ok().filter(|span| allowed.contains(span))
});

value!(Count(u32), "a whole number from 1 to 1000000", |text| {
    text.parse().ok().filter(|count| (1..=1_000_000).contains(count))
});

value!(RequestPath(PathAndQuery), "a path that starts with /, such as /healthz", |text| {
    text.parse().ok().filter(|_| text.starts_with('/'))
});

value!(Header(HeaderName), "a header name, such as x-priority", |text| text.parse().ok());

value!(UrlPath(String), "a path that starts with / and has no query or wildcard, such as /healthz", |text| {
    (text.starts_with('/') && !text.contains(['?', '#', '*', ' '])).then(|| text.to_owned())
});

value!(Startup(Duration), "a time from 0s to 2h with its unit, such as 90s or 5m", |text| {
    humantime::parse_duration(text).ok().filter(|&span| span <= Duration::from_hours(2))
});

value!(History(Duration), "a time from 1s to 1500d with its unit, such as 15m or 4d", |text| {
    let allowed = Duration::from_secs(1)..=Duration::from_hours(1_500 * 24);
    humantime::parse_duration(text).ok().filter(|span| allowed.contains(span))
});

value!(Share(f64), "a share from 0.5 to 0.9999, such as 0.99", |text| {
    text.parse().ok().filter(|share| (0.5..=0.9999).contains(share))
});

value!(Ratio(f64), "a share from 0 to 1, such as 0.15 or \"15%\"", |text| {
    let (number, whole) = text.strip_suffix('%').map_or((text, 1.0), |percent| (percent.trim_end(), 100.0));
    Some(number.parse::<f64>().ok()? / whole).filter(|ratio| (0.0..=1.0).contains(ratio))
});

value!(Network(ipnet::IpNet), "a network or an address, such as 10.0.0.0/8 or ::1", |text| {
    text.parse().ok().or_else(|| Some(text.parse::<IpAddr>().ok()?.into()))
});

value!(Amount(f64), "a number over 0, such as 120 or 0.05", |text| {
    text.parse().ok().filter(|amount| (1e-9..1e15).contains(amount))
});

value!(Replicas(u32), "a whole number from 1 to 100000", |text| {
    text.parse().ok().filter(|count| (1..=100_000).contains(count))
});

value!(MinReplicas(u32), "a whole number from 0 to 100000", |text| {
    text.parse().ok().filter(|&count| count <= 100_000)
});

value!(Zone(TimeZone), "an IANA time zone, such as Europe/Berlin or UTC", |text| TimeZone::get(text).ok());

value!(Day(Date), "a date such as 2025-12-25", |text| text.parse().ok());

impl Copy for Span {}
