//! What `record --waits` adds to a recording, with locks that are free and with one that is fought over.

use crate::Bench;
use crate::measure::{Run, Variant};
use crate::table::{print_table, verdict};
use tallyprof_testkit::Scratch;

const CEILING: f64 = 1.1;

const LOCKS: &str = r#"
#include <omp.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;
volatile long total;
long rounds;
#define TAKE(NAME, LOCK, UNLOCK) void *take_##NAME(void *unused) { \
    for (long left = rounds; left; left--) LOCK(&NAME), total++, UNLOCK(&NAME); \
    return NULL; }
TAKE(mutex, pthread_mutex_lock, pthread_mutex_unlock)
TAKE(rwlock, pthread_rwlock_wrlock, pthread_rwlock_unlock)
#ifdef _OPENMP
omp_lock_t openmp;
TAKE(openmp, omp_set_lock, omp_unset_lock)
#endif
int main(int argc, char **argv) {
    pthread_t threads[8];
    int count = atoi(argv[2]);
    rounds = atol(argv[3]) / count;
    void *(*take)(void *) = !strcmp(argv[1], "mutex") ? take_mutex : take_rwlock;
#ifdef _OPENMP
    omp_init_lock(&openmp);
    take = take_openmp;
#endif
    for (int at = 0; at < count; at++) pthread_create(&threads[at], NULL, take, NULL);
    for (int at = 0; at < count; at++) pthread_join(threads[at], NULL);
    return total != rounds * count;
}
"#;

pub fn run(bench: &Bench) {
    let folder = Scratch::new();
    let program = folder.compile_text("gcc", "locks.c", LOCKS, &["-g", "-O2", "-pthread"]);
    let with_openmp = folder.compile_text("gcc", "openmp.c", LOCKS, &["-g", "-O2", "-fopenmp"]);
    let job = |lock: &str, threads: u32, times: u64| {
        let program = if lock == "openmp" { &with_openmp } else { &program };
        [program.clone().into(), lock.into(), threads.to_string().into(), times.to_string().into()]
    };
    let row = |(lock, threads, millions): (&str, u32, u64)| {
        let job = job(lock, threads, millions * 1_000_000);
        let variants = [
            Variant::new("plain", &job),
            Variant::record("default", &[], &job),
            Variant::record("--waits", &["--waits"], &job),
        ];
        let [plain, default, waits] = &bench.compare(lock, &variants)[..] else { unreachable!("one for each variant") };
        let added = waits.paired(default, Run::wall);
        vec![
            format!("{lock}, {}", if threads == 1 { "free".into() } else { format!("{threads} threads") }),
            millions.to_string(),
            plain.wall().to_string(),
            default.cell(default.paired(plain, Run::wall)),
            waits.cell(waits.paired(plain, Run::wall)),
            waits.cell(added),
            if threads == 1 { verdict(added.median, CEILING) } else { String::new() },
            waits.cell(waits.paired(default, Run::cpu)),
        ]
    };
    let header =
        ["lock", "millions", "plain, s", "default", "--waits", "--waits over default", "ceiling", "CPU, over default"];
    let jobs = [("mutex", 1, 10), ("mutex", 1, 100), ("rwlock", 1, 10), ("openmp", 1, 10), ("mutex", 4, 10)];
    print_table("Waits: wall time against a plain run", &header, &jobs.map(row));

    let row = |times: u64| {
        let profile = folder.join("kept.prof");
        let variant = Variant::record("--waits", &["--waits"], &job("mutex", 4, times)).keeping_profile(&profile);
        let run = bench.run_once("contended", &variant);
        let waits = &folder.tallyprof(&["waits", "--json", "kept.prof"]).json()["waits"];
        let (megabytes, kilobytes) = (run.own_peak as f64 / 1e6, folder.read(profile).len() as f64 / 1e3);
        vec![times.to_string(), waits.to_string(), format!("{megabytes:.1}"), format!("{kilobytes:.1}")]
    };
    let header = ["locks taken", "waits", "recorder, MB", "profile, kB"];
    print_table("Waits: four threads at one mutex (one run each)", &header, &[10_000_000, 100_000_000].map(row));
}
