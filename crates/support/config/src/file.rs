//! Reads a config file, and keeps secrets out of its errors.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};
use serde::de::DeserializeOwned;

const MAX_FILE_BYTES: u64 = 1 << 20;

pub fn read<T: DeserializeOwned>(path: &Path) -> anyhow::Result<T> {
    parse(&text_of(path)?).with_context(|| path.display().to_string())
}

pub fn parse<T: DeserializeOwned>(text: &str) -> anyhow::Result<T> {
    toml::from_str(text).map_err(|error| anyhow::Error::msg(without_secrets(error.to_string(), text)))
}

/// Masks the credentials and the query of each URL in `source`, and the password of an address with no scheme.
pub fn without_secrets(message: String, source: &str) -> String {
    let texts = || source.split(['"', '\'', '\n']);
    let urls = texts().flat_map(|text| text.split("://").skip(1));
    let of_urls = urls.flat_map(|url| {
        [url.rsplit_once('@').map(|(user, _)| user), url.split_once('?').map(|(_, query)| query)]
    });
    let addresses = texts().filter_map(|text| text.split("://").next());
    let secrets =
        of_urls.chain(addresses.map(|address| Some(address.rsplit_once('@')?.0.split_once(':')?.1)));
    secrets
        .flatten()
        .filter(|secret| !secret.is_empty())
        .fold(message, |message, secret| message.replace(secret, &"*".repeat(secret.len())))
}

pub fn text_of(path: &Path) -> anyhow::Result<String> {
    let (name, mut bytes) = (path.display(), Vec::new());
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {name}"))?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "{name} is over 1 MiB, the limit for a config file");
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "{name} is not UTF-8 text: save it as UTF-8");
    Ok(text.into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_masked_with_or_without_a_scheme() {
        for (source, masked) in [
            ("etcd = 'http://a:pw@one,http://two'", "etcd = 'http://****@one,http://two'"),
            ("etcd = 'a:pw@one:2379/shop'", "etcd = 'a:**@one:2379/shop'"),
            ("--etcd=a:pw@one:2379,http://two", "--etcd=a:**@one:2379,http://two"),
            ("name = 'me@host:80'", "name = 'me@host:80'"),
        ] {
            assert_eq!(without_secrets(source.to_owned(), source), masked);
        }
    }
}
