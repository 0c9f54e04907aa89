//! `tallyprof inspect`.

use serde_json::json;
use tallyprof_testkit::{Scratch, Value};

const SOURCE: &str = "int work(int n) { return n * 3; }\nint main(int argc, char **argv) { return work(argc); }\n";

fn inspect(scratch: &Scratch, compiler: &str, flags: &[&str]) -> Value {
    scratch.compile_text(compiler, "app.c", SOURCE, flags);
    scratch.tallyprof(&["inspect", "--json", "app"]).success().stdout.parse().unwrap()
}

#[test]
fn each_way_of_building_shows() {
    let scratch = Scratch::new();
    let plain = inspect(&scratch, "gcc", &["-g"]);
    assert_eq!(plain["advice"], json!([]));
    assert!(scratch.run("readelf", &["-n", "app"]).stdout.contains(plain["build_id"].as_str().unwrap()));
    for (compiler, flags, field, expected, advice) in [
        ("gcc", &["-pg"][..], "/gmon", json!(true), "gmon.out"),
        ("gcc", &["-pg", "-static"], "/gmon", json!(true), "gmon.out"),
        ("gcc", &["-s", "-static"], "/gmon", json!(null), "named by address"),
        ("gcc", &["-static"], "/static", json!(true), "-g"),
        ("gcc", &["--coverage", "-s"], "/gcda", json!(true), "--coverage"),
        ("gcc", &["-s"], "/symbols/complete", json!(false), "do not strip"),
        ("gcc", &[], "/debug_info", json!(null), "-g"),
        ("clang", &["-gdwarf-4"], "/debug_info/version", json!(4), ""),
        ("gcc", &["-shared"], "/kind", json!("library"), ""),
        ("gcc", &["-Wl,--build-id=none"], "/build_id", json!(null), ""),
        ("gcc", &["-nostdlib", "-emain", "-fno-asynchronous-unwind-tables"], "/unwind_tables", json!(false), "unwind"),
    ] {
        let facts = inspect(&scratch, compiler, flags);
        assert_eq!(facts.pointer(field), Some(&expected), "{flags:?}: {facts}");
        assert_ne!(plain.pointer(field), Some(&expected), "{field}");
        assert!(facts["advice"].to_string().contains(advice), "{flags:?}: {facts}");
    }
    scratch.compile_text("rustc", "app.rs", "fn main() {}", &["-Cinstrument-coverage"]);
    assert!(scratch.tallyprof(&["inspect", "app"]).success().stdout.contains("Coverage counters  LLVM's"));
}

#[test]
fn a_missing_split_unit_is_named() {
    let scratch = Scratch::new();
    assert_eq!(inspect(&scratch, "gcc", &["-g", "-gsplit-dwarf"])["debug_info"]["missing"], json!(null));
    crate::shell(&scratch, "rm *.dwo");
    assert!(scratch.tallyprof(&["inspect", "app"]).success().stdout.contains(".dwo is missing"));
}

#[test]
fn code_that_cannot_be_counted_is_named_with_the_reason() {
    let scratch = Scratch::new();
    let before = inspect(&scratch, "gcc", &[]);
    scratch.write("odd.s", ".type odd, @function\nodd: nop\n.fill 4000, 1, 0x06\nret\n.size odd, . - odd\n");
    let countable = &inspect(&scratch, "gcc", &["odd.s", "-Wl,-z,noexecstack"])["countable"];
    assert_eq!(countable["functions"], before["countable"]["functions"]);
    assert!(countable["share"].as_f64().unwrap() < 0.2, "{countable}");
    assert_eq!(countable["uncounted"][0]["functions"][0], "odd");
    let text = scratch.tallyprof(&["inspect", "app"]).success().stdout;
    assert!(text.contains("  odd\n") && text.contains(countable["uncounted"][0]["reason"].as_str().unwrap()), "{text}");
}

#[test]
fn what_is_not_a_binary_is_refused() {
    let scratch = Scratch::new();
    scratch.write("empty", "");
    scratch.write("script", "#!/bin/sh\n");
    scratch.write("cut", &std::fs::read(scratch.compile_text("gcc", "object.c", SOURCE, &["-c"])).unwrap()[..100]);
    for (name, cause) in [
        ("absent", "No such file"),
        ("empty", "empty"),
        ("script", "interpreter"),
        ("cut", "not a usable ELF file"),
        ("object", "linked"),
        ("/tmp", "not a regular file"),
    ] {
        scratch.tallyprof(&["inspect", name]).fails_with(2, &[name, cause]);
    }
}
