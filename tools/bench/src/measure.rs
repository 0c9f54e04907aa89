//! Runs the variants of one job in turn, several times, and sums up their time and memory.

use crate::Bench;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use tallyprof_testkit::{Outcome, Running, Scratch, tallyprof_path};

pub const OTHER_BUILD: &str = "other build";
const OWN_LIMIT: Duration = Duration::from_secs(600);
const MEMORY_INTERVAL: Duration = Duration::from_millis(10);

/// One way to run a job. Each run starts in an empty folder, so nothing is left from the one before.
#[derive(Clone)]
pub struct Variant {
    pub name: String,
    pub command: Vec<OsString>,
    /// Another profiler: it runs less often, may be stopped, and may fail or print what it likes.
    pub peer: bool,
    /// Where to put the `tally.prof` of the last run.
    pub keep_profile: Option<PathBuf>,
}

impl Variant {
    pub fn new(name: &str, command: &[impl AsRef<OsStr>]) -> Self {
        let command = command.iter().map(|word| word.as_ref().to_owned()).collect();
        Self { name: name.to_owned(), command, peer: false, keep_profile: None }
    }

    /// `job` under `tallyprof record OPTIONS`.
    pub fn record(name: &str, options: &[&str], job: &[OsString]) -> Self {
        let mut variant = Self::new(name, &[tallyprof_path().as_os_str(), "record".as_ref()]);
        variant.command.extend(options.iter().chain(&["--"]).map(OsString::from).chain(job.iter().cloned()));
        variant
    }

    /// `job` after the words of another profiler's command.
    pub fn peer(name: &str, prefix: &[&str], job: &[OsString]) -> Self {
        let mut variant = Self { peer: true, ..Self::new(name, prefix) };
        variant.command.extend(job.iter().cloned());
        variant
    }

    pub fn keeping_profile(self, path: &Path) -> Self {
        Self { keep_profile: Some(path.to_owned()), ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Finished,
    /// At the peer's time limit: the figures are lower bounds.
    Stopped,
    Failed,
}

pub struct Run {
    pub outcome: Outcome,
    pub ending: Ending,
    /// The peak resident bytes of the process that was started: the recorder, where there is one.
    pub own_peak: u64,
    /// The same for the largest of its children.
    pub child_peak: u64,
}

impl Run {
    pub fn wall(&self) -> f64 {
        self.outcome.wall.as_secs_f64()
    }

    pub fn cpu(&self) -> f64 {
        self.outcome.cpu.as_secs_f64()
    }
}

/// The runs of one variant.
pub struct Series {
    pub name: String,
    pub runs: Vec<Run>,
}

impl Series {
    pub fn figure(&self, of: impl Fn(&Run) -> f64) -> Figure {
        Figure::of(self.runs.iter().map(of).collect())
    }

    pub fn wall(&self) -> Figure {
        self.figure(Run::wall)
    }

    pub fn cpu(&self) -> Figure {
        self.figure(Run::cpu)
    }

    pub fn own_megabytes(&self) -> f64 {
        self.figure(|run| run.own_peak as f64 / 1e6).median
    }

    pub fn child_megabytes(&self) -> f64 {
        self.figure(|run| run.child_peak as f64 / 1e6).median
    }

    pub fn ending(&self) -> Ending {
        self.runs.last().map_or(Ending::Failed, |run| run.ending)
    }

    /// A table cell: a figure of this series, such as [`Series::wall`], over that of `base`.
    pub fn ratio(&self, base: &Series, of: fn(&Series) -> Figure) -> String {
        self.cell(of(self).scaled(1.0 / of(base).median))
    }

    /// Each run over that of `base` in the same round, since a shared machine's speed drifts.
    pub fn paired(&self, base: &Series, of: fn(&Run) -> f64) -> Figure {
        if self.runs.len() != base.runs.len() {
            return self.figure(of).scaled(1.0 / base.figure(of).median);
        }
        Figure::of(self.runs.iter().zip(&base.runs).map(|(run, base)| of(run) / of(base)).collect())
    }

    pub fn cell(&self, ratio: Figure) -> String {
        match self.ending() {
            Ending::Finished => format!("{ratio:.2}"),
            Ending::Stopped => format!("over {:.1}", ratio.median),
            Ending::Failed => "failed".to_owned(),
        }
    }
}

/// A median, and half the range where there is more than one value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Figure {
    pub median: f64,
    pub spread: Option<f64>,
}

impl Figure {
    pub fn of(mut values: Vec<f64>) -> Self {
        values.sort_by(f64::total_cmp);
        let last = values.len() - 1;
        let median = (values[last / 2] + values[last.div_ceil(2)]) / 2.0;
        Self { median, spread: (last > 0).then(|| (values[last] - values[0]) / 2.0) }
    }

