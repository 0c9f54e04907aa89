//! What BOLT calls each function. A cold part is a function of its own there.

use object::{Object, ObjectSymbol, SymbolKind};
use rustc_hash::FxHashMap;
use std::ops::Range;
use tallyprof_binary::Binary;

/// In address order, one for each address.
pub(super) struct Names(Vec<(Range<u64>, String)>);

impl Names {
    pub fn of(binary: &Binary) -> Self {
        let Ok(elf) = object::File::parse(binary.data()) else { return Self(Vec::new()) };
        let is_placed = |symbol: &object::Symbol| symbol.section_index().is_some() && symbol.kind() != SymbolKind::Tls;
        let mut symbols: Vec<_> = elf.symbols().filter(is_placed).collect();
        symbols.sort_by_key(ObjectSymbol::address);
        let mut namesakes = FxHashMap::<&str, u32>::default();
        let mut functions = Vec::new();
        for symbol in symbols {
            let Some(name) = symbol.name().ok().filter(|name| !name.is_empty() && !name.contains('\n')) else {
                continue;
            };
            // Local symbols of one name are numbered in address order, whether they are code or data.
            let number = symbol.is_local().then(|| {
                let seen = namesakes.entry(name).or_default();
                *seen += 1;
                *seen
            });
            if symbol.kind() == SymbolKind::Text {
                let name = name.replace('\\', "\\\\").replace(' ', "\\ ");
                let name = number.map_or_else(|| name.clone(), |number| format!("{name}/{number}"));
                functions.push((symbol.address()..symbol.address().saturating_add(symbol.size()), name));
            }
        }
        functions.sort_by_key(|(range, _)| (range.start, std::cmp::Reverse(range.end)));
        // A symbol inside a function is one more way into it.
        functions.dedup_by(|(range, _), (kept, _)| range.start == kept.start || kept.contains(&range.start));
        Self(functions)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The function that holds an address, and the offset in it.
    pub fn place(&self, address: u64) -> Option<(&str, u64)> {
        let (range, name) = self.0[..self.0.partition_point(|(range, _)| range.start <= address)].last()?;
        (address == range.start || range.contains(&address)).then_some((name, address - range.start))
    }
}
