//! What this machine can optimise a Rust program with.

use anyhow::{Context, Result, bail};
use std::path::PathBuf;
use std::process::Command;

pub const DISCRIMINATORS: &str = "-Zdebug-info-for-profiling";

const NO_RUSTC: &str = "this rustc takes no sample profile, as only a nightly one does";
const GET_RUSTC: &str = "run `cargo +nightly tallyprof pgo`";
const NO_BOLT: &str = "llvm-bolt is not on the PATH";
const GET_BOLT: &str = "install BOLT, which Debian and Ubuntu have as a package such as bolt-19";

#[derive(clap::ValueEnum, Clone, Copy, PartialEq)]
pub enum Method {
    /// Compile again with the profile, which takes a nightly rustc
    Rustc,
    /// Rearrange the linked program with llvm-bolt
    Bolt,
}

pub enum Optimiser {
    Rustc,
    Bolt(PathBuf),
}

impl Optimiser {
    pub fn find(wanted: Option<Method>) -> Result<Self> {
        if wanted != Some(Method::Bolt) && rustc_takes_samples()? {
            return Ok(Self::Rustc);
        }
        match (wanted, find_bolt()) {
            (Some(Method::Rustc), _) => bail!("{NO_RUSTC}; {GET_RUSTC}"),
            (_, Some(bolt)) => Ok(Self::Bolt(bolt)),
            (Some(Method::Bolt), None) => bail!("{NO_BOLT}; {GET_BOLT}"),
            (None, None) => bail!("{NO_RUSTC}, and {NO_BOLT}; {GET_RUSTC}, or {GET_BOLT}"),
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Rustc => "rustc",
            Self::Bolt(_) => "BOLT",
        }
    }
}

fn rustc_takes_samples() -> Result<bool> {
    let mut rustc = Command::new(std::env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()));
    Ok(rustc.args([DISCRIMINATORS, "--print=sysroot"]).output().context("cannot run rustc")?.status.success())
}

/// `llvm-bolt`, or else the newest of those with a version in their name, as Debian has them.
fn find_bolt() -> Option<PathBuf> {
    let folders = std::env::split_paths(&std::env::var_os("PATH")?).collect::<Vec<_>>();
    let files = folders.into_iter().filter_map(|folder| folder.read_dir().ok()).flatten().flatten();
    let versions = files.filter_map(|file| match file.file_name().to_str()?.strip_prefix("llvm-bolt")? {
        "" => Some((u32::MAX, file.path())),
        suffix => Some((suffix.strip_prefix('-')?.parse().ok()?, file.path())),
    });
    let usable = versions.filter(|(_, path)| path.is_file());
    usable.min_by_key(|&(version, _)| std::cmp::Reverse(version)).map(|(_, path)| path)
}
