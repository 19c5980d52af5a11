//! Who may call a daemon, how it proves itself, and the keys to what it stores. `docs/security.md` is the manual.

pub mod access;
pub mod identity;
mod keys;
mod matrix;
mod tls;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use arc_swap::ArcSwap;
use parking_lot::{Mutex, RwLock};
use prometheus::{IntCounter, Registry, register_int_counter_with_registry};
use serde::Deserialize;
use tokio_rustls::TlsAcceptor;
use tracing::{error, info, warn};

use self::identity::Identity;
pub use self::keys::Keys;
use self::matrix::{Matrix, PrincipalOptions};
use self::tls::TlsOptions;
pub use self::tls::{Listener, handshake};
use crate::audit::{Entry, Line, Log, Rotation};

const LOOK_EVERY: Duration = Duration::from_secs(1);
const LOG_DENIALS_EVERY: Duration = Duration::from_secs(1);
const AUDIT_ROTATION: Rotation = Rotation { bytes: 100 << 20, old_files: 5 };
const SHORTEST_TOKEN: usize = 16;

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [security] table")]
pub struct SecurityOptions {
    state_keys: Option<PathBuf>,
    token_file: Option<PathBuf>,
    audit: Option<PathBuf>,
    tls: TlsOptions,
    principal: BTreeMap<String, PrincipalOptions>,
}

pub type Witness = Box<dyn Fn(&Entry) + Send + Sync>;

pub struct Security {
    pub keys: Keys,
    loaded: ArcSwap<Loaded>,
    /// With what its files held when it was last loaded.
    options: Mutex<(SecurityOptions, Vec<Option<Vec<u8>>>)>,
    witnesses: RwLock<Vec<Witness>>,
    denials: IntCounter,
    denial_logged: Mutex<Option<Instant>>,
}

struct Loaded {
    matrix: Matrix,
    acceptors: Vec<(Listener, TlsAcceptor)>,
    identity: Arc<Identity>,
}

impl SecurityOptions {
    /// Reads every file that it names.
    pub fn check(&self) -> anyhow::Result<()> {
        self.load().map(drop)
    }

    pub fn has_keys(&self) -> bool {
        self.state_keys.is_some()
    }

    fn load(&self) -> anyhow::Result<Loaded> {
        let load = || {
            Keys::at(self.state_keys.clone()).check()?;
            let by_certificate = self.principal.values().any(|principal| principal.certificate.is_some());
            ensure!(!by_certificate || self.tls.ca.is_some(), "a principal's `certificate` needs tls.ca");
            let identity = Identity::read(&self.tls.files(), self.token_file.as_deref())?;
            let acceptors = self.tls.acceptors(&identity)?;
            Ok(Loaded { matrix: Matrix::new(&self.principal)?, acceptors, identity: identity.into() })
        };
        load().context("[security]")
    }

    fn contents(&self) -> Vec<Option<Vec<u8>>> {
        let tokens = self.principal.values().map(|principal| &principal.token_file);
        let paths = [&self.state_keys, &self.token_file, &self.tls.cert, &self.tls.key, &self.tls.ca]
            .into_iter()
            .chain(tokens);
        paths.flatten().map(|path| fs::read(path).ok()).collect()
    }
}

impl Security {
    /// Must be called on a tokio runtime. It also sets how every client of this process proves itself.
    pub fn start(options: SecurityOptions, registry: &Registry) -> anyhow::Result<Arc<Self>> {
        let (contents, loaded) = (options.contents(), options.load()?);
        identity::assume(Arc::clone(&loaded.identity));
        let mut witnesses: Vec<Witness> = Vec::new();
        if let Some(path) = &options.audit {
            let help = "Changes and denials not written to security.audit.";
            let lost = register_int_counter_with_registry!("alse_security_lines_lost_total", help, registry)?;
            let log = Log::open(path.clone(), AUDIT_ROTATION, lost)
                .with_context(|| format!("cannot open {}", path.display()))?;
            witnesses.push(Box::new(move |entry| log.write(Line::now(entry.clone()))));
        }
        let keys = Keys::at(options.state_keys.clone());
        keys.check()?;
        let security = Arc::new(Self {
            keys,
            loaded: ArcSwap::from_pointee(loaded),
            options: (options, contents).into(),
            witnesses: witnesses.into(),
            denials: register_int_counter_with_registry!(
                "alse_access_denied_total",
                "Calls that were denied.",
                registry
            )?,
            denial_logged: Mutex::default(),
        });
        tokio::spawn(follow_files(Arc::downgrade(&security)));
        Ok(security)
    }

    /// On an error nothing has changed. `state_keys` and `audit` stay as they were.
    pub fn reconfigure(&self, options: SecurityOptions) -> anyhow::Result<()> {
        let mut current = self.options.lock();
        let contents = options.contents();
        self.adopt(&options)?;
        *current = (options, contents);
        Ok(())
    }

    /// None if that listener has no TLS.
    pub fn acceptor(&self, listener: Listener) -> Option<TlsAcceptor> {
        self.loaded
            .load()
            .acceptors
            .iter()
            .find(|(own, _)| *own == listener)
            .map(|(_, acceptor)| acceptor.clone())
    }

    /// It is told of every change and denial.
    pub fn add_witness(&self, witness: Witness) {
        self.witnesses.write().push(witness);
    }

    pub fn note_change(&self, by: &str, what: String) {
        info!(by, what, "changed");
        self.tell(&Entry::Changed { by: by.to_owned(), what });
    }

    fn note_denial(&self, by: &str, route: &str, reason: &str) {
        self.denials.inc();
        let mut logged = self.denial_logged.lock();
        if logged.is_none_or(|then| then.elapsed() > LOG_DENIALS_EVERY) {
            *logged = Some(Instant::now());
            warn!(by, route, reason, "denied");
        }
        self.tell(&Entry::Denied { by: by.to_owned(), route: route.to_owned(), reason: reason.to_owned() });
    }

    fn tell(&self, entry: &Entry) {
        self.witnesses.read().iter().for_each(|witness| witness(entry));
    }

    fn adopt(&self, options: &SecurityOptions) -> anyhow::Result<()> {
        let loaded = options.load()?;
        identity::assume(Arc::clone(&loaded.identity));
        self.loaded.store(loaded.into());
        Ok(())
    }

    fn look(&self) {
        let (options, seen) = &mut *self.options.lock();
        if std::mem::replace(seen, options.contents()) != *seen {
            match self.adopt(options) {
                Ok(()) => info!("certificates and tokens are reloaded"),
                Err(error) => {
                    error!(error = format!("{error:#}"), "the last good certificates and tokens stay")
                }
            }
        }
    }
}

async fn follow_files(weak: Weak<Security>) {
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        let Some(security) = weak.upgrade() else { return };
        if !security.options.lock().1.is_empty() {
            let _ = tokio::task::spawn_blocking(move || security.look()).await;
        }
    }
}

fn read_text(path: &Path) -> anyhow::Result<String> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

fn read_token(path: &Path) -> anyhow::Result<String> {
    let token = read_text(path)?.trim().to_owned();
    let is_fit = token.len() >= SHORTEST_TOKEN && token.bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(
        is_fit,
        "{}: expected one token of {SHORTEST_TOKEN} or more visible ASCII characters",
        path.display()
    );
    Ok(token)
}
