//! Which blocks belong to which of an allocator's separate heaps, where those can be freed all at once.

use rustc_hash::{FxHashMap, FxHashSet};

/// A pool is known by its address, and a block by its key in the ledger.
#[derive(Clone, Default)]
pub struct Pools {
    members: FxHashMap<u64, FxHashSet<u64>>,
    owners: FxHashMap<u64, u64>,
    /// Handles that stand for a pool in one thread.
    aliases: FxHashMap<u64, u64>,
}

impl Pools {
    pub fn create(&mut self, pool: u64) {
        self.aliases.remove(&pool);
        self.members.insert(pool, FxHashSet::default());
    }

    pub fn add_alias(&mut self, alias: u64, pool: u64) {
        self.aliases.insert(alias, pool);
    }

    pub fn resolve(&self, handle: u64) -> u64 {
        self.aliases.get(&handle).copied().unwrap_or(handle)
    }

    /// The allocator's own heaps were not seen to be created. They are never destroyed, so their blocks need no entry.
    pub fn add(&mut self, block: u64, pool: u64) {
        if let Some(members) = self.members.get_mut(&pool) {
            members.insert(block);
            self.owners.insert(block, pool);
        }
    }

    /// Gives the block's pool, or 0.
    #[inline]
    pub fn remove(&mut self, block: u64) -> u64 {
        if self.owners.is_empty() {
            return 0;
        }
        let pool = self.owners.remove(&block).unwrap_or(0);
        if let Some(members) = self.members.get_mut(&pool) {
            members.remove(&block);
        }
        pool
    }

    /// Gives the blocks that it had.
    pub fn dissolve(&mut self, pool: u64) -> FxHashSet<u64> {
        let members = self.members.remove(&pool).unwrap_or_default();
        for block in &members {
            self.owners.remove(block);
        }
        self.aliases.retain(|_, known| *known != pool);
        members
    }
}
