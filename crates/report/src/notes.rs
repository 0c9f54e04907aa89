//! The words of each note.

use crate::numbers::{counted, duration};
use tallyprof_profile::{Lack, Note, PerProcess, Percent, Profile, Thinning, TimeDoubt};

const PARTIAL: &str = "This profile is partial: it is the last checkpoint of a recorder that did not finish, so its \
                       counts are lower bounds.";

const GAPS: &str = "Counting covered only a part of what ran, so the counts that this touches are lower bounds.";

/// All the notes of a profile, as sentences.
pub fn of(profile: &Profile) -> Vec<String> {
    chosen(profile, |_| true)
}

/// For a view that shows no sampled time.
pub fn apart_from_time(profile: &Profile) -> Vec<String> {
    chosen(profile, |note| !note.is_of_time())
}

fn chosen(profile: &Profile, is_wanted: impl Fn(&Note) -> bool) -> Vec<String> {
    let mut sentences = Vec::from_iter(profile.runs.iter().any(|run| run.partial).then(|| PARTIAL.to_owned()));
    sentences.extend(profile.all_notes().iter().filter(|note| is_wanted(note)).map(sentence));
    sentences.extend((!profile.gaps.is_empty()).then(|| GAPS.to_owned()));
    sentences
}

pub fn sentences(notes: &[Note]) -> Vec<String> {
    notes.iter().map(sentence).collect()
}

