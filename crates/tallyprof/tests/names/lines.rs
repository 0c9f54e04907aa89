//! What line counts mean.

use crate::{line_counts, line_marked, record, shell};
use std::collections::BTreeMap;
use tallyprof_profile::Profile;
use tallyprof_testkit::Scratch;

const STATEMENTS: &str = include_str!("programs/statements.c");
const INLINED: &str = include_str!("programs/inlined.c");
const HEADER: &str = include_str!("programs/inlined.h");

fn gcov_counts(scratch: &Scratch) -> BTreeMap<u32, u64> {
    shell(scratch, "gcc --coverage -c statements.c; gcc --coverage statements.o -o covered; ./covered");
    let listing = scratch.run("gcov", &["--stdout", "statements.c"]).success().stdout;
    let rows = listing.lines().filter_map(|row| {
        let mut fields = row.split(':').map(str::trim);
        let count = fields.next()?.trim_end_matches('*').replace("#####", "0").parse().ok()?;
        Some((fields.next()?.parse().ok()?, count))
    });
    rows.collect()
}

#[test]
fn unoptimised_statements_count_as_in_gcov() {
    let scratch = Scratch::new();
    scratch.write("statements.c", STATEMENTS);
    let expected = gcov_counts(&scratch);
    assert!(expected.len() > 45);
    for compiler in ["gcc", "clang"] {
        let counts =
            line_counts(&record(&scratch, &[], &scratch.compile(compiler, "statements.c", &["-g"])), "statements.c");
        let differences: Vec<_> = (1..)
            .zip(STATEMENTS.lines().map(str::trim))
            // A label has no code of its own, and gcov leaves out the second return from `setjmp`.
            .filter(|(_, text)| !["}", "again:"].contains(text) && !text.contains("setjmp("))
            .filter(|(line, _)| expected.get(line).is_some_and(|count| counts.get(line) != Some(count)))
            .map(|(line, text)| format!("{line}: {text}: {:?}, not {}", counts.get(&line), expected[&line]))
            .collect();
        assert!(differences.is_empty(), "{compiler}: {differences:#?}");
    }
}

fn assert_inlined_counts(profile: &Profile, build: &str) {
    let in_source = [("rare call", 100), ("looping call", 100), ("common call", 900), ("switching call", 900)];
    let in_source = [&in_source[..], &[("first of two", 100), ("second of two", 100)]].concat();
    let in_header = [("bump", 1000), ("spin", 1000), ("first case", 150)];
    for (file, text, marks) in [("inlined.c", INLINED, &in_source[..]), ("inlined.h", HEADER, &in_header)] {
        let counts = line_counts(profile, file);
        for (mark, count) in marks {
            assert_eq!(counts.get(&line_marked(text, mark)), Some(count), "{build}: {mark}");
        }
    }
}

fn with_inlined_sources() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("inlined.c", INLINED);
    scratch.write("inlined.h", HEADER);
    scratch
}

#[test]
fn inlined_code_counts_on_its_own_lines_and_once_for_its_call() {
    let scratch = with_inlined_sources();
    for (compiler, level) in [("gcc", "-O0"), ("gcc", "-O2"), ("clang", "-O0"), ("clang", "-O2")] {
        let profile = record(&scratch, &[], &scratch.compile(compiler, "inlined.c", &["-g", level]));
        assert_inlined_counts(&profile, &format!("{compiler} {level}"));
    }
}

#[test]
fn counts_are_the_same_wherever_the_debug_info_is() {
    let scratch = with_inlined_sources();
    let separate = "gcc -O2 -g inlined.c -o app; objcopy --only-keep-debug app app.dbg; strip app";
    let by_id = r"readelf -n app | sed -n 's,.*Build ID: \(..\),ids/.build-id/\1/,p'";
    let mut first = None;
    for script in [
        "gcc -O2 -gdwarf-5 inlined.c -o app",
        "gcc -O2 -gdwarf-4 -gz inlined.c -o app",
        "gcc -O2 -g -gsplit-dwarf inlined.c -o app",
        "gcc -O2 -gdwarf-4 -gsplit-dwarf inlined.c -o app; dwp -e app; rm *.dwo",
        "gcc -O2 -g inlined.c -o app; cp app twin; dwz -m common app twin",
        &format!("{separate}; objcopy --add-gnu-debuglink=app.dbg app"),
        &format!("{separate}; install -D app.dbg $({by_id}).debug; rm app.dbg"),
    ] {
        shell(&scratch, script);
        let mut command = scratch.record_command(&[], "./app", &[]);
        tallyprof_testkit::run(command.env("TALLYPROF_DEBUG_DIRS", scratch.join("ids"))).success();
        let profile = Profile::load(&scratch.join("tally.prof")).unwrap();
        assert_inlined_counts(&profile, script);
        let counts = [line_counts(&profile, "inlined.c"), line_counts(&profile, "inlined.h")];
        assert_eq!(&counts, first.get_or_insert_with(|| counts.clone()), "{script}");
    }
}

#[test]
fn a_rust_loop_counts_its_passes_although_its_iterator_is_inlined() {
    let source = "use std::hint::black_box;
        #[inline(always)]
        fn inner(n: u64) {
            for i in 0..n {
                black_box(i); // inner body
            }
        }
        fn main() {
            for i in 0..black_box(100_u64) { // outer loop
                inner(black_box(10)); // call
                black_box(i); // outer body
            }
        }";
    let scratch = Scratch::new();
    for level in ["-Copt-level=0", "-Copt-level=2"] {
        let program = scratch.compile_text("rustc", "app.rs", source, &["-g", level]);
        let counts = line_counts(&record(&scratch, &[], &program), "app.rs");
        let count = |mark| counts[&line_marked(source, mark)];
        assert_eq!([count("inner body"), count("call"), count("outer body")], [1000, 100, 100], "{level}");
        assert!((100..=101).contains(&count("outer loop")), "{level}: {counts:?}");
    }
}
