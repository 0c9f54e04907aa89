//! Real programs under `record`: too slow for CI, so `scripts/check-real` runs them.

#[path = "../callgrind.rs"]
mod callgrind;
mod debian;
#[path = "../../views/feedback/oracles.rs"]
mod feedback;
#[path = "../inlined_calls.rs"]
mod inlined_calls;
mod inlining;

use libtest_mimic::{Arguments, Trial};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;
use tallyprof_profile::Profile;
use tallyprof_testkit::{Outcome, Running, Scratch, named, project_root};

const EVERYTHING: &[&str] = &["--instrument", "all"];

const WORKLOADS: [(&str, &[&str]); 7] = [
    ("tiny", &[]),
    ("threads", &[]),
    ("shapes", &[]),
    ("lua", &["mix.lua"]),
    ("sqlite", &[]),
    ("zstd", &["sqlite3.c"]),
    ("ripgrep", &["-j1", "--count-matches", r"\b\w+\s*[(]\w*[)]|\w+_\w+", "sqlite3.c"]),
];

const CPYTHON_TESTS: [&str; 8] = [
    "signal faulthandler",
    "threading thread threading_local threadsignals queue",
    "subprocess",
    "ctypes",
    "os posix fork1 wait4 pty mmap select poll",
    "exceptions generators coroutines gc weakref traceback",
    "re json struct zlib bz2 lzma hashlib pickle",
    "dict list set long float math itertools unicode",
];

/// Name, options of `record`, and a shell script whose output does not vary. It may use sqlite3.c and the workloads' sources.
const JOBS: [(&str, &[&str], &str); 14] = [
    ("gzip", &[], "gzip -9cn sqlite3.c | tee packed | cksum && gzip -dc < packed | cmp - sqlite3.c"),
    ("sed", &[], r"sed -E 's/([a-z]+)_([a-z]+)/\2_\1/g' sqlite3.c | cksum"),
    ("python3", &[], "/usr/bin/python3 mix.py"),
    ("perl", EVERYTHING, "perl mix.pl && perl -MPod::Text -e 'Pod::Text->filter($INC{q(Pod/Text.pm)})' | cksum"),
    (
        "git",
        EVERYTHING,
        "export GIT_{AUTHOR,COMMITTER}_{NAME=test,EMAIL=test@example.org,DATE=2020-01-01T00:00:00Z}
         git init -q repo && cd repo && split -l 5000 ../sqlite3.c && git add . && git commit -qm one
         sed -i s/sqlite3/db/ xa* && git commit -qam two && git gc -q && git fsck
         git log --stat --format=%T && git blame -s xaa | cut -d' ' -f2- | cksum && git grep -c malloc",
    ),
    ("xz", EVERYTHING, "xz -T2 --block-size=1MiB -c sqlite3.c | tee packed | cksum && xz -T2 -dc < packed | cmp - sqlite3.c"),
    (
        "openssl",
        EVERYTHING,
        "for digest in md5 sha1 sha256 sha512 sha3-256; do openssl dgst -$digest sqlite3.c; done
         for cipher in aes-256-cbc aes-128-ctr chacha20 camellia-128-cbc des-ede3-cbc; do
           openssl enc -$cipher -pbkdf2 -nosalt -k word -in sqlite3.c | cksum; done
         for key in RSA ED25519 'EC -pkeyopt ec_paramgen_curve:P-256'; do openssl genpkey -quiet -algorithm $key -out key
           openssl req -x509 -key key -subj /CN=test -out certificate && openssl verify -CAfile certificate certificate; done",
    ),
    ("g++", EVERYTHING, "g++ -O2 shapes.cpp -o built && cksum built"),
    (
        "rustc",
        EVERYTHING,
        r#"echo 'fn main() { println!("{:?}", (1..9).map(|n| n * n).collect::<std::collections::BTreeSet<_>>()) }' > a.rs
           rustc -O a.rs && ./a; echo 'fn main() { let a: u8 = ""; }' | rustc - 2>&1 || echo refused"#,
    ),
    ("make", EVERYTHING, "make -s -j4 CFLAGS=-O2 -B tiny.o threads.o locality.o && cksum ./*.o"),
    (
        "node",
        &[],
        "node -e 'const fib = n => n < 2 ? n : fib(n - 1) + fib(n - 2);
                  console.log(fib(36), JSON.stringify([...Array(1e6).keys()]).replace(/1+/g, `x`).length)'",
    ),
    (
        "java",
        &[],
        "echo 'class A { static int[] none; static long fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
               public static void main(String[] a) { int caught = 0;
                 for (int i = 0; i < 100000; i++) try { none[0]++; } catch (NullPointerException e) { caught++; }
                 System.gc(); System.out.println(fib(38) + caught); } }' > A.java && java A.java",
    ),
    ("go", &[], GO),
    ("go-untouched", &["--count", "none", "--sampler", "ptrace"], GO),
];