    pub fn scaled(self, factor: f64) -> Self {
        Self { median: self.median * factor, spread: self.spread.map(|spread| spread * factor) }
    }
}

impl std::fmt::Display for Figure {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let digits = out.precision().unwrap_or(2);
        write!(out, "{:.digits$}", self.median)?;
        self.spread.map_or(Ok(()), |spread| write!(out, " ±{spread:.digits$}"))
    }
}

pub fn geometric_mean(values: &[f64]) -> f64 {
    (values.iter().map(|value| value.ln()).sum::<f64>() / values.len() as f64).exp()
}

impl Bench {
    /// The same recording by the build that `--against` names.
    pub fn by_other_build(&self, ours: &Variant) -> Option<Variant> {
        Some(Variant::new(OTHER_BUILD, &[&[self.against.as_ref()?.into()], &ours.command[1..]].concat()))
    }

    /// Runs the variants of one job, interleaved. All but the peers must succeed and print what the first one prints.
    pub fn compare(&self, job: &str, variants: &[Variant]) -> Vec<Series> {
        let mut all: Vec<_> = variants.iter().map(|each| Series { name: each.name.clone(), runs: vec![] }).collect();
        for round in 0..self.repeats.max(self.peer_repeats) {
            for (index, variant) in variants.iter().enumerate() {
                let repeats = if variant.peer { self.peer_repeats } else { self.repeats };
                if round >= repeats || (round > 0 && all[index].ending() != Ending::Finished) {
                    continue;
                }
                let run = self.run_once(job, variant);
                if let (Some(first), false) = (all[0].runs.first(), variant.peer) {
                    let same = run.outcome.stdout_bytes == first.outcome.stdout_bytes;
                    assert!(same, "the output changed:\n{}\n{}", first.outcome, run.outcome);
                }
                all[index].runs.push(run);
            }
        }
        all
    }

    pub fn run_once(&self, job: &str, variant: &Variant) -> Run {
        let limit = if variant.peer { Duration::from_secs(self.peer_limit) } else { OWN_LIMIT };
        let folder = Scratch::new();
        let mut running = Running::start(folder.command(&variant.command[0]).args(&variant.command[1..]));
        let (start, mut own_peak, mut child_peak, mut stopped_at) = (Instant::now(), 0, 0, None);
        while stopped_at.is_none() && !running.ends_within(MEMORY_INTERVAL) {
            own_peak = own_peak.max(peak_bytes(running.pid()));
            child_peak = children(running.pid()).into_iter().map(peak_bytes).fold(child_peak, u64::max);
            if start.elapsed() > limit {
                // Unlike SIGKILL, this lets uftrace remove its shared memory.
                running.signal_group(libc::SIGTERM);
                stopped_at = Some(start.elapsed());
            }
        }
        let mut outcome = running.wait_at_most(Duration::from_secs(20)).unwrap_or_else(|killed| *killed);
        let ending = match (stopped_at, outcome.status) {
            (Some(_), _) => Ending::Stopped,
            (None, 0) => Ending::Finished,
            (None, _) => Ending::Failed,
        };
        outcome.wall = stopped_at.unwrap_or(outcome.wall);
        assert!(variant.peer || ending == Ending::Finished, "{outcome}");
        eprintln!("{job}, {}: {ending:?} after {:.3?}", variant.name, outcome.wall);
        if ending == Ending::Failed {
            eprintln!("{outcome}");
        }
        if let Some(path) = &variant.keep_profile {
            std::fs::copy(folder.join("tally.prof"), path).expect("keep the profile");
        }
        Run { outcome, ending, own_peak, child_peak }
    }
}

/// Polled, because `wait4` gives only the largest of a process and its children.
fn peak_bytes(pid: i32) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let field = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    field.and_then(|kibibytes| kibibytes.trim().parse::<u64>().ok()).unwrap_or(0) * 1024
}

pub fn children(pid: i32) -> Vec<i32> {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists: String = threads.filter_map(|task| std::fs::read_to_string(task.path().join("children")).ok()).collect();
    lists.split_whitespace().filter_map(|child| child.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_up_values() {
        assert_eq!(Figure::of(vec![9.0, 1.0, 2.0]).to_string(), "2.00 ±4.00");
        assert_eq!(format!("{:.1}", Figure::of(vec![4.0, 1.0, 2.0, 3.0])), "2.5 ±1.5");
        assert_eq!(Figure::of(vec![3.0]).to_string(), "3.00");
        assert!((geometric_mean(&[1.0, 4.0]) - 2.0).abs() < 1e-12);
    }
}
