//! The function table: which function each byte of code belongs to.

mod go;
mod sources;

use crate::{Binary, FileAddress, demangle};
use rustc_hash::FxHashMap;
use sources::{Origin, RawSymbol};
use std::ops::Range;

/// A function, named or not, or a whole section of PLT stubs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FunctionSymbol {
    pub address: u64,
    /// Without cold parts.
    pub size: u64,
    /// As the file spells them, the most public first. Empty for code that only the unwind table tells of.
    pub names: Vec<Box<str>>,
    pub cold: Vec<Range<u64>>,
    pub is_plt: bool,
    /// Whether no name is visible outside its source file or module.
    pub is_local: bool,
}

impl FunctionSymbol {
    pub fn symbol(&self) -> Option<&str> {
        self.names.first().map(|name| &**name)
    }

    pub fn range(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.size)
    }

    /// Its own range, then those of its cold parts.
    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        std::iter::once(self.range()).chain(self.cold.iter().cloned())
    }

    /// Demangled, or `file+0xaddress` where it has none.
    pub fn name(&self, binary: &Binary) -> String {
        self.symbol().map_or_else(|| unnamed(binary, FileAddress(self.address)), |symbol| demangle(symbol).into())
    }

    /// Its other demangled names, without the C library's respellings of the first: `__libc_open`, `open64`.
    pub fn aliases(&self) -> Vec<String> {
        let [first, others @ ..] = &self.names[..] else { return Vec::new() };
        let stem = first.trim_start_matches('_');
        let respells = |name: &str| {
            name.strip_suffix("64") == Some(first)
                || (name.starts_with('_') && name.contains(stem) && demangle(name) == name)
        };
        let mut seen: rustc_hash::FxHashSet<_> = others.first().map(|_| demangle(first)).into_iter().collect();
        let names = others.iter().filter(|name| !respells(name)).map(|name| demangle(name));
        names.filter(|name| seen.insert(name.clone())).map(Into::into).collect()
    }
}

/// What to call code that has no symbol.
pub fn unnamed(binary: &Binary, address: FileAddress) -> String {
    format!("{}+{:#x}", binary.path().file_name().unwrap_or_default().to_string_lossy(), address.0)
}

/// Code that belongs to one function. Parts do not overlap.
struct Part {
    range: Range<u64>,
    function: usize,
}

#[derive(Default)]
pub struct Symbols {
    functions: Vec<FunctionSymbol>,
    parts: Vec<Part>,
    complete: bool,
}

impl Symbols {
    /// In address order, without cold parts.
    pub fn functions(&self) -> &[FunctionSymbol] {
        &self.functions
    }

    /// Whether there is a full symbol table, rather than only exported names.
    pub fn is_complete(&self) -> bool {
        self.complete
    }

    /// The function that holds `address`, in its own range or in a cold part. Never a mere neighbour.
    pub fn at(&self, address: FileAddress) -> Option<&FunctionSymbol> {
        let part = self.parts[..self.parts.partition_point(|part| part.range.start <= address.0)].last()?;
        part.range.contains(&address.0).then(|| &self.functions[part.function])
    }

    /// The functions with `name` as a symbol, or as a demangled name with or without its parameters.
    pub fn named<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a FunctionSymbol> {
        let words = name.split(|c: char| !c.is_alphanumeric() && c != '_');
        // Mangling keeps identifiers whole, but for the few that have abbreviations, so most symbols need no demangling.
        let plain = !name.contains(['(', '<', ' ', '{']) && !name.contains("operator") && !name.starts_with("std::");
        let word = words.rev().find(|word| !word.is_empty()).filter(|_| plain).unwrap_or_default();
        let is_named = move |symbol: &str| {
            symbol == name || (symbol.contains(word) && crate::demangle::answers_to(&demangle(symbol), name))
        };
        self.functions.iter().filter(move |function| function.names.iter().any(|symbol| is_named(symbol)))
    }

    pub(crate) fn read(binary: &Binary) -> Self {
        let Some(elf) = binary.elf() else { return Self::default() };
        let debug_elf = if binary.has_section(".symtab") { None } else { binary.debug_file().and_then(Binary::elf) };
        let code = binary.code_ranges();
        let stubs = sources::plt_sections(&elf);
        let mut raw = sources::symbols(&elf, debug_elf.as_ref());
        let complete = raw.iter().any(|symbol| symbol.origin != Origin::Exported);
        let is_own_code =
            |address| code.iter().any(|range| range.contains(&address)) && !stubs.iter().any(|r| r.contains(&address));
        raw.retain(|symbol| is_own_code(symbol.address));
        raw.sort_unstable_by(|a, b| a.address.cmp(&b.address).then_with(|| a.obscurity().cmp(&b.obscurity())));
        let mut unwound = sources::unwind_ranges(&elf);
        unwound.retain(|range| is_own_code(range.start));

        let mut functions = named_functions(&raw, &unwound);
        functions.extend(unnamed_functions(&functions, &unwound));
        functions.extend(stubs.into_iter().map(|range| FunctionSymbol { is_plt: true, ..spanning(&range) }));
        functions.sort_by_key(|function| function.address);
        give_sizes(&mut functions, &code, complete);
        attach_lead_ins(&mut functions);
        attach_cold_parts(&mut functions, &raw);
        Self { parts: disjoint_parts(&functions), functions, complete }
    }
}

fn spanning(range: &Range<u64>) -> FunctionSymbol {
    FunctionSymbol { address: range.start, size: range.end - range.start, is_local: true, ..Default::default() }
}

