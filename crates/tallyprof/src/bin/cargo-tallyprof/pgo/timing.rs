//! Times two builds in turn, and says whether they differ by more than the noise.

use super::job::{Job, Run};
use anyhow::{Result, ensure};
use std::path::Path;
use std::time::{Duration, Instant};
use tallyprof::output;

const LEAST_ROUNDS: u32 = 5;
const MOST_ROUNDS: u32 = 50;
/// A short job is run until this has passed.
const LEAST_TIME: Duration = Duration::from_secs(5);
/// With five rounds, chance alone passes this margin in one comparison of fifty.
const STANDARD_ERRORS: f64 = 3.0;
/// Moving a program's code about changes its time by as much as this.
const LEAST_GAIN: f64 = 0.01;

/// The runs of the plain build, and those of the optimised one.
pub struct Comparison([Vec<Run>; 2]);

pub fn compare(job: &Job, programs: [&Path; 2], rounds: Option<u32>) -> Result<Comparison> {
    let (mut runs, start) = ([Vec::new(), Vec::new()], Instant::now());
    for round in 0..rounds.unwrap_or(MOST_ROUNDS) {
        if rounds.is_none() && round >= LEAST_ROUNDS && start.elapsed() > LEAST_TIME {
            break;
        }
        // Neither always comes first, as the machine's speed drifts.
        for build in if round % 2 == 0 { [0, 1] } else { [1, 0] } {
            let run = job.time(programs[build])?;
            let way_out = ["give a job that can be run again", "do not use it"][build];
            let (program, status) = (programs[build].display(), run.status);
            ensure!(status.success(), "{program} failed when it was timed ({status}); {way_out}");
            runs[build].push(run);
        }
    }
    let expected = runs[0][0].output;
    let [is_steady, is_same] = runs.each_ref().map(|runs| runs.iter().all(|run| run.output == expected));
    ensure!(
        is_same || !is_steady,
        "{} prints something else than the plain build; do not use it",
        programs[1].display()
    );
    if !is_steady {
        output::warn("the job prints something else each time, so the outputs of the builds were not compared");
    }
    Ok(Comparison(runs))
}

impl Comparison {
    pub fn text(&self, optimiser: &str, [plain, optimised]: [&str; 2]) -> String {
        let row = |label: &str, runs: &[Run]| {
            let [wall, cpu] = [|run: &Run| run.wall_seconds, |run: &Run| run.cpu_seconds].map(|of| median(runs, of));
            format!("{label:<20}{wall:>10.4} s{cpu:>10.4} s\n")
        };
        let (change, margin) = self.change();
        let (percent, noise) = (100.0 * change.exp_m1().abs(), 100.0 * margin);
        let verdict = if change.abs() <= margin.max(LEAST_GAIN) {
            format!("No gain was measured: they differ by {percent:.1}% ± {noise:.1}. Keep the plain build: {plain}")
        } else if change > 0.0 {
            format!(
                "No gain: the optimised build takes {percent:.1}% ± {noise:.1} longer. The faster is the plain one: {plain}"
            )
        } else {
            format!("The optimised build is faster, by {percent:.1}% ± {noise:.1} of the time: {optimised}")
        };
        let heading =
            format!("{:<20}{:>12}{:>12}\n", format!("median of {} runs", self.0[0].len()), "wall time", "CPU time");
        [heading, row("plain", &self.0[0]), row(&format!("optimised by {optimiser}"), &self.0[1]), verdict, "\n".into()]
            .concat()
    }

    /// The mean logarithm of each round's ratio of wall times, and its margin.
    fn change(&self) -> (f64, f64) {
        let [plain, optimised] = &self.0;
        let changes: Vec<f64> =
            plain.iter().zip(optimised).map(|(a, b)| (b.wall_seconds / a.wall_seconds).ln()).collect();
        let rounds = changes.len() as f64;
        let mean = changes.iter().sum::<f64>() / rounds;
        let variance = changes.iter().map(|change| (change - mean).powi(2)).sum::<f64>() / (rounds - 1.0);
        (mean, STANDARD_ERRORS * (variance / rounds).sqrt())
    }
}

fn median(runs: &[Run], of: fn(&Run) -> f64) -> f64 {
    let mut values: Vec<f64> = runs.iter().map(of).collect();
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(optimised: [f64; 5]) -> String {
        let run = |seconds| Run { wall_seconds: seconds, cpu_seconds: seconds, status: Default::default(), output: 0 };
        let comparison = Comparison([[1.0; 5], optimised].map(|seconds| seconds.map(run).into()));
        comparison.text("BOLT", ["old", "new"]).lines().last().unwrap().into()
    }

    #[test]
    fn only_a_gain_beyond_the_noise_names_the_optimised_build() {
        assert_eq!(verdict([0.9; 5]), "The optimised build is faster, by 10.0% ± 0.0 of the time: new");
        for seconds in [[0.6, 1.2, 0.8, 1.1, 0.9], [0.995; 5], [1.2; 5]] {
            let verdict = verdict(seconds);
            assert!(verdict.starts_with("No gain") && verdict.ends_with(": old"), "{verdict}");
        }
    }
}
