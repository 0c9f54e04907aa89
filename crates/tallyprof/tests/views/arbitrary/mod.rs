//! Random profiles, with every kind of data and extreme numbers.

mod sections;

use rand::seq::IndexedRandom;
use tallyprof_profile::*;
use tallyprof_testkit::{Rng, SmallRng};

pub const NAMES: [&str; 9] =
    ["main", "", "a<b<c>>::operator<<(int)", "<T as U>::f", "x\n\x1b;\"</svg>", "漢字", ">)", "f.part.0", "app+0x10"];
const COUNTS: [u64; 5] = [0, 1, 7, 1000, 1 << 50];
const WEIGHTS: [f64; 6] = [0.0, 1e-300, 0.001, 0.25, 3.0, MAX_WEIGHT];
const ADDRESSES: [u64; 5] = [0, 0x1000, 0x1002, 0x1005, u64::MAX - 9];

pub fn pick<T: Copy>(rng: &mut SmallRng, choices: &[T]) -> T {
    *choices.choose(rng).unwrap()
}

fn maybe<T>(rng: &mut SmallRng, make: impl FnOnce(&mut SmallRng) -> T) -> Option<T> {
    rng.random_ratio(3, 4).then(|| make(rng))
}

fn several<T>(rng: &mut SmallRng, mut make: impl FnMut(&mut SmallRng) -> T) -> Vec<T> {
    (0..rng.random_range(0..10)).map(|_| make(rng)).collect()
}

fn id(rng: &mut SmallRng) -> FunctionId {
    FunctionId(rng.random_range(0..8))
}

fn file(rng: &mut SmallRng) -> FileId {
    FileId(rng.random_range(0..3))
}

fn copy(rng: &mut SmallRng) -> CopyId {
    CopyId(rng.random_range(0..6))
}

fn frame(rng: &mut SmallRng) -> FrameId {
    FrameId(rng.random_range(0..12))
}

fn stack(rng: &mut SmallRng) -> StackId {
    StackId(rng.random_range(0..20))
}

fn line(rng: &mut SmallRng) -> SourceLine {
    SourceLine { file: file(rng), line: pick(rng, &[0, 1, 2, 9, u32::MAX]) }
}

fn name(rng: &mut SmallRng) -> String {
    pick(rng, &NAMES).into()
}

fn address(rng: &mut SmallRng) -> u64 {
    pick(rng, &ADDRESSES)
}

fn count(rng: &mut SmallRng) -> u64 {
    pick(rng, &COUNTS)
}

fn weight(rng: &mut SmallRng) -> f64 {
    pick(rng, &WEIGHTS)
}

fn durations(rng: &mut SmallRng) -> Durations {
    let mut durations = Durations::default();
    several(rng, |rng| durations.add(address(rng), count(rng)));
    durations
}

fn timed_call(rng: &mut SmallRng) -> TimedCall {
    TimedCall { thread: ThreadId(0), function: id(rng), start_nanoseconds: count(rng), nanoseconds: count(rng) }
}

