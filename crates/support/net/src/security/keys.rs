//! Seals stored state with XChaCha20-Poly1305. `docs/reference/stored-state.md` has the format.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};
use chacha20poly1305::aead::{Aead, AeadCore, OsRng, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

const MAGIC: &[u8] = b"ALSE";
const VERSION: u8 = 1;
const ID_BYTES: usize = 4;
const NONCE_BYTES: usize = 24;

/// A file of keys, of which the first seals and any opens. It is read at each use, so that they rotate with no restart.
/// While it is bad, its last good text serves.
#[derive(Clone, Default)]
pub struct Keys(Option<PathBuf>, Arc<Mutex<Option<String>>>);

struct Key {
    id: [u8; ID_BYTES],
    cipher: XChaCha20Poly1305,
}

impl Keys {
    pub fn at(path: Option<PathBuf>) -> Self {
        Self(path, Arc::default())
    }

    pub fn is_set(&self) -> bool {
        self.0.is_some()
    }

    pub fn is_sealed(bytes: &[u8]) -> bool {
        bytes.starts_with(MAGIC)
    }

    /// With no keys it stays plain. It will open only under the same `name`, so one state cannot pass for another.
    pub fn seal(&self, name: &str, plain: Vec<u8>) -> anyhow::Result<Vec<u8>> {
        let Some(Key { id, cipher }) = self.read()?.into_iter().next() else { return Ok(plain) };
        let nonce = XChaCha20Poly1305::generate_nonce(OsRng);
        let sealed = cipher
            .encrypt(&nonce, Payload { msg: &plain, aad: name.as_bytes() })
            .map_err(|_| anyhow!("it is too long"))?;
        Ok([MAGIC, &[VERSION], &id, &nonce, &sealed].concat())
    }

    /// What was stored before there were keys comes back as it is.
    pub fn open(&self, name: &str, stored: Vec<u8>) -> anyhow::Result<Vec<u8>> {
        let rest = match stored.strip_prefix(MAGIC) {
            None => return Ok(stored),
            Some([VERSION, rest @ ..]) if rest.len() >= ID_BYTES + NONCE_BYTES => rest,
            Some([version, ..]) if *version > VERSION => {
                bail!("it is encrypted in format {version}, by a newer ALSE")
            }
            Some(_) => bail!("it is cut short or damaged"),
        };
        let path = self.0.as_ref().context("it is encrypted, and security.state_keys is not set")?;
        let (id, rest) = rest.split_at(ID_BYTES);
        let (nonce, msg) = rest.split_at(NONCE_BYTES);
        let key = self.read()?.into_iter().find(|key| key.id == id);
        let key =
            key.with_context(|| format!("it is encrypted with a key that is not in {}", path.display()))?;
        key.cipher
            .decrypt(nonce.into(), Payload { msg, aad: name.as_bytes() })
            .map_err(|_| anyhow!("it has been altered"))
    }

    pub(super) fn check(&self) -> anyhow::Result<()> {
        self.read().map(drop)
    }

    fn read(&self) -> anyhow::Result<Vec<Key>> {
        let Some(path) = &self.0 else { return Ok(Vec::new()) };
        let key = |(number, line): (usize, &str)| {
            let mut bytes = [0; 32];
            let is_key = hex::decode_to_slice(line, &mut bytes).is_ok();
            ensure!(
                is_key,
                "{}, line {number}: expected 64 hex digits, as from `openssl rand -hex 32`",
                path.display()
            );
            Ok(Key {
                id: Sha256::digest(bytes)[..ID_BYTES].try_into()?,
                cipher: XChaCha20Poly1305::new(&bytes.into()),
            })
        };
        let parse = |text: &str| {
            let lines = (1..)
                .zip(text.lines().map(str::trim))
                .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
            let keys: Vec<Key> = lines.map(key).collect::<Result<_, _>>()?;
            ensure!(!keys.is_empty(), "{} has no key", path.display());
            Ok(keys)
        };
        let mut last_good = self.1.lock();
        let fresh = super::secrets::read_text(path)
            .and_then(|text| parse(&text).inspect(|_| *last_good = Some(text)));
        fresh.or_else(|error| last_good.as_deref().map_or(Err(error), parse))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn state_opens_through_a_rotation_and_only_unaltered_under_its_own_name_and_key() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let keys = Keys::at(Some(file.path().into()));
        let hold = |digits: &[&str]| {
            std::fs::write(&file, digits.iter().map(|digit| digit.repeat(64) + "\r\n").collect::<String>())
                .unwrap()
        };
        let error = |name, bytes| keys.open(name, bytes).unwrap_err().to_string();
        hold(&["a"]);
        let old = keys.seal("shop", b"secret".into()).unwrap();
        assert!(!old.windows(6).any(|bytes| bytes == b"secret"));

        hold(&["b", "a"]);
        assert_eq!(keys.open("shop", old.clone()).unwrap(), b"secret");
        let new = keys.seal("shop", b"secret".into()).unwrap();
        hold(&["b"]);
        keys.check().unwrap();
        hold(&["typo"]);
        assert_eq!(keys.open("shop", new.clone()).unwrap(), b"secret");
        assert!(error("shop", old).contains("a key that is not in"));
        assert!(error("other", new.clone()).contains("altered"));
        for index in MAGIC.len()..new.len() {
            let mut altered = new.clone();
            altered[index] ^= 2;
            assert!(keys.open("shop", altered).is_err() && keys.open("shop", new[..index].into()).is_err());
        }
        assert!(error("shop", b"ALSE\x02".into()).contains("newer"));
    }
}
