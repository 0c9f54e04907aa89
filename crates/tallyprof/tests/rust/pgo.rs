//! `cargo tallyprof pgo`, through cargo itself.

use crate::cargo::{cargo_tallyprof, package};
use tallyprof_testkit::{Outcome, Scratch};

const LIBRARY: &str = "
#[inline(never)]
pub fn steps(mut n: u64) -> u64 {
    let mut steps = 0;
    while n > 1 {
        n = if n % 2 == 0 { n / 2 } else { 3 * n + 1 };
        steps += 1;
    }
    steps
}";

const PROGRAM: &str = r#"
#[cfg(not(from_settings))]
compile_error!("the user's flags were lost");

fn main() {
    match std::env::args().nth(1).unwrap_or_else(|| std::process::exit(3)).parse::<u64>() {
        Ok(last) => println!("{}", (1..=last).map(collatz::steps).sum::<u64>()),
        Err(_) => println!("{:?}", std::env::current_exe()),
    }
}"#;

fn workspace() -> Scratch {
    let dir = Scratch::new();
    package(&dir, "collatz", "collatz", "");
    dir.write("collatz/src/lib.rs", LIBRARY);
    package(&dir, "my app", "app", "[dependencies]\ncollatz.path = '../collatz'");
    dir.write("my app/src/main.rs", PROGRAM);
    dir.write("my app/.cargo/config.toml", "build.rustflags = ['--cfg=from_settings', '-Aunexpected_cfgs']");
    dir
}

/// With `RUSTC_BOOTSTRAP`, any rustc can be a nightly or a stable one.
fn pgo(dir: &Scratch, is_nightly: bool, args: &[&str]) -> Outcome {
    let channel = ("RUSTC_BOOTSTRAP", if is_nightly { "1" } else { "-1" });
    cargo_tallyprof(dir, "my app", &[&["pgo", "--runs", "3"], args].concat(), &[channel])
}

#[test]
fn a_nightly_rustc_rebuilds_the_dependencies_too_and_a_stable_one_leaves_it_to_bolt() {
    let dir = workspace();
    for (is_nightly, optimiser, trace) in [(true, "rustc", "optimised"), (false, "BOLT", "app.fdata")] {
        let ran = pgo(&dir, is_nightly, &["--", "1000"]).success();
        assert!(
            ran.stdout.contains(&format!("optimised by {optimiser}")) && !ran.stderr.contains("record again"),
            "{ran}"
        );
        let named = ran.stdout.trim_end().rsplit(": ").next().unwrap();
        for program in [named, "target/tallyprof-pgo/bin/app"] {
            assert_eq!(dir.run(dir.join("my app").join(program), &["1000"]).success().stdout, "59542\n");
        }
        assert!(dir.join("my app/target/tallyprof-pgo").join(trace).exists());
        // rustc marks the hot code of the dependency, and BOLT moves it to a new `.text`.
        let symbols = dir.run("sh", &["-c", HOT_SECTIONS[usize::from(is_nightly)]]).success().stdout;
        assert!(symbols.contains("collatz"), "{optimiser}: {symbols}");
    }
    let listing = dir.run("ls", &["-A", "my app", "my app/target"]).success().stdout;
    assert_eq!(listing, "my app:\n.cargo\nCargo.lock\nCargo.toml\nsrc\ntarget\n\nmy app/target:\ntallyprof-pgo\n");

    pgo(&dir, false, &[]).fails_with(2, &["the job failed", "after `--`"]);
    pgo(&dir, false, &["--", "where"]).fails_with(2, &["prints something else", "do not use it"]);
    dir.write("my app/src/bin/other.rs", "fn main() {}");
    pgo(&dir, false, &[]).fails_with(2, &["`--bin app` or `--bin other`"]);
}

const HOT_SECTIONS: [&str; 2] = [
    "objdump -t -j .text 'my app/target/tallyprof-pgo/bin/app' | grep steps",
    "objdump -t my*/target/tallyprof-pgo/optimised/*/deps/libcollatz*.rlib | grep -F .text.hot",
];

#[test]
fn a_missing_tool_is_named_before_anything_is_built() {
    let dir = workspace();
    pgo(&dir, false, &["--with", "rustc"]).fails_with(2, &["nightly"]);
    let toolchain = dir.run("rustc", &["--print=sysroot"]).success().stdout;
    std::fs::create_dir(dir.join("bin")).unwrap();
    for tool in ["cargo", "rustc"] {
        std::os::unix::fs::symlink(format!("{}/bin/{tool}", toolchain.trim_end()), dir.join("bin").join(tool)).unwrap();
    }
    let mut command = dir.command(env!("CARGO_BIN_EXE_cargo-tallyprof"));
    command.arg("pgo").current_dir(dir.join("my app")).env("PATH", dir.join("bin")).env("RUSTC_BOOTSTRAP", "-1");
    tallyprof_testkit::run(&mut command)
        .fails_with(2, &["cargo +nightly tallyprof pgo", "llvm-bolt is not on the PATH"]);
    assert!(!dir.join("my app/target").exists());
}
