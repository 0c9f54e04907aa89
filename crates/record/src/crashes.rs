//! The recorder's exit status is the program's, so a crash of its own must not pass for one of the program's.

use std::sync::atomic::{AtomicU8, Ordering};

static STATUS: AtomicU8 = AtomicU8::new(0);

/// From now on a failed allocation, or a panic of the main thread, ends the process with `status`.
pub fn exit_instead_of_crashing(status: u8) {
    extern "C" fn on_abort(_: libc::c_int) {
        const MESSAGE: &str =
            "tallyprof: the recorder cannot go on; if it is out of memory, raise `ulimit -v` and `ulimit -d`\n";
        // SAFETY: the message outlives the call, and both calls are safe in a handler.
        unsafe {
            libc::write(libc::STDERR_FILENO, MESSAGE.as_ptr().cast(), MESSAGE.len());
            libc::_exit(STATUS.load(Ordering::Relaxed).into());
        }
    }
    STATUS.store(status, Ordering::Relaxed);
    // SAFETY: the handler has the right signature. An ignored signal stays so, as the program inherits that.
    unsafe {
        if libc::signal(libc::SIGABRT, on_abort as *const () as usize) == libc::SIG_IGN {
            libc::signal(libc::SIGABRT, libc::SIG_IGN);
        }
    }
    let (report, main) = (std::panic::take_hook(), std::thread::current().id());
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        if std::thread::current().id() == main {
            std::process::exit(status.into());
        }
    }));
}
