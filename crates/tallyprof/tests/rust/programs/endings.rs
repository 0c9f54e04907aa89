//! Counts 1,000 hits in all, and ends in the way that its argument names.

use std::os::unix::process::CommandExt;
use std::process::Command;
use tallyprof_counters::{count, histogram, reset};

unsafe extern "C" {
    fn fork() -> i32;
    fn wait(status: *mut i32) -> i32;
    fn _exit(status: i32) -> !;
}

fn hit(times: i64) {
    for value in 0..times {
        histogram!("hits", value % 50 - 20);
    }
}

fn main() {
    let ending = std::env::args().nth(1).unwrap();
    if ending == "rest" {
        return hit(500);
    }
    count!("forgotten");
    hit(7);
    reset();
    std::thread::spawn(|| hit(200)).join().unwrap();
    let (done, finished) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        hit(300);
        done.send(()).unwrap();
        loop {
            std::thread::park();
        }
    });
    finished.recv().unwrap();
    let mut itself = Command::new(std::env::current_exe().unwrap());
    match ending.as_str() {
        "return" => hit(500),
        "crash" => {
            hit(500);
            unsafe { std::ptr::without_provenance_mut::<u8>(8).write_volatile(1) }
        }
        "fork" => unsafe {
            if fork() == 0 {
                hit(500);
                _exit(0);
            }
            wait(&mut 0);
        },
        // These children share the parent's memory until they exec, or fail to.
        "spawn" => {
            assert!(Command::new("/absent").status().is_err());
            assert!(itself.arg("rest").status().unwrap().success());
        }
        _ => panic!("{}", itself.arg("rest").exec()),
    }
}
