//! Symbols for `-l`: one wherever the source line or the function changes.

use crate::symbols::{Symbol, SymbolTable};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::rc::Rc;
use tallyprof_binary::{Binary, DebugInfo, DeclarationId, FileAddress};

/// Real rows are far shorter; a damaged file can claim any length.
const LONGEST_ROW: usize = 1 << 16;

/// In GNU gprof, inlined code goes by the inlined function's name, and the last symbol of all is lost.
pub fn split_into_lines(table: &mut SymbolTable, binary: &Binary) {
    let mut lines = binary.debug_info().map(|info| line_symbols(table, binary, info)).unwrap_or_default();
    if table.quirks {
        table.symbols.pop();
    }
    lines.append(&mut table.symbols);
    table.symbols = lines;
    table.settle();
}

fn line_symbols(table: &mut SymbolTable, binary: &Binary, info: &DebugInfo) -> Vec<Symbol> {
    let mut lines: Vec<Symbol> = Vec::new();
    let mut declared_names = FxHashMap::default();
    let quirks = table.quirks;
    let rows = binary.code_ranges().into_iter().flat_map(|code| info.lines_in(code));
    let stretches = |row: Range<u64>| if quirks { stretches(info, row) } else { vec![(row.start, None)] };
    for (address, function) in rows.flat_map(|row| stretches(row.range)) {
        let source = table.source(info, address);
        let holder = table.find(address).map(|symbol| &table.symbols[symbol]);
        let declared = function.and_then(|function| {
            declared_names.entry(function).or_insert_with(|| declared_name(info, function)).clone()
        });
        let left_out = || {
            let functions = binary.symbols().functions();
            let before = functions[..functions.partition_point(|function| function.address <= address)].last();
            let function = binary.symbols().at(FileAddress(address)).or(before);
            function.filter(|function| holder.is_none_or(|holder| holder.address < function.address))?.symbol()
        };
        let name = declared.or_else(|| left_out().map(Rc::from)).or_else(|| Some(holder?.name.clone()));
        let is_new = |name: &Rc<str>| lines.last().is_none_or(|last| (&last.name, last.source) != (name, source));
        if let Some(name) = name.filter(|name| source.is_some() && is_new(name)) {
            let is_static = holder.is_some_and(|holder| holder.is_static);
            lines.push(Symbol { address, name, source, is_static, is_entry: false, is_line: true });
        }
    }
    lines
}

fn declared_name(info: &DebugInfo, function: DeclarationId) -> Option<Rc<str>> {
    let declaration = info.declaration(function);
    declaration.symbol.or(declaration.name.filter(|_| info.is_written_in_c(function))).map(Rc::from)
}

/// Where a row starts, and where the innermost function changes within it.
fn stretches(info: &DebugInfo, row: Range<u64>) -> Vec<(u64, Option<DeclarationId>)> {
    let mut stretches: Vec<_> = row.take(LONGEST_ROW).map(|at| (at, innermost_function(info, at))).collect();
    stretches.dedup_by_key(|stretch| stretch.1);
    stretches
}

fn innermost_function(info: &DebugInfo, address: u64) -> Option<DeclarationId> {
    let scopes = info.scopes_at(FileAddress(address))?;
    Some(scopes.chain(scopes.call_at(FileAddress(address))).next().map_or(scopes.function, |call| call.function))
}
