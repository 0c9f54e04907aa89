//! Profiles for LLVM, GCC and BOLT, given to those tools.

mod bad_input;
mod oracles;

use oracles::{assert_bolt_finds_no_gap, assert_samples_equal_profgens};
use std::path::PathBuf;
use tallyprof_profile::{CountTable, Profile, Row};
use tallyprof_testkit::Scratch;

const FOR_LLVM: [&str; 3] = ["-O2", "-g", "-fdebug-info-for-profiling"];
const LETTERS: &str = r#"
fn main() {
    let text: String = std::env::args().skip(1).collect();
    let (vowels, others): (Vec<char>, _) = text.chars().partition(|c| c.is_alphabetic() && "aeiou".contains(*c));
    println!("{vowels:?} {}", others.len());
}"#;

fn build(dir: &Scratch, compiler: &str, flags: &[&str], output: &str) -> PathBuf {
    dir.write("other.cpp", include_str!("other.cpp"));
    let source = dir.write("machine.cpp", include_str!("machine.cpp"));
    dir.compile_to(compiler, source, &[flags, &["other.cpp"]].concat(), output)
}

/// The folder, the program and what it prints.
fn recorded(compiler: &str, flags: &[&str]) -> (Scratch, PathBuf, String) {
    let dir = Scratch::new();
    let program = build(&dir, compiler, flags, "machine");
    let printed = dir.record(&[], &program, &[]).success().stdout;
    (dir, program, printed)
}

/// Exports to a file with the format's name, and gives the flags that it advises.
fn advised_flags(dir: &Scratch, format: &str) -> Vec<String> {
    let advice = dir.tallyprof(&["export", "--format", format, "-o", format]).success().stderr;
    assert!(!advice.contains("record again") && !advice.contains("left out"), "{advice}");
    advice.lines().find_map(|line| line.strip_prefix("  ")).unwrap().split(' ').map(String::from).collect()
}

fn exported(dir: &Scratch, format: &str) -> String {
    dir.tallyprof(&["export", "--format", format]).success().stdout
}

#[test]
fn the_llvm_profile_is_that_of_llvm_profgen_and_clang_uses_it() {
    let (dir, program, printed) = recorded("clang++", &FOR_LLVM);
    let samples = assert_samples_equal_profgens(&dir, &program);
    assert!(samples.contains(" _ZNK6Double5applyEl:4500 _ZNK6Negate5applyEl:1500\n"), "{samples}");
    assert!(samples.lines().any(|line| line.starts_with("  0.") && line.contains("_ZL5innerl:")), "{samples}");

    let advised = advised_flags(&dir, "llvm-sample");
    let flags: Vec<&str> = ["-O2", "-g"].into_iter().chain(advised.iter().map(String::as_str)).collect();
    assert_eq!(dir.run(build(&dir, "clang++", &flags, "faster"), &[]).success().stdout, printed);
    let code = dir.run("clang++", &[&flags[..], &["-S", "-emit-llvm", "-o", "-", "machine.cpp"]].concat()).success();
    // LLVM adds 1 to each count.
    assert!(code.stdout.contains("!\"function_entry_count\", i64 6001"), "{code}");
    let tests_target = |line: &str| line.contains("icmp eq") && line.contains("@_ZNK6Double5applyEl");
    assert!(code.stdout.lines().any(tests_target), "the virtual call has no direct way: {code}");
}

#[test]
fn the_llvm_profile_of_a_rust_program_is_that_of_llvm_profgen() {
    let dir = Scratch::new();
    dir.write("letters.rs", LETTERS);
    let rustc = |flags: &[&str]| {
        let mut command = dir.command("rustc");
        command.env("RUSTC_BOOTSTRAP", "1").args(["letters.rs", "-O", "-Cdebuginfo=1"]).args(flags);
        tallyprof_testkit::run(&mut command).success();
    };
    rustc(&["-Zdebug-info-for-profiling"]);
    dir.record(&[], "./letters", &["a few words", "and 12 digits"]).success();
    assert_samples_equal_profgens(&dir, &dir.join("letters"));
    let advised = advised_flags(&dir, "llvm-sample");
    rustc(&advised.iter().map(String::as_str).chain(["--emit=llvm-ir"]).collect::<Vec<_>>());
    assert!(String::from_utf8(dir.read("letters.ll")).unwrap().contains("!\"function_entry_count\", i64 2"));
}

#[test]
fn gcc_finds_the_share_of_each_case() {
    let (dir, _, printed) = recorded("g++", &["-O2", "-g"]);
    let advised = advised_flags(&dir, "gcc-afdo");
    let faster = build(&dir, "g++", &["-O2", "-g", &advised[0], &advised[1]], "faster");
    assert_eq!(dir.run(faster, &[]).success().stdout, printed);
    dir.run("g++", &["-O2", &advised[0], "-fdump-ipa-afdo-blocks=blocks.txt", "-c", "machine.cpp"]).success();
    let dump = String::from_utf8(dir.read("blocks.txt")).unwrap();
    let dispatch = dump.split("\nlong int dispatch ").last().unwrap().split("\n}").next().unwrap();
    for code in 0..5 {
        let share = (0..6000).filter(|n| n % 17 % 7 == code).count() as f64 / 60.0;
        let stated = dispatch.split_once(&format!("case {code}: <L{code}> [")).unwrap().1.split('%').next().unwrap();
        assert!((stated.parse::<f64>().unwrap() - share).abs() < 0.1, "case {code} had {share}%: {dispatch}");
    }
}

