//! Which code is where in a process.

use crate::{Original, ShadowMap};
use std::ops::Range;
use std::sync::Arc;

#[derive(Clone, Debug)]
pub struct Mapping {
    pub range: Range<u64>,
    /// The unwinder's number for the binary, and its load bias; `None` for code that no binary holds.
    pub module: Option<(u32, u64)>,
    /// It is a file's, which could not be opened.
    pub is_unreadable: bool,
}

#[derive(Clone)]
struct Shadow {
    copy: Range<u64>,
    home: Range<u64>,
    map: Arc<dyn ShadowMap>,
}

/// The executable mappings of one image, and its rewritten code. [`super::Unwinder::read_mappings`] fills it.
#[derive(Clone, Default)]
pub struct AddressSpace {
    /// Sorted, without overlaps.
    mappings: Vec<Mapping>,
    shadows: Vec<Shadow>,
}

impl AddressSpace {
    pub fn add_shadow(&mut self, map: Arc<dyn ShadowMap>) {
        let copy = map.range();
        self.shadows.retain(|shadow| shadow.copy.end <= copy.start || copy.end <= shadow.copy.start);
        self.shadows.push(Shadow { copy, home: map.home(), map });
    }

    /// The module whose copy is at `copy` is no longer there, or no longer patched. The copy stays, and may still run:
    /// the program may only have moved its code to other memory.
    pub fn forget_home(&mut self, copy: &Range<u64>) {
        for shadow in self.shadows.iter_mut().filter(|shadow| shadow.copy == *copy) {
            shadow.home = 0..0;
        }
    }

    /// The program's own address for one that may be in rewritten code. Patches leave return addresses as they are.
    pub(super) fn original(&self, address: u64, in_call: bool) -> Original {
        let same = Original { address, in_probe: false };
        for shadow in &self.shadows {
            if shadow.copy.contains(&address) {
                return shadow.map.original(address).unwrap_or(Original { address, in_probe: true });
            }
            if !in_call && shadow.home.contains(&address) {
                return shadow.map.patched(address).unwrap_or(same);
            }
        }
        same
    }

    pub(super) fn follows_probe(&self, address: u64) -> bool {
        self.shadows.iter().any(|shadow| {
            (shadow.copy.contains(&address) || shadow.home.contains(&address)) && shadow.map.follows_probe(address)
        })
    }

    pub(super) fn find(&self, address: u64) -> Option<&Mapping> {
        let index = self.mappings.partition_point(|mapping| mapping.range.end <= address);
        self.mappings.get(index).filter(|mapping| mapping.range.start <= address)
    }

    /// The binary at `address`, and the address within it.
    pub(super) fn in_module(&self, address: u64) -> Option<(u32, u64)> {
        self.find(address)?.module.map(|(module, bias)| (module, address.wrapping_sub(bias)))
    }

    pub(super) fn has_module_in(&self, range: &Range<u64>) -> bool {
        let first = self.mappings.partition_point(|mapping| mapping.range.end <= range.start);
        self.mappings[first..].iter().take_while(|it| it.range.start < range.end).any(|it| it.module.is_some())
    }

    pub(super) fn mappings(&self) -> &[Mapping] {
        &self.mappings
    }

    pub(super) fn clear_mappings(&mut self) {
        self.mappings.clear();
    }

    /// Replaces whatever the new mapping overlaps, as `mmap` does.
    pub(super) fn insert(&mut self, new: Mapping) {
        let Range { start, end } = new.range;
        if start >= end {
            return;
        }
        let first = self.mappings.partition_point(|mapping| mapping.range.end <= start);
        let last = self.mappings.partition_point(|mapping| mapping.range.start < end);
        let covered = &self.mappings[first..last];
        let before = covered.first().map(|old| Mapping { range: old.range.start..start, ..*old });
        let after = covered.last().map(|old| Mapping { range: end..old.range.end, ..*old });
        let parts = [before, Some(new), after].into_iter().flatten().filter(|part| !part.range.is_empty());
        self.mappings.splice(first..last, parts);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapping_replaces_only_what_it_covers() {
        let mut space = AddressSpace::default();
        for (module, range) in [10..50, 60..70, 20..30, 45..65].into_iter().enumerate() {
            space.insert(Mapping { range, module: Some((module as u32, 0)), is_unreadable: false });
        }
        let found =
            [9, 10, 20, 29, 30, 44, 45, 55, 65, 70].map(|address| space.in_module(address).map(|found| found.0));
        assert_eq!(found, [None, Some(0), Some(2), Some(2), Some(0), Some(0), Some(3), Some(3), Some(1), None]);
    }
}
