//! The size of the HTML page, and how soon Chromium shows it and answers a click.

use super::reading::{reading, record};
use crate::Bench;
use crate::measure::Figure;
use crate::table::{print_table, verdict};
use tallyprof_testkit::{Scratch, Value, project_root};

/// Each with the most seconds until its page is usable, and the most megabytes.
const JOBS: [(&str, f64, Option<f64>); 2] = [("sqlite", 1.0, Some(5.0)), ("cc1", 3.0, None)];
const SELECTION_CEILING_MS: f64 = 100.0;

pub fn run(bench: &Bench) {
    let folder = Scratch::new();
    let script = project_root().join("crates/report/page/test/bench.js");
    let (mut pages, mut selections) = (vec![], vec![]);
    for (job, ceiling, size_ceiling) in JOBS.into_iter().filter(|job| bench.chosen().any(|each| each.name == job.0)) {
        let profile = record(bench, &folder, job);
        let writing = bench.compare(job, &[reading("html", &profile)]).remove(0).wall();
        folder.tallyprof(&["html", &profile.to_string_lossy()]).success();
        let megabytes = folder.read("tally.html").len() as f64 / 1e6;
        let times = folder.run("node", &[&script.to_string_lossy(), "tally.html", &bench.repeats.to_string()]).json();
        let usable = Figure::of(numbers(&times["usable"]));
        pages.push(vec![
            job.into(),
            writing.to_string(),
            format!("{megabytes:.2}"),
            size_ceiling.map(|ceiling| verdict(megabytes, ceiling)).unwrap_or_default(),
            usable.to_string(),
            verdict(usable.median, ceiling),
        ]);
        for (view, seconds) in times["select"].as_object().expect("the times of selections") {
            let slowest = numbers(seconds).into_iter().fold(0.0, f64::max) * 1e3;
            let median = Figure::of(numbers(seconds)).median * 1e3;
            let [median_text, slowest] = [median, slowest].map(|milliseconds| format!("{milliseconds:.0}"));
            selections.push(vec![
                format!("{job}: {view}"),
                median_text,
                slowest,
                verdict(median, SELECTION_CEILING_MS),
            ]);
        }
    }
    let header = ["workload", "writing, s", "size, MB", "ceiling, MB", "usable after, s", "ceiling, s"];
    print_table("The HTML page", &header, &pages);
    let header = ["view", "median, ms", "slowest, ms", "ceiling of the median, ms"];
    print_table("Selecting a function in the page, from the click to the paint", &header, &selections);
}

fn numbers(array: &Value) -> Vec<f64> {
    array.as_array().into_iter().flatten().filter_map(Value::as_f64).collect()
}
