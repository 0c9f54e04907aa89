//! Names, lines and sources, from recording to report.

mod inspect;

use tallyprof_testkit::Scratch;

fn shell(scratch: &Scratch, script: &str) {
    scratch.run("sh", &["-ec", script]).success();
}
