//! Job control.

use crate::{Fixture, build};
use tallyprof_testkit::{run, tallyprof_path};

#[test]
fn reading_the_terminal_ctrl_z_fg_and_ctrl_c_work_as_in_a_plain_run() {
    let fixture = Fixture::new();
    let shell = build(&fixture.folder, "job_control.c", &[]);
    fixture.folder.run(&shell, &["./server", "serve"]).exits_with(128 + libc::SIGINT);
    for sampler in ["auto", "ptrace"] {
        let record = ["record", "--sampler", sampler, "--", "./server", "serve"];
        run(fixture.folder.command(&shell).arg(tallyprof_path()).args(record)).exits_with(128 + libc::SIGINT);
        assert_eq!(fixture.calls("f"), 25);
    }
}
