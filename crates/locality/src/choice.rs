//! `--accesses-in`: the modules, source files and functions whose accesses are measured.

use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;
use tallyprof_binary::{Binary, DebugInfo, FileAddress, demangle};
use tallyprof_profile::Note;
use tallyprof_record::Patterns;

pub struct Choice {
    patterns: Patterns,
    matched: BTreeSet<usize>,
}

impl Choice {
    pub fn new(patterns: Patterns) -> Self {
        Self { patterns, matched: BTreeSet::new() }
    }

    /// Sorted and apart; `None` for the whole module. Only the user's own modules are searched for source files.
    pub fn code_in(&mut self, binary: &Binary, is_users: bool) -> Option<Vec<Range<u64>>> {
        if self.patterns.is_empty() || self.note(self.patterns.matching_module(binary.path())) {
            return None;
        }
        let mut ranges = Vec::new();
        for function in binary.symbols().functions() {
            if function.names.iter().any(|name| self.names_function(name) || self.names_function(&demangle(name))) {
                ranges.extend(function.ranges());
            }
        }
        if let Some(info) = is_users.then(|| binary.debug_info()).flatten() {
            self.add_lines(binary, info, &mut ranges);
        }
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            kept.end = if touches { kept.end.max(next.end) } else { kept.end };
            touches
        });
        Some(ranges)
    }

    /// The code of chosen files and inlined functions, with all that is inlined into it.
    fn add_lines(&mut self, binary: &Binary, info: &DebugInfo, ranges: &mut Vec<Range<u64>>) {
        let (mut files, mut functions) = (FxHashMap::default(), FxHashMap::default());
        let code = binary.symbols().functions().iter().flat_map(|function| function.ranges());
        for line in code.flat_map(|range| info.lines_in(range)) {
            let is_chosen = info.frames_at(FileAddress(line.range.start)).into_iter().any(|frame| {
                let file = frame.position.map(|position| position.file);
                file.is_some_and(|file| *files.entry(file).or_insert_with(|| self.names_file(&info.path(file))))
                    || frame.inlined.is_some_and(|id| {
                        let name = || info.declaration(id).name;
                        *functions.entry(id).or_insert_with(|| name().is_some_and(|name| self.names_function(&name)))
                    })
            });
            ranges.extend(is_chosen.then_some(line.range));
        }
    }

    fn names_function(&mut self, name: &str) -> bool {
        let without_parameters = name.split_once('(').map_or(name, |(before, _)| before);
        self.note([name, without_parameters].into_iter().flat_map(|name| self.patterns.matching(name)).collect())
    }

    /// By any ending of its path.
    fn names_file(&mut self, path: &Path) -> bool {
        let path = path.to_string_lossy();
        let endings = path.match_indices('/').map(|(slash, _)| &path[slash + 1..]).chain([&*path]);
        self.note(endings.flat_map(|ending| self.patterns.matching(ending)).collect())
    }

    fn note(&mut self, matches: Vec<usize>) -> bool {
        self.matched.extend(&matches);
        !matches.is_empty()
    }

    pub fn notes(&self) -> Vec<Note> {
        let texts = self.patterns.texts();
        let unmatched = texts.iter().enumerate().filter(|(index, _)| !self.matched.contains(index));
        let mut notes: Vec<_> = unmatched
            .map(|(_, text)| Note::UnmatchedPattern { option: "--accesses-in".into(), pattern: text.clone() })
            .collect();
        if !self.matched.is_empty() {
            notes.push(Note::OnlySomeAccesses { patterns: texts.to_vec() });
        }
        notes
    }
}
