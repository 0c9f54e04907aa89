//! Allocators that are built in, custom, or not to be found.

use crate::{RUST_SITES, assert_clean, assert_sites, figures, heap_of, rows, site, source};
use std::path::Path;
use tallyprof_testkit::{Scratch, run};

const MANIFEST: &str = "
package = { name = 'owners', edition = '2024' }
lib.name = 'library'
features = { in-library = [], inlined = [] }
dependencies.mimalloc = { version = '=0.1.48', optional = true }
dependencies.dlmalloc = { version = '=0.2.11', features = ['global'] }
profile.release = { debug = true, package.libmimalloc-sys = { opt-level = 0, debug = false } }
";

/// mimalloc is C under Rust's interface; dlmalloc is Rust all through.
#[test]
fn rust_programs_with_an_allocator_from_crates_io() {
    let dir = Scratch::new();
    dir.write("Cargo.toml", MANIFEST);
    dir.write("src/main.rs", std::fs::read(source("owners.rs")).unwrap());
    let declaration = "#[global_allocator] static ALLOCATOR: dlmalloc::GlobalDlmalloc = dlmalloc::GlobalDlmalloc;";
    dir.write("src/lib.rs", format!("#[cfg(feature = \"in-library\")] {declaration}"));
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("allocators");
    let heap_with = |feature| {
        let mut cargo = dir.command("cargo");
        run(cargo.args(["build", "--release", "--features", feature, "--target-dir"]).arg(&target)).success();
        heap_of(&dir, &[], &target.join("release/owners"), &[])
    };
    assert_sites(&heap_with("mimalloc"), &RUST_SITES);
    assert_sites(&heap_with("in-library"), &RUST_SITES);
    let inlined = heap_with("inlined");
    assert!(inlined["warnings"].to_string().contains("rustc inlined the global allocator"), "{inlined}");
    assert!(inlined["leaked_bytes"].is_null());
}

#[test]
fn a_custom_allocator_is_counted_once() {
    let dir = Scratch::new();
    let program = dir.compile("gcc", source("pool.c"), &["-g", "-O2"]);
    let names = ["pool_get=_,size", "pool_put=_,ptr", "hooked_alloc=malloc", "hooked_free=free"];
    let mut options: Vec<&str> = names.into_iter().flat_map(|name| ["--allocator", name]).collect();
    options.extend(["--count", "none"]);
    let heap = heap_of(&dir, &options, &program, &[]);
    assert_sites(&heap, &[("pooled", [500, 24_000, 0]), ("hooked", [6, 83, 33])]);
    assert_eq!(heap["allocations"], 506);

    let heap = heap_of(&dir, &["--allocator", "pool_got=malloc"], &program, &[]);
    assert_eq!(site(&heap, "pool_get")["bytes"], 6 * 4096);
    assert!(heap["warnings"].to_string().contains("'pool_got', which is no function"), "{heap}");
    let wrapped = dir.tallyprof(&["heap", "--json", "--wrapper", "pool_g*"]).json();
    assert_eq!(site(&wrapped, "pooled")["bytes"], 6 * 4096);
    for bad in ["pool_get", "pool_get=size,size", "pool_get=count", "=malloc", "f=_,_,_,_,_,_,size"] {
        let refused = dir.record(&["--heap", "--allocator", bad], &program, &[]);
        assert!(refused.status != 0 && refused.stderr.contains("expected FUNCTION=malloc"), "{}", refused.stderr);
    }
}

#[test]
fn a_stripped_static_program_is_unknown_until_its_allocator_is_named() {
    let dir = Scratch::new();
    let program = dir.compile("gcc", source("scenes.c"), &["-O2", "-static"]);
    let symbols = dir.run("nm", &["scenes"]).success().stdout;
    dir.run("strip", &["scenes"]).success();
    let recorded = dir.record(&["--heap", "--count", "none"], &program, &["peak"]).success();
    assert!(recorded.stderr.contains("No allocator was found") && recorded.stderr.contains("--allocator"));
    assert!(!recorded.stderr.contains("0 allocations"), "{}", recorded.stderr);
    dir.tallyprof(&["heap", "--json"]).fails_with(2, &["unknown", "--allocator"]);

    let [malloc, free] = ["malloc", "free"].map(|name| {
        let line = symbols.lines().find(|line| line.ends_with(&format!(" {name}"))).unwrap();
        format!("0x{}={name}", &line[..16])
    });
    let heap = heap_of(&dir, &["--count", "none", "--allocator", &malloc, "--allocator", &free], &program, &["peak"]);
    assert_eq!(heap["largest"], 400_000);
}

#[test]
fn every_entry_of_mimalloc_jemalloc_and_tcmalloc_is_followed() {
    let dir = Scratch::new();
    for (name, library) in
        [("-DMIMALLOC", "-lmimalloc"), ("-DTCMALLOC", "-ltcmalloc_minimal"), ("-DJEMALLOC", "-ljemalloc")]
    {
        let program = dir.compile("g++", source("entries.cpp"), &["-g", "-O1", "-w", name, library]);
        let mut record = dir.record_command(&["--heap"], &program, &[]);
        let scenes: usize = run(record.env("HUNDRED", "x".repeat(99))).success().stdout.parse().unwrap();
        let heap = dir.tallyprof(&["heap", "--json"]).json();
        assert_clean(&heap);
        let mut seen = 0;
        for site in rows(&heap["sites"]) {
            let expected = match site["function"].as_str().unwrap() {
                name if name.starts_with("hundred_") => [1, 100, 0],
                name if name.starts_with("resized_") => [2, 300, 0],
                "paths" => [1, 2, 0],
                "widened" => [2, 208, 0],
                _ => continue,
            };
            assert_eq!((figures(site), &site["exit_blocks"]), (expected, &0.into()), "{site}");
            seen += 1;
        }
        assert_eq!((seen, figures(&heap)[2]), (scenes, 0), "{name}: {}", heap["sites"]);
    }
    let reset = heap_of(&dir, &[], &dir.join("entries"), &["reset"]);
    assert!(reset["leaked_bytes"].is_null() && reset["warnings"].to_string().contains("whole arena"), "{reset}");
}

#[test]
fn an_inlined_allocator_gives_lower_bounds_unless_it_only_wraps_another() {
    let dir = Scratch::new();
    let heap_with =
        |compiler, name, flags: &[&str]| heap_of(&dir, &[], &dir.compile(compiler, source(name), flags), &[]);
    for flags in [&["-g"][..], &["-O", "--cfg", "counting"], &["-O", "-Clto", "--cfg", "counting"]] {
        let heap = heap_with("rustc", "arena.rs", flags);
        assert_clean(&heap);
        assert!(
            figures(&heap)[0] > 1000 && figures(&heap)[2] == 0 && heap["lower_bounds"] == false,
            "{flags:?}: {heap}"
        );
    }
    let inlined: [(&str, &str, &[&str]); 3] = [
        ("rustc", "arena.rs", &["-O"]),
        ("rustc", "arena.rs", &["-O", "-Clto"]),
        ("g++", "operators.cpp", &["-O2", "-DARENA"]),
    ];
    for (compiler, name, flags) in inlined {
        let heap = heap_with(compiler, name, flags);
        assert!(heap["warnings"].to_string().contains("inlined"), "{flags:?}: {heap}");
        assert!(heap["leaked_bytes"].is_null() && heap["lower_bounds"] == true, "{flags:?}: {heap}");
        assert!(dir.tallyprof(&["heap"]).success().stdout.contains("at least"));
    }
}
