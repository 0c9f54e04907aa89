//! Processes that cannot be counted get a message, and stay as they are.

use super::{assert_untouched, attach, detach, kilobytes, start};
use crate::calls;
use tallyprof_testkit::{Outcome, Scratch, eventually, is_root};

fn try_to_count(dir: &Scratch, pid: i32) -> Outcome {
    dir.tallyprof(&["record", "--count", "lines", "-d", "0.01", "-p", &pid.to_string()])
}

#[test]
fn a_refusal_has_the_way_out_and_changes_nothing() {
    let dir = Scratch::new();
    let mut server = start(&dir);
    let (pid, before) = (server.pid, assert_untouched(server.pid));
    try_to_count(&dir, 5_000_000).fails_with(125, &["no process 5000000", "`ps`"]);
    // Only root can start a process that is another user's.
    if is_root() {
        try_to_count(&Scratch::for_ordinary_user(), pid).fails_with(125, &["another user", "as root"]);
    }
    dir.tallyprof(&["record", "--probe", "reqest", "-p", &pid.to_string()]).fails_with(125, &["request"]);
    dir.tallyprof(&["record", "-F0", "-p", &pid.to_string()]).fails_with(125, &["--count lines"]);

    let first = attach(&dir, pid, &["--count", "calls"]);
    try_to_count(&dir, pid).fails_with(125, &["traced by tallyprof", "detach"]);
    detach(&dir, first);

    server.signal(libc::SIGSTOP);
    eventually("it has stopped", || crate::state_of(pid) == Some('T'));
    try_to_count(&dir, pid).fails_with(125, &["kill -CONT"]);
    eventually("it is still stopped", || crate::state_of(pid) == Some('T'));
    server.signal(libc::SIGCONT);

    // The first step fails, and then the last: there is room for the copy, but not for a thread's counters.
    server.ask("files=3");
    try_to_count(&dir, pid).fails_with(125, &["Too many open files", "is as it was"]);
    server.ask("files=1024");
    let size = kilobytes(pid, "VmSize");
    server.ask(&format!("space={}", (size + 9000) * 1024));
    try_to_count(&dir, pid).fails_with(125, &["-p alone"]);
    assert_eq!((assert_untouched(pid), kilobytes(pid, "VmSize")), (before, size));
    server.ask("requests=10");
    server.finish().success();
}

#[test]
fn a_seccomp_filter_is_read_before_any_call_is_made() {
    let dir = Scratch::new();
    let mut server = start(&dir);
    server.ask(&format!("forbid={}", libc::SYS_reboot));
    // Only one with CAP_SYS_ADMIN, and no filter of its own, may read another's.
    let own = std::process::id() as i32;
    let is_admin = u64::from_str_radix(&super::status_field(own, "CapEff"), 16).unwrap() >> 21 & 1 == 1;
    let can_read = is_admin && super::status_field(own, "Seccomp") == "0";
    let unread: &[&str] = &["could not be read", "as root"];
    let first = try_to_count(&dir, server.pid);
    if can_read {
        first.success()
    } else {
        first.fails_with(125, unread)
    };
    server.ask(&format!("forbid={}", libc::SYS_mremap));
    try_to_count(&dir, server.pid).fails_with(125, if can_read { &["forbids our mremap"] } else { unread });
    server.ask("requests=1");
    server.finish().success();
}

#[test]
fn code_that_the_process_may_change_is_left_alone() {
    let dir = Scratch::new();
    let mut server = start(&dir);
    server.ask("unprotect");
    let recorder = attach(&dir, server.pid, &["--count", "lines"]);
    server.ask("requests=5");
    let profile = detach(&dir, recorder);
    let module = profile.modules.iter().find(|module| module.path.base_name() == "busy").unwrap();
    assert!(module.uncounted.as_ref().is_some_and(|why| why.contains("writable")), "{module:?}");
    assert_eq!(calls(&profile, "request"), 0);
    server.finish().success();
}
