//! Recordings that an optimiser can make little or nothing of.

use tallyprof_testkit::{Outcome, Scratch};

const PROGRAM: &str = "int main(int argc, char **argv) { for (volatile int i = 0; i < 9; i++) {} return 0; }";
const FORMATS: [&str; 3] = ["llvm-sample", "gcc-afdo", "bolt"];

fn recorded(compiler: &str, flags: &[&str], options: &[&str]) -> Scratch {
    let dir = Scratch::new();
    dir.compile_text(compiler, "app.c", PROGRAM, flags);
    dir.record(options, "./app", &["a job"]).success();
    dir
}

fn export(dir: &Scratch, format: &str, more: &[&str]) -> Outcome {
    dir.tallyprof(&[&["export", "--format", format, "-o", "out"], more].concat())
}

#[test]
fn a_profile_without_blocks_is_refused() {
    let dir = recorded("gcc", &["-g"], &["--count", "calls"]);
    dir.write("stacks.folded", "main;leaf 3\n");
    for format in FORMATS {
        for profile in ["tally.prof", "stacks.folded"] {
            export(&dir, format, &[profile]).fails_with(2, &["no counts of blocks", "tallyprof record --count lines"]);
        }
    }
    assert!(!dir.join("out").exists());
}

#[test]
fn a_binary_that_was_rebuilt_is_refused_until_the_recorded_one_is_named() {
    let dir = recorded("gcc", &["-g"], &[]);
    std::fs::rename(dir.join("app"), dir.join("kept")).unwrap();
    export(&dir, "bolt", &[]).fails_with(2, &["is gone", "--exe"]);
    dir.compile("gcc", "app.c", &["-g", "-O2"]);
    for format in FORMATS {
        export(&dir, format, &[]).fails_with(2, &["has been rebuilt", "--exe", "tallyprof record -- ./app 'a job'"]);
        export(&dir, format, &["--exe", "app"]).fails_with(2, &["is not in the profile", "tallyprof record --"]);
        export(&dir, format, &["--exe", "kept"]).success();
    }
    dir.record(&["--append"], "./app", &[]).success();
    let both = export(&dir, "bolt", &[]).success();
    assert!(both.stderr.contains("the runs of another build"), "{both}");
    assert!(String::from_utf8(dir.read("out")).unwrap().contains(" main 0 0 1\n"));
}

#[test]
fn missing_debug_info_or_symbols_are_named_with_the_flags_that_give_them() {
    let dir = recorded("gcc", &["-s"], &[]);
    export(&dir, "llvm-sample", &[]).fails_with(2, &["app has no debug info", "-g -fdebug-info-for-profiling"]);
    export(&dir, "gcc-afdo", &[]).fails_with(2, &["app has no debug info", "`-g`", "tallyprof record -- ./app"]);
    export(&dir, "bolt", &[]).fails_with(2, &["app has no symbols", "do not strip"]);
    let dir = recorded("clang", &["-gline-tables-only"], &[]);
    export(&dir, "llvm-sample", &[]).fails_with(2, &["where its functions start", "-fdebug-info-for-profiling"]);
}

#[test]
fn what_the_build_lacked_is_a_warning() {
    let (by_clang, by_gcc) = (recorded("clang", &["-g"], &[]), recorded("gcc", &["-g"], &[]));
    for (dir, format, warning) in [
        (&by_clang, "llvm-sample", "built without `-fdebug-info-for-profiling`"),
        (&by_clang, "bolt", "linked without `-Wl,-q`"),
        (&by_clang, "gcc-afdo", "use `--format llvm-sample`"),
        (&by_gcc, "llvm-sample", "use `--format gcc-afdo`"),
    ] {
        let exported = export(dir, format, &[]).success();
        assert!(exported.stderr.contains(warning), "{exported}");
    }
    export(&by_gcc, "bolt", &["--hide-std"]).fails_with(2, &["--process"]);
}

#[test]
fn several_programs_need_a_choice_but_a_shell_is_none_of_them() {
    let dir = Scratch::new();
    dir.compile_text("gcc", "first.c", PROGRAM, &["-g"]);
    dir.compile_text("gcc", "second.c", &PROGRAM.replace('9', "70"), &["-g"]);
    dir.record(&[], "sh", &["-c", "./first; ./first; true"]).success();
    assert!(export(&dir, "bolt", &[]).success().stderr.contains(" in first."));
    dir.record(&["--append"], "./second", &[]).success();
    for format in FORMATS {
        let choice = format!("tallyprof export --format {format} --exe {}", dir.join("second").display());
        export(&dir, format, &[]).fails_with(2, &["several programs", &choice]);
    }
    for choice in [["--exe", "second"], ["--process", "second"]] {
        export(&dir, "llvm-sample", &choice).success();
        assert!(String::from_utf8(dir.read("out")).unwrap().ends_with(": 71\n"));
    }
}
