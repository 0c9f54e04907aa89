//! Samples real programs whose stacks and times are known.

mod tracer;

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use tallyprof_binary::Catalog;
use tallyprof_profile::{Clock, Note, TimeDoubt};
use tallyprof_sample::{AddressSpace, Place, RegisterSet, Samples, Stack, StackCopy, Unwinder};
use tallyprof_testkit::{Rng, Scratch, fuzz, unstalled};
use tracer::Way;

const TRACED: [Way; 3] = [Way::Perf, Way::PerfAsUser, Way::Ptrace];

struct Scenes(Scratch);

impl Scenes {
    fn build(compiler: &str, flags: &[&str]) -> Self {
        let scratch = Scratch::new();
        std::fs::set_permissions(scratch.path(), PermissionsExt::from_mode(0o755)).unwrap();
        scratch.compile_text(compiler, "scenes.c", include_str!("scenes.c"), flags);
        Self(scratch)
    }

    fn optimised() -> Self {
        Self::build("gcc", &["-O2", "-fomit-frame-pointer"])
    }

    fn sample(&self, way: Way, clock: Clock, args: &[&str]) -> Folded {
        let sample = || {
            let mut command = self.0.command(self.0.join("scenes"));
            command.args(args);
            Folded::new(way, tracer::sample(way, clock, command))
        };
        unstalled(sample, |folded| folded.stacks.get(";unknown;").map_or(0.0, |seconds| seconds / folded.seconds(&[])))
    }
}

/// Seconds by stack, written as `;outer;inner;`, with `cut` outermost and `kernel` innermost where they apply.
struct Folded {
    way: Way,
    stacks: BTreeMap<String, f64>,
    samples: Samples,
}

fn name(place: &Place) -> String {
    match place {
        Place::File { binary, .. } if binary.path().ends_with("[vdso]") => "vdso".into(),
        Place::File { binary, address } => {
            let symbol = binary.symbols().at(*address).and_then(|function| function.symbol());
            symbol.and_then(|symbol| symbol.split('.').next()).unwrap_or("?").into()
        }
        Place::Anonymous { .. } => "anonymous".into(),
        Place::Unreadable => "unreadable".into(),
        Place::Unknown => "unknown".into(),
    }
}

impl Folded {
    fn new(way: Way, samples: Samples) -> Self {
        let mut stacks = BTreeMap::new();
        for sample in samples.threads.iter().flat_map(|thread| &thread.samples) {
            let mut names: Vec<String> = sample.in_kernel.then(|| "kernel".into()).into_iter().collect();
            names.extend(samples.frames(sample.node).map(name).chain(sample.cut.then(|| "cut".into())));
            names.dedup();
            names.reverse();
            *stacks.entry(format!(";{};", names.join(";"))).or_default() += sample.seconds;
        }
        Self { way, stacks, samples }
    }

    /// The time of the stacks that hold these frames in this order.
    fn seconds(&self, frames: &[&str]) -> f64 {
        let holds = |stack: &str| {
            let mut names = stack.split(';');
            frames.iter().all(|frame| names.any(|name| name == *frame))
        };
        self.stacks.iter().filter(|(stack, _)| holds(stack)).map(|(_, seconds)| seconds).sum()
    }

    #[track_caller]
    fn expect(&self, frames: &[&str], least: f64, most: f64) {
        let seconds = self.seconds(frames);
        assert!((least..=most).contains(&seconds), "{:?}: {frames:?} has {seconds}: {:#.4?}", self.way, self.stacks);
    }

    #[track_caller]
    fn expect_about(&self, frames: &[&str], seconds: f64) {
        self.expect(frames, 0.7 * seconds, 1.3 * seconds);
    }

    fn doubts(&self, wanted: TimeDoubt) -> bool {
        self.samples.notes.iter().any(|note| matches!(note, Note::ShareOfTime { doubt, .. } if *doubt == wanted))
    }
}

#[test]
fn callers_get_their_own_shares() {
    let scenes = Scenes::optimised();
    for way in [Way::Perf, Way::PerfAsUser, Way::Ptrace, Way::Untraced] {
        let folded = scenes.sample(way, Clock::Cpu, &["callers", "0.3"]);
        folded.expect(&["main", "callers", "light", "work"], 0.02, 0.04);
        folded.expect(&["main", "callers", "heavy", "work"], 0.25, 0.29);
    }
}

#[test]
fn stacks_are_whole_however_the_program_was_built() {
    let builds: [(&str, &[&str]); 6] = [
        ("gcc", &["-O2"]),
        ("gcc", &["-O0", "-static"]),
        ("gcc", &["-O2", "-static-pie", "-fno-asynchronous-unwind-tables"]),
        ("clang", &["-O2", "-fuse-ld=lld", "-no-pie"]),
        ("musl-gcc", &["-O2", "-static"]),
        ("musl-gcc", &["-O2"]),
    ];
    for (compiler, flags) in builds {
        let scenes = Scenes::build(compiler, flags);
        for way in [Way::Perf, Way::Ptrace] {
            println!("{compiler} {flags:?}");
            let folded = scenes.sample(way, Clock::Cpu, &["stacks", "0.06"]);
            folded.expect_about(&["main", "raises", "handler", "work"], 0.06);
            folded.expect_about(&["main", "sorts", "compare", "spin"], 0.06);
            folded.expect(&["main", "reads_clock", "vdso"], 0.03, 0.08);
            folded.expect_about(&["main", "with_hole", "work"], 0.06);
            folded.expect_about(&["in_thread", "work"], 0.06);
            folded.expect(&["cut"], 0.0, 0.01);
        }
    }
}

