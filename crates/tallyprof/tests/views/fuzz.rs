//! Whatever a reader accepts, every view and export must survive.

use crate::files::file_of;
use rand::seq::IndexedRandom;
use std::io::sink;
use tallyprof_analysis::diff::{Build, Diff, Side};
use tallyprof_analysis::estimated_stacks::add_estimated_stacks;
use tallyprof_analysis::flat::{Flat, Order};
use tallyprof_analysis::lookup::find_function;
use tallyprof_analysis::measure::Measure;
use tallyprof_analysis::select::Selection;
use tallyprof_analysis::tree::{Tree, TreeOptions};
use tallyprof_formats::{callgrind, firefox, folded, pprof, text};
use tallyprof_profile::*;
use tallyprof_report::annotate::{Annotation, Focus, asm::Disassembly, sources::Sources};
use tallyprof_report::groups::{Grouping, Groups};
use tallyprof_report::page::Rows;
use tallyprof_report::{self as report, tree::Pruning};
use tallyprof_testkit::{Rng, SmallRng, fuzz, fuzz_bytes, mutate};

const NAMES: [&str; 9] =
    ["main", "", "a<b<c>>::operator<<(int)", "<T as U>::f", "x\n\x1b;\"</svg>", "漢字", ">)", "f.part.0", "app+0x10"];
const COUNTS: [u64; 5] = [0, 1, 7, 1000, 1 << 50];
const WEIGHTS: [f64; 6] = [0.0, 1e-300, 0.001, 0.25, 3.0, MAX_WEIGHT];
const ADDRESSES: [u64; 5] = [0, 0x1000, 0x1002, 0x1005, u64::MAX - 9];

fn pick<T: Copy>(rng: &mut SmallRng, choices: &[T]) -> T {
    *choices.choose(rng).unwrap()
}

fn maybe<T>(rng: &mut SmallRng, make: impl FnOnce(&mut SmallRng) -> T) -> Option<T> {
    rng.random_ratio(3, 4).then(|| make(rng))
}

fn several<T>(rng: &mut SmallRng, mut make: impl FnMut(&mut SmallRng) -> T) -> Vec<T> {
    (0..rng.random_range(0..10)).map(|_| make(rng)).collect()
}

/// A valid profile that need make no sense.
pub fn arbitrary(rng: &mut SmallRng) -> Profile {
    let mut profile = crate::made::profile("main 1");
    let id = |rng: &mut SmallRng| FunctionId(rng.random_range(0..8));
    let line = |rng: &mut SmallRng| SourceLine {
        file: FileId(rng.random_range(0..3)),
        line: pick(rng, &[0, 1, 2, 9, u32::MAX]),
    };
    let address = |rng: &mut SmallRng| pick(rng, &ADDRESSES);
    let count = |rng: &mut SmallRng| pick(rng, &COUNTS);
    profile.unit = pick(rng, &[Unit::Seconds, Unit::Weight]);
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
        name: pick(rng, &NAMES).into(),
        module: maybe(rng, |rng| ModuleId(rng.random_range(0..2))),
        address: maybe(rng, address),
        source: maybe(rng, line),
        inlined: rng.random_ratio(1, 4),
        code: maybe(rng, code).into_iter().collect(),
        ..Function::default()
    };
    profile.functions = (0..8).map(function).collect();
    profile.frames =
        (0..12).map(|_| Frame { function: id(rng), address: maybe(rng, address), source: maybe(rng, line) }).collect();
    for callers in 1..20 {
        let caller = maybe(rng, |rng| StackId(rng.random_range(0..callers)));
        profile.stacks.push(Stack { caller, frame: FrameId(rng.random_range(0..12)) });
    }
    let sample = |rng: &mut SmallRng| Sample {
        stack: StackId(rng.random_range(0..20)),
        thread: ThreadId(0),
        count: count(rng),
        weight: pick(rng, &WEIGHTS),
        in_kernel: rng.random(),
        cut: rng.random(),
    };
    profile.samples = maybe(rng, |rng| several(rng, sample));
    if profile.unit == Unit::Seconds && rng.random_ratio(1, 3) {
        let time = |rng: &mut SmallRng| pick(rng, &WEIGHTS) * pick(rng, &[1.0, 1.0, -1.0]);
        profile.times.push(Times {
            self_basis: pick(rng, &[TimeBasis::Timed, TimeBasis::Sampled]),
            ticks_per_second: maybe(rng, |_| 100.0),
            functions: several(rng, |rng| FunctionTime {
                function: id(rng),
                self_time: time(rng),
                total_time: time(rng),
                durations: None,
            }),
            arcs: several(rng, |rng| ArcTime { caller: id(rng), callee: id(rng), time: time(rng) }),
            places: several(rng, |rng| PlaceTime {
                function: id(rng),
                address: address(rng),
                source: maybe(rng, line),
                time: time(rng),
            }),
            ..Times::default()
        });
    }
    let counts = &mut profile.counts[0];
    counts.functions =
        several(rng, |rng| FunctionCount { function: id(rng), calls: count(rng), instructions: maybe(rng, count) });
    counts.arcs = several(rng, |rng| ArcCount {
        caller: id(rng),
        callee: id(rng),
        address: maybe(rng, address),
        source: maybe(rng, line),
        calls: count(rng),
        tail: rng.random(),
    });
    counts.blocks = several(rng, |rng| BlockCount {
        function: id(rng),
        address: address(rng),
        size: 4,
        instructions: 2,
        count: count(rng),
    });
    counts.branches = several(rng, |rng| BranchCount {
        function: id(rng),
        address: address(rng),
        source: maybe(rng, line),
        taken: count(rng),
        not_taken: count(rng),
    });
    counts.lines = several(rng, |rng| LineCount {
        function: id(rng),
        source: line(rng),
        count: count(rng),
        instructions: count(rng),
    });
    profile
}

