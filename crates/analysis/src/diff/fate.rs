//! Why a function that ran in one profile did not run in the other.

use super::Side;
use super::pairing::{Pair, source_name};
use crate::walk::{self, frame_of, stack_ids};
use rustc_hash::{FxHashMap, FxHashSet};
use tallyprof_profile::{ArcCount, FileId, FunctionId, Profile, SourceLine, is_system_source};

/// How far up a chain of vanished callers the optimiser's work is followed.
const MAX_CHAIN: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub enum Fate {
    /// Its code is within this function.
    Inlined(String),
    /// The same source files ran, in another build, with neither the call nor the function's code.
    OptimisedOut,
    NotInBinary,
    /// It is in the binary.
    NotCalled,
    Unknown,
}

/// What is known of the code of one profile, by [`source_name`].
#[derive(Default)]
pub struct Build {
    /// For each inlined function, one that ran and holds it.
    pub inlined_into: FxHashMap<String, String>,
    /// Every function in the counted binaries; `None` unless they were all at hand with their symbols.
    pub symbols: Option<FxHashSet<String>>,
}

impl Build {
    pub fn note_inlined(&mut self, name: &str, holder: &str) {
        if !self.inlined_into.contains_key(source_name(name)) {
            self.inlined_into.insert(source_name(name).into(), source_name(holder).into());
        }
    }

    pub(super) fn note_recorded_inlining(&mut self, profile: &Profile) {
        let mut seen = FxHashSet::default();
        for copy in profile.copies.iter().filter(|copy| seen.insert(copy.function)) {
            self.note_inlined(&profile[copy.function].name, &profile[copy.holder].name);
        }
        for (stack, holder) in stack_ids(profile).zip(walk::holders(profile)) {
            if let Some(holder) = holder.filter(|&holder| holder != stack) {
                let name = |stack| &profile[frame_of(profile, stack).function].name;
                self.note_inlined(name(stack), name(holder));
            }
        }
    }
}

/// Explains the functions that are absent from one side.
pub(super) struct Judge<'a> {
    present: &'a Side,
    absent: &'a Side,
    absent_at: usize,
    pairs: &'a [Pair<'a>],
    pair_of: FxHashMap<FunctionId, usize>,
    /// The files of the present side whose text is the same on the absent one.
    same_file: FxHashMap<FileId, FileId>,
    /// On the absent side: the most that each line ran within one function, and that function.
    lines: FxHashMap<SourceLine, (u64, FunctionId)>,
    lines_of: FxHashMap<FunctionId, Vec<SourceLine>>,
    calls_into: FxHashMap<FunctionId, Vec<&'a ArcCount>>,
    /// Whether the two sides differ only in how they were compiled, as far as the profiles can tell.
    same_program: bool,
    /// On the absent side: the lines that chose not to do something, or called something new.
    deciding_lines: FxHashSet<SourceLine>,
}

