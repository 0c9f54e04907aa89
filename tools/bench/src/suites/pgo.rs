//! What each optimiser gains from one recording, beside what it gains from its own instrumented build.

use crate::Bench;
use crate::measure::{Figure, Variant};
use crate::table::print_table;
use crate::workloads::build_with;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use tallyprof_testkit::{Running, Scratch, run as run_command};

/// Beside its own runtime library, which instrumenting needs.
const BOLT: &str = "/usr/lib/llvm-22/bin/llvm-bolt";

struct Compiler {
    name: &'static str,
    environment: &'static [(&'static str, &'static str)],
    format: &'static str,
    /// Of the build that is recorded.
    flags: &'static str,
    /// The flags that write an instrumented build's profile, and those that use it.
    instrumenting: [&'static str; 2],
}

const CLANG: Compiler = Compiler {
    name: "clang",
    environment: &[("CC", "clang-22"), ("CXX", "clang++-22")],
    format: "llvm-sample",
    flags: "-fdebug-info-for-profiling -Wl,-q",
    instrumenting: ["-g0 -fprofile-generate", "-g0 -fprofile-use="],
};
const RUSTC: Compiler = Compiler {
    name: "rustc",
    environment: &[("RUSTC_BOOTSTRAP", "1")],
    format: "llvm-sample",
    flags: "-Zdebug-info-for-profiling -Clink-arg=-Wl,-q",
    instrumenting: ["-Cprofile-generate", "-Cprofile-use="],
};
const GCC: Compiler = Compiler {
    name: "gcc",
    environment: &[("CC", "gcc"), ("CXX", "g++")],
    format: "gcc-afdo",
    flags: "",
    instrumenting: ["-g0 -fprofile-generate", "-g0 -fprofile-use"],
};

const PROGRAMS: [(&str, &[Compiler]); 3] =
    [("sqlite", &[CLANG, GCC]), ("shapes", &[CLANG, GCC]), ("markdown", &[RUSTC])];

pub fn run(bench: &Bench) {
    let mut rows = Vec::new();
    for (name, compilers) in PROGRAMS.into_iter().filter(|(name, _)| bench.allows(name)) {
        for compiler in compilers.iter().filter(|compiler| bench.wants_peer(compiler.name)) {
            let trial = Trial::new(bench, name, compiler);
            rows.push(trial.row(compiler.name, trial.rebuilt(), trial.by_instrumented_build()));
            if compiler.name != GCC.name && bench.wants_peer("bolt") {
                let (ours, theirs) = trial.bolted();
                rows.push(trial.row("BOLT", ours, theirs));
            }
        }
    }
    let header = [
        "program, optimiser",
        "% saved, from a recording",
        "% saved, instrumented",
        "share of that gain",
        "cost of recording",
        "cost of instrumented run",
    ];
    print_table("Faster builds: CPU time against the plain build", &header, &rows);
}

/// An optimised program, and the one whose run gave its profile.
struct Instrumented {
    collecting: PathBuf,
    optimised: PathBuf,
}

/// One program, built by one compiler and recorded.
struct Trial<'a> {
    bench: &'a Bench,
    name: &'a str,
    compiler: &'a Compiler,
    plain: PathBuf,
    folder: Scratch,
}

impl<'a> Trial<'a> {
    fn new(bench: &'a Bench, name: &'a str, compiler: &'a Compiler) -> Self {
        let kept = bench.workloads.join("pgo").join(compiler.name);
        let plain = build_with(&kept, name, compiler.flags, compiler.environment);
        let trial = Self { bench, name, compiler, plain, folder: Scratch::new() };
        bench.run_once(name, &trial.recording().keeping_profile(&trial.folder.join("tally.prof")));
        trial
    }

    fn job(&self, program: &Path) -> Vec<OsString> {
        let input = (self.name == "markdown").then(|| self.plain.with_file_name("manual.md").into());
        [program.into()].into_iter().chain(input).collect()
    }

    fn recording(&self) -> Variant {
        Variant::record("recording", &["-q"], &self.job(&self.plain))
    }

    /// Exports the recording, and gives the line of flags that `export` printed.
    fn advice(&self, format: &str) -> String {
        let printed = self.folder.tallyprof(&["export", "--format", format, "-o", format]).success().stderr;
        printed.lines().find_map(|line| line.strip_prefix("  ")).expect("the flags to use").into()
    }

