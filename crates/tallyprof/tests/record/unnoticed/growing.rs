//! Modules so large that their functions are rewritten only as they are reached.

use crate::Calls::AtLeast;
use crate::{SHARED, Way, ways_with};
use tallyprof_testkit::{Running, eventually};

fn ways_with_large(source: &str) -> Vec<Way> {
    ways_with(source, &[&format!("{SHARED}/large.S")])
}

#[test]
fn functions_that_nobody_is_left_to_rewrite_run_as_they_are() {
    for way in ways_with_large("reached_late.c") {
        let sums = || std::fs::read_to_string(way.folder.join("sums")).unwrap_or_default();
        let mut command = way.folder.record_command(&["-q", "--sampler", way.sampler], "./reached_late", &[]);
        let recorder = Running::start(&mut command);
        eventually("some functions have been reached", || way.folder.join("ready").exists());
        recorder.signal(libc::SIGKILL);
        way.folder.write("go", "");
        eventually("both processes end", || sums().lines().count() == 2);

        let unrecorded = sums();
        way.folder.run("./reached_late", &[]).success();
        assert_eq!(sums(), unrecorded.repeat(2));
    }
}

#[test]
fn a_function_that_is_read_after_it_has_moved_gets_its_bytes_back() {
    for way in ways_with_large("read_late.c") {
        way.assert_unnoticed(&["./read_late"]);
        assert_eq!((way.calls("read_later"), way.notes_with("bytes for data")), (AtLeast(4), 1));
    }
}
