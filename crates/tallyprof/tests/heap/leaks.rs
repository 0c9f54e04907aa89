//! No false leak, and no missed one.

use crate::{assert_clean, assert_sites, figures, heap_of, site, source};
use tallyprof_testkit::Scratch;

#[test]
fn only_what_the_program_can_still_read_keeps_a_block_alive() {
    let builds: [(&str, &[&str]); 6] = [
        ("gcc", &[]),
        ("gcc", &["-static"]),
        ("musl-gcc", &["-static"]),
        ("gcc", &["-Wl,--no-as-needed", "-lmimalloc"]),
        ("gcc", &["-Wl,--no-as-needed", "-ljemalloc"]),
        ("gcc", &["-Wl,--no-as-needed", "-ltcmalloc_minimal"]),
    ];
    let dir = Scratch::new();
    for (compiler, flags) in builds {
        eprintln!("{compiler} {flags:?}");
        let program = dir.compile(compiler, source("roots.c"), &[&["-g", "-O1", "-pthread"], flags].concat());
        let heap = heap_of(&dir, &["--count", "none", "-F", "0"], &program, &[]);
        assert_clean(&heap);
        let [blocks, lost, leaked] = figures(site(&heap, "lose"));
        assert_eq!((blocks, leaked, figures(&heap)[2]), (20, lost, lost), "{}", heap["sites"]);
    }
}

#[test]
fn an_empty_array_is_reached_by_its_own_pointer() {
    let dir = Scratch::new();
    for flags in [&["-g"][..], &["-g", "-O2", "-Wl,--no-as-needed", "-ljemalloc"]] {
        let program = dir.compile("g++", source("operators.cpp"), flags);
        assert_sites(&heap_of(&dir, &[], &program, &[]), &[("kept()", [2, 72, 0]), ("lost()", [1, 8, 8])]);
    }
}
