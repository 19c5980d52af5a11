//! The keys of one group of gates in etcd. A call that fails moves the next one to another member.

mod proto {
    tonic::include_proto!("etcdserverpb");
}

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use alse_config::value;
use alse_config::values::{Name, Url};
use anyhow::{Context, anyhow};
use tokio_stream::StreamExt;
use tonic::transport::Channel;
use tonic::{Response, Status};

use self::proto::{Condition, LeaseRequest, Operation, Put, Span, Transaction, WatchRequest, Watched};
use self::proto::{kv_client::KvClient, lease_client::LeaseClient, watch_client::WatchClient};
use crate::Format;

const TIMEOUT: Duration = Duration::from_secs(3);
const MAX_ANSWER_BYTES: usize = 64 << 20;
const DESCENDING: i32 = 2;
const LAST_CHANGE: i32 = 2;

value!(
    Cluster((Vec<reqwest::Url>, String)),
    "URLs between commas, and any group's name, such as http://a:2379,http://b:2379/shop",
    |text| {
        let urls: Vec<reqwest::Url> =
            text.split(',').map(|url| Some(url.parse::<Url>().ok()?.0)).collect::<Option<_>>()?;
        let name = urls.iter().map(|url| url.path().trim_matches('/')).find(|name| !name.is_empty());
        let Name(name) = name.unwrap_or("default").parse().ok()?;
        urls.iter().all(|url| url.username().is_empty() && url.password().is_none()).then_some((urls, name))
    }
);

pub struct Etcd {
    members: Vec<Channel>,
    turn: AtomicUsize,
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
        let members = urls.iter().map(alse_net::client::channel).collect::<Result<_, _>>()?;
        Ok(Self { members, turn: AtomicUsize::new(0), prefix: format!("/alse/{name}/") })
    }

    pub async fn get(&self, key: &str) -> anyhow::Result<Option<Entry>> {
        Ok(self.range(Span { key: self.key(key), ..Span::default() }).await?.0.pop())
    }

    /// The last `most` under a folder, last first, or all for 0. Also the revision that they are as of.
    pub async fn list(&self, folder: &str, most: i64) -> anyhow::Result<(Vec<Entry>, i64)> {
        let [key, end] = self.bounds(folder);
        self.range(Span { key, end, limit: most, order: DESCENDING }).await
    }

    /// Makes all the `writes` if each key `expected` is still at its revision, which is 0 for an absent one. Returns
    /// the new revision, or None if one was not.
    pub async fn commit(&self, expected: &[(&str, i64)], writes: Vec<Write>) -> anyhow::Result<Option<i64>> {
        let condition = |&(key, revision): &(&str, i64)| Condition {
            target: LAST_CHANGE,
            key: self.key(key),
            revision: Some(revision),
        };
        let operation = |write| match write {
            Write::Put(key, value, lease) => {
                Operation { put: Some(Put { key: self.key(&key), value, lease }), delete: None }
            }
            Write::Delete(key) => {
                Operation { put: None, delete: Some(Span { key: self.key(&key), ..Span::default() }) }
            }
        };
        let transaction = Transaction {
            conditions: expected.iter().map(condition).collect(),
            operations: writes.into_iter().map(operation).collect(),
        };
        let outcome = self.call(KvClient::new(self.member()).txn(transaction)).await?;
        Ok(outcome.succeeded.then(|| outcome.header.unwrap_or_default().revision))
    }

    /// Keys that are put with it vanish after `time`.
    pub async fn lease(&self, time: Duration) -> anyhow::Result<i64> {
        Ok(self
            .call(
                LeaseClient::new(self.member())
                    .lease_grant(LeaseRequest { seconds: time.as_secs() as i64 + 1 }),
            )
            .await?
            .id)
    }

    /// Returns when `folder` may have changed since `revision`, which includes that its history was compacted away.
    pub async fn until_changed(&self, folder: &str, revision: i64) -> anyhow::Result<()> {
        let [key, end] = self.bounds(folder);
        let request = WatchRequest { create: Some(Watched { key, end, first_revision: revision + 1 }) };
        let mut news = self
            .call(
                WatchClient::new(self.member())
                    .watch(tokio_stream::once(request).chain(tokio_stream::pending())),
            )
            .await?;
        while news
            .message()
            .await
            .map_err(|status| self.fail(&status))?
            .is_some_and(|news| news.created && !news.cancelled)
        {}
        Ok(())
    }

    async fn range(&self, span: Span) -> anyhow::Result<(Vec<Entry>, i64)> {
        let read = async || {
            self.call(
                KvClient::new(self.member()).max_decoding_message_size(MAX_ANSWER_BYTES).range(span.clone()),
            )
            .await
        };
        let mut listing = read().await;
        for _ in 1..self.members.len() {
            if listing.is_err() {
                listing = read().await;
            }
        }
        let listing = listing?;
        let entries = listing.pairs.into_iter().map(|pair| {
            let key =
                String::from_utf8_lossy(pair.key.strip_prefix(self.prefix.as_bytes()).unwrap_or_default())
                    .into();
            Entry { key, value: pair.value, revision: pair.revision }
        });
        Ok((entries.collect(), listing.header.unwrap_or_default().revision))
    }

    async fn call<T>(&self, call: impl Future<Output = Result<Response<T>, Status>>) -> anyhow::Result<T> {
        let answer = tokio::time::timeout(TIMEOUT, call)
            .await
            .unwrap_or_else(|_| Err(Status::deadline_exceeded("no answer in 3 s")));
        answer.map(Response::into_inner).map_err(|status| self.fail(&status))
    }

    fn fail(&self, status: &Status) -> anyhow::Error {
        self.turn.fetch_add(1, Relaxed);
        anyhow!("etcd: {}", status.message())
    }

    fn member(&self) -> Channel {
        self.members[self.turn.load(Relaxed) % self.members.len()].clone()
    }

    fn key(&self, key: &str) -> Vec<u8> {
        [&self.prefix, key].concat().into()
    }

    /// `0` comes next after `/`.
    fn bounds(&self, folder: &str) -> [Vec<u8>; 2] {
        ["/", "0"].map(|last| self.key(&[folder, last].concat()))
    }
}
