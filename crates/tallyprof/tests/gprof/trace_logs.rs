//! D's trace.log, in and out.

use crate::*;
use tallyprof_analysis::flat::Flat;
use tallyprof_formats::trace_log;
use tallyprof_profile::decode_text;
use tallyprof_testkit::{fuzz_bytes, named, samples};

/// As 32-bit Windows wrote them, with a second root and a negative time.
const OLD: &str = "\
------------------
\t   10\t__Dmain
\t    4\t_D3app3fibFiZi
_D3app3fibFiZi\t14\t3000\t3000
\t    4\t_D3app3fibFiZi
------------------
_D3app6workerFZv\t0\t-20\t-20
------------------
__Dmain\t0\t5000\t2000
\t   10\t_D3app3fibFiZi

======== Timer Is 1000 Ticks/Sec, Times are in Microsecs ========
";

fn report(dir: &Scratch, file: &str) -> Value {
    dir.tallyprof(&["report", "--json", file]).json()
}

#[test]
#[ignore = "needs the sample files of other tools"]
fn every_sample_gives_its_totals() {
    let samples = samples();
    let dir = Scratch::new();
    for (name, functions, arc_count, calls, negative, has_rate) in [
        ("profdump/simple.log", 5, 6, 290, 0, true),
        ("profdump/profdump.log", 266, 412, 23_190, 6, true),
        ("profdump/dub.log", 990, 1860, 2_329_621, 0, false),
        ("d-profile-viewer/trace.log", 4, 4, 5, 0, true),
    ] {
        let path = samples.join("trace-log").join(name);
        let original = report(&dir, path.to_str().unwrap());
        let (rows, found) = (original["functions"].as_array().unwrap(), arcs(&original));
        assert_eq!((rows.len(), found.len(), found.values().sum::<u64>()), (functions, arc_count, calls), "{name}");
        assert_eq!(rows.iter().filter(|row| row["self"].as_f64().unwrap() < 0.0).count(), negative, "{name}");
        assert_eq!(original["seconds"].is_null(), !has_rate, "{name}");

        dir.tallyprof(&["export", "--format", "trace-log", "-o", "copy.log", path.to_str().unwrap()]).success();
        let blocks = |text: String| {
            let mut lines: Vec<String> =
                text.lines().take_while(|line| !line.starts_with("  Num")).map(String::from).collect();
            lines.sort();
            lines
        };
        let read = |path| blocks(std::fs::read_to_string(path).unwrap());
        assert!(read(dir.join("copy.log")) == read(path), "{name} changed on its way through");
    }
}

#[test]
fn old_files_with_any_line_ending_and_encoding() {
    let dir = Scratch::new();
    let crlf = OLD.replace('\n', "\r\n");
    let utf16: Vec<u8> = format!("\u{feff}{crlf}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [OLD.into(), format!("\u{feff}{crlf}").into_bytes(), utf16] {
        dir.write("trace.log", bytes);
        let report = report(&dir, "trace.log");
        let function = |name| named(&report["functions"], name);
        assert_eq!([&function("app.fib(int)")["calls"], &function("D main")["calls"]], [14, 1]);
        assert_near(&function("D main")["total_seconds"], 5.0);
        assert_near(&function("app.worker()")["self_seconds"], -0.02);
        assert_near(&report["seconds"], 4.98);
        assert_eq!((&report["total_basis"], &report["samples"]), (&"timed".into(), &Value::Null));
    }
    for command in
        ["report", "graph", "export --format dot", "export --format callgrind", "gprof -b", "report --by line"]
    {
        let arguments: Vec<&str> = command.split(' ').chain(["trace.log"]).collect();
        assert!(dir.tallyprof(&arguments).success().stdout.contains("fib"), "{command}");
    }
    dir.tallyprof(&["export", "--format", "gmon", "-o", "out", "trace.log"]).fails_with(2, &["no addresses"]);
}

#[test]
fn ticks_are_not_passed_off_as_seconds() {
    let dir = Scratch::new();
    dir.write("old.log", OLD);
    dir.write(
        "new.log",
        OLD.replace("Is 1000 Ticks/Sec, Times are in Microsecs", "frequency unknown, Times are in Megaticks"),
    );
    let report = dir.tallyprof(&["report", "--json", "new.log", "new.log"]).json();
    let main = named(&report["functions"], "D main");
    assert!(report["seconds"].is_null() && main["self_seconds"].is_null());
    assert_eq!((&report["unit"], &main["total"]), (&"ticks".into(), &10_000.0.into()));
    dir.tallyprof(&["report", "old.log", "new.log"]).fails_with(2, &["new.log", "ticks of an unknown rate"]);
}

#[test]
fn damage_is_reported_with_its_line() {
    let dir = Scratch::new();
    for (text, message) in [
        (OLD[..OLD.find("__Dmain\t0").unwrap()].to_owned(), "line 8: the file is cut short"),
        (OLD.replace("   10\t__", "  ten\t__"), "line 2: the count"),
        (OLD.replace("\t14\t3000", ""), "line 4: expected a name"),
        (OLD.replace("5000", "5e99"), "line 9: the calls and ticks"),
        (OLD.replace("Is 1000", "Is fast"), "line 12: the timer's rate"),
        (OLD.replace("   10\t__", "18446744073709551615\t__"), "too large"),
    ] {
        dir.write("trace.log", text);
        dir.tallyprof(&["report", "trace.log"]).fails_with(2, &["trace.log", message]);
    }
}

