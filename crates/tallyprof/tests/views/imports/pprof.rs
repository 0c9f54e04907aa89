//! pprof's files, as Go and gperftools write them, and our own exports.

use super::{Figures, analyse, assert_same_in_work, figures, fuzzed_source, report, summed, work};
use std::io::Read;
use tallyprof_import::pprof::{self, gperftools};
use tallyprof_profile::decode_text;
use tallyprof_testkit::{Scratch, fuzz_bytes, named, run};

/// The self and total figures of `go tool pprof -top`.
fn top(dir: &Scratch, unit: &str, arguments: &[&str]) -> [Figures; 2] {
    let unit_option = format!("-unit={unit}");
    let options = ["tool", "pprof", "-top", "-nodefraction=0", &unit_option];
    let table = run(dir.command("go").env("HOME", dir.path()).args(options).args(arguments)).success().stdout;
    let rows = table.lines().skip_while(|line| !line.contains("flat%")).skip(1);
    let rows: Vec<Vec<&str>> = rows.map(|line| line.split_whitespace().collect()).collect();
    [0, 3].map(|column| summed(rows.iter().map(|row| (row[5], row[column].trim_end_matches(unit).parse().unwrap()))))
}

#[test]
fn the_profiles_of_go_are_as_in_its_own_tool() {
    let dir = Scratch::new();
    dir.write("work.go", include_str!("work.go"));
    run(dir.command("go").env("HOME", dir.path()).args(["run", "work.go"])).success();
    let cases: [(&[&str], &[&str], &str, f64); 4] = [
        (&["cpu.pprof"], &["cpu.pprof"], "ns", 1e9),
        (&["cpu.pprof", "--thread", "job=1"], &["-tagfocus=job=^1$", "cpu.pprof"], "ns", 1e9),
        (&["heap.pprof"], &["heap.pprof"], "B", 1.0),
        (&["heap.pprof", "--metric", "alloc_space"], &["-sample_index=alloc_space", "heap.pprof"], "B", 1.0),
    ];
    for (ours, theirs, unit, scale) in cases {
        let (ours, theirs) = (report(&dir, ours), top(&dir, unit, theirs));
        assert_eq!(["self", "total"].map(|field| figures(&ours, field, scale)), theirs);
        assert!(theirs[1].contains_key("main.main"));
    }
    dir.tallyprof(&["export", "--format", "pprof", "-o", "again", "cpu.pprof"]).success();
    let [first, again] = ["cpu.pprof", "again"].map(|file| report(&dir, &[file, "--thread", "job=10"]));
    assert_eq!(figures(&first, "total", 1e9), figures(&again, "total", 1e9));
}

#[test]
fn the_profiles_of_gperftools_are_named_from_the_binaries() {
    let dir = Scratch::new();
    let program = work(&dir, &["-no-pie", "-Wl,--no-as-needed,-z,noseparate-code", "-ltcmalloc_and_profiler"]);
    run(dir.command(&program).arg("500000").env("CPUPROFILE", "cpu").env("CPUPROFILE_FREQUENCY", "1000")).success();
    run(dir.command(&program).env("HEAPPROFILE", "heap")).success();
    for (file, unit, scale) in [("cpu", "ns", 1e9), ("heap.0001.heap", "B", 1.0)] {
        let (ours, [own, _]) = (report(&dir, &[file, "--no-inline"]), top(&dir, unit, &["work", file]));
        assert_same_in_work(&figures(&ours, "self", scale), &own, file);
        assert_eq!((ours["total"].as_f64().unwrap() * scale).round(), own.values().sum::<f64>());
    }
    let allocated = report(&dir, &["heap.0001.heap", "--metric", "alloc_space"]);
    assert_eq!(named(&allocated["functions"], "touch")["self"], 300.0 * 4096.0);
    dir.write("part", &dir.read("cpu")[..100]);
    dir.tallyprof(&["report", "part"]).fails_with(2, &["part", "cut short"]);
}

#[test]
fn our_own_exports_come_back_with_the_same_totals() {
    let dir = Scratch::new();
    dir.record(&["--heap"], work(&dir, &[]), &["200000"]).success();
    for (format, metric, scale) in
        [("pprof", "time", 1e6), ("callgrind", "time", 1e6), ("pprof", "peak", 1.0), ("callgrind", "bytes", 1.0)]
    {
        dir.tallyprof(&["export", "--format", format, "--metric", metric, "-o", "export"]).success();
        let (before, after) =
            (report(&dir, &["--no-inline", "--metric", metric]), report(&dir, &["--no-inline", "export"]));
        let whole = |report: &tallyprof_testkit::Value| report["total"].as_f64().unwrap() * scale;
        assert!((whole(&before) - whole(&after)).abs() < 0.01 && before["unit"] == after["unit"], "{format} {metric}");
        for field in ["self", "total"] {
            let [before, after] = [&before, &after].map(|report| figures(report, field, scale));
            let is_same =
                |name: &&str| (before.get(*name).unwrap_or(&0.0) - after.get(*name).unwrap_or(&0.0)).abs() <= 1.0;
            assert!(["main", "spin", "deep", "odd", "even", "touch"].iter().all(is_same), "{before:?} {after:?}");
        }
        if format == "callgrind" {
            assert_eq!(before["instructions"], after["instructions"]);
            assert_eq!(figures(&before, "calls", 1.0), figures(&after, "calls", 1.0));
        } else if metric == "time" {
            assert_eq!(before["samples"], after["samples"]);
        }
    }
}

#[test]
fn fuzz_pprof_and_gperftools_readers() {
    let dir = Scratch::new();
    dir.write("stacks", super::text::PERF_SCRIPT);
    let packed = dir.tallyprof(&["export", "--format", "pprof", "--label", "a=b", "stacks"]).success().stdout_bytes;
    let mut message = Vec::new();
    flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut message).unwrap();
    fuzz_bytes(2000, &[message], |bytes| {
        pprof::recognises(bytes);
        analyse(pprof::read(bytes, fuzzed_source()));
    });
    let words: [u64; 16] = [0, 3, 0, 1000, 0, 5, 2, 0x1010, 0x1020, 1, 1, 0x9000, 0, 1, 0, 0x0a];
    let cpu = [words.map(u64::to_le_bytes).as_flattened(), b"\n1000-2000 r-xp 00000000 08:01 7 /gone\n"].concat();
    fuzz_bytes(200, &[cpu], |bytes| analyse(gperftools::read_cpu(bytes, fuzzed_source())));
    fuzz_bytes(200, &[super::text::HEAP], |bytes| analyse(gperftools::read_heap(&decode_text(bytes), fuzzed_source())));
}
