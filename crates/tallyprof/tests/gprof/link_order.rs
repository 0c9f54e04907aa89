//! `tallyprof order`, judged by where the linkers then put things.

use crate::*;
use std::fmt::Write;

/// Three hot functions and two that run once, each a page away from the next.
fn scattered_source() -> String {
    let mut source = String::from("volatile int sink;\n");
    for (index, definition) in [
        "void once_b(void) { sink++; }",
        "static void hot_leaf(void) { sink++; }",
        "void once_a(void) { sink--; }",
        "void hot_inner(void) { hot_leaf(); hot_leaf(); }",
        "void hot_outer(void) { hot_inner(); }",
    ]
    .into_iter()
    .enumerate()
    {
        writeln!(source, "{definition}\nvoid idle{index}(void) {{ __asm__(\".fill 4096, 1, 0x90\"); }}").unwrap();
    }
    source + "int main(void) { once_a(); once_b(); for (int i = 0; i < 1000; i++) hot_outer(); }\n"
}

fn profiled() -> Scratch {
    let dir = Scratch::new();
    let object =
        dir.compile_to("gcc", dir.write("p.c", scattered_source()), &["-c", "-pg", "-ffunction-sections"], "p.o");
    dir.run(dir.compile_to("gcc", object, &["-pg"], "a.out"), &[]).success();
    // A stray sample would make its function hot.
    let mut gmon = read_gmon(&dir, "gmon.out");
    gmon.histograms[0].bins.fill(0);
    write_gmon(&dir, "gmon.out", &gmon);
    dir
}

fn order(dir: &Scratch, flags: &[&str]) -> tallyprof_testkit::Outcome {
    dir.tallyprof(&[&["order", "--exe", "a.out", "gmon.out"], flags].concat()).success()
}

#[test]
fn lld_and_gold_obey_the_order_with_the_flags_that_are_printed() {
    let dir = profiled();
    for (goal, expected) in [
        ("calls", &["hot_outer", "hot_inner", "hot_leaf"][..]),
        ("startup", &["main", "once_a", "once_b", "hot_outer", "hot_inner", "hot_leaf"]),
    ] {
        let symbols = order(&dir, &["--by", goal]).stdout;
        let symbols: Vec<&str> = symbols.lines().collect();
        assert_eq!((&symbols[..expected.len()], symbols.len()), (expected, 6));
        for format in ["symbols", "sections"] {
            let advice = order(&dir, &["--by", goal, "--format", format, "-o", "order.txt"]).stderr;
            assert!(advice.contains("3 pages before, about 1 after") && advice.contains("6 pages before"), "{advice}");
            let flags = advice.lines().find(|line| line.contains("-fuse-ld")).unwrap();
            dir.compile_to("gcc", "p.o", &flags.split_whitespace().chain(["-pg"]).collect::<Vec<_>>(), "ordered");
            let listing = dir.run("nm", &["-n", "ordered"]).success().stdout;
            let linked: Vec<&str> = listing.lines().filter_map(|line| line.rsplit(' ').next()).collect();
            assert!(linked.windows(symbols.len()).any(|run| run == symbols), "{format}: {linked:?}");
        }
    }
}

#[test]
fn a_trace_def_is_whole_and_names_alone_are_enough() {
    let dir = profiled();
    dir.tallyprof(&["export", "--format", "trace-log", "-o", "trace.log", "--exe", "a.out", "gmon.out"]).success();
    let bare =
        dir.tallyprof(&["order", "--format", "def", "trace.log"]).fails_with(0, &["pages are not known", "--exe"]);
    assert!(bare.stdout.starts_with("EXETYPE NT\n\nFUNCTIONS\n\thot_outer\n\thot_inner\n\thot_leaf\n"), "{bare}");
    dir.tallyprof(&["order", "--exe", "a.out", "trace.log"]).fails_with(0, &["3 pages before"]);
}
