//! What the reader must know to trust a profile's numbers. `tallyprof-report` puts each note into words.

use crate::{Cut, Interval, Invalid, Profile, Section, Tasks};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// Something that was not measured, or not exactly. A variant is saved by its name, so it keeps its name and fields.
///
/// A `reason` reads on from "because", and a `cause` is the message of an error.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[rustfmt::skip]
pub enum Note {
    // Running and tracing the program.
    Untraced { reason: String },
    LostPrivileges { program: String },
    /// The program got its own code back, in one module or in all. `reason` reads on from "because it".
    SteppedBack { process: String, module: Option<String>, reason: String, is_unsampled: bool },
    /// The exit statuses of the two runs of `--twice`.
    RunsEndedDifferently { untouched: i32, counted: i32 },
    /// A process other than the recorded one ended by a fault. The status is 128 + the signal.
    ChildCrashed { process: String, status: i32 },
    /// A fault ended the process in the copy of a function: `is_in_ours` at an instruction that the program lacks.
    DiedInCopy { process: String, signal: String, function: Option<String>, is_in_ours: bool, command: String },
    RecorderFailed { step: String, cause: String },
    NoSharedMemory { process: String, cause: String },
    LibrariesUncounted { process: String, cause: String },
    /// A signal reset the counts and the samples, this long after the program started.
    Reset { milliseconds: u64 },
    /// `start_at` is the function that was waited for, or `None` for a delay.
    NotStarted { start_at: Option<String> },
    NoStartFunction { function: String },
    UnmatchedPattern { option: String, pattern: String },

    // Counting.
    ModuleUncounted { module: String, reason: String },
    ModulePartlyCounted { module: String, reason: String },
    /// The busiest few, and how many more there are.
    FunctionsUncounted { reason: String, functions: Vec<String>, more: u64 },
    /// Functions that no sample fell in. The lists have the first few, and how many more there are.
    UnsampledUncounted { reason: String, ran: Vec<String>, may_have_run: Vec<String>, more: u64 },
    CountersContradict { function: String },
    LostArcs { calls: u64 },

    // Sampling. See also `is_of_time`.
    FewSamples { samples: u64 },
    LostSamples { samples: u64 },
    Throttled,
    ShareOfTime { doubt: TimeDoubt, share: Percent },

    // Names and lines.
    NoDebugInfo { program: String, lack: Lack, advice: String },
    SplitDebugInfoMissing { path: String },
    UnnamedJitCode,
    DebugInfoNotFetched { cause: String },

    // Waits.
    WaitsUntouched { process: String },
    WaitsLackFunctions { process: String, functions: Vec<String> },
    WaitsEndEarly { process: String },
    WaitsOverwritten { process: String },

    // The heap.
    HeapUntouched { process: String },
    HeapLacksFunctions { process: String, functions: Vec<String> },
    HeapLacksAllocations { process: String, calls: u64 },
    HeapOverwritten { process: String },
    NoAllocator { process: String },
    StrippedAllocator { module: String },
    InlinedAllocator { module: String },
    InlinedOperators { module: String },
    ArenaReset { process: String },
    HeapEndsEarly { process: String },
    NoSuchAllocator { function: String },
    LeaksUnknown { process: String, reason: String },
    HighestPeak { process: String, pid: Option<u32> },

    // Data locality.
    TooMuchCodeForAccesses { module: String },
    OnlySomeAccesses { patterns: Vec<String> },
    TooMuchData,
    AccessesEndEarly { process: String },
    AccessesOverwritten,
    TraceEndsEarly { path: String, accesses: u64, cause: String },
    TraceLacksTable { path: String, cause: String },

    // Value probes, timed calls and named counters.
    ProbeUnbound { probe: String },
    CallsOnOtherStack { calls: u64 },
    CallsOverwritten,
    CallsEndEarly { process: String },
    NoFunctionToTime { pattern: String },
    NamedCountersUnreadable { module: String, fault: String },
    NamedCountersReadLate { module: String },
    NamedCountersUntraced,
    NamedCountersNotReset,

    // The profile's own sections.
    SectionInvalid { section: String, cause: String },
    SectionDamaged { section: String, cause: String },
    Thinned(Thinning),
    GapsUnknown,

    // Sums of profiles.
    SomeRunsUnsampled,
    SomeRunsUncounted,
    UnlikeDetail { module: String },
    UnlikeBuilds { path: String },

    // Other tools' files.
    GmonScope,
    GmonMisfit { path: String, program: String, evidence: String },
    GmonOlder { path: String, program: String },
    GmonUnsampled { has_other_profiler: bool },
    GmonWithoutCalls { was_compiled_for_it: bool },
    GmonThreads,
    UnknownTickRate,
    GarbledBlocks { path: String, left_out: u64, blocks: u64 },
    BeforeAndAfter,
    InputCutShort { path: String },
    InputDamaged { path: String, cause: String },
    OnlySamples,
    WithoutStacks,
    ForeignStacks,
    ShortStackCopies { share: Percent },
    KernelUnnamed,
    BinaryUnavailable { path: String, has_changed: bool },
    BinaryUnchecked { path: String },
    NegativeMetric { name: String },
    CallgrindScope,
    CachegrindScope,
    MetricOfSomeRuns { name: String },
    SkippedInput { cause: String },
    NoCoverageMapping { path: String },
    ProfrawsOfSeveralBuilds,
    ProfrawsWithoutCalls,
    CountsBelowZero { counts: u64 },

