//! The keys of one group of gates in etcd.

use std::error::Error;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use alse_config::value;
use alse_config::values::{Name, Url};
use anyhow::{Context, anyhow, bail, ensure};
use etcdrs::client::{Delete, Put, TransactionCheck, TransactionCheckOp, TransactionOp};
use etcdrs::{Client, LeaseId, OperationError, Record, Revision, WatchErrorKind};
use futures_util::FutureExt;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use tokio_stream::StreamExt;
use tonic::{Code, ConnectError};

use crate::Format;

const TIMEOUT: Duration = Duration::from_secs(3);
/// Under `TIMEOUT`, so that a write to a member that has vanished is known not to have been sent.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_ANSWER_BYTES: usize = 64 << 20;
/// All that etcd says to a caller who has not logged in.
const NOT_LOGGED_IN: &str = "etcdserver: user name is empty";
const MALFORMED: &str = "etcd's answer is malformed";
const MAY_BE_STORED: &str = "the change may or may not be stored";
const LOGIN_REFUSED: &str = "the user or password is missing or wrong: check USER:PASSWORD@ in the URL";
/// Checking a password costs etcd tens of milliseconds of CPU, and many gates may have the same wrong one.
const LOGIN_PAUSE: Duration = Duration::from_secs(10);

value!(
    Cluster((Vec<reqwest::Url>, String)),
    "URLs between commas, with at most one group's name, such as http://a:2379,http://b:2379/shop",
    |text| {
        let urls: Vec<reqwest::Url> =
            text.split(',').map(|url| Some(url.parse::<Url>().ok()?.0)).collect::<Option<_>>()?;
        let mut names = urls.iter().map(|url| url.path().trim_matches('/')).filter(|name| !name.is_empty());
        let Name(name) = names.next().unwrap_or("default").parse().ok()?;
        names.all(|other| other == name).then_some((urls, name))
    }
);

pub struct Etcd {
    /// They may hold a password.
    urls: Vec<reqwest::Url>,
    /// The member in use, counted on past the last, and its client.
    member: Mutex<(usize, Client)>,
    login_refused_at: Mutex<Option<Instant>>,
    prefix: String,
}

pub struct Entry {
    pub key: String,
    pub value: Vec<u8>,
    /// Of its last change.
    pub revision: i64,
}

pub enum Write {
    /// With a lease, or 0.
    Put(String, Vec<u8>, i64),
    Delete(String),
}

impl Entry {
    pub fn decode<T: Format>(&self) -> anyhow::Result<T> {
        T::decode(&self.value).with_context(|| format!("cannot read {} in etcd", self.key))
    }
}

impl Etcd {
    /// Must be called on a tokio runtime. It connects when it is first used.
    pub fn new(Cluster((urls, name)): &Cluster) -> anyhow::Result<Self> {
        Ok(Self {
            urls: urls.clone(),
            member: (0, client(urls, 0)?).into(),
            login_refused_at: Mutex::default(),
            prefix: format!("/alse/{name}/"),
        })
    }

    pub async fn get(&self, key: &str) -> anyhow::Result<Option<Entry>> {
        let answer = self.call(|client| client.get(self.key(key)).into_future()).await?;
        Ok(answer.into_record().map(|record| self.entry(&record)))
    }

    /// The last `max` under a folder, last first, or all for 0. Also the revision that they are as of.
    pub async fn list(&self, folder: &str, max: usize) -> anyhow::Result<(Vec<Entry>, i64)> {
        // `0` comes next after `/`.
        let [first, end] = &["/", "0"].map(|last| self.key(&[folder, last].concat()).into_bytes());
        let read = |client: Client| async move {
            let mut first = first.clone();
            if max > 0 {
                let listing = client.list(first.clone()..end.clone()).keys_only().await?;
                let keys: Vec<_> = listing.into_stream().collect::<Result<_, _>>().await?;
                first = keys.iter().nth_back(max - 1).map_or(first, |found| found.key().to_vec());
            }
            let listing = client.list(first..end.clone()).await?;
            let revision = listing.revision().get();
            listing.into_stream().collect::<Result<Vec<_>, _>>().await.map(|records| (records, revision))
        };
        let (records, revision) = self.call(read).await?;
        // Keys may have been added between the two reads.
        let newest = records.iter().rev().take(if max == 0 { usize::MAX } else { max });
        Ok((newest.map(|record| self.entry(record)).collect(), revision))
    }

