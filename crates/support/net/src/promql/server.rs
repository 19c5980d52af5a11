//! A Prometheus's address, credentials and headers, as given and as checked. The keys are named as in Prometheus's own
//! `remote_read`.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use alse_config::text::{printable, shortened};
use alse_config::values::Url;
use anyhow::{Context, bail, ensure};
use http::{HeaderMap, HeaderName, HeaderValue};
use serde::de::value::MapAccessDeserializer;
use serde::de::{IntoDeserializer, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::credential::{Location, SecretKey};

const MAX_HEADERS: usize = 16;
const MAX_HEADER_BYTES: usize = 1_024;
const CREDENTIAL_HEADERS: [&str; 3] = ["authorization", "proxy-authorization", "cookie"];
/// These frame a request, or could have a gateway take it to another server.
const RESERVED_HEADERS: [&str; 10] = [
    "accept-encoding",
    "connection",
    "content-length",
    "expect",
    "forwarded",
    "host",
    "te",
    "transfer-encoding",
    "upgrade",
    "x-forwarded-host",
];

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ServerOptions {
    pub url: Url,
    pub bearer_token_file: Option<PathBuf>,
    /// Only an AdaptiveScaler has this key.
    #[serde(skip)]
    pub bearer_token_secret: Option<SecretKey>,
    pub basic_auth: Option<BasicAuth>,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with basic_auth.username and basic_auth.password_file")]
pub struct BasicAuth {
    pub username: String,
    pub password_file: Option<PathBuf>,
    pub password_secret: Option<SecretKey>,
}

/// Who wrote the settings, which decides what credentials they may have sent.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Author {
    /// Of the process's own flags or config file.
    #[default]
    Operator,
    /// Anybody who may create an AdaptiveScaler.
    Resource,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Server {
    pub(super) url: reqwest::Url,
    pub(super) headers: HeaderMap,
    /// With a user name the credential is a password, and otherwise a bearer token.
    pub(super) username: Option<String>,
    pub(super) credential: Option<Location>,
}

impl ServerOptions {
    fn at(url: Url) -> Self {
        let (bearer_token_file, bearer_token_secret, basic_auth, headers) = Default::default();
        Self { url, bearer_token_file, bearer_token_secret, basic_auth, headers }
    }

    /// For a key that takes either the table or its `url` alone.
    pub fn url_or_table<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Self>, D::Error> {
        deserializer.deserialize_any(UrlOrTable).map(Some)
    }

    /// No file is read yet, since whatever issues a token may start after ALSE.
    pub fn check(self, author: Author) -> anyhow::Result<Server> {
        let Self { url: Url(url), bearer_token_file, bearer_token_secret, basic_auth, headers } = self;
        let token = location("bearer_token", bearer_token_file, bearer_token_secret, author)?;
        let (username, password) = basic_auth.map(|given| given.check(author)).transpose()?.unzip();
        let is_in_url = !url.username().is_empty() || url.password().is_some();
        ensure!(
            [token.is_some(), password.is_some(), is_in_url].into_iter().filter(|&is| is).count() <= 1,
            "give only one of a bearer token, basic_auth and a user in the URL"
        );
        ensure!(headers.len() <= MAX_HEADERS, "there are over {MAX_HEADERS} headers");
        let headers = headers.iter().map(|(name, value)| {
            header(name, value).with_context(|| format!("the header {}", printable(&shortened(name, 64))))
        });
        Ok(Server {
            url,
            headers: headers.collect::<Result<_, _>>()?,
            username,
            credential: token.or(password),
        })
    }
}

impl BasicAuth {
    fn check(self, author: Author) -> anyhow::Result<(String, Location)> {
        ensure!(!self.username.contains(':'), "basic_auth.username cannot have a colon");
        let password = location("basic_auth.password", self.password_file, self.password_secret, author)?;
        let place = if author == Author::Operator { "file" } else { "secret" };
        Ok((self.username, password.with_context(|| format!("basic_auth.password_{place} is missing"))?))
    }
}

fn location(
    key: &str,
    file: Option<PathBuf>,
    secret: Option<SecretKey>,
    author: Author,
) -> anyhow::Result<Option<Location>> {
    match (author, file, secret) {
        (Author::Operator, file, None) => Ok(file.map(Location::File)),
        (Author::Resource, None, secret) => Ok(secret.map(Location::Secret)),
        (Author::Operator, ..) => bail!("only an AdaptiveScaler can name a Secret: give {key}_file"),
        (Author::Resource, ..) => bail!("an AdaptiveScaler cannot name a file: give {key}_secret"),
    }
}

/// Its errors leave the value out.
fn header(name: &str, value: &str) -> anyhow::Result<(HeaderName, HeaderValue)> {
    let name: HeaderName = name.parse().ok().context("expected a name such as X-Scope-OrgID")?;
    ensure!(
        !CREDENTIAL_HEADERS.contains(&name.as_str()),
        "it would put a secret in the settings: give a bearer token or basic_auth instead"
    );
    ensure!(!RESERVED_HEADERS.contains(&name.as_str()), "it cannot be set");
    let value = HeaderValue::from_str(value.trim()).ok().filter(|value| value.len() <= MAX_HEADER_BYTES);
    Ok((name, value.with_context(|| format!("expected one line of up to {MAX_HEADER_BYTES} bytes"))?))
}

struct UrlOrTable;

impl<'de> Visitor<'de> for UrlOrTable {
    type Value = ServerOptions;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a URL such as http://127.0.0.1:9090, or a table with prometheus.url")
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<ServerOptions, E> {
        Url::deserialize(text.into_deserializer()).map(ServerOptions::at)
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<ServerOptions, A::Error> {
        ServerOptions::deserialize(MapAccessDeserializer::new(table))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_resource_cannot_name_a_file() {
        for given in [
            json!({ "url": "http://127.0.0.1:1", "bearer_token_file": "token" }),
            json!({ "url": "http://127.0.0.1:1", "basic_auth": { "username": "a", "password_file": "token" } }),
        ] {
            let options: ServerOptions = serde_json::from_value(given).unwrap();
            assert!(options.clone().check(Author::Operator).is_ok());
            assert!(options.check(Author::Resource).unwrap_err().to_string().contains("cannot name a file"));
        }
    }
}
