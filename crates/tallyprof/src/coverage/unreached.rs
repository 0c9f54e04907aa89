//! A recording holds only the functions that ran. The others come from the binary.

use crate::binaries::{FileIds, reopen};
use anyhow::{Context, Result};
use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic};
use rustc_hash::{FxHashMap, FxHashSet};
use std::path::PathBuf;
use tallyprof_binary::{Binary, DebugInfo, Declaration, FileAddress, FunctionSymbol, SourcePosition};
use tallyprof_profile::*;

/// For `record --embed-sources`: keeps the code that never ran in the profile, so that it needs no binary later.
pub fn embed_unreached_code(profile: &mut Profile) {
    if add_unreached_code(profile, &[]).is_err() {
        profile.notes.push(Note::UnreachedCodeNotEmbedded);
    }
}

/// Fills [`Coverage::unreached`] for each counted module that lacks it.
///
/// Fails where a binary is gone, because coverage of only the functions that ran would flatter.
pub fn add_unreached_code(profile: &mut Profile, executables: &[PathBuf]) -> Result<()> {
    for module in (0..profile.modules.len()).map(ModuleId::from_index) {
        let known = profile.coverage.unreached.iter().any(|code| code.module == module);
        if known || profile[module].counting != Counting::Lines {
            continue;
        }
        let binary =
            reopen(&profile[module], executables).context("coverage needs the binary for the code that never ran")?;
        let mut functions = Vec::new();
        if let Some(info) = binary.debug_info() {
            functions = unreached_functions(profile, module, &binary, info);
            add_inlined_twins(profile, module, info, &functions);
        }
        profile.coverage.unreached.push(UnreachedCode { module, functions });
    }
    Ok(())
}

fn unreached_functions(
    profile: &mut Profile,
    module: ModuleId,
    binary: &Binary,
    info: &DebugInfo,
) -> Vec<UnreachedFunction> {
    let counted = profile.all_rows(|counts| &counts.functions).map(|row| &profile[row.function]);
    let reached: FxHashSet<u64> =
        counted.filter(|function| function.module == Some(module)).filter_map(|function| function.address).collect();
    let mut line_of = own_lines_in(profile, info);
    let mut functions = Vec::new();
    for outline in binary.outline().into_iter().filter(|outline| !reached.contains(&outline.function.address)) {
        let own_lines: Vec<_> = outline.lines.iter().filter_map(|&position| line_of(position)).collect();
        if own_lines.is_empty() {
            continue;
        }
        let jumps = conditional_jumps(binary, outline.function);
        functions.push(UnreachedFunction {
            name: outline.function.name(binary),
            symbol: outline.function.symbol().map(String::from),
            address: outline.function.address,
            source: outline.definition.and_then(&mut line_of),
            lines: own_lines,
            branches: jumps.filter_map(|jump| line_of(info.position_at(jump)?)).collect(),
        });
    }
    functions
}

/// A function can run inlined while its own copy is never called. It then gets a row for its inlined copies, as it
/// would have if a sample had fallen there.
fn add_inlined_twins(profile: &mut Profile, module: ModuleId, info: &DebugInfo, unreached: &[UnreachedFunction]) {
    let mut declarations = FxHashSet::default();
    for block in profile.all_rows(|counts| &counts.blocks).filter(|block| block.count > 0) {
        if profile[block.function].module == Some(module)
            && let Some(scopes) = info.scopes_at(FileAddress(block.address))
        {
            let calls = scopes.calls_in(block.address..block.address.saturating_add(block.size.into()));
            declarations.extend(calls.flat_map(|call| scopes.chain(call)).map(|call| call.function));
        }
    }
    let wanted: FxHashSet<SourceLine> = unreached.iter().filter_map(|function| function.source).collect();
    let inlined = profile.functions.iter().filter(|function| function.inlined && function.module == Some(module));
    let mut known: FxHashSet<_> = inlined.map(|function| (function.name.clone(), function.source)).collect();
    let mut declarations = Vec::from_iter(declarations);
    declarations.sort_unstable();
    let sources: Vec<_> = {
        let mut line_of = own_lines_in(profile, info);
        declarations.iter().map(|&id| line_of(info.declared_at(id)?)).collect()
    };
    for (id, source) in declarations.into_iter().zip(sources) {
        if source.is_some_and(|source| wanted.contains(&source))
            && let Declaration { name: Some(name), symbol, .. } = info.declaration(id)
            && known.insert((name.clone(), source))
        {
            let module = Some(module);
            profile.functions.push(Function { name, symbol, module, source, inlined: true, ..Function::default() });
        }
    }
}

/// Only x86-64 programs can have been counted.
fn conditional_jumps(binary: &Binary, function: &FunctionSymbol) -> impl Iterator<Item = FileAddress> {
    let instructions = function.ranges().flat_map(|range| {
        let code = binary.bytes_at(FileAddress(range.start), range.end - range.start).unwrap_or_default();
        Decoder::with_ip(64, code, range.start, DecoderOptions::NONE)
    });
    instructions
        .filter(|each| each.flow_control() == FlowControl::ConditionalBranch && each.mnemonic() != Mnemonic::Xbegin)
        .map(|jump| FileAddress(jump.ip()))
}

/// Turns the binary's positions into the profile's, leaving out those in the standard library.
fn own_lines_in<'a>(profile: &'a mut Profile, info: &'a DebugInfo) -> impl FnMut(SourcePosition) -> Option<SourceLine> {
    let (mut files, mut known) = (FileIds::new(profile), FxHashMap::default());
    move |position| {
        let is_own = || !is_system_source(&info.path(position.file));
        let file =
            *known.entry(position.file).or_insert_with(|| is_own().then(|| files.line(profile, info, position).file));
        Some(SourceLine { file: file?, line: position.line })
    }
}
