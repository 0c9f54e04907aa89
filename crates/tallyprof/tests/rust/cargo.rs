//! `cargo tallyprof`, through cargo itself.

use crate::{count_on, line_of};
use serde_json::json;
use std::path::Path;
use tallyprof_testkit::{Outcome, Scratch, named, project_root, run};

const LIBRARY: &str = r#"
pub fn sign(value: i32) -> &'static str {
    if value < 0 {
        "negative"
    } else if value == 0 {
        "zero"
    } else {
        "positive"
    }
}

#[test]
fn unit() {
    assert_eq!(sign(outside::one()).len(), 8);
}
"#;

const PROGRAM: &str = r#"
fn main() {
    println!("{}", numbers::sign(-1));
}
"#;

const RUNS_PROGRAM: &str = r#"
#[test]
fn runs() {
    let status = std::process::Command::new(env!("CARGO_BIN_EXE_app")).status().unwrap();
    assert!(status.success() && std::env::var_os("FAIL").is_none());
}
"#;

pub fn package(dir: &Scratch, folder: &str, name: &str, more: &str) {
    dir.write(format!("{folder}/Cargo.toml"), format!("{more}\n[package]\nname = '{name}'\nedition = '2024'\n"));
}

pub fn cargo_tallyprof(dir: &Scratch, folder: &str, args: &[&str], variables: &[(&str, &str)]) -> Outcome {
    let ours = Path::new(env!("CARGO_BIN_EXE_cargo-tallyprof")).with_file_name("");
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut command = dir.command("cargo");
    command.env("PATH", std::env::join_paths([ours].into_iter().chain(std::env::split_paths(&path))).unwrap());
    for inherited in ["CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR", "RUSTFLAGS", "CARGO_ENCODED_RUSTFLAGS"] {
        command.env_remove(inherited);
    }
    command.env("CARGO_NET_OFFLINE", "true").envs(variables.iter().copied());
    run(command.current_dir(dir.join(folder)).arg("tallyprof").args(args))
}

#[test]
fn coverage_is_of_the_workspace_and_of_this_build_alone() {
    let dir = Scratch::new();
    package(&dir, "outside", "outside", "");
    dir.write("outside/src/lib.rs", "#[inline]\npub fn one() -> i32 { 1 }");
    dir.write("my work/Cargo.toml", "[workspace]\nresolver = '3'\nmembers = ['app', 'numbers']");
    dir.write("my work/.cargo/config.toml", "build.rustflags = ['--cfg=configured']");
    package(&dir, "my work/numbers", "numbers", "dependencies.outside.path = '../../outside'");
    dir.write("my work/numbers/src/lib.rs", LIBRARY);
    dir.write("my work/numbers/build.rs", "#![allow(unexpected_cfgs)]\n#[cfg(configured)]\nfn main() {}");
    package(&dir, "my work/app", "app", "dependencies.numbers.path = '../numbers'");
    dir.write("my work/app/src/main.rs", PROGRAM);
    dir.write("my work/app/tests/runs.rs", RUNS_PROGRAM);
    let coverage =
        |args: &[&str], variables| cargo_tallyprof(&dir, "my work", &[&["coverage"], args].concat(), variables);
    let signs = |json: &serde_json::Value, source: &str| {
        let file = json["files"].as_array().unwrap().last().unwrap();
        ["negative", "zero", "positive"].map(|word| count_on(file, line_of(source, word)).unwrap())
    };

    let first = coverage(&["--json"], &[]).json();
    let files: Vec<_> = first["files"].as_array().unwrap().iter().map(|file| &file["path"]).collect();
    let own = ["app/src/main.rs", "app/tests/runs.rs", "numbers/src/lib.rs"].map(|file| dir.join("my work").join(file));
    assert_eq!(json!(files), json!(own));
    assert_eq!((signs(&first, LIBRARY), &first["warnings"]), ([1, 0, 1], &json!([])));
    assert_eq!(named(&first["files"][0]["function_counts"], "app::main")["calls"], 1);
    assert_eq!(coverage(&["--json"], &[]).json(), first);
    assert_eq!(dir.tallyprof(&["coverage", "--json", "my work/target/tallyprof-coverage/coverage.prof"]).json(), first);
    assert_eq!(dir.run("find", &[".", "-name", "*.profraw"]).success().stdout, "");

    let failed = coverage(&[], &[("FAIL", "1")]).exits_with(101);
    assert!(failed.stderr.contains("not all tests passed") && failed.stdout.contains("best instance"), "{failed}");
    assert!(failed.stdout.contains(&format!("numbers/src/lib.rs: {}\n", line_of(LIBRARY, "zero"))), "{failed}");
    coverage(&["--fail-under", "100"], &[]).fails_with(1, &["under 100%"]);

    let edited = format!("\n\n{}", LIBRARY.replace("sign(outside::one()).len(), 8", "sign(0).len(), 4"));
    dir.write("my work/numbers/src/lib.rs", &edited);
    let second = coverage(&["--json", "-p", "numbers"], &[]).json();
    assert_eq!((signs(&second, &edited), &second["warnings"]), ([0, 1, 0], &json!([])));
    assert_eq!(second["files"].as_array().unwrap().len(), 1);

    dir.write("my work/numbers/src/lib.rs", "broken");
    coverage(&[], &[]).fails_with(101, &["could not compile"]);
    cargo_tallyprof(&dir, "", &["coverage"], &[]).fails_with(2, &["Cargo.toml", "--manifest-path"]);
}

const COUNTED: &str = r#"
#[inline(never)]
fn step(value: usize) -> usize {
    tally::count!("steps");
    std::hint::black_box(value)
}
fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let steps = (0..arguments.len()).map(step).count();
    let facts = (cfg!(debug_assertions), cfg!(feature = "extra"), std::env::var("CARGO_PKG_NAME").unwrap());
    println!("{arguments:?} {facts:?}");
    std::process::exit(if steps == 3 { 7 } else { 0 });
}
"#;