/// A valid profile that need make no sense.
pub fn arbitrary(rng: &mut SmallRng) -> Profile {
    let mut profile = crate::made::profile("main 1");
    let unit = pick(rng, &[Unit::Seconds, Unit::Weight]);
    profile.modules[0].build_id = maybe(rng, |rng| pick(rng, &["aa", "bb"]).into());
    profile.files = ["a.c", "a.c", "/none/\n.h"]
        .map(|path| SourceFile {
            path: path.into(),
            checksum: maybe(rng, count),
            text: maybe(rng, |_| "\tone\n二\x1b\r\n".into()),
        })
        .into();
    let code = |rng: &mut SmallRng| CodeBytes {
        address: address(rng),
        bytes: rng.random::<[u8; 12]>().into(),
        lines: several(rng, |rng| (address(rng), maybe(rng, line))),
    };
    let function = |_| Function {
        name: name(rng),
        module: maybe(rng, |rng| ModuleId(rng.random_range(0..2))),
        address: maybe(rng, address),
        source: maybe(rng, line),
        inlined: rng.random_ratio(1, 4),
        code: maybe(rng, code).into_iter().collect(),
        ..Function::default()
    };
    profile.functions = (0..8).map(function).collect();
    for index in 0..6 {
        let caller = (index > 0 && rng.random()).then(|| CopyId(rng.random_range(0..index)));
        profile.copies.push(InlinedCopy { function: id(rng), holder: id(rng), caller, site: maybe(rng, line) });
    }
    profile.frames =
        (0..12).map(|_| Frame { function: id(rng), address: maybe(rng, address), source: maybe(rng, line) }).collect();
    for callers in 1..20 {
        let caller = maybe(rng, |rng| StackId(rng.random_range(0..callers)));
        profile.stacks.push(Stack { caller, frame: frame(rng) });
    }
    let sample = |rng: &mut SmallRng| Sample {
        stack: stack(rng),
        thread: ThreadId(0),
        count: count(rng),
        weight: weight(rng),
        in_kernel: rng.random(),
        cut: rng.random(),
        slice: maybe(rng, |rng| rng.random_range(0..4)),
        more_slices: pick(rng, &[0, 0, 3, u32::MAX]),
        state: maybe(rng, |rng| pick(rng, &ThreadState::ALL)),
        doubt: pick(rng, &[0.0, 0.0, 0.25, f32::MAX]),
    };
    profile.runs[0].slice_nanoseconds = Some(1000);
    profile.metrics = Vec::from_iter(maybe(rng, |rng| Metric::sampled(unit, several(rng, sample))));
    if unit == Unit::Seconds && rng.random_ratio(1, 3) {
        let time = |rng: &mut SmallRng| weight(rng) * pick(rng, &[1.0, 1.0, -1.0]);
        profile.times.push(Times {
            self_basis: pick(rng, &[WeightBasis::Timed, WeightBasis::Sampled]),
            ticks_per_second: maybe(rng, |_| 100.0),
            functions: several(rng, |rng| FunctionTime {
                function: id(rng),
                self_time: time(rng),
                total_time: time(rng),
                durations: maybe(rng, durations),
            }),
            arcs: several(rng, |rng| ArcTime { caller: id(rng), callee: id(rng), time: time(rng) }),
            places: several(rng, |rng| PlaceTime {
                function: id(rng),
                address: address(rng),
                source: maybe(rng, line),
                time: time(rng),
            }),
            timeline: maybe(rng, |rng| Timeline { calls: several(rng, timed_call), left_out: count(rng) }),
            ..Times::default()
        });
    }
    profile.counts = CountTable::of(ProcessId(0), counts(rng));
    profile.runs[0].partial = rng.random_ratio(1, 10);
    if rng.random_ratio(1, 5) {
        profile.gaps.push(Gap { process: ProcessId(0), module: maybe(rng, |_| ModuleId(0)), cause: Note::GapsUnknown });
    }
    sections::add(rng, &mut profile);
    profile
}

pub fn counts(rng: &mut SmallRng) -> Counts {
    let functions =
        several(rng, |rng| FunctionCount { function: id(rng), calls: count(rng), instructions: maybe(rng, count) });
    let arcs = several(rng, |rng| ArcCount {
        caller: id(rng),
        callee: id(rng),
        address: maybe(rng, address),
        source: maybe(rng, line),
        calls: count(rng),
        tail: rng.random(),
        copy: maybe(rng, copy),
    });
    let blocks = several(rng, |rng| BlockCount {
        function: id(rng),
        address: address(rng),
        size: 4,
        instructions: 2,
        count: count(rng),
    });
    let branches = several(rng, |rng| BranchCount {
        function: id(rng),
        address: address(rng),
        source: maybe(rng, line),
        taken: count(rng),
        not_taken: count(rng),
    });
    let lines = several(rng, |rng| LineCount {
        function: id(rng),
        source: line(rng),
        count: count(rng),
        instructions: count(rng),
        doubt: maybe(rng, |_| Doubt::Unrolled),
        of_closure: rng.random(),
    });
    let jumps = several(rng, |rng| JumpCount {
        function: id(rng),
        address: address(rng),
        target: address(rng),
        source: maybe(rng, line),
        target_source: maybe(rng, line),
        count: count(rng),
    });
    let copies = several(rng, |rng| CopyCount {
        copy: copy(rng),
        entries: count(rng),
        instructions: count(rng),
        doubt: maybe(rng, |_| Doubt::Moved),
    });
    Counts { functions, arcs, blocks, branches, lines, jumps, copies }
}
