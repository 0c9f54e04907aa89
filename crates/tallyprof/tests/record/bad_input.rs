//! Programs that cannot be run, outputs that cannot be written, and options that make no sense.

use crate::Fixture;
use std::os::unix::fs::PermissionsExt;
use tallyprof_testkit::Scratch;

fn write_executable(folder: &Scratch, name: &str, contents: impl AsRef<[u8]>) {
    std::fs::set_permissions(folder.write(name, contents), PermissionsExt::from_mode(0o755)).unwrap();
}

#[track_caller]
fn assert_refused(folder: &Scratch, program: &str, status: i32, words: &[&str]) {
    folder.write("tally.prof", "earlier");
    let outcome = folder.record(&[], program, &[]).fails_with(status, words);
    assert!(outcome.stdout.is_empty() && outcome.stderr.contains(program), "{outcome}");
    assert!(outcome.stderr.lines().count() <= 2, "one message: {outcome}");
    assert_eq!(folder.read("tally.prof"), b"earlier");
    assert!(!folder.join("tally.prof.old").exists());
}

#[test]
fn a_missing_program_exits_with_127() {
    let folder = Scratch::new();
    assert_refused(&folder, "./missing", 127, &[]);
    assert_refused(&folder, "not-on-the-path", 127, &[]);
}

#[test]
fn a_script_without_its_interpreter_names_the_interpreter() {
    let folder = Scratch::new();
    write_executable(&folder, "script", "#!/no/such/interpreter\n");
    assert_refused(&folder, "./script", 127, &["/no/such/interpreter"]);
}

#[test]
fn what_cannot_be_executed_exits_with_126() {
    let folder = Scratch::new();
    folder.write("folder/data", "#!/bin/sh\n");
    assert_refused(&folder, "./folder/data", 126, &["executable"]);
    assert_refused(&folder, "./folder", 126, &[]);
}

#[test]
fn another_architecture_or_a_damaged_file_exits_with_126() {
    let Fixture { folder, server } = Fixture::new();
    let mut bytes = folder.read(server);
    write_executable(&folder, "cut", &bytes[..40]);
    assert_refused(&folder, "./cut", 126, &[]);
    const MACHINE: usize = 18;
    bytes[MACHINE] = libc::EM_AARCH64 as u8;
    write_executable(&folder, "arm", bytes);
    assert_refused(&folder, "./arm", 126, &["x86-64"]);
}

#[test]
fn a_script_runs_through_its_interpreter() {
    let fixture = Fixture::new();
    write_executable(&fixture.folder, "script", "#!/bin/sh\necho \"$1\"\n./server f=3\nexit 7\n");
    assert_eq!(fixture.folder.record(&["-q"], "./script", &["a b"]).exits_with(7).stdout, "a b\n");
    assert_eq!(fixture.calls("f"), 3);
}

#[test]
fn an_output_that_cannot_be_written_is_found_before_the_program_runs() {
    let fixture = Fixture::new();
    fixture.folder.write("folder/file", "");
    for path in ["missing/tally.prof", "folder", "folder/file/tally.prof", "/proc/tally.prof"] {
        fixture.record(&["-o", path], &["touch"]).fails_with(125, &[path]);
    }
    fixture.folder.write("notes.txt", "not a profile");
    fixture.record(&["--append", "-o", "notes.txt"], &["touch"]).fails_with(125, &["notes.txt"]);
    assert_eq!(fixture.folder.read("notes.txt"), b"not a profile");
    assert!(!fixture.folder.join("ran").exists());
}

#[test]
fn bad_usage_exits_with_125_before_the_program_runs() {
    let fixture = Fixture::new();
    let mistakes: [&[&str]; 11] = [
        &["--no-such-option"],
        &["--count", "everything"],
        &["-F", "often"],
        &["-F=-1"],
        &["-d", "NaN"],
        &["-d", "1e300"],
        &["--delay=-1"],
        &["--instrument", "[a"],
        &["--skip", "[a"],
        &["--clock", "sundial"],
        &["-p", "1"],
    ];
    for options in mistakes {
        let outcome = fixture.record(options, &["touch"]).fails_with(125, &[]);
        assert!(!outcome.stderr.is_empty() && !fixture.folder.join("ran").exists(), "{outcome}");
    }
    fixture.folder.tallyprof(&["record"]).fails_with(125, &["PROGRAM"]);
    // Above the kernel's largest id.
    fixture.folder.tallyprof(&["record", "-p", "5000000"]).fails_with(125, &["5000000"]);
}