    /// Makes all the `writes` if each key `expected` is still at its revision, which is 0 for an absent one. Returns
    /// the new revision, or None if one was not.
    ///
    /// It is sent again to the next member even if the last one may have acted on it. That is safe, because a write
    /// either sets the same value again or fails its check.
    pub async fn commit(&self, expected: &[(&str, i64)], writes: Vec<Write>) -> anyhow::Result<Option<i64>> {
        let check = |&(key, revision): &(&str, i64)| match Revision::new(revision) {
            Some(at) => TransactionCheck::modified_revision(self.key(key), TransactionCheckOp::Equal, at),
            None => TransactionCheck::not_present(self.key(key)),
        };
        let operation = |write: &Write| -> TransactionOp {
            match write {
                Write::Put(key, value, lease) => {
                    let put = Put::new(self.key(key)).value(&value[..]);
                    LeaseId::new(*lease).into_iter().fold(put, Put::lease).into()
                }
                Write::Delete(key) => Delete::new(self.key(key)).into(),
            }
        };
        let commit = |client: Client| {
            client
                .transaction()
                .when(expected.iter().map(check))
                .and_then(writes.iter().map(operation))
                .commit()
        };
        let is_in_doubt = AtomicBool::new(false);
        let outcome = self.call_noting_doubt(&is_in_doubt, commit).await;
        match (outcome, is_in_doubt.into_inner()) {
            (Ok(outcome), _) if outcome.succeeded() => Ok(Some(outcome.revision().get())),
            (Ok(_), false) => Ok(None),
            (Err(error), false) => Err(error),
            (Ok(_), true) => self.find(&writes).await.map(Some).context(MAY_BE_STORED),
            (Err(error), true) => Err(error.context(MAY_BE_STORED)),
        }
    }

    /// The revision of `writes`, if it was their own first attempt that made the second fail its check.
    async fn find(&self, writes: &[Write]) -> anyhow::Result<i64> {
        let mut revision = 0;
        for write in writes {
            let (key, value) = match write {
                Write::Put(key, value, _) => (key, Some(value)),
                Write::Delete(key) => (key, None),
            };
            let entry = self.get(key).await?;
            ensure!(entry.as_ref().map(|entry| &entry.value) == value, "somebody else has changed {key}");
            revision = revision.max(entry.map_or(0, |entry| entry.revision));
        }
        Ok(revision)
    }

    /// Unlike a [`commit`](Self::commit), it works on a database that is over its quota.
    pub async fn delete(&self, key: &str) -> anyhow::Result<()> {
        self.call(|client| client.delete(self.key(key)).into_future()).await.map(drop)
    }

    /// Keys that are put with it vanish after `time`.
    pub async fn lease(&self, time: Duration) -> anyhow::Result<i64> {
        let ttl = Duration::from_secs(time.as_secs() + 1);
        let granted = self.call(|client| client.grant_lease().ttl(ttl).into_future()).await?;
        Ok(granted.lease_id.get())
    }

    /// Deletes the keys that were put with `lease`.
    pub async fn revoke(&self, lease: i64) -> anyhow::Result<()> {
        let lease = LeaseId::new(lease).context("0 is no lease")?;
        self.call(|client| client.revoke_lease(lease).into_future()).await.map(drop)
    }

    /// Returns when `folder` may have changed since `revision`, which includes that its history was compacted away.
    pub async fn until_changed(&self, folder: &str, revision: i64) -> anyhow::Result<()> {
        let (turn, client) = self.member.lock().clone();
        let next = Revision::new(revision + 1).context("the revision is negative")?;
        // The library panics on an event of watch 0, which is what etcd's gRPC proxy calls a stream's first watch.
        let watches = client.watch().key(self.key("never-written"));
        let mut events = watches.prefix(self.key(folder) + "/").start_revision(next).start();
        match without_panic(events.next()).await.context(MALFORMED)? {
            Some(Err(error)) if error.kind() != WatchErrorKind::Compacted => {
                Err(self.fail(turn, &describe(&error)))
            }
            _ => Ok(()),
        }
    }

    async fn call<T, E: OperationError, F: Future<Output = Result<T, E>>>(
        &self,
        call: impl Fn(Client) -> F,
    ) -> anyhow::Result<T> {
        self.call_noting_doubt(&AtomicBool::new(false), call).await
    }