/// The arcs among the functions of the module `a`.
pub fn own_arcs(report: &Value) -> BTreeMap<(String, String), u64> {
    let is_own = |symbol: &str| symbol == "_Dmain" || symbol.starts_with("_D1a");
    arcs(report).into_iter().filter(|((caller, callee), _)| is_own(caller) && is_own(callee)).collect()
}

#[test]
fn the_d_runtime_merges_a_run_into_our_file() {
    let dir = Scratch::new();
    let traced = dir.compile("ldc2", program("calls.d"), &["--fdmd-trace-functions"]);
    dir.run(&traced, &[]).success();
    let once = own_arcs(&report(&dir, "trace.log"));
    assert_eq!(once[&("_D1a3fibFiZi".into(), "_D1a3fibFiZi".into())], 21_890);
    dir.tallyprof(&["export", "--format", "trace-log", "-o", "trace.log", "trace.log"]).success();
    dir.run(&traced, &[]).success();
    assert_eq!(own_arcs(&report(&dir, "trace.log")), once.into_iter().map(|(arc, calls)| (arc, 2 * calls)).collect());
}

#[test]
fn a_second_run_on_another_path_leaves_the_sound_blocks() {
    const SOURCE: &str = "int first() { return 1; } int second() { return 2; } int common(int x) { return x; }
        void main(string[] args) { foreach (i; 0 .. 10) common(args.length > 1 ? first() : second()); }";
    let dir = Scratch::new();
    let traced = dir.compile_text("ldc2", "a.d", SOURCE, &["--fdmd-trace-functions"]);
    dir.run(&traced, &["first"]).success();
    dir.run(&traced, &[]).success();
    let report = report(&dir, "trace.log");
    assert_eq!(calls_by_symbol(&report), [("_D1a6commonFiZi", 20), ("_D1a6secondFZi", 10), ("_Dmain", 1)]);
    assert!(report["warnings"][0].as_str().unwrap().contains("2 of its 5 blocks"), "{report}");
}

fn calls_by_symbol(report: &Value) -> Vec<(&str, u64)> {
    let rows = report["functions"].as_array().unwrap().iter();
    let calls = rows.map(|row| (row["symbol"].as_str().unwrap(), row["calls"].as_u64().unwrap()));
    BTreeMap::from_iter(calls).into_iter().collect()
}

#[test]
fn garbage_is_no_function_whatever_its_bytes() {
    let dir = Scratch::new();
    let garbage: [&[u8]; 8] = [b"", b"L", b"l\xace\x05", b"\tq\x05", b"ab\n\x05", b"=\r\x07", b"_D3app3f", b"--\x7f"];
    for (in_block, as_callee) in garbage.iter().zip(garbage.iter().cycle().skip(3)) {
        let (blocks, banner) = OLD.split_once("\n\n").unwrap();
        let parts = [blocks.as_bytes(), b"\n\t    2\t", as_callee, b"\n------------------\n\t    2\t__Dmain\n"];
        dir.write("trace.log", [&parts.concat(), *in_block, b"\t2\t70\t70\n\n", banner.as_bytes()].concat());
        let report = report(&dir, "trace.log");
        assert_eq!(calls_by_symbol(&report), [("_D3app3fibFiZi", 14), ("_D3app6workerFZv", 1), ("__Dmain", 1)]);
        assert!(report["warnings"][0].as_str().unwrap().contains("1 of its 4 blocks"), "{report}");
    }
}

#[test]
fn static_namesakes_stay_apart_in_an_export() {
    let dir = run_cycles("gcc", &["-pg"]);
    dir.tallyprof(&["export", "--format", "trace-log", "-o", "trace.log", "--exe", "a.out", "gmon.out"]).success();
    let report = report(&dir, "trace.log");
    assert_eq!(["spin", "spin.2"].map(|name| &named(&report["functions"], name)["calls"]), [184, 70]);
}

#[test]
fn calls_that_were_only_sampled_stay_unknown() {
    let dir = Scratch::new();
    dir.write("stacks.folded", "main;work 30\n");
    dir.tallyprof(&["export", "--format", "trace-log", "-o", "trace.log", "stacks.folded"])
        .fails_with(0, &["written as 0"]);
    let report = report(&dir, "trace.log");
    let work = named(&report["functions"], "work");
    assert_eq!((&work["calls"], &work["self"]), (&Value::Null, &30.0.into()));
}

#[test]
fn fuzz_trace_log_reader() {
    fuzz_bytes(3000, &[OLD], |bytes| {
        let Some(profile) = trace_log::read(&decode_text(bytes), "trace.log".as_ref())
            .ok()
            .filter(|profile| profile.validate().is_ok())
        else {
            return;
        };
        let mut written = Vec::new();
        trace_log::write(&profile, &Flat::new(&profile), &mut written).unwrap();
        let copy = trace_log::read(&decode_text(&written), "trace.log".as_ref()).unwrap();
        let calls = |profile: &tallyprof_profile::Profile| {
            let mut calls: Vec<u64> =
                profile.rows(|counts| &counts.arcs).map(|arc| arc.calls).filter(|&calls| calls > 0).collect();
            calls.sort_unstable();
            calls
        };
        assert_eq!(calls(&copy), calls(&profile));
    });
}
