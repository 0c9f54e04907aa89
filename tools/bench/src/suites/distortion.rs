//! How far counting bends the shares of time: the default against `--count none`.

use crate::Bench;
use crate::measure::{Figure, Variant};
use crate::table::{print_table, verdict};
use std::collections::BTreeMap;
use tallyprof_testkit::Scratch;

const CEILING_POINTS: f64 = 3.0;
/// At the default rate, the noise of a run of one second is as large as the ceiling.
const FREQUENCY: &str = "5000";

/// A name and a module.
type Function = (String, String);

#[derive(Default)]
struct Shares {
    /// The share of each function, in each run.
    runs: Vec<BTreeMap<Function, f64>>,
    /// In points.
    margins: Vec<BTreeMap<Function, f64>>,
    samples: f64,
}

impl Shares {
    fn add_run(&mut self, bench: &Bench, workload: &str, count: &str) {
        let folder = Scratch::new();
        let variant = Variant::record(count, &["-F", FREQUENCY, "--count", count], &bench.job(workload));
        bench.run_once(workload, &variant.keeping_profile(&folder.join("tally.prof")));
        let report = folder.tallyprof(&["report", "--json"]).json();
        let (mut run, mut margins) = (BTreeMap::new(), BTreeMap::new());
        for function in report["functions"].as_array().expect("a list of functions") {
            let module = function["module"].as_u64().map(|index| &report["modules"][index as usize]["path"]);
            let name = function["name"].as_str().expect("a name").to_owned();
            let seconds = function["self_seconds"].as_f64().unwrap_or(0.0);
            let key = (name, module.unwrap_or(&function["module"]).to_string());
            *margins.entry(key.clone()).or_insert(0.0) += function["share_margin"].as_f64().unwrap_or(0.0);
            *run.entry(key).or_insert(0.0) += seconds;
        }
        let whole: f64 = run.values().sum();
        self.runs.push(run.into_iter().map(|(function, seconds)| (function, seconds / whole)).collect());
        self.margins.push(margins);
        self.samples += report["samples"].as_f64().expect("a number of samples");
    }

    fn of_each_run(&self, function: &Function) -> impl Iterator<Item = f64> {
        self.runs.iter().map(|run| run.get(function).copied().unwrap_or(0.0))
    }

    fn share(&self, function: &Function) -> f64 {
        self.of_each_run(function).sum::<f64>() / self.runs.len() as f64
    }

    /// How many points lie between the function's highest and lowest share.
    fn range(&self, function: &Function) -> Option<f64> {
        Figure::of(self.of_each_run(function).collect()).spread.map(|half| 200.0 * half)
    }

    /// Of the shares over 1% in all runs: those whose margin holds the share in `truth`, and all.
    fn covered(&self, truth: &Self) -> (usize, usize) {
        let large = self.runs.iter().zip(&self.margins).flat_map(|(run, margins)| {
            let large = run.iter().filter(|&(function, &share)| share.max(truth.share(function)) > 0.01);
            large.map(|(function, share)| 100.0 * (share - truth.share(function)).abs() <= margins[function])
        });
        large.fold((0, 0), |(covered, all), is_covered| (covered + usize::from(is_covered), all + 1))
    }

    fn variance(&self, function: &Function) -> f64 {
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
        let functions = untouched.runs.iter().chain(&counted.runs).flat_map(BTreeMap::keys);
        let worst = functions.max_by(|a, b| points(a).total_cmp(&points(b))).expect("a sampled function");
        let noise = 200.0 * (untouched.variance(worst) + counted.variance(worst)).sqrt();
        let (covered, large) = counted.covered(&untouched);
        vec![
            workload.to_owned(),
            format!("`{:.40}`", worst.0.replace(['|', '`'], " ")),
            format!("{:.1}%", untouched.share(worst) * 100.0),
            format!("{:.1}%", counted.share(worst) * 100.0),
            format!("{:.1} ±{noise:.1}", points(worst)),
            verdict(points(worst), CEILING_POINTS),
            untouched.range(worst).map(|points| format!("{points:.1}")).unwrap_or_default(),
            format!("{covered} of {large}"),
        ]
    };
    let rows: Vec<_> = bench.chosen().map(|workload| row(workload.name)).collect();
    let title =
        format!("The share of time that counting moves most (mean of the runs, at {FREQUENCY} Hz, ± 2σ of sampling)");
    let header =
        ["workload", "function", "--count none", "default", "points", "ceiling", "range without counting", "in margin"];
    print_table(&title, &header, &rows);
}
