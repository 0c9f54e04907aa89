//! The library `tallyprof-counters` in whole programs.

use crate::line_of;
use serde_json::json;
use tallyprof_testkit::{Scratch, named, project_root};

const LETTERS: &str = include_str!("programs/counted_letters.rs");

/// Builds the library into the folder, and gives the flag that links it.
fn library(dir: &Scratch, enabled: bool) -> &'static str {
    let feature = if enabled { "--cfg=feature=\"enabled\"" } else { "--cfg=off" };
    let flags = ["--edition=2024", "--crate-type=rlib", "--crate-name=tallyprof_counters", feature];
    dir.compile_to("rustc", project_root().join("crates/counters/src/lib.rs"), &flags, "libcounters.rlib");
    "--extern=tallyprof_counters=libcounters.rlib"
}

#[test]
fn letters_are_10_9_and_9_by_the_library() {
    let dir = Scratch::new();
    let program =
        dir.compile_text("rustc", "letters.rs", LETTERS, &["--edition=2024", "-Dwarnings", library(&dir, true)]);
    let printed = dir.run(&program, &[]).success().stderr;
    let rows: Vec<Vec<_>> = printed.lines().map(|row| row.split_whitespace().collect()).collect();
    for row in [["10", "vowels"], ["9", "digits"], ["9", "others"]] {
        assert!(rows.contains(&row.to_vec()), "{printed}");
    }

    dir.record(&["-q"], &program, &[]).success();
    let counters = &dir.tallyprof(&["report", "--json"]).json()["counters"];
    assert_eq!(["vowels", "digits", "others"].map(|name| named(counters, name)["count"].clone()), [10, 9, 9]);
    let place = json!({"file": dir.join("letters.rs"), "line": line_of(LETTERS, "sum!")});
    let bytes = json!({
        "name": "bytes", "kind": "sum", "count": 2, "total": 28, "min": 11, "max": 17, "buckets": null, "places": [place],
    });
    assert_eq!(*named(counters, "bytes"), bytes);
    assert!(named(counters, "sorting")["total"].as_u64() > Some(0));
    let text = dir.tallyprof(&["report"]).success().stdout;
    assert!(text.contains("Named counters") && text.contains("5 (40.0%)"), "{text}");
    let twice = dir.tallyprof(&["report", "--json", "tally.prof", "tally.prof"]).json();
    assert_eq!(named(&twice["counters"], "word length")["buckets"][0], json!({"low": 4, "high": 4, "count": 4}));
}

#[test]
fn a_recording_holds_each_hit_once_however_a_stripped_program_ends() {
    let dir = Scratch::new();
    let source = dir.write("endings.rs", include_str!("programs/endings.rs"));
    let flags = ["--edition=2024", "-Cstrip=symbols", library(&dir, true)];
    dir.compile_to("rustc", &source, &flags, "dynamic");
    dir.compile_to("rustc", &source, &[&flags[..], &["-Ctarget-feature=+crt-static"]].concat(), "static");
    let record = |program: &str, options: &[&str], ending: &str| {
        let status = if ending == "crash" { 128 + libc::SIGSEGV } else { 0 };
        dir.record(options, dir.join(program), &[ending]).exits_with(status);
        dir.tallyprof(&["report", "--json"]).json()
    };
    let cases =
        ["return", "crash", "fork", "spawn"].map(|ending| [("dynamic", "lines", ending), ("dynamic", "none", ending)]);
    for (program, count, ending) in
        cases.into_iter().flatten().chain([("static", "lines", "exec"), ("dynamic", "lines", "exec")])
    {
        let report = record(program, &["--count", count], ending);
        assert!(!report["warnings"].to_string().contains("named counters"), "{ending}: {}", report["warnings"]);
        let [hits] = &report["counters"].as_array().unwrap()[..] else { panic!("{ending}: {}", report["counters"]) };
        let figures = json!([hits["count"], hits["total"], hits["min"], hits["max"], hits["buckets"][0]]);
        assert_eq!(figures, json!([1000, 4500, -20, 29, {"low": -31, "high": -16, "count": 100}]), "{ending}");
    }
    assert!(record("dynamic", &["--count", "none"], "exec")["warnings"].to_string().contains("called exec"));
}

#[test]
fn a_library_keeps_its_counters_when_it_is_unloaded() {
    let dir = Scratch::new();
    let plugin = "#[unsafe(no_mangle)] extern \"C\" fn work() { tallyprof_counters::count!(\"work\"); }";
    dir.compile_text("rustc", "plugin.rs", plugin, &["--edition=2024", "--crate-type=cdylib", library(&dir, true)]);
    // A thread that has counted pins the library until it ends.
    let host = r#"
        #include <dlfcn.h>
        #include <pthread.h>
        static void *call(void *work) { ((void (*)(void))work)(); return 0; }
        int main(int argc, char **argv) {
            for (int round = 0; round < 3; round++) {
                pthread_t thread;
                void *plugin = dlopen("./plugin", RTLD_NOW);
                if (pthread_create(&thread, 0, call, dlsym(plugin, "work")) || pthread_join(thread, 0)) return 1;
                if (argc == 1 && (dlclose(plugin) || dlopen("./plugin", RTLD_NOW | RTLD_NOLOAD))) return 2;
            }
        }"#;
    let host = dir.compile_text("gcc", "host.c", host, &["-pthread"]);
    for (count, args) in [("lines", &[][..]), ("none", &["keep"])] {
        dir.record(&["-q", "--count", count], &host, args).success();
        assert_eq!(named(&dir.tallyprof(&["report", "--json"]).json()["counters"], "work")["count"], 3, "{count}");
    }
}
