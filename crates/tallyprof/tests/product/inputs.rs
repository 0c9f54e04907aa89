//! Every reading command, with each of its options, gives a result on every kind of input or says what that lacks.

use crate::{APP, app, options_of, parser};
use tallyprof_testkit::{Scratch, run};

/// The commands that take no profile, and `gprof`, whose options are GNU's and have tests of their own.
const OTHER_COMMANDS: [&str; 3] = ["record", "inspect", "gprof"];

const INPUTS: [&[&str]; 8] = [
    &["everything.prof"],
    &["samples.prof"],
    &["calls.prof"],
    &["gmon.out", "--exe=with-pg"],
    &["app.profraw", "--exe=with-coverage"],
    &["trace.log"],
    &["stacks.folded"],
    &["version-1.prof"],
];

/// For the options that take a value and do not list the choices.
fn value_for(option: &clap::Arg) -> &'static str {
    match (option.get_long().unwrap(), option.get_value_names().unwrap()[0].as_str()) {
        ("exe", _) => "app",
        ("baseline", _) => "calls.prof",
        ("source", _) => "app.c",
        ("process" | "thread", _) => "app",
        ("output" | "lcov" | "cobertura", _) => "-",
        ("include", _) => "*.c",
        ("exclude", _) => "*.h",
        ("from", _) => "0.001",
        ("to", _) => "9",
        ("slices", _) => "3",
        ("cache", _) => "32768",
        (_, "FUNCTION" | "TEXT") => "main",
        (_, "ROWS" | "LEVELS") => "2",
        (_, "PERCENT") => "0",
        (_, "OLD=NEW" | "KEY=VALUE") => "a=b",
        (long, _) => panic!("add a value for --{long} to value_for"),
    }
}

/// No option, then each option with each of its choices.
fn variants(command: &clap::Command) -> Vec<Option<String>> {
    let mut variants = vec![None];
    for (long, option) in options_of(command) {
        let choices = option.get_possible_values();
        if !option.get_action().takes_values() {
            variants.push(Some(format!("--{long}")));
        } else if choices.is_empty() {
            variants.push(Some(format!("--{long}={}", value_for(option))));
        } else {
            variants.extend(choices.iter().map(|choice| Some(format!("--{long}={}", choice.get_name()))));
        }
    }
    variants
}

/// What a command needs beside this variant.
fn required(command: &str, variant: &str) -> Option<&'static str> {
    match (command, variant.split('=').next()?) {
        (_, "--format") | ("html", "--open") | ("merge" | "html", "--output") => None,
        ("export", "--include" | "--exclude") => Some("--format=lcov"),
        ("coverage" | "html", "--include" | "--exclude") => (command == "html").then_some("--output=-"),
        (_, "--include" | "--exclude") if command != "merge" => Some("--mine"),
        ("diff", "--function") => Some("--fail-above=2"),
        ("export", _) => Some("--format=pprof"),
        ("merge" | "html", _) => Some("--output=-"),
        _ => None,
    }
}

fn make_inputs(dir: &Scratch) {
    let app = app(dir);
    let everything = [
        "-oeverything.prof",
        "--trace-calls",
        "--probe=leaf print n",
        "--heap",
        "--waits",
        "--locality=exact",
        "--clock=wall",
    ];
    dir.record(&everything, &app, &[]).success();
    dir.record(&["-osamples.prof", "--count=none", "--clock=wall"], &app, &["spin"]).success();
    dir.record(&["-ocalls.prof", "--count=calls", "-F0"], &app, &[]).success();
    let source = dir.write("app.c", APP);
    dir.run(dir.compile_to("gcc", &source, &["-g", "-pg"], "with-pg"), &["spin"]).success();
    let covered =
        dir.compile_to("clang", &source, &["-fprofile-instr-generate", "-fcoverage-mapping"], "with-coverage");
    run(dir.command(covered).env("LLVM_PROFILE_FILE", "app.profraw")).success();
    dir.write(
        "trace.log",
        "------------------\n\t    3\tmain\nleaf\t3\t20\t20\n------------------\nmain\t0\t50\t30\n\t    3\tleaf\n",
    );
    dir.write("stacks.folded", "main;work;leaf 3\nmain 1\n");
    dir.write("version-1.prof", crate::file_format::FIXTURE);
}

#[test]
fn every_command_on_every_input_gives_a_result_or_a_reason() {
    let dir = Scratch::new();
    make_inputs(&dir);
    let (parser, is_thorough) = (parser(), std::env::var_os("TALLYPROF_THOROUGH").is_some());
    let commands = parser.get_subcommands().filter(|command| !OTHER_COMMANDS.contains(&command.get_name()));
    crate::assert_no_faults(commands, |command| {
        let mut faults = Vec::new();
        let name = command.get_name();
        for (turn, variant) in variants(command).into_iter().enumerate() {
            let variant = variant.as_deref();
            let words: Vec<&str> = variant.into_iter().chain(required(name, variant.unwrap_or(""))).collect();
            let mut results = 0;
            for (index, input) in INPUTS.into_iter().enumerate() {
                // Options take turns at the other inputs, once one has given a result.
                if !is_thorough && variant.is_some() && results > 0 && index != 1 + turn % (INPUTS.len() - 1) {
                    continue;
                }
                // Bare counters are for when there is no executable.
                let input = if words == ["--counters"] { &input[..1] } else { input };
                let mut line = dir.command(tallyprof_testkit::tallyprof_path());
                line.env("BROWSER", "true")
                    .arg(name)
                    .args(&words)
                    .args(input)
                    .args((name == "diff").then_some(input[0]));
                let outcome = run(&mut line);
                let is_json = || serde_json::from_slice::<serde_json::Value>(&outcome.stdout_bytes).is_ok();
                let has_output = !outcome.stdout.is_empty() || outcome.stderr.contains("tally.html");
                let is_result = outcome.status == 0 && has_output && (words != ["--json"] || is_json());
                let is_reason = outcome.status == 2 && outcome.stderr.contains("tallyprof: error: ");
                results += usize::from(is_result);
                if !is_result && !is_reason {
                    faults.push(format!("{:.500}", outcome.to_string()));
                }
            }
            if results == 0 {
                faults.push(format!("{name} {words:?} works on no input"));
            }
        }
        faults
    });
}
