//! Bounds a map whose entries lapse, at a constant cost for each that is added.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};

/// A smaller map is not worth sweeping.
const SMALLEST: usize = 64;

/// Drops a map's lapsed entries each time that it has doubled.
#[derive(Debug, Default)]
pub struct Sweeper {
    due_at: usize,
}

impl Sweeper {
    /// Call it before each insertion, and always with the same map.
    pub fn sweep<K: Eq + Hash, V>(
        &mut self,
        map: &mut HashMap<K, V, impl BuildHasher>,
        is_live: impl Fn(&V) -> bool,
    ) {
        if map.len() >= self.due_at {
            map.retain(|_, value| is_live(value));
            self.due_at = (map.len() * 2).max(SMALLEST);
            map.shrink_to(self.due_at);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn it_keeps_what_is_live_and_as_much_again_at_two_looks_for_each_entry() {
        let (mut sweeper, mut map, looks) = (Sweeper::default(), HashMap::new(), Cell::new(0));
        for now in 0..100_000 {
            sweeper.sweep(&mut map, |&added| {
                looks.set(looks.get() + 1);
                now - added <= 1000
            });
            map.insert(now, now);
            assert!(map.len() <= 2000 && map.contains_key(&(now - 1000).max(0)));
        }
        assert!(looks.get() <= 200_000);
    }
}
