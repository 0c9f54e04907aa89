//! Wherever debug info is kept, and in whatever form, it says the same.

use crate::{build, description, open};
use tallyprof_testkit::Scratch;

fn shell(scratch: &Scratch, script: &str) {
    scratch.run("sh", &["-ec", script]).success();
}

fn reference(scratch: &Scratch, compiler: &str, version: &str) -> Vec<String> {
    build(scratch, compiler, &[version], "plain");
    let expected = description(&open(scratch, "plain"));
    assert!(expected.iter().any(|row| row == "first.c:22 > norm shared.h:8 > square shared.h:4"), "{expected:#?}");
    expected
}

#[test]
fn compressed_sections() {
    let scratch = Scratch::new();
    let expected = reference(&scratch, "gcc", "-gdwarf-5");
    for format in ["zlib", "zlib-gnu", "zstd"] {
        shell(&scratch, &format!("objcopy --compress-debug-sections={format} plain packed"));
        let packed = open(&scratch, "packed");
        assert!(packed.compressed_dwarf_bytes() > 0, "{format}");
        assert_eq!(description(&packed), expected, "{format}");
    }
}

#[test]
fn debuglink_with_and_without_a_build_id() {
    for id in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let scratch = Scratch::new();
        let expected = description(&open(&scratch, build(&scratch, "gcc", &["-g", id], "app").to_str().unwrap()));
        shell(&scratch, "objcopy --only-keep-debug app app.dbg; objcopy -S --add-gnu-debuglink=app.dbg app");
        assert_eq!(description(&open(&scratch, "app")), expected);
        shell(&scratch, "mkdir .debug; mv app.dbg .debug");
        assert_eq!(description(&open(&scratch, "app")), expected);

        build(&scratch, "gcc", &["-g", "-O0", id], ".debug/app.dbg");
        let mismatched = open(&scratch, "app");
        assert!(mismatched.debug_file().is_none() && mismatched.debug_info().is_none());
        assert!(mismatched.how_to_get_debug_info().contains("app.dbg"));
    }
}

#[test]
fn split_dwarf_in_files_and_in_a_package() {
    for compiler in ["gcc", "clang"] {
        for version in ["-gdwarf-4", "-gdwarf-5"] {
            let scratch = Scratch::new();
            let expected = reference(&scratch, compiler, version);
            shell(&scratch, &format!("{compiler} -O2 {version} -gsplit-dwarf -c first.c second.c; cc *.o -o split"));
            assert_eq!(description(&open(&scratch, "split")), expected, "{compiler} {version}");

            shell(&scratch, "mkdir moved; mv split *.dwo moved");
            assert_eq!(description(&open(&scratch, "moved/split")), expected, "{compiler} {version}, moved");

            shell(&scratch, "mv moved/split .");
            let alone = open(&scratch, "split");
            assert!(description(&alone).iter().any(|row| row == "shared.h:4"), "lines need no .dwo file");
            assert!(alone.debug_info().unwrap().missing_split_unit().is_some());

            // Each tool fails on some of what the other's compiler writes.
            let packer = if (compiler, version) == ("gcc", "-gdwarf-4") { "dwp" } else { "llvm-dwp-22" };
            shell(&scratch, &format!("{packer} -o split.dwp moved/*.dwo"));
            assert_eq!(description(&open(&scratch, "split")), expected, "{compiler} {version}, packaged");
        }
    }
}

#[test]
fn dwz_with_a_supplementary_file() {
    for (version, style, section) in [("-gdwarf-4", "", ".gnu_debugaltlink"), ("-gdwarf-5", "--dwarf-5", ".debug_sup")]
    {
        let scratch = Scratch::new();
        let expected = reference(&scratch, "gcc", version);
        shell(&scratch, &format!("cp plain one; cp plain two; dwz {style} -m common.debug one two"));
        assert!(open(&scratch, "one").has_section(section));
        assert_eq!(description(&open(&scratch, "one")), expected, "{version}");
    }
}

#[test]
fn the_c_library_is_found_by_build_id() {
    let scratch = Scratch::new();
    let path = scratch.run("gcc", &["-print-file-name=libc.so.6"]).success().stdout;
    let libc = tallyprof_binary::Binary::open(&std::fs::canonicalize(path.trim()).unwrap()).unwrap();
    assert!(libc.is_system());
    assert!(libc.debug_file().expect("libc6-dbg is installed").path().starts_with("/usr/lib/debug/.build-id"));
    for name in ["read", "write", "malloc", "free", "open", "fork", "printf", "puts", "_int_malloc"] {
        let function = libc.symbols().named(name).next().unwrap();
        assert_eq!(function.name(&libc), name);
    }
    for name in ["read", "open", "malloc", "__libc_start_main"] {
        assert_eq!(libc.symbols().named(name).next().unwrap().aliases(), [""; 0], "{name}");
    }
    let trampoline = libc.symbols().named("__restore_rt").next().unwrap();
    assert_eq!(libc.symbols().at(tallyprof_binary::FileAddress(trampoline.address - 1)), Some(trampoline));
}
