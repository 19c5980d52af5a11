//! What the gate knows of a request.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

/// Ordered by who is served first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    Critical,
    High,
    #[default]
    Normal,
    Low,
}

impl Priority {
    pub const ALL: [Self; 4] = [Self::Critical, Self::High, Self::Normal, Self::Low];

    /// Ignores case. Anything unknown is `Normal`.
    pub fn from_name(name: &[u8]) -> Self {
        Self::ALL
            .into_iter()
            .find(|known| known.name().as_bytes().eq_ignore_ascii_case(name))
            .unwrap_or_default()
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Critical => "critical",
            Self::High => "high",
            Self::Normal => "normal",
            Self::Low => "low",
        }
    }
}

/// One of a fixed number of fair shares. Ids are hashed onto them, so no number of ids costs memory.
/// The default is the share of requests that name no tenant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tenant(u16);

impl Tenant {
    pub const SHARES: usize = 1 << 14;

    /// A secret `seed` keeps a client from choosing an id that lands on another's share.
    pub fn from_id(id: &[u8], seed: u64) -> Self {
        let mut hasher = DefaultHasher::new();
        (seed, id).hash(&mut hasher);
        Self(1 + (hasher.finish() % (Self::SHARES as u64 - 1)) as u16)
    }

    pub fn index(self) -> usize {
        self.0.into()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Call,
    /// Known to stay open for long, so refused at once when the stream budget is spent.
    Stream,
    /// Passes the gate unseen.
    HealthCheck,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Request {
    pub priority: Priority,
    pub tenant: Tenant,
    pub kind: Kind,
    /// How long the client says that it will wait.
    pub timeout: Option<Duration>,
}
