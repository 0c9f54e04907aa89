//! What LLVM's instrumentation counted, and the code that a recording never reached.

use crate::references::references;
use crate::validate::require;
use crate::{FileId, Function, FunctionId, Invalid, ModuleId, Note, Profile, Section, SourceLine, Tasks};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

/// No region reaches past this line, which bounds the exports that write a row for each.
pub const MAX_REGION_LINE: u32 = 1 << 22;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Coverage {
    /// Every instrumented function, whether it ran or not; each instance of a generic one.
    pub functions: Vec<MappedFunction>,
    /// Counters that no executable was given to explain.
    pub raw: Vec<RawCounters>,
    /// At most one entry for each module. Saved by `--embed-sources`; otherwise read from the binary when needed.
    pub unreached: Vec<UnreachedCode>,
}

/// Both from 1. The column counts bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Position {
    pub line: u32,
    pub column: u32,
}

/// A stretch of source, up to but without `end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Span {
    /// An index into [`MappedFunction::parts`].
    pub part: u32,
    pub start: Position,
    pub end: Position,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MappedFunction {
    pub function: FunctionId,
    /// The compiler made no code for it here, and left a stand-in that a real copy replaces.
    pub unused: bool,
    /// The file of the function's own text, and that of each macro expanded in it.
    pub parts: Vec<FileId>,
    /// The first one counts the calls.
    pub regions: Vec<Region>,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Region {
    pub span: Span,
    pub kind: RegionKind,
    pub count: u64,
}

/// Of regions with one span, the earliest kind here decides the count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum RegionKind {
    Code,
    /// The use of a macro, whose text is this part.
    Expansion(u32),
    /// Comments, and what the preprocessor left out.
    Skipped,
    /// The space between two statements, which has the count of the second.
    Gap,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Condition {
    pub span: Span,
    /// How often it was true, and false. `None` for an outcome that the compiler ruled out.
    pub outcomes: [Option<u64>; 2],
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RawCounters {
    pub function: FunctionId,
    /// LLVM's hash of the function's structure.
    pub hash: u64,
    pub values: Vec<u64>,
}

/// The functions of one module that had not run when this was made. Another run in the same sum may have run them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UnreachedCode {
    pub module: ModuleId,
    pub functions: Vec<UnreachedFunction>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UnreachedFunction {
    pub name: String,
    pub symbol: Option<String>,
    pub address: u64,
    pub source: Option<SourceLine>,
    pub lines: Vec<SourceLine>,
    /// The line of each conditional jump.
    pub branches: Vec<SourceLine>,
}

references! {
    Coverage { functions, raw, unreached }
    MappedFunction { function, parts }
    RawCounters { function }
    UnreachedCode { module, functions }
    UnreachedFunction { source, lines, branches }
}

impl MappedFunction {
    pub fn calls(&self) -> u64 {
        self.regions.first().map_or(0, |region| region.count)
    }

    /// The part that holds the function's own text: the first that is no macro's.
    pub fn own_part(&self) -> Option<u32> {
        let mut expanded = vec![false; self.parts.len()];
        for region in &self.regions {
            if let RegionKind::Expansion(part) = region.kind {
                *expanded.get_mut(part as usize)? = true;
            }
        }
        expanded.iter().position(|expanded| !expanded).map(|part| part as u32)
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        let has_part = |part: u32| (part as usize) < self.parts.len();
        let is_sound = |span: Span| has_part(span.part) && span.start <= span.end && span.end.line <= MAX_REGION_LINE;
        let mut spans = self.regions.iter().map(|row| row.span).chain(self.conditions.iter().map(|row| row.span));
        require(spans.all(is_sound), "a region lies outside its file")?;
        let expands_a_part = |region: &Region| !matches!(region.kind, RegionKind::Expansion(part) if !has_part(part));
        require(self.regions.iter().all(expands_a_part), "a macro has no text")
    }

    fn shape(&self) -> (Vec<(Span, RegionKind)>, Vec<Span>) {
        let regions = self.regions.iter().map(|region| (region.span, region.kind));
        (regions.collect(), self.conditions.iter().map(|condition| condition.span).collect())
    }

    fn add(&mut self, other: &Self) {
        for (own, other) in self.regions.iter_mut().zip(&other.regions) {
            own.count = own.count.saturating_add(other.count);
        }
        for (own, other) in self.conditions.iter_mut().zip(&other.conditions) {
            own.add(other);
        }
    }
}

impl Condition {
    pub fn add(&mut self, other: &Self) {
        for (own, other) in self.outcomes.iter_mut().zip(other.outcomes) {
            if let Some(other) = other {
                *own = Some(own.unwrap_or(0).saturating_add(other));
            }
        }
    }
}

impl Section for Coverage {
    const NAME: &'static str = "coverage";

    fn check(&self, _: &Profile) -> Result<(), Invalid> {
        self.functions.iter().try_for_each(MappedFunction::validate)
    }

    fn merge(&mut self, other: Self) {
        self.functions.extend(other.functions);
        self.raw.extend(other.raw);
        for code in other.unreached {
            if self.unreached.iter().all(|known| known.module != code.module) {
                self.unreached.push(code);
            }
        }
    }

    fn finish_merging(profile: &mut Profile) {
        profile.coverage.combine(&profile.functions);
    }

    /// The compiler's counters belong to no process.
    fn select(&mut self, _: &Tasks) -> Option<Note> {
        None
    }
}

impl Coverage {
    /// Sums the copies of a function that several programs or runs hold. `table` is the profile's.
    pub fn combine(&mut self, table: &[Function]) {
        let symbol = |function: &MappedFunction| table[function.function.index()].symbol.as_deref();
        let used: FxHashSet<_> = self.functions.iter().filter(|function| !function.unused).map(symbol).collect();
        let mut namesakes: FxHashMap<_, Vec<usize>> = FxHashMap::default();
        for function in std::mem::take(&mut self.functions) {
            if function.unused && used.contains(&symbol(&function)) {
                continue;
            }
            let known = namesakes.entry((symbol(&function), function.parts.clone())).or_default();
            match known.iter().find(|&&index| self.functions[index].shape() == function.shape()) {
                Some(&index) => self.functions[index].add(&function),
                None => {
                    known.push(self.functions.len());
                    self.functions.push(function);
                }
            }
        }
        self.raw.sort_by_key(|row| (row.function, row.hash, row.values.len()));
        self.raw.dedup_by(|later, kept| {
            let same =
                (later.function, later.hash, later.values.len()) == (kept.function, kept.hash, kept.values.len());
            if same {
                kept.values.iter_mut().zip(&later.values).for_each(|(sum, value)| *sum = sum.saturating_add(*value));
            }
            same
        });
    }
}
