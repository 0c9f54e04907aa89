//! What a hit of `tallyprof-counters` costs two threads, beside a shared `AtomicUsize`.

use crate::Bench;
use crate::measure::Variant;
use crate::table::print_table;
use tallyprof_testkit::{Scratch, project_root};

const HITS_PER_THREAD: u64 = 50_000_000;
const LEAST_SPEEDUP: f64 = 5.0;

/// `black_box` keeps each hit a load and a store of its own.
const PROGRAM: &str = r#"
use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use tallyprof_counters::{count, histogram, snapshot, sum};

static SHARED: AtomicUsize = AtomicUsize::new(0);

fn in_two_threads(hits: u64, hit: impl Fn(u64) + Sync) {
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| (0..hits).for_each(|value| hit(black_box(value))));
        }
    });
}

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let hits = arguments[2].parse().unwrap();
    match arguments[1].as_str() {
        "AtomicUsize" => in_two_threads(hits, |_| _ = SHARED.fetch_add(1, Relaxed)),
        "count!" => in_two_threads(hits, |_| count!("hits")),
        "sum!" => in_two_threads(hits, |value| sum!("hits", value)),
        _ => in_two_threads(hits, |value| histogram!("hits", value)),
    }
    println!("{}", snapshot().get("hits").map_or(SHARED.load(Relaxed) as u64, |hits| hits.count()));
}
"#;

pub fn run(bench: &Bench) {
    let folder = Scratch::new();
    let optimised = ["--edition=2024", "-Copt-level=3"];
    let library = ["--crate-type=rlib", "--crate-name=tallyprof_counters", "--cfg=feature=\"enabled\""];
    let source = project_root().join("crates/counters/src/lib.rs");
    folder.compile_to("rustc", source, &[&optimised[..], &library].concat(), "libcounters.rlib");
    let flags = [&optimised[..], &["--extern=tallyprof_counters=libcounters.rlib"]].concat();
    let program = folder.compile_text("rustc", "hits.rs", PROGRAM, &flags).display().to_string();

    let hits = HITS_PER_THREAD.to_string();
    let variants =
        ["AtomicUsize", "count!", "sum!", "histogram!"].map(|way| Variant::new(way, &[&program, way, &hits]));
    // Each prints its count, and `compare` checks that they agree.
    let all = bench.compare("two threads", &variants);
    let rows = all.iter().map(|series| {
        let speedup = all[0].wall().median / series.wall().median;
        let verdict = if speedup >= LEAST_SPEEDUP { "met" } else { "**missed**" };
        vec![
            series.name.clone(),
            format!("{:.2}", series.wall().scaled(1e9 / HITS_PER_THREAD as f64)),
            format!("{speedup:.1}"),
            if series.name == "count!" { format!("{LEAST_SPEEDUP} {verdict}") } else { String::new() },
        ]
    });
    print_table(
        "One counter, two threads",
        &["counter", "ns a hit", "times faster", "floor"],
        &rows.collect::<Vec<_>>(),
    );
}