const GO: &str = r#"echo 'package main
    import "fmt"
    func fib(n int) int { if n < 2 { return n }; return fib(n-1) + fib(n-2) }
    func main() { results := make(chan int); sum := 0
        for i := 0; i < 8; i++ { go func() { defer func() { recover(); results <- fib(34) }(); var p *int; *p = 1 }() }
        for i := 0; i < 8; i++ { sum += <-results }
        fmt.Println(sum) }' > a.go && go build a.go && ./a"#;

fn main() {
    let mut trials = vec![];
    let mut add = |name: String, test: Box<dyn FnOnce() + Send>| {
        trials.push(Trial::test(name, || {
            test();
            Ok(())
        }));
    };
    for (name, args) in WORKLOADS {
        add(format!("workload/{name}"), Box::new(move || workload(name, args)));
        if ["lua", "sqlite", "ripgrep"].contains(&name) {
            add(format!("callgrind/{name}"), Box::new(move || like_callgrind(name, args)));
        }
    }
    for (name, args) in inlining::PROGRAMS {
        add(format!("inlining/{name}"), Box::new(move || inlining::compare(name, args)));
    }
    add("inlining/report".into(), Box::new(inlining::default_report_has_counts));
    add("feedback/lua".into(), Box::new(feedback_on_lua));
    for (name, options, script) in JOBS {
        add(format!("job/{name}"), Box::new(move || job(options, script)));
    }
    for (name, script) in debian::jobs() {
        add(format!("debian/{name}::default"), Box::new(move || debian::compare(&[], script)));
        add(format!("debian/{name}::all"), Box::new(move || debian::compare(EVERYTHING, script)));
    }
    for modules in CPYTHON_TESTS {
        add(format!("cpython/{}", modules.replace(' ', ",")), Box::new(move || cpython(modules)));
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

fn workloads() -> PathBuf {
    std::env::var_os("TALLYPROF_WORKLOADS").expect("run this through scripts/check-real").into()
}

fn folder_with_inputs() -> Scratch {
    let folder = Scratch::new();
    let sources = project_root().join("tools/bench/workloads").read_dir().expect("list the workloads");
    for path in sources.map(|entry| entry.expect("list the workloads").path()).chain([workloads().join("sqlite3.c")]) {
        std::fs::copy(&path, folder.join(path.file_name().expect("a file"))).expect("copy an input");
    }
    folder
}

fn run_long(command: &mut Command) -> Outcome {
    Running::start(command).wait_at_most(Duration::from_secs(900)).unwrap_or_else(|killed| panic!("it hung: {killed}"))
}

/// Asserts that the program ends well and that it was counted and sampled.
fn record(folder: &Scratch, options: &[&str], program: &str, args: &[&str]) -> Outcome {
    let outcome = run_long(&mut folder.record_command(&[&["-q"], options].concat(), program, args)).success();
    let profile = Profile::load(&folder.join("tally.prof")).unwrap_or_else(|error| panic!("{error}"));
    assert!(!profile.samples().is_empty(), "no samples");
    assert!(options.contains(&"none") || !profile.counts.is_empty(), "no counts");
    for block in profile.rows(|counts| &counts.blocks) {
        assert!(block.count < 1 << 48, "a count went below zero in {}", profile[block.function].name);
    }
    outcome
}

fn workload(name: &str, args: &[&str]) {
    let (folder, program) = (folder_with_inputs(), workloads().join(name).display().to_string());
    assert_eq!(record(&folder, &[], &program, args).stdout, folder.run(&program, args).success().stdout);
    let report = folder.tallyprof(&["report", "--json"]).json();
    for (workload, function) in [("tiny", "square"), ("threads", "step")] {
        assert!(name != workload || named(&report["functions"], function)["calls"] == 400_000_000);
    }
}

fn feedback_on_lua() {
    let (folder, build) = (folder_with_inputs(), project_root().join("tools/bench/workloads/build"));
    run_long(folder.command(build).args([".", "lua"]).env("CC", "clang -fdebug-info-for-profiling -Wl,-q")).success();
    let printed = record(&folder, &[], "./lua", &["mix.lua"]).stdout;
    feedback::assert_samples_equal_profgens(&folder, &folder.join("lua"));
    assert!(feedback::assert_bolt_finds_no_gap(&folder, &[]).contains("CFG discontinuity 0.00%"));
    assert_eq!(folder.run("./lua.bolt", &["mix.lua"]).success().stdout, printed);
}

/// These branch on where heap blocks lie, which valgrind changes. Their calls must still be equal, and their
/// instructions within 0.01%.
fn follows_addresses(difference: &str) -> bool {
    const FUNCTIONS: [&str; 4] = ["luaS_clearcache", "rebuildPage", "pageInsertArray", "balance_nonroot"];
    let Some((function, figures)) = difference.split_once(": ") else { return false };
    let figures: Vec<u64> = figures.split(|c: char| !c.is_ascii_digit()).filter_map(|word| word.parse().ok()).collect();
    let [calls, instructions, their_calls, theirs] = figures[..] else { return false };
    FUNCTIONS.contains(&function) && calls == their_calls && instructions.abs_diff(theirs) <= theirs / 10_000
}

fn like_callgrind(name: &str, args: &[&str]) {
    let folder = folder_with_inputs();
    // The usual Lua takes its hash seed from the clock and from addresses.
    let program = if name == "lua" { workloads().join("repeatable/lua") } else { workloads().join(name) };
    // Rust's hash tables take theirs from `getrandom`, and the code that maps a file branches on its address.
    let source = "long getrandom(char *to, long size) { for (long i = 0; i < size; i++) to[i] = i; return size; }";
    folder.compile_to("gcc", folder.write("not_random.c", source), &["-shared", "-fPIC"], "not_random.so");
    let environment = [("LD_PRELOAD", "./not_random.so")];
    let args = [if name == "ripgrep" { &["--no-mmap"][..] } else { &[] }, args].concat();
    run_long(folder.record_command(&["-q"], &program, &args).envs(environment)).success();
    let profile = Profile::load(&folder.join("tally.prof")).unwrap_or_else(|error| panic!("{error}"));
    let callgrind::Comparison { mut differences, functions } =
        callgrind::compare(&folder, &profile, &program, &args, &environment);
    // It reads `cpuid`, which valgrind answers for a processor of its own.
    let is_explained = |line: &mut String| line.starts_with("std_detect::detect::cache::") || follows_addresses(line);
    let explained = differences.extract_if(.., is_explained).count();
    assert!(differences.is_empty(), "{} of {functions} differ:\n{}", differences.len(), differences.join("\n"));
    println!("{name}: calls and instructions equal callgrind's in {} of {functions} functions", functions - explained);
}

fn job(options: &[&str], script: &str) {
    let args = ["-euo", "pipefail", "-c", script];
    let plain = run_long(folder_with_inputs().command("bash").args(args)).success();
    let recorded = record(&folder_with_inputs(), options, "bash", &args);
    assert!((&plain.stdout, &plain.stderr) == (&recorded.stdout, &recorded.stderr), "{plain}\n{recorded}");
}

/// The verdict on each test is the same, whatever it is: some fail in some sandboxes.
fn cpython(modules: &str) {
    let folder = Scratch::new();
    let modules: Vec<String> = modules.split(' ').map(|module| format!("test_{module}")).collect();
    let mut args = vec!["-B", "-m", "test", "--junit-xml", "verdicts.xml"];
    args.extend(modules.iter().map(String::as_str));
    let verdicts = |command: &mut Command| {
        let status = run_long(command).status;
        let xml = String::from_utf8_lossy(&folder.read("verdicts.xml")).into_owned();
        std::fs::remove_file(folder.join("verdicts.xml")).expect("remove the verdicts");
        let verdict = |case: &str| {
            let ending = ["<failure", "<error", "<skipped"].into_iter().find(|tag| case.contains(tag));
            format!("{} {}", case.split('"').next().unwrap_or(case), ending.map_or("passed", |tag| &tag[1..]))
        };
        (status, xml.split("<testcase name=\"").skip(1).map(verdict).collect::<Vec<_>>())
    };
    let plain = verdicts(folder.command("/usr/bin/python3").args(&args));
    let recorded = verdicts(&mut folder.record_command(EVERYTHING, "/usr/bin/python3", &args));
    let changed: Vec<_> = plain.1.iter().zip(&recorded.1).filter(|(before, after)| before != after).collect();
    assert!(!plain.1.is_empty() && plain == recorded, "status {} became {}; {changed:#?}", plain.0, recorded.0);
    assert!(!Profile::load(&folder.join("tally.prof")).unwrap_or_else(|error| panic!("{error}")).counts.is_empty());
    println!("the same verdict on all {} tests of {modules:?}", plain.1.len());
}
