//! What a profile keeps of sources and binaries.

use crate::{line_counts, record};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use tallyprof_profile::{RawPath, checksum};
use tallyprof_testkit::{Scratch, Value, named};

const SOURCE: &str = "void work(void) {}\nint main(void) {\n    work();\n    work();\n}\n";

#[test]
fn odd_paths_are_kept_byte_for_byte_and_the_profile_outlives_the_binary() {
    let scratch = Scratch::new();
    let source = scratch.write(OsStr::from_bytes(b"a folder/caf\xe9;<b>.c"), SOURCE);
    let program = scratch.compile_to("gcc", &source, &["-g"], OsStr::from_bytes(b"my \xff app"));
    let profile = record(&scratch, &[], &program);
    let file = profile.files.iter().find(|file| file.path == RawPath::from(&source)).unwrap();
    assert_eq!((file.checksum, &file.text), (Some(checksum(SOURCE.as_bytes())), &None));
    assert!(profile.modules.iter().any(|module| module.path == RawPath::from(&program)));

    std::fs::remove_file(program).and_then(|()| std::fs::remove_file(source)).unwrap();
    let report: Value = scratch.tallyprof(&["report", "--json"]).success().stdout.parse().unwrap();
    let work = named(&report["functions"], "work");
    assert_eq!((&work["calls"], &work["line"]), (&2.into(), &1.into()));
}

#[test]
fn files_of_one_name_stay_apart_and_one_header_is_one_file() {
    let scratch = Scratch::new();
    scratch.write("common.h", "static int zero(void) { return 0; }\n");
    scratch.write("a/util.c", "#include \"../common.h\"\nint a(void) { return zero(); }\n");
    scratch.write("b/util.c", "#include \"../common.h\"\nint b(void) { return zero(); }\n");
    let source = "int a(void), b(void); int main(void) { return a() + b() + b(); }";
    let profile =
        record(&scratch, &[], &scratch.compile_text("gcc", "app.c", source, &["-g", "a/util.c", "./b/util.c"]));
    assert_eq!([line_counts(&profile, "a/util.c")[&2], line_counts(&profile, "b/util.c")[&2]], [1, 2]);
    assert_eq!(line_counts(&profile, scratch.join("common.h").to_str().unwrap())[&1], 3);
}

#[test]
fn embedding_keeps_text_and_machine_code() {
    let scratch = Scratch::new();
    let profile = record(&scratch, &["--embed-sources"], &scratch.compile_text("gcc", "app.c", SOURCE, &["-g"]));
    let work = profile.functions.iter().find(|function| function.name == "work").unwrap();
    assert_eq!(profile[work.source.unwrap().file].text.as_deref(), Some(SOURCE));
    assert_eq!((Some(work.code[0].address), Some(work.code[0].bytes.len() as u64)), (work.address, work.size));
    assert_eq!(work.code[0].bytes.last(), Some(&0xc3));
}

#[test]
fn moved_sources_are_mapped_and_edited_ones_flagged() {
    let scratch = Scratch::new();
    record(&scratch, &[], &scratch.compile_text("gcc", "old/app.c", SOURCE, &["-g"]));
    std::fs::rename(scratch.join("old"), scratch.join("new")).unwrap();
    let annotate =
        |more: &[&str]| scratch.tallyprof(&[&["annotate", "--source", "app.c"], more].concat()).success().stdout;
    let missing = annotate(&[]);
    assert!(missing.contains("--path-map") && missing.contains("5 of 5"), "{missing}");

    let map = format!("--path-map={}={}", scratch.join("old").display(), scratch.join("new").display());
    let found = annotate(&[&map]);
    assert!(found.contains("void work(void) {}") && !found.contains("edited"), "{found}");
    scratch.write("new/app.c", format!("\n{SOURCE}"));
    assert!(annotate(&[&map]).contains("edited"));
}
