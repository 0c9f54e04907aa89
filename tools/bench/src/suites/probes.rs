//! What a value probe costs in a hot loop, beside a conditional breakpoint of gdb's.

use crate::Bench;
use crate::measure::{Ending, Variant};
use crate::table::print_table;
use std::ffi::OsString;
use tallyprof_testkit::Scratch;

const LEAST_SPEEDUP: f64 = 10_000.0;
const GDB_PASSES: u64 = 10_000;

/// The store keeps every pass, and is so cheap that the probe has nothing to hide behind.
const PROGRAM: &str = "#include <stdlib.h>
struct node { long key; };
volatile long sunk; long limit = 5; __thread long own = 1;
__attribute__((noipa)) void spin(long passes, struct node *node, double real) {
    for (long i = 0; i < passes; i++)
        sunk = i;
    __asm__ volatile(\"\" :: \"r\"(node), \"x\"(real));
}
int main(int argc, char **argv) { spin(atol(argv[1]), calloc(1, sizeof(struct node)), argc); }
";
const LINE: &str = "spin.c:6";

/// What each is, the rest of its probe, its passes, and whether the floor is for it.
const CASES: [(&str, &str, u64, bool); 7] = [
    ("false, on a register", "if i == -1", 1_000_000_000, true),
    ("false, on a global and a thread-local", "if limit < 0 || own < 0", 300_000_000, true),
    ("false, on a float", "if real < 0.5", 300_000_000, true),
    ("false, with a division", "if i % 1000 == 1000", 100_000_000, true),
    ("false, on float arithmetic", "if real * real < 0.5", 30_000_000, false),
    ("false, through a pointer", "if node->key == 1", 1_000_000, false),
    ("true, and printed", "print i % 10", 2_000_000, false),
];

pub fn run(bench: &Bench) {
    let folder = Scratch::new();
    let program = folder.compile_text("gcc", "spin.c", PROGRAM, &["-g", "-O2"]);
    let job = |passes: u64| [program.clone().into(), OsString::from(passes.to_string())];
    // Starting up is taken out by a run with no passes.
    let nanoseconds = |name: &str, passes: u64, variant: &dyn Fn(&[OsString]) -> Variant| {
        let all = bench.compare(name, &[variant(&job(0)), variant(&job(passes))]);
        let has_finished = all.iter().all(|series| series.ending() == Ending::Finished);
        has_finished.then(|| (all[1].cpu().median - all[0].cpu().median) * 1e9 / passes as f64)
    };
    let breakpoint = format!("break {LINE} if i == -1");
    let debugged = |job: &[OsString]| {
        Variant::peer("gdb", &["gdb", "-batch", "-nx", "-ex", &breakpoint, "-ex", "run", "--args"], job)
    };
    let gdb = bench.wants_peer("gdb").then(|| nanoseconds("breakpoint", GDB_PASSES, &debugged)).flatten();
    let plain = nanoseconds("no probe", CASES[0].2, &|job| Variant::new("plain", job));

    let cell = |figure: Option<f64>, decimals: usize| figure.map_or("".into(), |figure| format!("{figure:.decimals$}"));
    let row = |name: &str, pass: Option<f64>, has_floor: bool| {
        // Against the whole pass, since a probe's own share may be too small to measure.
        let speedup = gdb.zip(pass).map(|(gdb, pass)| gdb / pass);
        let verdict =
            |speedup| format!("{LEAST_SPEEDUP} {}", if speedup >= LEAST_SPEEDUP { "met" } else { "**missed**" });
        let added = pass.zip(plain).map(|(pass, plain)| pass - plain);
        vec![
            name.into(),
            cell(pass, 2),
            cell(added, 2),
            cell(speedup, 0),
            speedup.filter(|_| has_floor).map_or("".into(), verdict),
        ]
    };
    let mut rows = vec![row("no probe", plain, false), row("gdb, false", gdb, false)];
    for (name, rest, passes, has_floor) in CASES {
        let options = ["--count", "none", "-F", "0", "--probe", &format!("{LINE} {rest}")];
        rows.push(row(name, nanoseconds(name, passes, &|job| Variant::record("probe", &options, job)), has_floor));
    }
    print_table(
        "A probe in a hot loop",
        &["condition", "CPU ns a pass", "ns added", "times faster than gdb", "floor"],
        &rows,
    );
}
