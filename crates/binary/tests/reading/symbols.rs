//! The function table.

use crate::{build, open};
use tallyprof_binary::{Binary, FileAddress};
use tallyprof_testkit::Scratch;

fn name_at(binary: &Binary, address: u64) -> Option<String> {
    binary.symbols().at(FileAddress(address)).map(|function| function.name(binary))
}

fn address_of(binary: &Binary, name: &str) -> u64 {
    binary.symbols().named(name).next().unwrap_or_else(|| panic!("no {name}")).address
}

#[test]
fn each_cold_part_belongs_to_the_static_function_of_its_own_file() {
    let scratch = Scratch::new();
    for linker in ["-fuse-ld=bfd", "-fuse-ld=gold", "-fuse-ld=lld", "-fuse-ld=mold"] {
        let binary = Binary::open(&build(&scratch, "gcc", &["-g", linker], "app")).unwrap();
        let file_at = |address| binary.debug_info().unwrap().position_at(FileAddress(address)).unwrap().file;
        assert_eq!(binary.symbols().named("init").count(), 2);
        for init in binary.symbols().named("init") {
            assert_eq!(init.cold.len(), 1, "{linker}");
            assert_eq!(file_at(init.cold[0].start), file_at(init.address), "{linker}");
            assert_eq!(binary.symbols().at(FileAddress(init.cold[0].start)), Some(init));
        }
        let named = |part: &str| binary.symbols().functions().iter().any(|f| f.name(&binary).contains(part));
        assert!(!named(".cold") && !named("printf"), "{linker}");
        assert!(binary.symbols().functions().iter().any(|function| function.is_plt), "{linker}");
    }
}

#[test]
fn hidden_code_in_a_stripped_library_is_not_its_neighbour() {
    let scratch = Scratch::new();
    let source = "int shown(int n) { return n + 1; }\nstatic int hidden(int n) { return n * 3; }\n\
                  int last(int n) { return hidden(n); }";
    scratch.write("lib.c", source);
    for (unwinding, has_range) in [("-fasynchronous-unwind-tables", true), ("-fno-asynchronous-unwind-tables", false)] {
        scratch.compile_to("gcc", "lib.c", &["-shared", "-fPIC", unwinding], "full.so");
        scratch.run("strip", &["full.so", "-o", "lib.so"]).success();
        let (hidden, stripped) = (address_of(&open(&scratch, "full.so"), "hidden"), open(&scratch, "lib.so"));
        assert!(!stripped.symbols().is_complete() && !stripped.is_executable() && !stripped.is_system());
        assert_eq!(name_at(&stripped, hidden - 1).unwrap(), "shown");
        assert_eq!(name_at(&stripped, hidden + 3), has_range.then(|| format!("lib.so+{hidden:#x}")));
    }
}

#[test]
fn assembly_with_labels_second_entries_and_no_sizes() {
    let scratch = Scratch::new();
    let source = ".globl _start\n_start: nop; nop\n\
                  .type outer, @function\nouter: nop\nlabel: nop\n\
                  .type inner, @function\ninner: nop\n.size inner, 1\nnop\n.size outer, 4\nint3\n";
    let binary = Binary::open(&scratch.compile_text("gcc", "a.s", source, &["-nostdlib", "-static"])).unwrap();
    let start = address_of(&binary, "_start");
    let names: Vec<_> = (start..start + 7).map(|address| name_at(&binary, address).unwrap_or_default()).collect();
    assert_eq!(names, ["_start", "_start", "outer", "outer", "inner", "outer", ""]);
    assert_eq!(binary.bytes_at(FileAddress(start + 5), 2), Some(&[0x90, 0xcc][..]));
    assert_eq!(binary.bytes_at(FileAddress(start + 5), u64::MAX), None);
}

#[test]
fn programs_are_never_system_libraries() {
    let scratch = Scratch::new();
    for kind in ["-pie", "-no-pie", "-static-pie"] {
        let path = scratch.compile_text("gcc", "a.c", "int main() {}", &[kind]);
        let binary = Binary::from_bytes("/usr/lib/gcc/a".as_ref(), std::fs::read(path).unwrap()).unwrap();
        assert!(binary.is_executable() && !binary.is_system(), "{kind}");
    }
}

#[test]
fn without_a_build_id_the_code_tells_builds_apart() {
    let scratch = Scratch::new();
    let id = |source, flag| {
        Binary::open(&scratch.compile_text("gcc", "a.c", source, &["-Wl,--build-id=none", flag])).unwrap().build_id()
    };
    let first = id("int main() { return 1; }", "-g");
    assert_eq!(first, id("int main() { return 1; }", "-s"));
    assert_ne!(first, id("int main() { return 2; }", "-g"));
}

#[test]
fn a_stripped_go_program_keeps_its_names() {
    let scratch = Scratch::new();
    scratch.write("app.go", "package main\n//go:noinline\nfunc work() { println(1) }\nfunc main() { work() }\n");
    let mut go = scratch.command("go");
    go.args(["build", "app.go"]).env("GOCACHE", scratch.join("cache")).env("HOME", scratch.path());
    tallyprof_testkit::run(&mut go).success();
    scratch.run("strip", &["app", "-o", "stripped"]).success();
    let (full, stripped) = (open(&scratch, "app"), open(&scratch, "stripped"));
    for name in ["main.work", "main.main", "runtime.mallocgc"] {
        assert_eq!(name_at(&stripped, address_of(&full, name) + 1).unwrap(), name);
    }
}

#[test]
fn a_recorded_program_may_be_overwritten_in_place() {
    let scratch = Scratch::new();
    let path = build(&scratch, "gcc", &[], "app");
    let binary = tallyprof_binary::Catalog::default().open(&path, &path).unwrap();
    std::fs::write(&path, "").unwrap();
    assert_eq!(binary.symbols().named("second").count(), 1);
}