    /// Tries each member once. The library's own retries have no pause, and would take a core while etcd is down.
    /// `is_in_doubt` is set if etcd may have acted on an attempt that failed.
    async fn call_noting_doubt<T, E: OperationError, F: Future<Output = Result<T, E>>>(
        &self,
        is_in_doubt: &AtomicBool,
        call: impl Fn(Client) -> F,
    ) -> anyhow::Result<T> {
        let is_paused = self.login_refused_at.lock().is_some_and(|then| then.elapsed() < LOGIN_PAUSE);
        ensure!(!is_paused, "etcd: {LOGIN_REFUSED}");
        let mut members_left = self.urls.len();
        loop {
            let (turn, client) = self.member.lock().clone();
            let (cause, had_no_effect) = match tokio::time::timeout(TIMEOUT, without_panic(call(client)))
                .await
            {
                Ok(Some(Ok(answer))) => return Ok(answer),
                Ok(Some(Err(error))) => {
                    match error.grpc_status().map(|status| (status.code(), status.message())) {
                        Some((_, NOT_LOGGED_IN)) => {
                            *self.login_refused_at.lock() = Some(Instant::now());
                            bail!("etcd: {LOGIN_REFUSED}");
                        }
                        // A full database or an expired lease is the same on every member.
                        Some((Code::ResourceExhausted | Code::NotFound, words)) => {
                            return Err(self.error(turn, words));
                        }
                        Some((Code::PermissionDenied | Code::Unauthenticated | Code::InvalidArgument, _)) => {
                            (describe(&error), true)
                        }
                        _ => (describe(&error), causes(&error).any(|cause| cause.is::<ConnectError>())),
                    }
                }
                Ok(None) => (MALFORMED.to_owned(), false),
                Err(_) => ("no answer in 3 s".to_owned(), false),
            };
            is_in_doubt.fetch_or(!had_no_effect, Relaxed);
            let failure = self.fail(turn, &cause);
            members_left -= 1;
            if members_left == 0 {
                return Err(failure);
            }
        }
    }

    /// Moves to the next member, unless another call has. The new client also takes up a renewed certificate.
    fn fail(&self, turn: usize, cause: &str) -> anyhow::Error {
        let mut member = self.member.lock();
        if member.0 == turn {
            match client(&self.urls, turn + 1) {
                Ok(next) => *member = (turn + 1, next),
                Err(error) => return error,
            }
        }
        self.error(turn, cause)
    }

    fn error(&self, turn: usize, cause: &str) -> anyhow::Error {
        let address = self.urls[turn % self.urls.len()].origin().ascii_serialization();
        anyhow!("etcd at {address}, under {}: {cause}", self.prefix)
    }

    fn key(&self, key: &str) -> String {
        [&self.prefix, key].concat()
    }

    fn entry(&self, record: &Record) -> Entry {
        let key = record.key().strip_prefix(self.prefix.as_bytes()).unwrap_or_default();
        Entry {
            key: String::from_utf8_lossy(key).into(),
            value: record.value().to_vec(),
            revision: record.metadata().modified_revision.get(),
        }
    }
}

/// A user and password in any URL are for all members.
fn client(urls: &[reqwest::Url], turn: usize) -> anyhow::Result<Client> {
    let endpoint = alse_net::client::endpoint(&urls[turn % urls.len()])?.connect_timeout(CONNECT_TIMEOUT);
    let mut builder =
        Client::builder().add_endpoint(endpoint).retry_never().max_response_size(MAX_ANSWER_BYTES);
    if let Some(url) = urls.iter().find(|url| !url.username().is_empty()) {
        let [user, password] = [url.username(), url.password().unwrap_or_default()]
            .map(|text| percent_decode_str(text).decode_utf8_lossy());
        builder = builder.credentials(user, password);
    }
    Ok(builder.build()?)
}

/// The library panics on an answer that etcd itself would not give, and that must not end the task that asked.
async fn without_panic<T>(call: impl Future<Output = T>) -> Option<T> {
    AssertUnwindSafe(call).catch_unwind().await.ok()
}

/// The first cause, such as a refused connection, or else etcd's own words.
fn describe(error: &impl OperationError) -> String {
    let words =
        || error.grpc_status().map_or_else(|| error.to_string(), |status| status.message().to_owned());
    causes(error).last().map_or_else(words, ToString::to_string)
}

fn causes(error: &impl OperationError) -> impl Iterator<Item = &(dyn Error + 'static)> {
    std::iter::successors(error.grpc_status().and_then(Error::source), |&cause| cause.source())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_members_names_at_most_one_group() {
        let group = |text: &str| text.parse::<Cluster>().ok().map(|Cluster((_, name))| name);
        for text in ["http://a/shop,http://b", "http://a,http://b/shop", "http://a/shop,http://b/shop/"] {
            assert_eq!(group(text).as_deref(), Some("shop"));
        }
        assert_eq!(group("http://a,http://b").as_deref(), Some("default"));
        assert_eq!(group("http://a/shop,http://b/bank"), None);
    }
}
