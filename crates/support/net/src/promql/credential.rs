//! Reads a token or a password, and reads it again so that it can be rotated.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use alse_config::values::Url;
use anyhow::{Context, anyhow, ensure};
use futures_util::future::BoxFuture;
use serde::Deserialize;
use tokio::sync::Mutex;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{Instant, timeout};
use tracing::warn;

const MAX_BYTES: usize = 16 << 10;
const FILE_TIMEOUT: Duration = Duration::from_secs(2);
/// It is read again after this long even if the server still accepts it.
const MAX_AGE: Duration = Duration::from_mins(1);
/// However often it fails or is refused, it is not read again sooner.
const MIN_AGE: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Location {
    File(PathBuf),
    Secret(SecretKey),
}

/// It has no namespace, since it is always in that of the resource which names it.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SecretKey {
    pub name: String,
    pub key: String,
}

/// The Secrets that one resource may use.
pub trait Secrets: Send + Sync {
    /// Only if the Secret's owner allows it to be sent to `url`.
    fn read<'a>(&'a self, secret: &'a SecretKey, url: &'a Url) -> BoxFuture<'a, Result<Vec<u8>, ReadError>>;
}

pub enum ReadError {
    /// The last value is still used.
    Unavailable(anyhow::Error),
    /// The last value must not be used again.
    Denied(anyhow::Error),
}

pub(super) struct Credential {
    location: Location,
    secrets: Option<Arc<dyn Secrets>>,
    /// Where it is sent.
    url: Url,
    is_token: bool,
    cache: Mutex<Cache>,
}

#[derive(Default)]
struct Cache {
    read_at: Option<Instant>,
    value: Option<String>,
    /// Why the last read failed.
    failure: Option<String>,
    /// A read that hangs is waited for again, so that it takes only one thread.
    reading: Option<JoinHandle<std::io::Result<Vec<u8>>>>,
}

impl Credential {
    pub fn new(location: Location, secrets: Option<Arc<dyn Secrets>>, url: Url, is_token: bool) -> Self {
        Self { location, secrets, url, is_token, cache: Mutex::default() }
    }

    pub async fn current(&self) -> anyhow::Result<String> {
        self.no_older_than(MAX_AGE).await
    }

    /// For when the server has refused the current one.
    pub async fn renewed(&self) -> anyhow::Result<String> {
        self.no_older_than(MIN_AGE).await
    }

    async fn no_older_than(&self, age: Duration) -> anyhow::Result<String> {
        let cache = &mut *self.cache.lock().await;
        let age = if cache.value.is_some() { age } else { MIN_AGE };
        if cache.read_at.is_none_or(|then| then.elapsed() >= age) {
            let read = self.read(cache).await;
            match read.and_then(|bytes| text_of(&bytes, self.is_token).map_err(ReadError::Unavailable)) {
                Ok(value) => (cache.value, cache.failure) = (Some(value), None),
                Err(ReadError::Denied(error)) => {
                    (cache.value, cache.failure) = (None, Some(self.blame(&error)))
                }
                Err(ReadError::Unavailable(error)) => {
                    let error = self.blame(&error);
                    if cache.value.is_some() && cache.failure.is_none() {
                        warn!(error, "the last credential for Prometheus stays in use");
                    }
                    cache.failure = Some(error);
                }
            }
            cache.read_at = Some(Instant::now());
        }
        cache.value.clone().ok_or_else(|| anyhow!(cache.failure.clone().unwrap_or_default()))
    }

    async fn read(&self, cache: &mut Cache) -> Result<Vec<u8>, ReadError> {
        match (&self.location, &self.secrets) {
            (Location::Secret(secret), Some(secrets)) => secrets.read(secret, &self.url).await,
            (Location::Secret(_), None) => Err(ReadError::Denied(anyhow!("there is no cluster"))),
            (Location::File(path), _) => {
                let path = path.clone();
                let reading = cache.reading.get_or_insert_with(|| spawn_blocking(move || read_file(&path)));
                let read = timeout(FILE_TIMEOUT, reading).await.context("it was not read in 2 s");
                let read = read.inspect(|_| cache.reading = None);
                read.and_then(|read| Ok(read??)).map_err(ReadError::Unavailable)
            }
        }
    }

    fn blame(&self, error: &anyhow::Error) -> String {
        format!("cannot use {}: {error:#}", self.location)
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => write!(f, "the file {}", path.display()),
            Self::Secret(SecretKey { name, key }) => write!(f, "the key {key:?} of the Secret {name:?}"),
        }
    }
}

fn read_file(path: &Path) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Space around it is dropped, as Prometheus does. Errors quote none of it.
fn text_of(bytes: &[u8], is_token: bool) -> anyhow::Result<String> {
    ensure!(bytes.len() <= MAX_BYTES, "it is over 16 KiB");
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = text.trim();
    ensure!(!is_malformed, "it is not UTF-8 text");
    ensure!(!text.is_empty(), "it is empty");
    ensure!(!text.contains(char::is_control), "expected one line of text");
    ensure!(
        !is_token || text.bytes().all(|byte| byte.is_ascii_graphic()),
        "expected only the token, in ASCII, with no space or \"Bearer\" before it"
    );
    Ok(text.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_the_same_however_its_file_was_saved() {
        let utf16: Vec<u8> = "\u{feff}s3cret\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [&b"s3cret"[..], b"s3cret\n", b" s3cret \r\n\r\n", b"\xef\xbb\xbfs3cret", &utf16] {
            assert_eq!(text_of(saved, true).unwrap(), "s3cret");
        }
        assert_eq!(text_of("open sésame\n".as_bytes(), false).unwrap(), "open sésame");
    }

    #[test]
    fn what_is_not_one_token_is_refused_without_being_quoted() {
        for saved in
            [&b"\n"[..], b"s3cret\ns3cret", b"Bearer s3cret", b"s3cret\xff", &b"s3cret".repeat(3_000)]
        {
            assert!(!text_of(saved, true).unwrap_err().to_string().contains("s3cret"));
        }
    }
}