impl<'a> Judge<'a> {
    pub fn new(sides: [&'a Side; 2], pairs: &'a [Pair<'a>], absent_at: usize) -> Self {
        let (present, absent) = (sides[1 - absent_at], sides[absent_at]);
        let (pair_of, same_file, lines, lines_of, calls_into, deciding_lines) = Default::default();
        let same_program = is_same_program(&present.profile, &absent.profile);
        let mut judge = Self {
            present,
            absent,
            absent_at,
            pairs,
            pair_of,
            same_file,
            lines,
            lines_of,
            calls_into,
            same_program,
            deciding_lines,
        };
        if pairs.iter().all(|pair| !pair.rows[absent_at].is_empty()) {
            return judge;
        }
        for (index, pair) in pairs.iter().enumerate() {
            judge.pair_of.extend(pair.rows[1 - absent_at].iter().map(|row| (row.function, index)));
        }
        let checksums = |side: &'a Side| {
            let files = side.profile.files.iter().enumerate();
            files.filter_map(|(index, file)| Some((file.checksum?, FileId::from_index(index))))
        };
        let theirs: FxHashMap<u64, FileId> = checksums(absent).collect();
        judge.same_file.extend(checksums(present).filter_map(|(sum, file)| Some((file, *theirs.get(&sum)?))));
        for row in absent.profile.rows(|counts| &counts.lines) {
            let most = judge.lines.entry(row.source).or_insert((0, row.function));
            *most = (*most).max((row.count, row.function));
        }
        for row in present.profile.rows(|counts| &counts.lines) {
            judge.lines_of.entry(row.function).or_default().push(row.source);
        }
        for arc in present.profile.rows(|counts| &counts.arcs).filter(|arc| arc.calls > 0) {
            judge.calls_into.entry(arc.callee).or_default().push(arc);
        }
        judge.find_deciding_lines();
        judge
    }

    fn find_deciding_lines(&mut self) {
        let (present, absent) = (&self.present.profile, &self.absent.profile);
        let mut known_calls = FxHashSet::default();
        for arc in present.rows(|counts| &counts.arcs).filter(|arc| arc.calls > 0) {
            let line = arc.source.and_then(|line| self.same_line(line));
            known_calls.insert((line, source_name(&present[arc.callee].name)));
        }
        // The optimiser itself turns a call of `printf` into one of `puts`.
        let is_own = |function: FunctionId| absent[function].module.is_some_and(|module| !absent[module].system);
        let calls = absent.rows(|counts| &counts.arcs).filter(|arc| arc.calls > 0 && is_own(arc.callee));
        let new = calls.filter(|arc| !known_calls.contains(&(arc.source, source_name(&absent[arc.callee].name))));
        self.deciding_lines.extend(new.filter_map(|arc| arc.source));
        let one_way = absent.rows(|counts| &counts.branches).filter(|it| it.taken == 0 || it.not_taken == 0);
        self.deciding_lines.extend(one_way.filter_map(|branch| branch.source));
    }

    pub fn fate(&self, pair: usize) -> Fate {
        let function = self.pairs[pair].rows[1 - self.absent_at][0].function;
        let name = source_name(&self.present.profile[function].name);
        let in_binary = self.absent.build.symbols.as_ref().map(|symbols| symbols.contains(name));
        if !self.was_rebuilt(function) {
            return Fate::NotCalled;
        }
        match (self.holder(function), in_binary) {
            (Some(holder), _) => Fate::Inlined(holder.into()),
            _ if self.lost_its_calls(function, &mut FxHashSet::default(), MAX_CHAIN) => Fate::OptimisedOut,
            (None, Some(true)) => Fate::NotCalled,
            (None, Some(false)) => Fate::NotInBinary,
            (None, None) => Fate::Unknown,
        }
    }

    fn was_rebuilt(&self, function: FunctionId) -> bool {
        let profile = &self.present.profile;
        let build = profile[function].module.and_then(|module| profile[module].build_id.as_ref());
        build.is_none() || self.absent.profile.modules.iter().all(|module| module.build_id.as_ref() != build)
    }

    /// The function that holds it on the absent side, by the debug info, the stacks, or where its lines ran.
    fn holder(&self, function: FunctionId) -> Option<&str> {
        let defined = &self.present.profile[function];
        if let Some(holder) = self.absent.build.inlined_into.get(source_name(&defined.name)) {
            return Some(holder);
        }
        // Its first line of code is its own; later ones may have been inlined into it.
        let start = defined.source?;
        let mut own: Vec<_> =
            self.lines_of.get(&function)?.iter().filter(|&&line| line.file == start.file && line >= start).collect();
        own.sort_unstable();
        own.dedup();
        let (_, holder) = own.into_iter().take(2).filter_map(|&line| self.line_there(line)?).find(|line| line.0 > 0)?;
        Some(source_name(&self.absent.profile[holder].name))
    }

    /// `None` where the file changed; `Some(None)` where the line has no code on the absent side.
    fn line_there(&self, line: SourceLine) -> Option<Option<(u64, FunctionId)>> {
        Some(self.lines.get(&self.same_line(line)?).copied())
    }

    fn same_line(&self, line: SourceLine) -> Option<SourceLine> {
        Some(SourceLine { file: *self.same_file.get(&line.file)?, ..line })
    }

    /// Whether a line that called it was passed on the absent side with no choice made, or was itself optimised out.
    fn lost_its_calls(&self, function: FunctionId, seen: &mut FxHashSet<FunctionId>, chain: usize) -> bool {
        if chain == 0 || !seen.insert(function) || !self.same_program {
            return false;
        }
        self.calls_into.get(&function).into_iter().flatten().any(|arc| {
            let Some(line) = arc.source.and_then(|line| self.same_line(line)) else { return false };
            let caller_ran =
                self.pair_of.get(&arc.caller).is_some_and(|&pair| !self.pairs[pair].rows[self.absent_at].is_empty());
            match self.lines.get(&line) {
                Some(&(count, _)) => count > 0 && !self.deciding_lines.contains(&line),
                None => {
                    caller_ran || self.holder(arc.caller).is_some() || self.lost_its_calls(arc.caller, seen, chain - 1)
                }
            }
        })
    }
}

/// An edit anywhere can stop a function from being called, so every file that ran without it must be unchanged.
fn is_same_program(present: &Profile, absent: &Profile) -> bool {
    let known: FxHashSet<u64> = present.files.iter().filter_map(|file| file.checksum).collect();
    let mut own_files = absent.files.iter().filter(|file| !is_system_source(file.path.as_path()));
    let [old, new] = [present, absent].map(|profile| profile.runs.first().and_then(|run| run.command.get(1..)));
    old == new && own_files.all(|file| file.checksum.is_none_or(|sum| known.contains(&sum)))
}
