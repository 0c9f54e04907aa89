//! Reading other profilers' files, beside the tools that wrote them.

use crate::Bench;
use crate::measure::{Series, Variant};
use crate::suites::reading::reading;
use crate::table::print_table;
use tallyprof_testkit::{Scratch, run as run_command};

/// The second file has ten times the samples of the first.
const FREQUENCIES: [&str; 2] = ["2000", "20000"];

pub fn run(bench: &Bench) {
    let folder = Scratch::new();
    let mut rows = Vec::new();
    for job in bench.chosen().map(|workload| workload.name).filter(|name| ["lua", "sqlite"].contains(name)) {
        for frequency in FREQUENCIES {
            let mut perf = folder.command("perf");
            perf.args([
                "record",
                "-q",
                "--no-buildid-cache",
                "-e",
                "cpu-clock",
                "--call-graph",
                "dwarf",
                "-F",
                frequency,
            ]);
            run_command(perf.arg("--").args(bench.job(job))).success();
            let path = folder.join("perf.data");
            let peer = |name, options: &[&str]| {
                Variant::peer(
                    name,
                    &[&["perf", "report", "--stdio"], options, &["-i"]].concat(),
                    &[path.clone().into()],
                )
            };
            let variants = [reading("report", &path), peer("perf report", &[]), peer("--no-inline", &["--no-inline"])];
            let all = bench.compare(job, &variants);
            let megabytes = path.metadata().expect("perf wrote its file").len() / 1_000_000;
            let mut row = vec![job.into(), megabytes.to_string(), all[0].wall().to_string()];
            row.extend(all[1..].iter().map(|peer| peer.ratio(&all[0], Series::wall)));
            row.extend([&all[0], &all[2]].map(|series| format!("{:.0}", series.own_megabytes())));
            rows.push(row);
        }
    }
    let header = ["job", "file, MB", "report, s", "perf report", "with --no-inline", "memory, MB", "perf's, MB"];
    print_table("A perf.data with DWARF stacks: perf's time as a multiple of ours", &header, &rows);
}
