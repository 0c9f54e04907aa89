//! Libraries are counted under a dynamic linker whose hook for debuggers has no room for a jump.

use crate::calls;
use tallyprof_binary::{Catalog, FileAddress};
use tallyprof_profile::Profile;
use tallyprof_testkit::Scratch;

const MUSL: &str = "/lib/ld-musl-x86_64.so.1";
const PROGRAM: &str = r#"#include <dlfcn.h>
    int linked(void);
    int main(void) {
        int (*loaded)(void) = dlsym(dlopen("./libloaded.so", RTLD_NOW), "loaded");
        return linked() + linked() + loaded() - 3;
    }"#;

/// Debian pads the hook. musl's own build has the next function straight after its `ret`.
fn musl_without_padding() -> Vec<u8> {
    const NEXT_FUNCTION: [u8; 4] = [0x31, 0xc0, 0xc3, 0xc3];
    let musl = Catalog::default().open(MUSL.as_ref(), MUSL.as_ref()).expect("open musl");
    let hook = FileAddress(musl.export("_dl_debug_state").expect("the hook"));
    let offset = musl.bytes_at(hook, 1).expect("its code").as_ptr().addr() - musl.data().as_ptr().addr();
    let mut bytes = musl.data().to_vec();
    bytes[offset + 1..][..NEXT_FUNCTION.len()].copy_from_slice(&NEXT_FUNCTION);
    bytes
}

#[test]
fn musl_with_no_padding_after_its_hook() {
    let folder = Scratch::new();
    // The copy keeps the permission to run.
    std::fs::copy(MUSL, folder.join("ld.so")).expect("copy musl");
    let loader = format!("-Wl,--dynamic-linker={}", folder.write("ld.so", musl_without_padding()).display());
    for name in ["linked", "loaded"] {
        let source = folder.write(format!("{name}.c"), format!("int {name}(void) {{ return 1; }}"));
        folder.compile_to("musl-gcc", source, &["-shared", "-fPIC"], format!("lib{name}.so"));
    }
    let program =
        folder.compile_text("musl-gcc", "app.c", PROGRAM, &["-L.", "-llinked", "-Wl,-rpath,$ORIGIN", &loader]);
    for options in [&["--skip", "ld.so"][..], &["--sampler", "ptrace"]] {
        folder.record(options, &program, &[]).success();
        let profile = Profile::load(&folder.join("tally.prof")).expect("a profile");
        assert!(profile.modules.iter().any(|module| module.path.base_name() == "ld.so"));
        assert_eq!((calls(&profile, "linked"), calls(&profile, "loaded")), (2, 1), "{options:?}");
    }
}

#[test]
fn the_start_of_a_program_is_counted_whichever_linker_padded_it() {
    let folder = Scratch::new();
    for linker in ["-fuse-ld=bfd", "-fuse-ld=lld"] {
        let program = folder.compile_text("gcc", "empty.c", "int main(void) {}", &["-O2", "-g", linker]);
        // A sample could bring in the dynamic linker's function of the same name.
        folder.record(&["-q", "-F", "0"], &program, &[]).success();
        let report = folder.tallyprof(&["report", "--json"]).json();
        assert_eq!(tallyprof_testkit::named(&report["functions"], "_start")["calls"], 1, "{linker}");
    }
}

#[test]
fn a_library_keeps_its_counts_after_one_that_has_only_probes() {
    const LOADER: &str = r#"#include <dlfcn.h>
        int main(void) { int (*loaded)(void) = dlsym(dlopen("./libloaded.so", RTLD_NOW), "loaded"); return loaded() + loaded(); }"#;
    let folder = Scratch::new();
    let library = folder.write("loaded.c", "int loaded(void) { return 0; }");
    folder.compile_to("gcc", library, &["-shared", "-fPIC"], "libloaded.so");
    let program = folder.compile_text("gcc", "loader.c", LOADER, &[]);
    for feature in ["--heap", "--waits"] {
        folder.record(&["-q", feature], &program, &[]).success();
        let report = folder.tallyprof(&["report", "--json"]).json();
        assert_eq!(tallyprof_testkit::named(&report["functions"], "loaded")["calls"], 2, "{feature}");
    }
}

#[test]
fn the_processes_of_a_large_executable_map_one_copy_that_none_can_write() {
    const SHOWS_COPY: &str = r#"
        #include <stdio.h>
        #include <sys/mman.h>
        __asm__(".pushsection .filling, \"ax\"; .zero 8 << 20; .popsection");
        int main(void) {
            unsigned long start, end, inode;
            char line[512], access[5];
            for (FILE *maps = fopen("/proc/self/maps", "r"); fgets(line, sizeof line, maps);)
                if (sscanf(line, "%lx-%lx %4s %*x %*s %lu", &start, &end, access, &inode) == 4)
                    if (access[2] == 'x' && access[3] == 's' && end - start > 8 << 20)
                        return printf("%lu %d\n", inode, mprotect((void *)start, 4096, PROT_WRITE)) < 0;
        }"#;
    for folder in Scratch::for_each_user() {
        let program = folder.compile_text("gcc", "large.c", SHOWS_COPY, &["-no-pie"]);
        let shown = folder.record(&["-q"], "sh", &["-c", "$0; $0", program.to_str().unwrap()]).success().stdout;
        let [first, second] = Vec::from_iter(shown.lines())[..] else { panic!("{shown}") };
        assert!(first == second && first.ends_with(" -1"), "{shown}");
    }
}