fn named_functions(raw: &[RawSymbol<'_>], unwound: &[Range<u64>]) -> Vec<FunctionSymbol> {
    let mut functions = Vec::new();
    let mut covered_to = 0;
    for group in raw.chunk_by(|a, b| a.address == b.address) {
        let address = group[0].address;
        let mut size = group.iter().map(|symbol| symbol.size).max().unwrap_or(0);
        if address < covered_to && group.iter().all(|symbol| symbol.is_label) {
            continue;
        }
        if size == 0 {
            let entry = unwound[..unwound.partition_point(|range| range.start <= address)].last();
            size = entry.map_or(0, |range| range.end.saturating_sub(address));
        }
        covered_to = covered_to.max(address.saturating_add(size));
        let mut names: Vec<Box<str>> = Vec::with_capacity(1);
        for symbol in group {
            let name = String::from_utf8_lossy(symbol.name);
            let repeated = names.last().is_some_and(|last| **last == *name);
            if names.is_empty() || !(repeated || symbol.is_internal_alias() || (symbol.is_label && !group[0].is_label))
            {
                names.push(name.into());
            }
        }
        let is_local = group.iter().all(|symbol| symbol.is_local);
        functions.push(FunctionSymbol { address, size, names, is_local, ..Default::default() });
    }
    functions
}

fn unnamed_functions(named: &[FunctionSymbol], unwound: &[Range<u64>]) -> Vec<FunctionSymbol> {
    let mut named = named.iter().peekable();
    let mut covered_to = 0;
    let mut is_unnamed = |range: &Range<u64>| {
        while let Some(function) = named.next_if(|function| function.address <= range.start) {
            covered_to = covered_to.max(function.range().end).max(function.address.saturating_add(1));
        }
        range.start >= covered_to
    };
    unwound.iter().filter(|range| is_unnamed(range)).map(spanning).collect()
}

/// Assembly often states no size. Only a full symbol table shows that nothing else lies before the next name.
fn give_sizes(functions: &mut [FunctionSymbol], code: &[Range<u64>], complete: bool) {
    let mut next = u64::MAX;
    for function in functions.iter_mut().rev() {
        let section_end = code.iter().find(|range| range.contains(&function.address)).map_or(u64::MAX, |r| r.end);
        if function.size == 0 {
            function.size = if complete { next.min(section_end) - function.address } else { 1 };
        }
        function.size = function.size.min(section_end - function.address);
        next = function.address;
    }
}

/// The unwind entry of a signal trampoline starts a byte early, where unwinders look for the "call" that led to it.
fn attach_lead_ins(functions: &mut Vec<FunctionSymbol>) {
    functions.dedup_by(|named, early| {
        let leads_in = early.names.is_empty() && !early.is_plt && early.size > 1 && named.address - early.address == 1;
        if leads_in {
            named.cold.push(early.address..named.address);
            std::mem::swap(named, early);
        }
        leads_in
    });
}

/// `work` for the parts that compilers split off it: `work.cold`, `work.cold.3`, `work.__part.3` and `work.eh`.
pub(crate) fn whole_of_part(name: &[u8]) -> Option<&[u8]> {
    let digits = name.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    let suffixes: [&[u8]; 2] = if digits == 0 { [b".cold", b".eh"] } else { [b".cold.", b".__part."] };
    suffixes.into_iter().find_map(|suffix| name[..name.len() - digits].strip_suffix(suffix))
}

fn attach_cold_parts(functions: &mut Vec<FunctionSymbol>, raw: &[RawSymbol<'_>]) {
    let cold: Vec<_> = raw.iter().filter_map(|symbol| Some((symbol, whole_of_part(symbol.name)?))).collect();
    if cold.is_empty() {
        return;
    }
    let mut candidates: FxHashMap<&[u8], Vec<&RawSymbol<'_>>> = cold.iter().map(|&(_, name)| (name, vec![])).collect();
    for symbol in raw {
        if let Some(found) = candidates.get_mut(symbol.name) {
            found.push(symbol);
        }
    }
    let mut attached = vec![false; functions.len()];
    for (part, parent_name) in cold {
        // Two files may each have a static function of this name.
        let candidates = &candidates[parent_name];
        let same_file = candidates.iter().find(|symbol| symbol.is_local && symbol.origin == part.origin);
        let parent = same_file.or_else(|| candidates.iter().find(|symbol| !symbol.is_local)).or(candidates.last());
        let index_of = |address| functions.binary_search_by_key(&address, |function| function.address).ok();
        if let (Some(parent), Some(part)) = (parent.and_then(|p| index_of(p.address)), index_of(part.address))
            && parent != part
            && !attached[part]
            && !attached[parent]
        {
            let range = functions[part].range();
            functions[parent].cold.push(range);
            attached[part] = true;
        }
    }
    let mut attached = attached.into_iter();
    functions.retain(|_| attached.next() == Some(false));
}

/// Where ranges nest, as with a second entry point, the inner one wins and the outer one goes on after it.
fn disjoint_parts(functions: &[FunctionSymbol]) -> Vec<Part> {
    let of_function = |(function, symbol)| FunctionSymbol::ranges(symbol).map(move |range| Part { range, function });
    let mut all: Vec<Part> = functions.iter().enumerate().flat_map(of_function).collect();
    all.sort_by_key(|part| part.range.start);
    let mut parts = Vec::with_capacity(all.len());
    let mut open: Vec<&Part> = Vec::new();
    for (index, part) in all.iter().enumerate() {
        let next = all.get(index + 1).map_or(u64::MAX, |next| next.range.start);
        let mut position = part.range.start;
        open.push(part);
        while let Some(inner) = open.last().filter(|_| position < next) {
            let end = inner.range.end.min(next);
            if end > position {
                parts.push(Part { range: position..end, function: inner.function });
                position = end;
            }
            if inner.range.end <= next {
                open.pop();
            }
        }
    }
    parts
}
