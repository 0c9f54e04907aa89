//! Builds each program under `programs/` in several ways, runs it plainly and under `record`, and holds the profile
//! to the expectations in its comments. docs/contributing.md lists the directives.

mod builds;
#[path = "../callgrind.rs"]
mod callgrind;
mod directives;
mod expect;
mod random;

use builds::Build;
use directives::{Directive, Script};
use libtest_mimic::{Arguments, Trial};
use std::path::{Path, PathBuf};
use std::process::Command;
use tallyprof_profile::Profile;
use tallyprof_testkit::{Outcome, Running, Scratch, TIME_LIMIT, run};

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/record/programs");
/// Where a program writes further directives, about counts that only it can know.
const OWN_EXPECTATIONS: &str = "expected";
const RANDOM_PROGRAMS_IN_CI: u64 = 46;

fn main() {
    let mut trials = vec![];
    let groups = entries(Path::new(PROGRAMS));
    for (turn, source) in groups.iter().filter(|path| path.is_dir()).flat_map(|group| entries(group)).enumerate() {
        let text = std::fs::read_to_string(&source).expect("read the case");
        for build in builds::of_case(&source, &text, turn) {
            let name = format!("{}::{}", source.strip_prefix(PROGRAMS).expect("a case").display(), build.name());
            let source = source.clone();
            trials.push(trial(name, move || check(&build.folder(), &source, &build)));
        }
    }
    let count = std::env::var("TALLYPROF_RANDOM_PROGRAMS").map(|text| text.parse().expect("a number of programs"));
    for seed in 0..count.unwrap_or(RANDOM_PROGRAMS_IN_CI) {
        let build = builds::of_seed(seed);
        trials.push(trial(format!("random/{seed}::{}", build.name()), move || {
            let folder = Scratch::new();
            check(&folder, &folder.write("random.cpp", random::program(seed)), &build);
        }));
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

fn trial(name: String, test: impl FnOnce() + Send + 'static) -> Trial {
    Trial::test(name, || {
        test();
        Ok(())
    })
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let listing = std::fs::read_dir(folder).expect("list the cases");
    let mut paths: Vec<_> = listing.map(|entry| entry.expect("list the cases").path()).collect();
    paths.sort();
    paths
}

fn check(folder: &Scratch, source: &Path, build: &Build) {
    let text = std::fs::read_to_string(source).expect("read the case");
    let script = Script::parse(&text, &build.tags());
    let program = build.compile(folder, source, &script, &[], "case");
    let oracle =
        script.all("oracle").next().map(|flags| build.compile(folder, source, &script, &flags.words(), "oracle"));
    for section in script.runs() {
        let args = section.words_of("run");
        let environment: Vec<_> = section.words_of("env").into_iter().filter_map(|pair| pair.split_once('=')).collect();
        let plain_run = |program: &Path| run(folder.command(program).args(&args).envs(environment.clone()));
        let status = section.all("status").last().map_or(0, |status| status.text.parse().expect("a status"));
        let plain = plain_run(&program).exits_with(status);

        for mode in &build.modes {
            let _ = std::fs::remove_file(folder.join(OWN_EXPECTATIONS));
            let options = [&["-q"], *mode, &section.words_of("record")].concat();
            let recorded = run_traced(folder.record_command(&options, &program, &args).envs(environment.clone()));
            assert_unnoticed(&plain, &recorded);
            if let Some(oracle) = &oracle {
                assert_eq!(plain_run(oracle).exits_with(status).stdout, plain.stdout, "the oracle's output");
            }
            let own = std::fs::read_to_string(folder.join(OWN_EXPECTATIONS)).unwrap_or_default();
            assert_eq!(section.all("self-counting").next().is_some(), !own.is_empty(), "self-counting: {own}");

            let profile =
                Profile::load(&folder.join("tally.prof")).unwrap_or_else(|error| panic!("{error}: {recorded}"));
            assert_eq!(profile.runs[0].exit_status, Some(status), "the status in the profile");
            let own: Vec<_> = own.lines().map(|line| Directive::parse(line, 0)).collect();
            let counts_lines = !options.contains(&"calls");
            let mut faults = expect::faults(&profile, source, section.directives.iter().chain(&own), counts_lines);
            if section.all("callgrind").next().is_some() && mode.is_empty() {
                faults.extend(callgrind::compare(folder, &profile, &program, &args, &environment).differences);
            }
            assert!(faults.is_empty(), "{}:\n  {}", recorded.command, faults.join("\n  "));
        }
    }
}

/// At every stop both sides wait their turn for a core, so a run with many stops slows with the machine's load.
fn run_traced(command: &mut Command) -> Outcome {
    let load = std::fs::read_to_string("/proc/loadavg").ok().and_then(|text| text.split(' ').next()?.parse().ok());
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let limit = TIME_LIMIT.mul_f64((load.unwrap_or(0.0) / cores as f64 / 2.0).max(1.0));
    Running::start(command).wait_at_most(limit).unwrap_or_else(|killed| panic!("no end after {limit:?}: {killed}"))
}

fn assert_unnoticed(plain: &Outcome, recorded: &Outcome) {
    let seen = |outcome: &Outcome| (outcome.status, outcome.stdout_bytes.clone(), outcome.stderr.clone());
    assert!(seen(plain) == seen(recorded), "the program noticed:\n{plain}\n{recorded}");
}
