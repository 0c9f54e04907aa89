//! The right binary, and the right process.

use crate::{Way, ways};
use tallyprof_testkit::run;

const SOURCE: &str = "#include <stdio.h>
    const char table[SIZE] = {1};
    __attribute__((noipa)) int answer(int n) { return n * VERSION + table[n]; }
    int main(void) { printf(\"%d\\n\", answer(100)); }";

impl Way {
    fn build_versions(&self, size: &str) {
        let source = self.folder.write("answer.c", SOURCE);
        for (name, version) in [("three", "-DVERSION=3"), ("five", "-DVERSION=5")] {
            self.folder.compile_to("gcc", &source, &["-g", "-O2", version, &format!("-DSIZE={size}")], name);
        }
    }

    /// The calls and the line of each function of that name.
    fn answers(&self) -> Vec<(Option<u64>, Option<u64>)> {
        let report = self.report();
        let rows = report["functions"].as_array().unwrap().iter().filter(|row| row["name"] == "answer");
        rows.map(|row| (row["calls"].as_u64(), row["line"].as_u64())).collect()
    }
}

#[test]
fn a_file_that_is_overwritten_is_another_program_and_harms_nothing() {
    const JOB: &str = "touch -d @1 three five; cp -p three v; ./v; cp -p five v; ./v; : > v";
    for (way, size) in ways().iter().zip(["999", "5000000", "5000000", "999"]) {
        way.build_versions(size);
        assert_eq!(way.assert_unnoticed(&["sh", "-c", JOB]).stdout, "300\n500\n");
        assert_eq!(way.answers(), [(Some(1), Some(3)); 2]);
    }
}

#[test]
fn the_proc_of_another_namespace_is_refused() {
    let way = &ways()[0];
    let mut command = way.folder.command("unshare");
    // The outer namespace has a `/proc` of its own, so every process in sight is the test's.
    command.args(["--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc", "unshare", "--pid", "--fork"]);
    command.arg(way.folder.tallyprof_path()).args(["record", "--", "touch", "ran"]);
    run(&mut command).fails_with(125, &["PID namespace", "--mount-proc"]);
    assert!(!way.folder.join("ran").exists());
}
