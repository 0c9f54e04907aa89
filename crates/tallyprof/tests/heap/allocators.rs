//! Allocators that are built in, custom, or not to be found.

use crate::{RUST_SITES, assert_sites, heap_of, site, source};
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