#[test]
fn records_what_cargo_would_run() {
    let dir = Scratch::new();
    let workspace = "[workspace]\nresolver = '3'\nmembers = ['app', 'other']\n[profile.release]\nstrip = true";
    dir.write("Cargo.toml", workspace);
    dir.write(".cargo/config.toml", "target.'cfg(unix)'.runner = ['false']");
    let counters = json!(project_root().join("crates/counters"));
    let more = format!(
        "features.extra = []\nbench = [{{ name = 'load', harness = false }}]\n\
         dependencies.tally = {{ package = 'tallyprof-counters', path = {counters} }}"
    );
    package(&dir, "app", "app", &more);
    for file in ["src/main.rs", "examples/demo.rs", "benches/load.rs"] {
        dir.write(format!("app/{file}"), COUNTED);
    }
    dir.write("app/tests/checks.rs", "#[test]\nfn check() { tally::count!(\"steps\"); }");
    package(&dir, "other", "other", "");
    dir.write("other/src/main.rs", "fn main() {}");
    let record = |args: &[&str]| cargo_tallyprof(&dir, "", args, &[]);
    let report = |file: &str| dir.tallyprof(&["report", "--json", file]).json();

    let first = record(&["-p", "app", "--features", "extra", "--", "a b", "-o", "--"]).exits_with(7);
    assert_eq!(first.stdout, "[\"a b\", \"-o\", \"--\"] (false, true, \"app\")\n");
    let json = report("tally.prof");
    let step = named(&json["functions"], "app::step");
    assert_eq!((&step["calls"], &step["line"]), (&json!(3), &json!(line_of(COUNTED, "fn step"))));
    assert_eq!(named(&json["counters"], "steps")["count"], 3);
    assert_eq!(dir.read("Cargo.toml"), workspace.as_bytes());
    assert!(!dir.join("target/release").exists());

    let options = ["--example", "demo", "--profile", "dev", "--no-counters", "-q", "-F", "0", "--count=calls"];
    let second = record(&[&options[..], &["-o", "demo.prof", "--", "a"]].concat()).success();
    assert_eq!(second.stdout, "[\"a\"] (true, false, \"app\")\n");
    let json = report("demo.prof");
    assert_eq!(named(&json["functions"], "demo::step")["calls"], 1);
    assert_eq!(json!([json["counters"], json["instructions"], json["samples"]]), json!([[], null, null]));

    // These run in the package's folder, and the profile still comes to this one.
    for (flag, name) in [("--test", "checks"), ("--bench", "load")] {
        record(&[flag, name, "--profile", "dev"]).success();
        let json = report("tally.prof");
        assert!(json["runs"][0]["command"][0].as_str().unwrap().contains(&format!("/{name}-")), "{}", json["runs"]);
        assert_eq!(named(&json["counters"], "steps")["count"], 1);
    }
    record(&[]).fails_with(101, &["app", "other"]);
    record(&["--count", "everything"]).fails_with(125, &["everything", "lines"]);
}

const CALLER: &str = r#"
#[inline]
fn slow(rounds: u64) -> u64 {
    outside::spin(rounds)
}
fn main() {
    assert!(std::env::vars().all(|(name, _)| !name.contains("RUNNER") && !name.contains("TALLYPROF_CARGO")));
    assert!(std::process::Command::new(env!("CARGO")).arg("--version").status().unwrap().success());
    println!("{}", (0..std::hint::black_box(321)).map(slow).sum::<u64>());
}
"#;

#[test]
fn the_summary_is_of_the_workspace_whatever_the_runner() {
    let dir = Scratch::new();
    package(&dir, "outside", "outside", "");
    let spin = "#[inline(never)]\npub fn spin(n: u64) -> u64 { (0..n * 2000).map(std::hint::black_box).sum() }";
    dir.write("outside/src/lib.rs", spin);
    dir.write("work/Cargo.toml", "[workspace]\nresolver = '3'\nmembers = ['foo-app', 'foo-lib']");
    let more = "dependencies.outside.path = '../../outside'\nbench = [{ name = 'load', harness = false }]";
    package(&dir, "work/foo-app", "foo-app", more);
    dir.write("work/foo-app/src/main.rs", CALLER.replace("env!(\"CARGO\")", "\"true\""));
    dir.write("work/foo-app/benches/load.rs", CALLER);
    package(&dir, "work/foo-lib", "foo-lib", "");
    dir.write("work/foo-lib/src/lib.rs", "");
    let record = |args: &[&str]| cargo_tallyprof(&dir, "work", args, &[("COLUMNS", "80")]);

    for runner in ["'false'", "['false', 'more']"] {
        dir.write("work/.cargo/config.toml", format!("target.x86_64-unknown-linux-gnu.runner = {runner}"));
        let summary = record(&["-p", "foo-*"]).success().stderr;
        let top = summary.lines().skip_while(|line| !line.contains("share")).nth(1).unwrap_or_default();
        assert!(top.contains(" 321 ") && top.contains("slow") && !summary.contains("spin"), "{summary}");
    }
    record(&["-p", "bar-*"]).fails_with(125, &["bar-*"]);

    record(&["--bench", "load"]).success();
    let report = dir.tallyprof(&["report", "--json", "--by", "process", "work/tally.prof"]).json();
    let is_benchmark = |process: &serde_json::Value| process["name"].as_str().unwrap().starts_with("load-");
    assert!(report["processes"].as_array().unwrap().iter().all(is_benchmark), "{}", report["processes"]);
    assert!(!report["warnings"].to_string().contains("cargo"), "{}", report["warnings"]);
}
