//! Short jobs in large binaries, and jobs of many processes, libraries or threads: where fixed costs show.

use crate::Bench;
use crate::measure::{Series, Variant};
use crate::suites::overhead::PERF;
use crate::table::print_table;
use std::ffi::OsString;
use std::path::Path;
use tallyprof_testkit::Scratch;

const RUST: &str = r#"
use std::collections::BTreeMap;
fn main() {
    let mut lengths = BTreeMap::new();
    for word in std::env::args() {
        *lengths.entry(word.len()).or_insert(0) += 1;
    }
    println!("{lengths:?}");
}
"#;

const LOADER: &str = r#"
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
int main(int argc, char **argv) {
    for (int left = atoi(argv[2]); left; left--) {
        char path[4096];
        snprintf(path, sizeof path, "%s/plugin%d.so", argv[1], left);
        ((void (*)(void))dlsym(dlopen(path, RTLD_NOW), "plugged_in"))();
    }
}
"#;

const THREADS: &str = r#"
#include <pthread.h>
#include <stdlib.h>
static void *work(void *unused) { void *volatile block = malloc(32); free(block); return unused; }
int main(int argc, char **argv) {
    int count = atoi(argv[1]);
    pthread_t *threads = calloc(count, sizeof *threads);
    for (int i = 0; i < count; i++) if (pthread_create(&threads[i], NULL, work, NULL)) return 1;
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
}
"#;

const MAKEFILE: &str = "all: lvm.o lapi.o lcode.o lparser.o lgc.o ltable.o\n%.o: %.c\n\t@gcc -O2 -c $< -o $@\n";
const LIBRARIES: [u32; 2] = [40, 400];

struct Job {
    name: String,
    options: &'static [&'static str],
    command: Vec<OsString>,
}

fn job(name: &str, command: &[&str]) -> Job {
    Job { name: name.to_owned(), options: &[], command: command.iter().map(OsString::from).collect() }
}

fn text(path: &Path) -> &str {
    path.to_str().expect("a path in UTF-8")
}

fn jobs(bench: &Bench, folder: &Scratch) -> Vec<Job> {
    let sysroot = folder.run("rustc", &["--print", "sysroot"]).success().stdout;
    let (rustc, source) = (format!("{}/bin/rustc", sysroot.trim()), folder.write("small.rs", RUST));
    let import = format!("import sys; sys.path.insert(0, {:?}); import numpy", bench.program("numpy"));
    let (makefile, sources) = (folder.write("Makefile", MAKEFILE), bench.program("lua-sources"));
    let mut jobs = vec![
        job("rustc, a small file", &[&rustc, "--emit=asm", text(&source)]),
        job("`import numpy`", &[text(&bench.program("python")), "-c", &import]),
        job("`make -j2`, six C files", &["make", "-j2", "-f", text(&makefile), &format!("VPATH={}", text(&sources))]),
        job("2,000 subshells of bash", &["bash", "-c", "for ((i = 0; i < 2000; i++)); do x=$(echo a); done"]),
    ];

    let plugin = folder.compile_text("gcc", "plugin.c", "void plugged_in(void) {}", &["-g", "-shared", "-fPIC"]);
    for number in 1..=LIBRARIES[1] {
        folder.write(format!("plugin{number}.so"), folder.read(&plugin));
    }
    let loader = folder.compile_text("gcc", "loader.c", LOADER, &["-g", "-O2"]);
    jobs.extend(LIBRARIES.map(|count| {
        job(&format!("{count} libraries by `dlopen`"), &[text(&loader), text(folder.path()), &count.to_string()])
    }));
    let threads = folder.compile_text("gcc", "threads.c", THREADS, &["-g", "-O2", "-pthread"]);
    jobs.extend([250, 2500].map(|count| Job {
        options: &["--heap"],
        ..job(&format!("`--heap`, {count} threads"), &[text(&threads), &count.to_string()])
    }));
    jobs
}

pub fn run(bench: &Bench) {
    let folder = Scratch::new();
    let measure = |Job { name, options, command }: &Job| {
        let (plain, ours) = (Variant::new("plain", command), Variant::record("tallyprof", options, command));
        // The first run waits for the disk.
        bench.run_once(name, &plain);
        let mut variants = vec![plain, ours.clone()];
        variants.extend(bench.by_other_build(&ours));
        variants.extend(bench.wants_peer("perf").then(|| Variant::peer("perf", PERF, command)));
        (name.clone(), bench.compare(name, &variants))
    };
    let all: Vec<(String, Vec<Series>)> = jobs(bench, &folder).iter().map(measure).collect();
    let header = Vec::from_iter(std::iter::once("job").chain(all[0].1.iter().map(|series| &*series.name)));
    let print = |title: &str, cell: &dyn Fn(&Series) -> String| {
        let row =
            |(name, series): &(String, Vec<Series>)| [vec![name.clone()], series.iter().map(cell).collect()].concat();
        print_table(title, &header, &Vec::from_iter(all.iter().map(row)));
    };
    print("Short jobs: wall time in s", &|series| series.cell(series.wall()));
    print("Short jobs: CPU time in s", &|series| series.cell(series.cpu()));
    print("Short jobs: peak memory of the first process, in MB", &|series| format!("{:.0}", series.own_megabytes()));
}
