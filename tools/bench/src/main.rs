//! The benchmark: `scripts/bench` builds and runs it. Tables go to stdout as Markdown, and progress to stderr.

mod measure;
mod suites;
mod table;
mod workloads;

use clap::Parser;
use clap::builder::PossibleValuesParser;
use std::path::PathBuf;

/// Measures tallyprof beside a plain run and other profilers.
#[derive(Parser)]
#[command(name = "scripts/bench")]
pub struct Bench {
    /// The suites to run [default: all]
    #[arg(value_parser = PossibleValuesParser::new(suites::ALL.iter().map(|suite| suite.0)))]
    suites: Vec<String>,
    /// Where the workloads are built, or were built before
    #[arg(long, value_name = "FOLDER", default_value = "target/workloads", overrides_with = "workloads")]
    pub workloads: PathBuf,
    /// Only these workloads
    #[arg(long, value_delimiter = ',', value_name = "NAME,...", value_parser = workloads::names())]
    pub only: Vec<String>,
    /// Runs of each command
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    pub repeats: u32,
    /// Leave out these other profilers, or `all` of them
    #[arg(long, value_delimiter = ',', value_name = "PEER,...")]
    pub without: Vec<String>,
    /// Another build of tallyprof, for the suites `overhead`, `jobs` and `timeline`
    #[arg(long, value_name = "COMMAND")]
    pub against: Option<PathBuf>,
    /// Runs of each other profiler
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    pub peer_repeats: u32,
    /// Stop another profiler after this long, and show its figure as a lower bound
    #[arg(long, value_name = "SECONDS", default_value_t = 8)]
    pub peer_limit: u64,
}

impl Bench {
    pub fn wants_peer(&self, name: &str) -> bool {
        !self.without.iter().any(|left_out| left_out == "all" || left_out == name)
    }
}

fn main() {
    let mut bench = Bench::parse();
    bench.workloads = std::path::absolute(&bench.workloads).expect("--workloads is a path");
    let cpuinfo = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpuinfo.lines().find_map(|line| line.strip_prefix("model name\t: ")).unwrap_or("unknown processor");
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    println!("{model}, {cores} cores. Medians of {} interleaved runs, ± half their range.", bench.repeats);
    for (name, run) in suites::ALL {
        if bench.suites.is_empty() || bench.suites.iter().any(|wanted| wanted == name) {
            run(&bench);
        }
    }
}