#[rustfmt::skip]
pub fn sentence(note: &Note) -> String {
    use Note::*;
    match note {
        // Running and tracing the program.
        Untraced { reason } => format!("Nothing was counted, because {reason}."),
        LostPrivileges { program } =>
            format!("{program} ran without its setuid or setgid rights; record as root, or with --no-ptrace."),
        SteppedBack { process, module, reason, is_unsampled } => format!(
            "Counting {}stopped in {process}, because it {reason}.{}",
            module.as_ref().filter(|&module| module != process).map_or(String::new(), |module| format!("of {module} ")),
            if *is_unsampled { " Without perf events, its later time was not sampled either." } else { "" }),
        RunsEndedDifferently { untouched, counted } => format!(
            "The two runs ended differently, so the time may not belong to these counts: the timed one {}, and the \
             counted one {}.", crate::gate::ending(Some(*untouched)), crate::gate::ending(Some(*counted))),
        ChildCrashed { process, status } =>
            format!("{process}, which the program started, {}.", crate::gate::ending(Some(*status))),
        DiedInCopy { process, signal, function, is_in_ours, command } => format!(
            "{process} died of {signal} {} {}. If it does not on its own, this leaves that code alone: {command}",
            if *is_in_ours { "in code that tallyprof added to" } else { "in tallyprof's copy of" },
            function.as_deref().unwrap_or("its code")),
        RecorderFailed { step, cause } =>
            format!("The recorder met an error while {step} ({cause}); TALLYPROF_LOG=1 shows more."),
        NoSharedMemory { process, cause } =>
            format!("Nothing was counted in {process}: it could not share memory with the recorder ({cause})."),
        LibrariesUncounted { process, cause } => format!("The libraries of {process} were not counted: {cause}."),
        Reset { milliseconds } => format!(
            "A signal reset this profile {:.1} s into the run, so it covers only what came after.",
            *milliseconds as f64 / 1000.0),
        NotStarted { start_at: None } => "The profile is empty, because --delay had not passed when it was taken.".into(),
        NotStarted { start_at: Some(function) } =>
            format!("The profile is empty, because {function} had not been called when it was taken."),
        NoStartFunction { function } => format!(
            "No counted module has a function '{function}'. It may be inlined or stripped, or in a library that \
             --instrument must name."),
        UnmatchedPattern { option, pattern } => format!("{option} '{pattern}' matched nothing that the program loaded."),

        // Counting.
        ModuleUncounted { module, reason } => format!("{module} was sampled but not counted: {reason}."),
        ModulePartlyCounted { module, reason } => format!("{module} was not counted in every process: {reason}."),
        FunctionsUncounted { reason, functions, more } =>
            format!("Sampled but not counted, as {reason}: {}.", some_of(functions, *more)),
        UnsampledUncounted { reason, ran, may_have_run, more } =>
            format!("Not counted, as {reason}: {}.", uncounted_functions(ran, may_have_run, *more)),
        CountersContradict { function } => format!(
            "The counts of {function} are left out, as they contradict each other; the program may have overwritten \
             them."),
        LostArcs { calls } => format!("{calls} indirect calls are missing from the arcs, as their table was full."),

        // Sampling.
        FewSamples { samples } => format!(
            "There are too few samples ({samples}) to say well where the time went; run for longer, or raise -F."),
        LostSamples { samples } => format!("{samples} samples were lost because the recorder fell behind; lower -F."),
        Throttled =>
            "The kernel allowed fewer samples than -F asked for; lower it, or raise \
             kernel.perf_event_max_sample_rate.".into(),
        ShareOfTime { doubt, share } => share_of_time(*doubt, &percent(*share)),

        // Names and lines.
        NoDebugInfo { program, lack, advice } => format!("{program} {}. {advice}", lacking(*lack)),
        SplitDebugInfoMissing { path } => format!(
            "The split debug info {path} is missing or from another build, so inlined functions there are not shown. \
             Put the .dwo files, or the .dwp package, beside the binary."),
        DebugInfoNotFetched { cause } => format!("Debug info was not fetched from DEBUGINFOD_URLS: {cause}."),
        UnnamedJitCode =>
            "Code that was made while the program ran has no names, and shows as [jit]. Have its runtime write \
             /tmp/perf-PID.map: node --perf-basic-prof, java -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit, \
             or DOTNET_PerfMapEnabled=1.".into(),

        // Waits.
        WaitsUntouched { process } => format!("The waits of {process} are unknown: the code of its locks was left untouched."),
        WaitsLackFunctions { process, functions } => format!(
            "The waits of {process} lack those in {}: their code was left untouched.", functions.join(", ")),
        WaitsEndEarly { process } => format!("The waits of {process} were followed for only a part of its run."),
        WaitsOverwritten { process } =>
            format!("The waits of {process} are not to be trusted: the program overwrote the records of them."),

        // The heap.
        HeapUntouched { process } => format!("The heap of {process} is unknown: its allocator's code was left untouched."),
        HeapLacksFunctions { process, functions } => format!(
            "The heap of {process} lacks the calls of {}: their code was left untouched.", functions.join(", ")),
        HeapLacksAllocations { process, calls } =>
            format!("The heap of {process} lacks {calls} allocations, whose calls were not seen to return."),
        HeapOverwritten { process } =>
            format!("The heap of {process} is not to be trusted: the program overwrote the records of it."),
        NoAllocator { process } => format!(
            "No allocator was found in {process}, so its heap is unknown; record a build with symbols, or name the \
             allocator's functions with --allocator."),
        StrippedAllocator { module } => format!(
            "{module} is stripped and has an allocator built in, whose blocks are missing; record a build with \
             symbols, or name its functions with --allocator."),
        InlinedAllocator { module } => format!(
            "rustc inlined the global allocator of {module}, so some of its calls are missing; declare the \
             #[global_allocator] in a library crate, or name the allocator's own functions with --allocator."),
        InlinedOperators { module } => format!(
            "The operator new or delete of {module} was inlined, so some of its calls are missing; define them in a \
             source file of their own, or name the allocator's own functions with --allocator."),
        ArenaReset { process } => format!(
            "{process} can have jemalloc free a whole arena at once. Its blocks then seem to live on, until their \
             addresses are used again."),
        HeapEndsEarly { process } => format!("The heap of {process} was followed for only a part of its run."),
        NoSuchAllocator { function } =>
            format!("--allocator names '{function}', which is no function; it may be inlined or stripped."),
        LeaksUnknown { process, reason } => format!("The leaks of {process} are unknown: {reason}."),
        HighestPeak { process, pid: None } => format!("The peak is that of {process}, the highest of any process."),
        HighestPeak { process, pid: Some(pid) } =>
            format!("The peak is that of {process} ({pid}), the highest of any process."),

        // Data locality.
        TooMuchCodeForAccesses { module } =>
            format!("The accesses of {module} are left out: there is over 512 MB of code in all."),
        OnlySomeAccesses { patterns } => format!(
            "Only the accesses in {} were measured, so distances leave out all others.", patterns.join(", ")),
        AccessesEndEarly { process } =>
            format!("Some accesses of {process} are missing, as they were followed for only a part of its run."),
        TooMuchData =>
            "A thread had too much data to follow, so some reuses count as first touches; a larger --line-size needs \
             less.".into(),
        AccessesOverwritten => "The program overwrote the log of its accesses, so some are missing or wrong.".into(),
        TraceEndsEarly { path, accesses, cause } => format!(
            "The trace in {path} ends early, after {accesses} accesses: {cause}. Write it elsewhere, or narrow it \
             with --accesses-in."),
        TraceLacksTable { path, cause } =>
            format!("The trace has no table of instructions: cannot write {path}: {cause}."),

        // Value probes, timed calls and named counters.
        ProbeUnbound { probe } => format!("The probe '{probe}' never bound; `tallyprof probes` says why."),
        CallsOnOtherStack { calls } => format!(
            "{calls} calls ended on another stack than the one last in use, as with fibres; their times stop at the \
             switch."),
        CallsEndEarly { process } =>
            format!("The calls of {process} were timed for only a part of its run; those that were open end there."),
        CallsOverwritten => "The program overwrote some records of its calls, so their times are wrong or missing.".into(),
        NoFunctionToTime { pattern } =>
            format!("--trace-only '{pattern}' matched no function; it may be inlined, or need --instrument."),
        NamedCountersUnreadable { module, fault } => format!("Some named counters of {module} {fault}, and are left out."),
        NamedCountersReadLate { module } => format!(
            "Some named counters of {module} may be missing: a process called exec, or vanished, before they were \
             read."),
        NamedCountersUntraced => "The named counters were not read, because the program was not traced.".into(),
        NamedCountersNotReset => "The named counters include what was counted before this profile began.".into(),

        // The profile's own sections.
        SectionInvalid { section, cause } => format!(
            "The section `{section}` is left out, as {cause}; the program may have overwritten what it came from."),
        SectionDamaged { section, cause } =>
            format!("The section `{section}` of this profile is damaged ({cause}), and is left out."),
        Thinned(what) => format!("This profile was too large for its file, so {}.", thinned(what)),
        GapsUnknown => "It is no longer known whether counting covered all that ran.".into(),

        // Sums of profiles.
        SomeRunsUnsampled => "Some of these runs have no samples, so the stacks cover only the others.".into(),
        SomeRunsUncounted => "Some of these runs have no counts, so the counts cover only the others.".into(),
        UnlikeDetail { module } =>
            format!("These runs counted {module} in different detail, so its counts cover only some of them."),
        UnlikeBuilds { path } =>
            format!("These runs used different builds of {path}; each build's functions have their own rows."),

        // Other tools' files.
        GmonScope =>
            "A gmon.out covers only the executable: it has no time spent in shared libraries or waiting, and no calls \
             made from libraries, such as that of main.".into(),
        GmonMisfit { path, program, evidence } =>
            format!("{path} does not fit {program}: {evidence}. Name the build that wrote it, or run this one again."),
        GmonOlder { path, program } => format!(
            "{path} is older than {program}. If the program was rebuilt since, the names are wrong: run it again."),
        GmonUnsampled { has_other_profiler } => format!(
            "No time was sampled. Either the run used less CPU time than one sample stands for, or it spent its time \
             waiting or in shared libraries, which -pg does not see, or {} took over SIGPROF. `tallyprof record` sees \
             all of these.",
            if *has_other_profiler { "the other profiler that is linked into it" } else { "something else in it" }),
        GmonWithoutCalls { was_compiled_for_it: true } =>
            "No calls were counted: none ran between functions built with -pg, or all were inlined.".into(),
        GmonWithoutCalls { was_compiled_for_it: false } =>
            "No calls were counted: the program was linked with -pg, but not compiled with it.".into(),
        GmonThreads =>
            "The program can start threads, and -pg loses calls that threads make at the same moment, so the counts \
             may be too low. `tallyprof record` counts threads exactly.".into(),
        UnknownTickRate => "This trace.log does not say how fast its clock ticks, so times are in ticks, not seconds.".into(),
        GarbledBlocks { path, left_out, blocks } => format!(
            "{path} has garbled names, so {left_out} of its {} are left out, with their calls and their time. D's runtime \
             garbles the functions that a later run does not call; delete the file before each run.",
            counted(*blocks, "block")),
        BeforeAndAfter =>
            "Each folded stack has two weights, which are the metrics `before` and `after`; `tallyprof diff FILE` \
             compares them.".into(),
        InputCutShort { path } => format!("{path} was cut short, so this is only what it holds."),
        InputDamaged { path, cause } => format!("{path} is damaged, so this is only a part of it: {cause}."),
        OnlySamples => "This file holds samples, so calls and line counts are unknown; `tallyprof record` counts them.".into(),
        WithoutStacks =>
            "The samples have no call stacks, so callers are unknown; record them with `--call-graph dwarf`.".into(),
        ForeignStacks => "Copies of stacks are unwound only for x86-64; convert this file with `perf script`.".into(),
        ShortStackCopies { share } => format!(
            "{} of the stacks are cut short, so the totals of their outer callers are too low. perf copies more of \
             each with `--call-graph dwarf,65528`.", percent(*share)),
        KernelUnnamed =>
            "The kernel's functions have no names, as this is another kernel or /proc/kallsyms hides its addresses; \
             `perf script` names them where the file was recorded.".into(),
        BinaryUnavailable { path, has_changed } => format!(
            "{path} {}, so its code has no names; name that build with `--exe`.",
            if *has_changed { "has changed since it was profiled" } else { "cannot be read" }),
        BinaryUnchecked { path } =>
            format!("The profile has no build ID for {path}, so its names are wrong if that is another build."),
        NegativeMetric { name } => format!(
            "The metric `{name}` is left out, as it has values below zero; compare two profiles with `tallyprof diff`."),
        CallgrindScope =>
            "A callgrind file has no stacks, and does not say how often a line ran. Only calls from a function are \
             counted, so a thread's first function or a signal handler shows 0.".into(),
        CachegrindScope =>
            "This file has no calls, so callers and totals are unknown; `valgrind --tool=callgrind` counts them.".into(),
        MetricOfSomeRuns { name } => format!("Only some of these profiles have the metric `{name}`."),
        SkippedInput { cause } => format!("Skipped: {cause}."),
        NoCoverageMapping { path } => format!("{path} has no coverage mapping, which clang adds with `-fcoverage-mapping`."),
        ProfrawsOfSeveralBuilds =>
            "These .profraw files come from different builds or programs, whose functions have their own rows; \
             `--exe` picks one.".into(),
        ProfrawsWithoutCalls =>
            "Files made for profile-guided optimisation do not say how often a function was called; \
             `tallyprof coverage --counters` lists what they hold.".into(),
        CountsBelowZero { counts } => format!(
            "Some counts came out below zero and are shown as 0 ({counts} in all). Threads raced on their counters, \
             or a function was left midway; the counts around them may be off too."),

        // What a selection, a view or an export leaves out.
        NamedCountersOfAllProcesses => "Named counters are kept only for all processes together.".into(),
        ArcsOfAllProcesses =>
            "In a sum of so many processes, arcs and lines are counted only for all of them together; read one \
             process's own file to see its own.".into(),
        OfWholeProcess(what) => of_whole_process(*what).into(),
        TimesStayUnhidden => "Times without stacks cannot be charged to callers, so those functions stay.".into(),
        Span { from_microseconds, to_microseconds } => format!(
            "This is the span from {} s to {} s. Counts are for the whole run, so here they are unknown.",
            *from_microseconds as f64 / 1e6, *to_microseconds as f64 / 1e6),
        CoarseTimes { microseconds } => format!(
            "The run is so long that its times are coarser, in slices of {}, to bound the profile's size; the totals \
             are whole. Record a part of it, or lower -F, for finer ones.", duration(*microseconds as f64 / 1e6)),
        IdleThreads { threads, names, has_more_names, share } => format!(
            "Left out: {} that only idled ({}{}), with {}% of the time; --show-idle includes them.",
            counted(*threads, "thread"), names.join(", "), if *has_more_names { ", …" } else { "" }, share.most),
        Spinning { share } => format!(
            "{}% of the time is OpenMP threads spinning while they wait for others; `report --by thread` shows who \
             has the work, and --state running leaves the spinning out.", share.most),
        NoKernelFrames =>
            "This profile has no kernel frames. They need the perf sampler, root or kernel.perf_event_paranoid at 1 \
             or less, addresses in /proc/kallsyms, and at least 50 ms and 5% of the time in the kernel.".into(),
        InventedOrder =>
            "This input does not say when its samples were taken, so they are laid end to end, by stack.".into(),
        UnmatchedWrapper { pattern } => format!("--wrapper '{pattern}' matches no function that ran."),
        EstimatedStacks =>
            "This profile has no call stacks, so these are estimated: self times are right and no measured total is \
             passed, but time is shared among paths as if it made no difference who called the caller.".into(),
        CoverageWithoutRecordings => "Coverage comes from the .profraw files alone, without the recordings.".into(),
        CoverageLacksModule { module } => format!("Coverage leaves out {module}, which has no line information."),
        CoverageLacksFunctions { functions } =>
            format!("Coverage leaves out {} that could not be counted.", counted(*functions, "function")),
        CoverageLacksFiles { files } => format!(
            "This leaves out {} that counting covered for only a part of what ran; `tallyprof coverage` shows lower \
             bounds.", counted(*files, "source file")),
        CoverageBeganLate => "Counting began after the program did, so what is listed as missed may have run before.".into(),
        UnreachedCodeUnknown { cause } => format!("Functions that never ran are not marked: {cause}."),
        UnreachedCodeNotEmbedded => "A binary changed while it ran, so the code that never ran is not embedded.".into(),
        NoMachineCode { cause } => format!("Instructions are not shown: {cause}."),
        TimelineCapped { kept, left_out } => format!(
            "The timeline is capped: it holds {kept} calls and leaves out {left_out}. The totals in \
             `tallyprof report` are whole."),
        GmonLeavesOut { module, milliseconds, calls } => format!(
            "A gmon.out covers only {module}, so {:.3} s and {calls} calls in other modules are left out.",
            *milliseconds as f64 / 1000.0),
        TraceLogWithoutTimes => "This profile has no times, so the trace.log has 0 for each.".into(),
        TraceLogWithoutCalls => "Calls that were sampled but not counted are written as 0.".into(),

        Worded { sentence, .. } => sentence.clone(),
    }
}

