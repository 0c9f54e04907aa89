//! The programs that are measured. `workloads/build` builds them.

use crate::Bench;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

pub struct Workload {
    pub name: &'static str,
    /// One that starts with `./` is a file in the folder of workloads.
    args: &'static [&'static str],
    /// The most that `tallyprof record` may cost, as a multiple of a plain run's wall time.
    pub ceiling: f64,
    /// Whether it is built from C or C++, and so can be rebuilt with `-pg`.
    pub rebuildable: bool,
}

const fn workload(name: &'static str, args: &'static [&'static str], ceiling: f64, rebuildable: bool) -> Workload {
    Workload { name, args, ceiling, rebuildable }
}

const ALL: [Workload; 10] = [
    workload("tiny", &[], 1.3, true),
    workload("threads", &[], 1.3, true),
    workload("shapes", &[], 1.35, true),
    workload("lua", &["./mix.lua"], 1.3, true),
    workload("sqlite", &[], 1.3, true),
    workload("zstd", &["./sqlite3.c"], 1.1, true),
    workload("ripgrep", &["-j1", "--count-matches", r"\b\w+\s*[(]\w*[)]|\w+_\w+", "./corpus.txt"], 1.3, false),
    workload("python", &["./mix.py"], 1.35, false),
    workload("perl", &["./mix.pl"], 1.35, false),
    workload("cc1", &["-quiet", "-O2", "-fpreprocessed", "./lua.i", "-o", "-"], 1.5, false),
];

/// Only the suite `pgo` has `markdown`.
pub fn names() -> Vec<&'static str> {
    ALL.iter().map(|workload| workload.name).chain(["markdown"]).collect()
}

impl Workload {
    fn command(&self, folder: &Path, compiler_flags: &str) -> Vec<OsString> {
        let argument = |word: &&str| word.strip_prefix("./").map_or(word.into(), |file| folder.join(file).into());
        let program = build(folder, self.name, compiler_flags);
        std::iter::once(program.into()).chain(self.args.iter().map(argument)).collect()
    }
}

impl Bench {
    /// The workloads that `--only` allows.
    pub fn chosen(&self) -> impl Iterator<Item = &'static Workload> {
        ALL.iter().filter(|workload| self.allows(workload.name))
    }

    pub fn allows(&self, workload: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|name| name == workload)
    }

    /// The command line of a workload, which is built if need be.
    pub fn job(&self, name: &str) -> Vec<OsString> {
        find(name).command(&self.workloads, "")
    }

    /// Reads the workload's files, so that its first run need not wait for the disk.
    pub fn warm_up(&self, name: &str) {
        for mut file in self.job(name).iter().filter_map(|word| std::fs::File::open(word).ok()) {
            std::io::copy(&mut file, &mut std::io::sink()).expect("read the workload's files");
        }
    }

    /// The command line of a workload built with `-pg`.
    pub fn gprof_job(&self, name: &str) -> Vec<OsString> {
        find(name).command(&self.workloads.join("pg"), "-pg")
    }

    /// The same, with a section for each function, and with its object files kept beside it as `NAME-*.o`.
    pub fn job_in_sections(&self, name: &str) -> Vec<OsString> {
        find(name).command(&self.workloads.join("sections"), "-ffunction-sections -save-temps=obj")
    }

    /// Any program that `workloads/build` knows.
    pub fn program(&self, name: &str) -> PathBuf {
        build(&self.workloads, name, "")
    }
}

fn find(name: &str) -> &'static Workload {
    ALL.iter().find(|workload| workload.name == name).unwrap_or_else(|| panic!("no workload is named {name}"))
}

fn build(folder: &Path, name: &str, compiler_flags: &str) -> PathBuf {
    build_with(folder, name, compiler_flags, &[])
}

/// `environment` may name other compilers.
pub fn build_with(folder: &Path, name: &str, compiler_flags: &str, environment: &[(&str, &str)]) -> PathBuf {
    let program = folder.join(name);
    if !program.exists() {
        eprintln!("building {}", program.display());
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/workloads/build");
        let status = Command::new(script)
            .arg(folder)
            .arg(name)
            .env("EXTRA", compiler_flags)
            .envs(environment.iter().copied())
            .status();
        assert!(status.is_ok_and(|status| status.success()), "cannot build {name}");
    }
    program
}
