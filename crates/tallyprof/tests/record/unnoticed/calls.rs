//! System calls end as they would have.

use crate::Calls::Exact;
use crate::{PROGRAMS, ways, ways_with};

#[test]
fn no_timeout_starts_again() {
    let ways = [ways_with("timeouts.c", &[]), ways_with("timeouts.c", &["-static"])].into_iter().flatten();
    std::thread::scope(|scope| {
        for way in ways {
            scope.spawn(move || {
                assert_eq!(way.record(&["./timeouts"]).success().stdout, "");
                assert_eq!(way.calls("wait_in"), Exact(10));
            });
        }
    });
}

#[test]
fn no_transfer_is_cut_short() {
    for way in ways_with("transfers.c", &[]) {
        way.assert_unnoticed(&["./transfers"]);
        assert_eq!(way.calls("copy_all"), Exact(1));
    }
}

#[test]
fn a_call_that_is_about_to_restart_is_not_taken_for_a_short_one() {
    ways_with("restarts.c", &[])[0].assert_unnoticed(&["./restarts"]);
}

#[test]
fn calls_with_the_numbers_of_32_bits_are_not_mistaken() {
    let source = std::fs::read_to_string(format!("{PROGRAMS}/getpid32.S")).unwrap();
    for way in ways() {
        for width in ["-m32", "-m64"] {
            way.folder.compile_text("gcc", "getpid32.S", &source, &[width, "-nostdlib", "-static"]);
            way.assert_unnoticed(&["sh", "-c", "./getpid32; echo $?"]);
        }
    }
}