fn share_of_time(doubt: TimeDoubt, share: &str) -> String {
    match doubt {
        TimeDoubt::TightLoops => format!(
            "Counting may have bent {share} of the time, which is in tight loops or very small functions; \
             --twice takes the time from an untouched run."
        ),
        TimeDoubt::CutStacks => format!(
            "The stacks of {share} of the time are cut short, being too deep or in code that cannot be unwound; \
             the totals of their outer callers are too low."
        ),
        TimeDoubt::KernelEstimated => format!(
            "Perf events may not sample the kernel here. The {share} of the time spent in it was measured, \
             but its split between functions is estimated from fewer samples."
        ),
        TimeDoubt::Unlocated => format!(
            "No sample located {share} of the time, which is shown as [kernel] or [unsampled]; \
             a higher -F catches more of short threads and processes."
        ),
    }
}

fn lacking(lack: Lack) -> &'static str {
    match lack {
        Lack::Symbols => "is stripped of its symbols, so functions are named by address",
        Lack::Lines => "has no debug info, so there are no source lines",
        Lack::OwnLines => "has debug info only for Rust's standard library",
    }
}

fn thinned(what: &Thinning) -> String {
    match what {
        Thinning::Slices => "the times at which samples were taken are coarser".into(),
        Thinning::DeepStacks => "the middle of its deepest stacks shows as [left out]; self times are whole".into(),
        Thinning::CountsByProcess => "arcs and lines are kept only for all processes together".into(),
        Thinning::Timeline => "its timeline has fewer calls; the totals are whole".into(),
        Thinning::Section(name) => format!("its section `{name}` is left out"),
    }
}

