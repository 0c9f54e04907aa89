//! The ways in which a case is built and recorded.

use crate::PROGRAMS;
use crate::directives::Script;
use std::path::{Path, PathBuf};
use tallyprof_testkit::Scratch;

/// Options of `record`.
type Mode = &'static [&'static str];
const DEFAULT: Mode = &[];
const CALLS: Mode = &["--count", "calls"];
const PTRACE: Mode = &["--sampler", "ptrace"];

type Matrix = &'static [(&'static str, &'static [Mode])];
const C: Matrix = &[
    ("gcc -O0", &[DEFAULT]),
    ("gcc -O2", &[DEFAULT, CALLS]),
    ("gcc -O2 -static", &[DEFAULT]),
    ("clang -O0 -no-pie", &[DEFAULT]),
    ("clang -O2", &[DEFAULT, PTRACE]),
    ("gcc -O2 large", &[DEFAULT]),
];
const ASSEMBLY: Matrix = &[("gcc", &[DEFAULT, CALLS, PTRACE]), ("gcc -static", &[DEFAULT])];
const RUST: Matrix = &[
    ("rustc -Copt-level=0", &[DEFAULT]),
    ("rustc -Copt-level=3", &[DEFAULT, CALLS]),
    ("rustc -Copt-level=3 -Ctarget-feature=+crt-static", &[DEFAULT]),
];
const D: Matrix = &[("ldc2 -O0", &[DEFAULT]), ("ldc2 -O2", &[DEFAULT])];
/// A prime number of them, so that each meets every other choice that is made by seed.
const RANDOM: [&str; 23] = [
    "gcc -O0",
    "gcc -O2",
    "clang -O0",
    "clang -O2",
    "gcc -Os",
    "clang -Oz",
    "gcc -O3 -fcf-protection",
    "gcc -O2 -static",
    "gcc -O1 -no-pie -fno-pie",
    "clang -O3 -no-pie -fno-pie",
    "gcc -O2 -fno-plt -fno-omit-frame-pointer",
    "gcc -O2 -mindirect-branch=thunk -mfunction-return=thunk",
    "clang -O2 -mretpoline",
    "gcc -O2 -fsplit-stack",
    "gcc -O1 -fsplit-stack -fuse-ld=gold",
    "clang -O2 -fbasic-block-sections=all",
    "clang -O0 -fbasic-block-sections=all -no-pie -fno-pie",
    "gcc -O2 -Wl,-z,pack-relative-relocs",
    "gcc -Os -no-pie -fno-pie -fuse-ld=lld",
    "gcc -O2 large",
    "gcc -Os -static large",
    "clang -O0 -no-pie -fno-pie large",
    "clang -O2 -fbasic-block-sections=all -mretpoline large",
];
/// Stands among the flags for a source that makes a module so large that its functions wait until they are reached.
const LARGE: &str = "large";
const FILLING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/record/programs/large.S");

pub struct Build {
    /// A compiler and its flags.
    command: String,
    pub modes: Vec<Mode>,
}

/// Cases take turns at the plainer builds of C and C++, unless `TALLYPROF_THOROUGH` is set.
pub fn of_case(source: &Path, text: &str, turn: usize) -> Vec<Build> {
    let matrix = match source.extension().and_then(|extension| extension.to_str()) {
        Some("c" | "cpp") => C,
        Some("S") => ASSEMBLY,
        Some("rs") => RUST,
        Some("d") => D,
        _ => panic!("no compiler is known for {}", source.display()),
    };
    let mut builds: Vec<_> =
        matrix.iter().map(|(command, modes)| Build { command: command.to_string(), modes: modes.to_vec() }).collect();
    builds.retain(|build| Script::parse(text, &build.tags()).all("not-built").next().is_none());
    let plainer = builds.iter().filter(|build| build.modes == [DEFAULT]).count();
    if matrix == C && plainer > 0 && std::env::var_os("TALLYPROF_THOROUGH").is_none() {
        let mut is_chosen = (0..plainer).map(|index| index == turn % plainer);
        let is_named = |tag: &&str| !["gcc", "clang", "O2"].contains(tag) && text.contains(&format!("//@[{tag}]"));
        builds.retain(|it| it.modes != [DEFAULT] || is_chosen.next() == Some(true) || it.tags().iter().any(is_named));
    }
    let script = Script::parse(text, &[]);
    builds.extend(script.all("also").map(|also| Build { command: also.text.clone(), modes: vec![DEFAULT] }));
    // A case that leaves out the build for the other sampler has it in its last.
    if let Some(last) = builds.len().checked_sub(1).filter(|_| builds.iter().all(|it| !it.modes.contains(&PTRACE))) {
        builds[last].modes.extend((matrix == C).then_some(PTRACE));
    }
    builds
}

pub fn of_seed(seed: u64) -> Build {
    Build { command: RANDOM[seed as usize % RANDOM.len()].to_owned(), modes: vec![DEFAULT, CALLS] }
}

impl Build {
    pub fn name(&self) -> String {
        self.command.replace(' ', "")
    }

    /// The builds that are also sampled by ptrace run as an ordinary user.
    pub fn folder(&self) -> Scratch {
        if self.modes.contains(&PTRACE) { Scratch::for_ordinary_user() } else { Scratch::new() }
    }

    /// The compiler, its flags without their dash, `static` for any static link, and the vector units of this processor.
    pub fn tags(&self) -> Vec<&str> {
        let words = self.command.split(' ').map(|word| word.trim_start_matches('-'));
        let facts = [
            ("static", self.command.contains("static")),
            ("avx2", is_x86_feature_detected!("avx2")),
            ("avx512f", is_x86_feature_detected!("avx512f")),
        ];
        words.chain(facts.into_iter().filter_map(|(tag, holds)| holds.then_some(tag))).collect()
    }

    /// Builds the case's libraries and objects, and then the case.
    pub fn compile(&self, folder: &Scratch, source: &Path, script: &Script, extra: &[&str], output: &str) -> PathBuf {
        let mut flags: Vec<&str> = self.command.split(' ').map(|it| if it == LARGE { FILLING } else { it }).collect();
        let compiler = match (flags.remove(0), source.extension().is_some_and(|extension| extension == "cpp")) {
            ("gcc", true) => "g++",
            ("clang", true) => "clang++",
            (compiler, _) => compiler,
        };
        flags.push("-g");
        flags.extend(match compiler {
            "rustc" => &["--edition=2024", "--crate-name=case"][..],
            "ldc2" => &[],
            _ => &["-D_GNU_SOURCE", "-pthread", "-I", PROGRAMS],
        });
        let libraries = script.all("library").map(|part| (part, &["-shared", "-fPIC", "-DLIBRARY"][..]));
        for (part, kind) in libraries.chain(script.all("object").map(|part| (part, &["-c", "-DOBJECT"][..]))) {
            let words = part.words();
            let mut flags = [&flags[..], kind, &words[1..]].concat();
            flags.retain(|&flag| flag != "-no-pie" && (flag != FILLING || kind[0] == "-shared"));
            folder.compile_to(compiler, source, &flags, words[0]);
        }
        folder.compile_to(compiler, source, &[&flags[..], extra, &script.words_of("flags")].concat(), output)
    }
}