    // What a selection, a view or an export leaves out.
    NamedCountersOfAllProcesses,
    ArcsOfAllProcesses,
    OfWholeProcess(PerProcess),
    TimesStayUnhidden,
    Span { from_microseconds: u64, to_microseconds: u64 },
    CoarseTimes { microseconds: u64 },
    /// `names` has the first few, each once.
    IdleThreads { threads: u64, names: Vec<String>, has_more_names: bool, share: Percent },
    Spinning { share: Percent },
    NoKernelFrames,
    InventedOrder,
    UnmatchedWrapper { pattern: String },
    EstimatedStacks,
    CoverageWithoutRecordings,
    CoverageLacksModule { module: String },
    CoverageLacksFunctions { functions: u64 },
    CoverageLacksFiles { files: u64 },
    CoverageBeganLate,
    UnreachedCodeUnknown { cause: String },
    UnreachedCodeNotEmbedded,
    NoMachineCode { cause: String },
    TimelineCapped { kept: u64, left_out: u64 },
    GmonLeavesOut { module: String, milliseconds: u64, calls: u64 },
    TraceLogWithoutTimes,
    TraceLogWithoutCalls,

    /// A sentence from a file of version 1, which kept its notes as words.
    Worded { sentence: String, topic: Topic },
}

/// Why a share of the time is in doubt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum TimeDoubt {
    TightLoops,
    CutStacks,
    KernelEstimated,
    Unlocated,
}

/// What a program lacks for names and lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Lack {
    Symbols,
    Lines,
    /// Only Rust's standard library has lines.
    OwnLines,
}

/// What a profile gave up to stay within the limits of its file.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Thinning {
    Slices,
    DeepStacks,
    CountsByProcess,
    Timeline,
    Section(String),
}

/// What is not kept for each thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum PerProcess {
    Counts,
    TimedCalls,
    Locality,
    Heap,
    Probes,
    Waits,
}

/// Which views a note concerns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Topic {
    All,
    /// Only those that show sampled time.
    Time,
    /// Only those that show the sampled time of this very run: a sum of runs may have enough samples.
    FewSamples,
}

/// A whole percentage, or the range of those of several runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Percent {
    pub least: u32,
    pub most: u32,
}

impl Percent {
    /// `share` is from 0 to 1.
    pub fn of(share: f64) -> Self {
        let percent = (100.0 * share).round_ties_even() as u32;
        Self { least: percent, most: percent }
    }
}

impl Note {
    pub fn topic(&self) -> Topic {
        match self {
            Self::FewSamples { .. } => Topic::FewSamples,
            Self::LostSamples { .. } | Self::Throttled | Self::ShareOfTime { .. } => Topic::Time,
            Self::CoarseTimes { .. } | Self::IdleThreads { .. } | Self::Spinning { .. } => Topic::Time,
            Self::Worded { topic, .. } => *topic,
            _ => Topic::All,
        }
    }

    /// Whether it concerns only the samples of time, which a view of something else has no use for.
    pub fn is_of_time(&self) -> bool {
        self.topic() != Topic::All
    }

    fn share_mut(&mut self) -> Option<&mut Percent> {
        match self {
            Self::ShareOfTime { share, .. } => Some(share),
            _ => None,
        }
    }

    /// Keeps each note once, in order. Those that differ only in their share become one, with a range.
    pub fn combine(notes: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut combined: Vec<Self> = Vec::new();
        let mut index_of: FxHashMap<Self, usize> = FxHashMap::default();
        for note in notes {
            let mut without_share = note.clone();
            let share = without_share.share_mut().map(std::mem::take);
            let index = *index_of.entry(without_share).or_insert(combined.len());
            if index == combined.len() {
                combined.push(note);
            } else if let (Some(range), Some(share)) = (combined[index].share_mut(), share) {
                *range = Percent { least: range.least.min(share.least), most: range.most.max(share.most) };
            }
        }
        combined
    }
}

impl Section for Vec<Note> {
    const NAME: &'static str = "notes";

    fn check(&self, _: &Profile) -> Result<(), Invalid> {
        Ok(())
    }

    fn merge(&mut self, other: Self) {
        self.extend(other);
    }

    fn finish_merging(profile: &mut Profile) {
        profile.notes = Note::combine(std::mem::take(&mut profile.notes));
    }

    fn select(&mut self, _: &Tasks) -> Option<Note> {
        None
    }

    fn cut_to(_: &mut Profile, _: Interval) -> Cut {
        Cut::Done
    }
}