fn of_whole_process(what: PerProcess) -> &'static str {
    match what {
        PerProcess::Counts => "Counts are kept for each process, so a single thread has only its time.",
        PerProcess::TimedCalls => "Timed calls are summed for each process, so a single thread has only its timeline.",
        PerProcess::Locality => "Data reuse is summed for each process, so it covers its other threads too.",
        PerProcess::Heap => "Allocations are summed for each process, so they cover its other threads too.",
        PerProcess::Waits => "Waits are summed for each process, so they cover its other threads too.",
        PerProcess::Probes => "Probes are summed for each process, so they cover its other threads too.",
    }
}

fn percent(Percent { least, most }: Percent) -> String {
    if least < most { format!("{least}% to {most}%") } else { format!("{least}%") }
}

fn uncounted_functions(ran: &[String], may_have_run: &[String], more: u64) -> String {
    let lists = [(ran, "which ran"), (may_have_run, "which may have run")];
    let lists = lists.into_iter().filter(|(names, _)| !names.is_empty());
    let mut parts: Vec<String> = lists.map(|(names, which)| format!("{}, {which}", names.join(", "))).collect();
    parts.extend((more > 0).then(|| format!("and {more} more, which `tallyprof inspect` lists")));
    parts.join("; ")
}

fn some_of(names: &[String], more: u64) -> String {
    let names = names.join(", ");
    if more > 0 { format!("{names} and {more} more") } else { names }
}
