//! How far counting bends the shares of time: the default against `--count none`.

use crate::Bench;
use crate::measure::Variant;
use crate::table::{print_table, verdict};
use std::collections::BTreeMap;
use tallyprof_testkit::Scratch;

const CEILING_POINTS: f64 = 3.0;
/// At the default rate, the noise of a run of one second is as large as the ceiling.
const FREQUENCY: &str = "5000";

#[derive(Default)]
struct Shares {
    /// Seconds, by name and module.
    of_function: BTreeMap<(String, String), f64>,
    seconds: f64,
    samples: f64,
}

impl Shares {
    fn add_run(&mut self, bench: &Bench, workload: &str, count: &str) {
        let folder = Scratch::new();
        let variant = Variant::record(count, &["-F", FREQUENCY, "--count", count], &bench.job(workload));
        bench.run_once(workload, &variant.keeping_profile(&folder.join("tally.prof")));
        let report = folder.tallyprof(&["report", "--json"]).json();
        for function in report["functions"].as_array().expect("a list of functions") {
            let module = function["module"].as_u64().map(|index| &report["modules"][index as usize]["path"]);
            let name = function["name"].as_str().expect("a name").to_owned();
            let seconds = function["self_seconds"].as_f64().unwrap_or(0.0);
            *self.of_function.entry((name, module.unwrap_or(&function["module"]).to_string())).or_insert(0.0) +=
                seconds;
            self.seconds += seconds;
        }
        self.samples += report["samples"].as_f64().expect("a number of samples");
    }

    fn share(&self, function: &(String, String)) -> f64 {
        self.of_function.get(function).copied().unwrap_or(0.0) / self.seconds
    }

    fn variance(&self, function: &(String, String)) -> f64 {
        self.share(function) * (1.0 - self.share(function)) / self.samples
    }
}

pub fn run(bench: &Bench) {
    let row = |workload: &str| {
        let (mut untouched, mut counted) = (Shares::default(), Shares::default());
        bench.warm_up(workload);
        for _ in 0..bench.repeats {
            untouched.add_run(bench, workload, "none");
            counted.add_run(bench, workload, "lines");
        }
        let points = |function| (counted.share(function) - untouched.share(function)).abs() * 100.0;
        let functions = untouched.of_function.keys().chain(counted.of_function.keys());
        let worst = functions.max_by(|a, b| points(a).total_cmp(&points(b))).expect("a sampled function");
        let noise = 200.0 * (untouched.variance(worst) + counted.variance(worst)).sqrt();
        vec![
            workload.to_owned(),
            format!("`{:.40}`", worst.0.replace(['|', '`'], " ")),
            format!("{:.1}%", untouched.share(worst) * 100.0),
            format!("{:.1}%", counted.share(worst) * 100.0),
            format!("{:.1} ±{noise:.1}", points(worst)),
            verdict(points(worst), CEILING_POINTS),
        ]
    };
    let rows: Vec<_> = bench.chosen().map(|workload| row(workload.name)).collect();
    let title =
        format!("The share of time that counting moves most (all runs together, at {FREQUENCY} Hz, ± 2σ of sampling)");
    print_table(&title, &["workload", "function", "--count none", "default", "points", "ceiling"], &rows);
}
