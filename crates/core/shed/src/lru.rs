//! A bounded map that forgets what has gone longest unused, in constant time.

use rustc_hash::FxHashMap;

/// Keys must be hashes already. It holds the last `size` keys used, and at most twice that many.
#[derive(Debug)]
pub struct LruMap<V> {
    size: usize,
    young: FxHashMap<u64, V>,
    old: FxHashMap<u64, V>,
}

impl<V> LruMap<V> {
    pub fn new(size: usize) -> Self {
        Self { size, young: FxHashMap::default(), old: FxHashMap::default() }
    }

    pub fn get(&self, key: u64) -> Option<&V> {
        self.young.get(&key).or_else(|| self.old.get(&key))
    }

    pub fn entry(&mut self, key: u64, new: impl FnOnce() -> V) -> &mut V {
        if self.young.len() >= self.size && !self.young.contains_key(&key) {
            let known = self.old.remove(&key);
            self.age();
            self.young.extend(known.map(|value| (key, value)));
        }
        self.young.entry(key).or_insert_with(|| self.old.remove(&key).unwrap_or_else(new))
    }

    /// Forgets what has not been used since the last call.
    pub fn age(&mut self) {
        std::mem::swap(&mut self.old, &mut self.young);
        self.young.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_keys_pushes_out_only_those_not_in_use() {
        let mut counts = LruMap::new(10);
        for key in 1..=1_000 {
            *counts.entry(key, || 0) += 1;
            *counts.entry(0, || 0) += 1;
        }
        assert_eq!([0, 1, 992].map(|key| counts.get(key).copied()), [Some(1_000), None, Some(1)]);
        assert!(counts.young.len() + counts.old.len() <= 20);
    }
}