#[test]
fn kernel_time_goes_to_the_function_that_caused_it() {
    let scenes = Scenes::optimised();
    for way in TRACED {
        let folded = scenes.sample(way, Clock::Cpu, &["kernel", "0.2"]);
        folded.expect_about(&["main", "reads", "kernel"], 0.2);
        folded.expect_about(&["main", "work", "spin"], 0.2);
        scenes.sample(way, Clock::Cpu, &["faults", "0.2"]).expect(&["main", "faults", "touches", "kernel"], 0.04, 0.2);
    }
}

#[test]
fn large_frames_get_whole_stacks() {
    let scenes = Scenes::optimised();
    for way in TRACED {
        let folded = scenes.sample(way, Clock::Cpu, &["large", "0.3"]);
        folded.expect_about(&["large_frame", "work"], 0.3);
        folded.expect(&["main", "large_frame", "work"], 0.15, 0.35);
    }
}

#[test]
fn stacks_that_are_too_deep_are_marked_and_their_share_is_stated() {
    let scenes = Scenes::optimised();
    for way in [Way::Perf, Way::Ptrace] {
        let folded = scenes.sample(way, Clock::Cpu, &["deep", "0.2"]);
        folded.expect(&["cut", "recurses", "work"], 0.08, 0.26);
        folded.expect(&["main", "work"], 0.0, 0.0);
        assert!(folded.doubts(TimeDoubt::CutStacks));
    }
}

#[test]
fn only_the_wall_clock_sees_waits() {
    for level in ["-O0", "-O2"] {
        let scenes = Scenes::build("gcc", &[level]);
        for way in TRACED {
            let folded = scenes.sample(way, Clock::Wall, &["waits", "0.15"]);
            folded.expect(&["_start", "main", "sleeps", "kernel"], 0.1, 0.3);
            folded.expect(&["_start", "main", "polls", "kernel"], 0.1, 0.3);
            // How long the work is queued for a processor depends on the machine's load.
            folded.expect(&["main", "work"], 0.1, 30.0);
        }
    }
    let scenes = Scenes::optimised();
    for way in TRACED {
        scenes.sample(way, Clock::Cpu, &["naps", "0.2"]).expect(&["naps", "work"], 0.15, 0.22);
    }
}

#[test]
fn a_library_in_the_place_of_another_has_its_own_names() {
    let scenes = Scenes::optimised();
    for name in ["first", "other"] {
        let text = format!("void {name}(void (*work)(double), double seconds) {{ work(seconds); }}");
        scenes.0.compile_text("gcc", &format!("{name}.c"), &text, &["-shared", "-fPIC"]);
    }
    for way in [Way::Perf, Way::Ptrace] {
        let folded = scenes.sample(way, Clock::Cpu, &["libraries", "0.1", "./first", "./other"]);
        folded.expect_about(&["main", "loads", "first", "work"], 0.1);
        folded.expect_about(&["main", "loads", "other", "work"], 0.1);
    }
}

#[test]
fn short_threads_share_a_row_and_keep_their_time() {
    let folded = Scenes::optimised().sample(Way::Perf, Clock::Cpu, &["threads", "0.6"]);
    folded.expect(&[], 0.55, 0.9);
    assert!(folded.samples.threads.len() <= 258);
    assert!(folded.samples.threads.iter().any(|thread| thread.tid.is_none()));
}

#[test]
fn forks_and_execs_are_followed_without_a_tracer() {
    let folded = Scenes::optimised().sample(Way::Untraced, Clock::Cpu, &["children", "0.2"]);
    folded.expect_about(&["main", "light", "work"], 0.04);
    folded.expect_about(&["main", "callers", "heavy", "work"], 0.18);
    let pids: Vec<i32> = folded.samples.images.iter().map(|image| image.pid).collect();
    assert!(matches!(pids[..], [parent, child, after_exec] if parent != child && child == after_exec), "{pids:?}");
}

#[test]
fn fuzz_unwinding_of_garbage() {
    let (mut unwinder, mut space) = (Unwinder::new(Arc::new(Catalog::default())), AddressSpace::default());
    unwinder.read_mappings(&mut space, std::process::id() as i32);
    let code = [libc::qsort as *const () as u64, name as *const () as u64];
    fuzz(300, |rng| {
        let start = if rng.random_bool(0.1) { u64::MAX - 511 } else { 0x7000_0000 };
        let mut word = || match rng.random_range(0..4) {
            0 => rng.random(),
            1 => u64::wrapping_add(start, rng.random_range(0..600)),
            _ => code[rng.random_range(0..2)] + rng.random_range(0..100_000),
        };
        let bytes: Vec<u8> = (0..64).flat_map(|_| word().to_ne_bytes()).collect();
        let (registers, mut stack) = (RegisterSet::new(word(), start, Some(word())), Stack::default());
        unwinder.unwind(&space, registers, false, &mut StackCopy { start, bytes: &bytes }, &mut stack);
        assert!(!stack.frames.is_empty());
    });
}
