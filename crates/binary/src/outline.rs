//! Every function and line that has code, whether it ran or not.

use crate::{Binary, DebugInfo, FileAddress, FunctionSymbol, SourcePosition};
use rayon::prelude::*;

/// A function and the lines that a profile would count within it. [`DebugInfo::path`] names the files.
#[derive(Clone, Debug)]
pub struct FunctionOutline<'a> {
    pub function: &'a FunctionSymbol,
    pub definition: Option<SourcePosition>,
    /// In order, each once: its own, those of code inlined into it, and those of the inlined calls.
    pub lines: Vec<SourcePosition>,
}

impl Binary {
    /// All functions in address order, without PLT stubs. This reads all of the debug info.
    pub fn outline(&self) -> Vec<FunctionOutline<'_>> {
        let debug_info = self.debug_info();
        let functions = self.symbols().functions().par_iter().filter(|function| !function.is_plt);
        let outlines = functions.map(|function| FunctionOutline {
            function,
            definition: debug_info.and_then(|info| info.definition_at(FileAddress(function.address))),
            lines: debug_info.map(|info| lines_of(info, function)).unwrap_or_default(),
        });
        outlines.collect()
    }
}

fn lines_of(info: &DebugInfo, function: &FunctionSymbol) -> Vec<SourcePosition> {
    let scopes = info.scopes_at(FileAddress(function.address));
    let mut lines = Vec::new();
    for row in function.ranges().flat_map(|range| info.lines_in(range)) {
        let Some(position) = row.position else { continue };
        lines.push(position);
        if let Some(scopes) = scopes {
            let calls = scopes.calls_in(row.range).flat_map(|call| scopes.chain(call));
            lines.extend(calls.filter_map(|call| call.site));
        }
    }
    lines.sort_unstable();
    lines.dedup();
    lines
}
