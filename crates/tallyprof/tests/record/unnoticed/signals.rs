//! The program's signals stay the program's.

use crate::Calls::Exact;
use crate::ways_with;

#[test]
fn pending_signals_and_an_ignored_trap_stay_as_they_were() {
    for way in ways_with("signal_state.c", &[]) {
        way.assert_unnoticed(&["./signal_state"]);
        assert_eq!(way.calls("keep_pending"), Exact(12));
    }
}

/// The tests give each command a process group of its own.
#[test]
fn a_signal_to_its_group_neither_resets_nor_kills_the_recorder() {
    let numbers: Vec<String> =
        (1..=31).chain([34, 64]).filter(|it| ![9, 19].contains(it)).map(|it| it.to_string()).collect();
    let job: Vec<&str> = std::iter::once("./group_signal").chain(numbers.iter().map(String::as_str)).collect();
    for way in ways_with("group_signal.c", &[]) {
        way.assert_unnoticed(&job);
        assert_eq!((way.calls("before"), way.notes_with("reset")), (Exact(150), 0));
    }
}

#[test]
fn sigkill_to_its_group_leaves_the_profile_so_far() {
    for way in ways_with("group_signal.c", &[]) {
        way.record(&["./group_signal", "9"]).exits_with(128 + libc::SIGKILL);
        assert_eq!(way.calls("before"), Exact(100));
    }
}
