//! Whether memory and the profile grow with the length of a run, or with threads that have ended.

use crate::Bench;
use crate::measure::Variant;
use crate::table::print_table;
use std::ffi::OsString;
use tallyprof_testkit::Scratch;

const SHORT_THREADS: &str = r#"
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>
static void *work(void *result) { return result; }
int main(int argc, char **argv) {
    for (int left = atoi(argv[1]); left; left--) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, work, NULL) || pthread_join(thread, NULL)) return 1;
    }
    return usleep(50000); /* so that the peak is seen */
}
"#;

pub fn run(bench: &Bench) {
    let folder = Scratch::new();
    let row = |name: String, job: &[OsString]| {
        let profile = folder.join("kept.prof");
        let run = bench.run_once(&name, &Variant::record("tallyprof", &[], job).keeping_profile(&profile));
        let megabytes = |bytes: u64| format!("{:.1}", bytes as f64 / 1e6);
        let (seconds, size) = (run.outcome.wall.as_secs_f64(), folder.read(profile).len() / 1000);
        vec![name, format!("{seconds:.2}"), megabytes(run.own_peak), megabytes(run.child_peak), size.to_string()]
    };
    let lua = bench.job("lua");
    let threads = folder.compile_text("gcc", "threads.c", SHORT_THREADS, &["-g", "-O2", "-pthread"]);
    let mut rows = vec![];
    for times in [1, 10] {
        let script = format!("for _ = 1, {times} do dofile([==[{}]==]); collectgarbage() end", lua[1].display());
        rows.push(row(format!("lua × {times}"), &[lua[0].clone(), folder.write("repeat.lua", script).into()]));
    }
    for count in [1_000, 10_000] {
        rows.push(row(format!("{count} short threads"), &[threads.clone().into(), count.to_string().into()]));
    }
    print_table("Longer runs (one each)", &["job", "wall, s", "recorder, MB", "program, MB", "profile, kB"], &rows);
}