    fn rebuilt(&self) -> PathBuf {
        let flags = self.advice(self.compiler.format);
        build_with(&self.folder.join("rebuilt"), self.name, &flags, self.compiler.environment)
    }

    /// Both builds are kept with the workloads, as tallyprof has no part in them.
    fn by_instrumented_build(&self) -> Instrumented {
        let Compiler { name, environment, instrumenting: [generate, using], .. } = self.compiler;
        let [first, second] =
            ["instrumented", "optimised"].map(|kind| self.bench.workloads.join("pgo").join(format!("{name}-{kind}")));
        let collecting = build_with(&first, self.name, generate, environment);
        let mut flags = using.to_string();
        if !second.join(self.name).exists() {
            let (job, mut command) = (self.job(&collecting), self.folder.command(&collecting));
            // GCC looks for its counts beside what it builds.
            command
                .env("GCOV_PREFIX", &second)
                .env("GCOV_PREFIX_STRIP", "1000")
                .env("LLVM_PROFILE_FILE", "run.profraw");
            run_command(command.args(&job[1..])).success();
            if *name != GCC.name {
                self.folder.run("llvm-profdata-22", &["merge", "run.profraw", "-o", "run.profdata"]).success();
                flags += self.folder.join("run.profdata").to_str().expect("a path in UTF-8");
            }
        }
        Instrumented { collecting, optimised: build_with(&second, self.name, &flags, environment) }
    }

    fn bolted(&self) -> (PathBuf, Instrumented) {
        let advice = self.advice("bolt");
        let flags: Vec<&str> = advice.split(' ').skip_while(|word| !word.starts_with("-data=")).skip(1).collect();
        let bolt = |output: &str, data: &str, flags: &[&str]| {
            run_command(self.folder.command(BOLT).arg(&self.plain).args(["-o", output, data]).args(flags)).success();
            self.folder.join(output)
        };
        let collecting = bolt("collecting", "-instrument", &["-instrumentation-file=own.fdata"]);
        run_command(self.folder.command(&collecting).args(&self.job(&collecting)[1..])).success();
        (
            bolt("ours", "-data=bolt", &flags),
            Instrumented { collecting, optimised: bolt("theirs", "-data=own.fdata", &flags) },
        )
    }

    fn row(&self, optimiser: &str, ours: PathBuf, theirs: Instrumented) -> Vec<String> {
        let [saved, best] = self.against_plain(self.bench.repeats, [self.job(&ours), self.job(&theirs.optimised)]);
        let [saved, best] =
            [saved, best].map(|ratios| Figure::of(ratios.iter().map(|ratio| 100.0 * (1.0 - ratio)).collect()));
        let costs =
            self.against_plain(self.bench.peer_repeats, [self.recording().command, self.job(&theirs.collecting)]);
        let has_gain = best.median > best.spread.unwrap_or(0.0);
        let share = if has_gain { format!("{:.0}%", 100.0 * saved.median / best.median) } else { String::new() };
        let cells = [format!("{}, {optimiser}", self.name), format!("{saved:.1}"), format!("{best:.1}"), share];
        cells.into_iter().chain(costs.map(|ratios| Figure::of(ratios).to_string())).collect()
    }

    /// The CPU time of two jobs over that of the plain build, in each round. The gains are smaller than a shared
    /// machine's drift, so all three run at once on one core, where each meets the same conditions.
    fn against_plain(&self, rounds: u32, [first, second]: [Vec<OsString>; 2]) -> [Vec<f64>; 2] {
        // SAFETY: it takes no argument.
        let core = unsafe { libc::sched_getcpu() }.to_string();
        let (jobs, mut ratios) = ([self.job(&self.plain), first, second], [Vec::new(), Vec::new()]);
        for _ in 0..rounds {
            let folder = Scratch::new();
            let start =
                |job| Running::start(Command::new("taskset").args(["-c", &core]).args(job).current_dir(folder.path()));
            let [plain, others @ ..] = jobs.each_ref().map(start).map(|running| running.wait().success());
            for (other, ratios) in others.iter().zip(&mut ratios) {
                assert!(other.stdout_bytes == plain.stdout_bytes, "the output changed:\n{plain}\n{other}");
                ratios.push(other.cpu.as_secs_f64() / plain.cpu.as_secs_f64());
            }
        }
        ratios
    }
}
