// Panics run destructors and are caught, and a backtrace names the same frames.
//@ env RUST_BACKTRACE=1
//@ calls case::risky 100 //@ calls case::released 100 //@ calls case::survived 75
//@ arc case::middle case::risky 100 //@ arc case::middle case::survived 75
use std::hint::black_box;

struct Guard;

impl Drop for Guard {
    fn drop(&mut self) {
        released();
    }
}

#[inline(never)]
fn released() {
    black_box(1);
}

#[inline(never)]
fn survived() {
    black_box(2);
}

#[inline(never)]
fn risky(n: u32) {
    assert!(n % 4 != 0, "refused {n}");
}

#[inline(never)]
fn middle(n: u32) {
    let _guard = Guard;
    risky(n);
    survived();
}

fn main() {
    // The usual hook prints the thread's id, which differs from run to run.
    std::panic::set_hook(Box::new(|info| {
        if info.payload_as_str() == Some("refused 0") {
            eprintln!("{}", std::backtrace::Backtrace::capture());
        }
    }));
    let failed = (0..100).filter(|&n| std::panic::catch_unwind(|| middle(black_box(n))).is_err());
    println!("{}", failed.count());
}