fn show_everything(rng: &mut SmallRng, profile: Profile) {
    let selection = Selection { fold_inlined: rng.random(), ..Selection::default() };
    let profile = &selection.apply(profile).unwrap();
    let (flat, rows, width) = (&Flat::new(profile), &Rows::top(5), pick(rng, &[1, 30, 80, usize::MAX / 2]));
    let chosen = find_function(profile, pick(rng, &NAMES)).unwrap_or_default();
    let mut pages =
        vec![report::flat::report(profile, flat, rows, width), report::graph::graph(profile, flat, &[], rows, width)];
    serde_json::to_writer(sink(), &report::json::Report::new(profile, flat, rows)).unwrap();
    for grouping in [Grouping::Line, Grouping::File, Grouping::Module, Grouping::Thread, Grouping::Process] {
        let groups = Groups::new(profile, flat, grouping, Order::Name, rows);
        groups.json();
        pages.push(groups.text(width));
    }
    let sources = Sources::default();
    let focus = Focus { functions: chosen.clone(), only_their_code: rng.random(), ..Focus::default() };
    pages.push(Annotation::new(profile, flat, &focus, &sources).text(rows, width));
    pages.push(Disassembly::new(profile, flat, &chosen, |_, _| None).text(&sources, None, width));
    callgrind::write(profile, &mut sink()).unwrap();
    report::dot::write(profile, &mut sink()).unwrap();
    let profile = &mut profile.clone();
    add_estimated_stacks(profile);
    if let Some(measure) = &Measure::of_samples(profile) {
        let options = TreeOptions { root: chosen, callers: rng.random(), ..TreeOptions::default() };
        let pruning = Pruning { min_share: 0.01, max_depth: 19, skip_start_up: rng.random() };
        pages.push(report::tree::text(
            profile,
            measure,
            &Tree::new(profile, &options),
            options.callers,
            pruning,
            width,
        ));
        folded::write(profile, measure, &mut sink()).unwrap();
        pprof::write(profile, measure, &[], &mut sink()).unwrap();
        firefox::write(profile, measure, &mut sink()).unwrap();
        report::flame::write(profile, measure, &mut sink()).unwrap();
    }
    let [old, new] = [profile.clone(), arbitrary(rng)].map(|profile| Side::new(profile, Build::default()));
    pages.push(report::diff::text(
        &Diff::new([&old, &new]),
        [("old", &old.profile), ("new", &new.profile)],
        rows,
        width,
    ));
    for page in pages {
        let plain = anstream::adapter::strip_str(&page).to_string();
        assert!(!plain.contains(|c: char| c.is_control() && c != '\n') && !plain.contains("NaN%"), "{plain}");
    }
}

#[test]
fn fuzz_views() {
    fuzz(150, |rng| {
        let profile = arbitrary(rng);
        profile.validate().unwrap();
        let sum = Merger::sum([profile.clone(), arbitrary(rng)]);
        let shown = sum.ok().filter(|_| rng.random()).unwrap_or(profile);
        show_everything(rng, shown);
    });
}

#[test]
fn fuzz_profile_file() {
    fuzz(600, |rng| {
        let body = rmp_serde::to_vec(&arbitrary(rng)).unwrap();
        // Damage to the outside is mostly caught by the checksum, so damage the inside too.
        for bytes in [mutate(rng, &file_of(&body)), file_of(&mutate(rng, &body))] {
            if let Ok(profile) = Profile::from_bytes(&bytes) {
                show_everything(rng, profile);
            }
        }
    });
}

#[test]
fn fuzz_folded() {
    let clean = "main;parse;operator new 12\nmain;parse;parse 0.5\n# note\nmain 3\n";
    let wide: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let mut rng = tallyprof_testkit::SeedableRng::seed_from_u64(0);
    fuzz_bytes(400, &[clean.as_bytes(), &wide], |bytes| {
        if let Ok(profile) = folded::read(&text::decode(bytes)) {
            profile.validate().unwrap();
            show_everything(&mut rng, profile);
        }
    });
}
