//! How soon Ctrl-C takes effect, at moments all through the start of a large program.

use crate::Bench;
use crate::measure::{Figure, Variant, children};
use crate::table::{print_table, verdict};
use std::ffi::OsString;
use std::path::Path;
use std::time::{Duration, Instant};
use tallyprof_testkit::{Running, Scratch, eventually};

const CEILING_SECONDS: f64 = 0.2;
const MOMENTS: u32 = 12;
const BETWEEN_MOMENTS: Duration = Duration::from_millis(100);

/// The seconds from the signal to the program's end, and to that of the whole command.
fn interrupt(command: &[OsString], after: Duration) -> [f64; 2] {
    let folder = Scratch::new();
    let running = Running::start(folder.command(&command[0]).args(&command[1..]));
    eventually("the program starts", || !children(running.pid()).is_empty());
    let program = format!("/proc/{}", children(running.pid())[0]);
    std::thread::sleep(after);
    let sent = Instant::now();
    running.signal_group(libc::SIGINT);
    eventually("the program ends", || !Path::new(&program).exists());
    let ended = sent.elapsed();
    running.wait().exits_with(128 + libc::SIGINT);
    [ended, sent.elapsed()].map(|time| time.as_secs_f64())
}

pub fn run(bench: &Bench) {
    let sysroot = Scratch::new().run("rustc", &["--print", "sysroot"]).success().stdout;
    // This loads the libraries of rustc, and then waits.
    let preload = format!("LD_PRELOAD=$(echo {}/lib/librustc_driver-*.so) exec sleep 10", sysroot.trim());
    let jobs = [("cc1", bench.job("cc1")), ("rustc's libraries", ["sh", "-c", &preload].map(Into::into).into())];
    let row = |(name, job): &(&str, Vec<OsString>)| {
        let command = Variant::record(name, &[], job).command;
        let times = Vec::from_iter((0..MOMENTS).map(|moment| interrupt(&command, BETWEEN_MOMENTS * moment)));
        let longest = |which: usize| times.iter().map(|time| time[which]).fold(0.0, f64::max);
        let usual = Figure::of(times.iter().map(|time| time[0]).collect()).median;
        let [usual, program, whole] = [usual, longest(0), longest(1)].map(|seconds| format!("{seconds:.2}"));
        vec![name.to_string(), usual, program, verdict(longest(0), CEILING_SECONDS), whole]
    };
    let header = ["job", "program ends, median", "longest", "ceiling", "profile saved, longest"];
    print_table(&format!("Seconds after Ctrl-C, at {MOMENTS} moments"), &header, &Vec::from_iter(jobs.iter().map(row)));
}
