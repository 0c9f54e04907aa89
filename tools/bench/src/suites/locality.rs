//! What `record --locality` costs beside cachegrind, how near its samples come, and what its advice gains.

use crate::Bench;
use crate::measure::{Series, Variant};
use crate::table::{print_table, verdict};
use std::ffi::OsString;
use tallyprof_testkit::{Scratch, Value};

/// How much of its usual input zstd gets.
const ZSTD_BYTES: usize = 2 << 20;
const KERNELS: [&str; 3] = ["columns", "transpose", "sweeps"];
const KERNEL_SIZE: &str = "2048";
/// The work of a product grows with the cube of its size.
const PRODUCT_SIZE: &str = "288";
const CACHEGRIND: [&str; 5] =
    ["valgrind", "-q", "--tool=cachegrind", "--cache-sim=yes", "--cachegrind-out-file=/dev/null"];
/// Of cachegrind's time.
const SAMPLED_CEILING: f64 = 0.25;
const EXACT_CEILING: f64 = 2.0;
const CEILING_POINTS: f64 = 2.0;

pub fn run(bench: &Bench) {
    let inputs = Scratch::new();
    let jobs = if bench.only.is_empty() {
        short_jobs(bench, &inputs)
    } else {
        bench.chosen().map(|workload| (workload.name, bench.job(workload.name))).collect()
    };
    let (times, errors): (Vec<_>, Vec<_>) = jobs.iter().map(|(name, job)| measure(bench, name, job)).unzip();
    let header = ["workload", "plain, s", "sampled", "its CPU", "exact", "its CPU", "cachegrind"];
    let header = [&header[..], &["sampled ÷ cachegrind", "exact ÷ cachegrind"]].concat();
    print_table("Locality: wall time against a plain run", &header, &times);
    let header =
        ["workload", "accesses, M", "worst cache", "points", "stated ±", "ceiling", "sampled, MB", "exact, MB"];
    print_table("Locality: sampled miss ratios against exact, and the recorder's memory", &header, &errors);
    let header =
        ["kernel", "first suggestion", "predicted after, M", "misses, M", "cured, M", "s", "cured, s", "speed-up"];
    print_table(
        "Locality: misses in 32 KiB, and real time, before and after",
        &header,
        &KERNELS.map(|it| cure(bench, it)),
    );
}

/// Cachegrind and exact mode take minutes on most workloads, so those that read an input get a smaller one.
fn short_jobs(bench: &Bench, inputs: &Scratch) -> Vec<(&'static str, Vec<OsString>)> {
    let script = inputs.write("locality.lua", include_str!("../../workloads/locality.lua"));
    let zstd = bench.job("zstd");
    let text = std::fs::read(&zstd[1]).expect("the input of zstd");
    vec![
        ("shapes", bench.job("shapes")),
        ("lua, a graph", vec![bench.program("lua").into(), script.into()]),
        ("zstd, 2 MiB", vec![zstd[0].clone(), inputs.write("text", &text[..ZSTD_BYTES]).into()]),
        ("transpose", kernel(bench, "transpose")),
        ("matrix product", vec![bench.program("locality").into(), "product".into(), PRODUCT_SIZE.into()]),
    ]
}

fn kernel(bench: &Bench, name: &str) -> Vec<OsString> {
    vec![bench.program("locality").into(), name.into(), KERNEL_SIZE.into()]
}

fn findings(folder: &Scratch, profile: &str) -> Value {
    folder.tallyprof(&["locality", "--cache", "32768", "--json", profile]).json()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(0.0)
}

fn measure(bench: &Bench, name: &str, job: &[OsString]) -> (Vec<String>, Vec<String>) {
    let folder = Scratch::new();
    let ours =
        |mode: &str| Variant::record(mode, &[&format!("--locality={mode}")], job).keeping_profile(&folder.join(mode));
    // Exact mode and cachegrind are slow, so they run once; but to the end, or there would be no ratio.
    let once = |variant: Variant| Series { name: variant.name.clone(), runs: vec![bench.run_once(name, &variant)] };
    let series = bench.compare(name, &[Variant::new("plain", job), ours("sampled")]);
    let (plain, sampled, exact) = (&series[0], &series[1], &once(ours("exact")));
    let peer = Variant { peer: false, ..Variant::peer("cachegrind", &CACHEGRIND, job) };
    let peer = bench.wants_peer("cachegrind").then(|| once(peer));
    let against_peer = |ours: &Series, ceiling| {
        let ratio = ours.wall().median / peer.as_ref()?.wall().median;
        Some(format!("{ratio:.2}, {}", verdict(ratio, ceiling)))
    };
    let times = vec![
        name.to_owned(),
        format!("{:.2}", plain.wall()),
        sampled.ratio(plain, Series::wall),
        sampled.ratio(plain, Series::cpu),
        exact.ratio(plain, Series::wall),
        exact.ratio(plain, Series::cpu),
        peer.as_ref().map(|peer| peer.ratio(plain, Series::wall)).unwrap_or_default(),
        against_peer(sampled, SAMPLED_CEILING).unwrap_or_default(),
        against_peer(exact, EXACT_CEILING).unwrap_or_default(),
    ];

    let [estimated, counted] = ["sampled", "exact"].map(|mode| findings(&folder, mode));
    let percent =
        |found: &Value, field: &str, cache: &str| number(&found[field][cache]) / number(&found["accesses"]) * 100.0;
    let points = |cache: &str| (percent(&estimated, "misses", cache) - percent(&counted, "misses", cache)).abs();
    let caches = counted["misses"].as_object().expect("a miss curve").keys();
    let worst = caches.max_by(|a, b| points(a).total_cmp(&points(b))).expect("a cache size");
    let errors = vec![
        name.to_owned(),
        format!("{:.0}", number(&counted["accesses"]) / 1e6),
        worst.clone(),
        format!("{:.2}", points(worst)),
        format!("{:.2}", percent(&estimated, "errors", worst)),
        verdict(points(worst), CEILING_POINTS),
        format!("{:.0}", sampled.own_megabytes()),
        format!("{:.0}", exact.own_megabytes()),
    ];
    (times, errors)
}

fn cure(bench: &Bench, name: &str) -> Vec<String> {
    let folder = Scratch::new();
    let jobs = [name.to_owned(), format!("{name}_cured")].map(|name| kernel(bench, &name));
    let times = bench.compare(name, &[Variant::new("before", &jobs[0]), Variant::new("after", &jobs[1])]);
    let [before, after] = jobs.map(|job| {
        bench.run_once(name, &Variant::record("sampled", &["--locality"], &job).keeping_profile(&folder.join("run")));
        findings(&folder, "run")
    });
    let (first, millions) = (&before["suggestions"][0], |count: f64| format!("{:.1}", count / 1e6));
    vec![
        name.to_owned(),
        format!("{}, {:.0}%", first["kind"].as_str().unwrap_or("none"), number(&first["share"]) * 100.0),
        millions(number(&before["cache_misses"]) - number(&first["misses"])),
        millions(number(&before["cache_misses"])),
        millions(number(&after["cache_misses"])),
        format!("{:.2}", times[0].wall()),
        format!("{:.2}", times[1].wall()),
        times[0].ratio(&times[1], Series::wall),
    ]
}
