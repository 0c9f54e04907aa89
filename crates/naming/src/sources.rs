//! What a profile keeps of the sources and the code, and its advice when there are no names or lines.

use crate::{Named, Namer, map_in_parallel};
use std::path::Path;
use tallyprof_binary::{Binary, DebugInfo, FileAddress, Root, SourcePosition};
use tallyprof_profile::{CodeBytes, Lack, Note, SourceLine, decode_text, is_system_source, read_source};

/// The machine code of the function at `entry`, then that of its cold parts. `line` names a position in `info`.
pub fn code_at(
    binary: &Binary,
    info: Option<&DebugInfo>,
    entry: FileAddress,
    mut line: impl FnMut(SourcePosition) -> Option<SourceLine>,
) -> Vec<CodeBytes> {
    let ranges = binary.symbols().at(entry).into_iter().flat_map(|symbol| symbol.ranges());
    let parts = ranges.filter_map(|range| {
        let bytes = binary.bytes_at(FileAddress(range.start), range.end - range.start)?;
        let rows = info.into_iter().flat_map(|info| info.lines_in(range.clone()));
        let lines = rows.map(|row| (row.range.start, row.position.and_then(&mut line))).collect();
        Some(CodeBytes { address: range.start, bytes: bytes.into(), lines })
    });
    parts.collect()
}

impl Namer {
    /// That of the container which the program is in.
    pub(crate) fn root(&self) -> Option<&Root> {
        self.binaries.iter().find_map(|named| named.binary.root()).map(|root| &**root)
    }

    pub(crate) fn read_sources(&mut self) {
        let embed = self.options.embed_sources;
        let contents = map_in_parallel(&self.profile.files, |file| {
            let bytes = read_source(&Root::way_to(self.root(), file.path.as_path()))?;
            Some((tallyprof_profile::checksum(&bytes), embed.then(|| decode_text(&bytes).into_owned())))
        });
        for (file, contents) in self.profile.files.iter_mut().zip(contents) {
            if let Some((checksum, text)) = contents {
                (file.checksum, file.text) = (Some(checksum), text);
            }
        }
    }

    pub(crate) fn embed_code(&mut self) {
        for index in 0..self.binaries.len() {
            let Named { binary, functions, .. } = &self.binaries[index];
            let (binary, functions) = (binary.clone(), functions.clone());
            let info = self.debug_info(index, &binary);
            for (entry, function) in functions {
                let code = code_at(&binary, info, FileAddress(entry), |position| self.line_in(index, Some(position)));
                self.profile[function].code = code;
            }
        }
    }

    /// Only for the program that did most: a shell or build tool around it is not what is being profiled.
    pub(crate) fn advise(&mut self) {
        let programs = self.binaries.iter().rev().filter(|named| named.binary.is_executable());
        let main = programs.max_by(|a, b| a.weight.1.total_cmp(&b.weight.1).then(a.weight.0.cmp(&b.weight.0)));
        self.profile.notes.extend(main.and_then(advice_on));
        let read = self.binaries.iter().filter(|named| !named.files.is_empty());
        if let Some(path) = read.filter_map(|named| named.binary.debug_info()?.missing_split_unit()).next() {
            self.profile.notes.push(Note::SplitDebugInfoMissing { path: path.display().to_string() });
        }
    }
}

fn advice_on(named: &Named) -> Option<Note> {
    let program = &named.binary;
    let lack = if program.dwarf_file().is_some() {
        only_rusts_library_has_lines(named).then_some(Lack::OwnLines)?
    } else if program.symbols().is_complete() {
        Lack::Lines
    } else {
        Lack::Symbols
    };
    let advice = program.how_to_get_debug_info();
    Some(Note::NoDebugInfo { program: program.path().file_name()?.display().to_string(), lack, advice })
}

/// Only counts show this: a few samples may all have missed the program's own code.
fn only_rusts_library_has_lines(named: &Named) -> bool {
    let counted = named.weight.0 > 0 && !named.files.is_empty();
    let is_rust = |path: &Path| path.extension().is_some_and(|extension| extension == "rs");
    let Some(info) = named.binary.debug_info().filter(|_| counted) else { return false };
    let paths = || named.files.keys().map(|&file| info.path(file));
    paths().all(|path| is_system_source(&path)) && paths().any(|path| is_rust(&path))
}