#[test]
fn gcc_is_kept_from_vectorising_more_than_the_recorded_build_did() {
    let (dir, ..) = recorded("g++", &["-O2", "-g"]);
    assert_eq!(advised_flags(&dir, "gcc-afdo")[1..], ["-fvect-cost-model=very-cheap"]);
    let (dir, ..) = recorded("g++", &["-O3", "-g"]);
    assert_eq!(advised_flags(&dir, "gcc-afdo").len(), 1);
}

#[test]
fn bolt_finds_no_gap_in_the_flow_of_programs_and_libraries() {
    for (compiler, flags) in [("clang++", &["-O2", "-Wl,-q"][..]), ("g++", &["-O2", "-no-pie", "-fno-pie", "-Wl,-q"])] {
        let (dir, program, printed) = recorded(compiler, flags);
        dir.record(&["--append"], &program, &["77"]).success();
        assert_bolt_finds_no_gap(&dir, &[]);
        assert_eq!(dir.run("./machine.bolt", &[]).success().stdout, printed);
        assert!(exported(&dir, "bolt").contains("0 [unknown] 0 1 main 0 0 2\n"));
    }

    let dir = Scratch::new();
    let library = build(&dir, "clang++", &["-O2", "-g", "-shared", "-fPIC", "-Dmain=enter", "-Wl,-q"], "libmachine.so");
    let caller = "int enter(int, char **); int main(int argc, char **argv) { enter(argc, argv); }";
    let program = dir.compile_text("clang++", "caller.cpp", caller, &["-g", library.to_str().unwrap()]);
    let printed = dir.record(&[], &program, &[]).success().stdout;
    let advice = dir.tallyprof(&["export", "--format", "bolt", "-o", "caller.fdata"]).success().stderr;
    assert!(advice.contains(&format!("--format bolt --exe {}", library.display())), "{advice}");
    let samples = exported(&dir, "llvm-sample");
    assert!(samples.contains("\nmain:") && samples.contains("\n_Z8dispatchil:"), "{samples}");
    assert_bolt_finds_no_gap(&dir, &["--exe", "libmachine.so"]);
    std::fs::rename(dir.join("libmachine.so.bolt"), library).unwrap();
    assert_eq!(dir.run(program, &[]).success().stdout, printed);
}

/// As if the job had run this many times.
fn multiplied(mut profile: Profile, factor: u64) -> Profile {
    fn multiply<T: Row>(rows: &mut [T], factor: u64) {
        rows.iter_mut().for_each(|row| *row = row.with_counts(row.counts().map(|count| count * factor)));
    }
    let (process, mut counts) = profile.counts.each().next().unwrap();
    multiply(&mut counts.functions, factor);
    multiply(&mut counts.arcs, factor);
    multiply(&mut counts.blocks, factor);
    multiply(&mut counts.branches, factor);
    multiply(&mut counts.jumps, factor);
    profile.counts = CountTable::of(process, counts);
    profile
}

#[test]
fn runs_add_up_and_counts_too_large_for_a_format_keep_their_proportions() {
    let (dir, ..) = recorded("clang++", &FOR_LLVM);
    let twice = dir.tallyprof(&["export", "--format", "llvm-sample", "tally.prof", "tally.prof"]).success().stdout;
    assert!(twice.contains(" _ZNK6Double5applyEl:9000 _ZNK6Negate5applyEl:3000\n"), "{twice}");

    multiplied(Profile::load(&dir.join("tally.prof")).unwrap(), 1 << 43).save(&dir.join("tally.prof")).unwrap();
    for (format, before_count, limit) in [("llvm-sample", "5applyEl:", 1 << 32), ("bolt", "5applyEl 0 0 ", 1 << 48)] {
        let text = exported(&dir, format);
        let calls = |class: &str| -> u64 {
            let after = text.split_once(&format!(" _ZNK6{class}{before_count}")).unwrap().1;
            after.split_whitespace().next().unwrap().parse().unwrap()
        };
        let (often, seldom) = (calls("Double"), calls("Negate"));
        assert!(
            (limit / 1000..limit).contains(&often) && often.abs_diff(3 * seldom) <= 3,
            "{format}: {often}, {seldom}"
        );
    }
    for format in ["llvm-sample", "gcc-afdo", "bolt"] {
        let advice = dir.tallyprof(&["export", "--format", format, "-o", format]).success().stderr;
        assert!(advice.contains("divided by"), "{advice}");
    }
}
