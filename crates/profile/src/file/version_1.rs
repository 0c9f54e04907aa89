//! Version 1 of the file: the whole model as one MessagePack value, in one zstd frame. It is read, and never written.
//!
//! Rows that are today as they were then are read as today's types. The fixture of version 1 holds each to that.

use super::FormatError;
use super::frames::Allowance;
use crate::*;
use serde::Deserialize;

#[derive(Deserialize)]
struct Saved {
    runs: Vec<Run>,
    processes: Vec<Process>,
    threads: Vec<Thread>,
    modules: Vec<Module>,
    files: Vec<SourceFile>,
    functions: Vec<Function>,
    frames: Vec<Frame>,
    stacks: Vec<Stack>,
    unit: Unit,
    samples: Option<Vec<Sample>>,
    counts: Vec<SavedCounts>,
    warnings: Vec<String>,
    times: Vec<Times>,
    coverage: Coverage,
    named_counters: Vec<NamedCounter>,
    probes: Vec<Probe>,
    locality: Vec<Locality>,
    heaps: Vec<Heap>,
}

#[derive(Deserialize)]
struct SavedCounts {
    process: ProcessId,
    functions: Vec<FunctionCount>,
    arcs: Vec<ArcCount>,
    blocks: Vec<BlockCount>,
    branches: Vec<BranchCount>,
    lines: Vec<LineCount>,
    /// Only `functions` is this process's own. The first entry holds the other rows of them all.
    pooled: bool,
}

/// `frame` is what follows the version.
pub(super) fn read(frame: &[u8], mut allowance: Allowance) -> Result<Profile, FormatError> {
    let saved: Saved = crate::parts::decode(&allowance.decompress(frame)?).map_err(FormatError::Damaged)?;
    let profile = migrate(saved);
    profile.validate().map_err(|error| FormatError::Damaged(error.to_string()))?;
    Ok(profile)
}

fn migrate(saved: Saved) -> Profile {
    let mut profile = Profile {
        runs: saved.runs,
        processes: saved.processes,
        threads: saved.threads,
        modules: saved.modules,
        files: saved.files,
        functions: saved.functions,
        frames: saved.frames,
        stacks: saved.stacks,
        metrics: Vec::from_iter(saved.samples.map(|samples| Metric::sampled(saved.unit, samples))),
        times: saved.times,
        coverage: saved.coverage,
        named_counters: saved.named_counters,
        probes: saved.probes,
        locality: saved.locality,
        heaps: saved.heaps,
        ..Profile::default()
    };
    add_counts(&mut profile, saved.counts);
    for heap in &mut profile.heaps {
        heap.is_partial = heap.unscanned.as_deref() == Some("not all of its allocations were followed");
    }
    let worded = |sentence: &String| Note::Worded { sentence: sentence.clone(), topic: topic_of(sentence) };
    profile.notes = saved.warnings.iter().map(worded).collect();
    // Version 1 said only in a warning that counting had stopped, and not where, so it may have been anywhere.
    if let Some(sentence) = saved.warnings.iter().find(|sentence| tells_of_a_gap(sentence)) {
        profile.add_gaps_everywhere(&worded(sentence));
    }
    profile
}

fn add_counts(profile: &mut Profile, saved: Vec<SavedCounts>) {
    let mut pool = Counts::default();
    for SavedCounts { process, functions, arcs, blocks, branches, lines, pooled } in saved {
        if pooled {
            profile.counts.add(process, Counts { functions, ..Counts::default() });

            pool.arcs.extend(arcs);
            pool.blocks.extend(blocks);
            pool.branches.extend(branches);
            pool.lines.extend(lines);
        } else {
            profile.counts.add(process, Counts { functions, arcs, blocks, branches, lines, ..Counts::default() });
        }
    }
    if pool != Counts::default() {
        profile.add_counts_of_all(pool);
    }
    profile.counts.shrink();
}

fn topic_of(sentence: &str) -> Topic {
    if sentence.contains("too few samples") {
        Topic::FewSamples
    } else if sentence.contains("% of the time") || sentence.contains("samples were lost") {
        Topic::Time
    } else {
        Topic::All
    }
}

fn tells_of_a_gap(sentence: &str) -> bool {
    sentence.starts_with("Nothing was counted in ") || sentence.contains(" was not counted in every process: ")
}
