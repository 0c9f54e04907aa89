//! What the whole of `tallyprof record` costs on each workload, beside other profilers.

use crate::Bench;
use crate::measure::{Ending, OTHER_BUILD, Run, Series, Variant, geometric_mean};
use crate::table::{print_table, verdict};
use crate::workloads::Workload;

const OURS: [(&str, &[&str]); 3] =
    [("tallyprof", &[]), ("--count calls", &["--count", "calls"]), ("--count none", &["--count", "none"])];

const PEERS: [(&str, &[&str]); 4] =
    [("gprof", &[]), ("uftrace", UFTRACE), ("callgrind", &["valgrind", "--tool=callgrind", "-q"]), ("perf", PERF)];

/// Stacks from DWARF at our rate, as we take them. Waiting for BPF events rounds perf's time up to whole seconds.
pub const PERF: &[&str] =
    &["perf", "record", "-q", "--no-bpf-event", "-N", "-e", "cpu-clock", "-F1000", "--call-graph=dwarf"];
pub const UFTRACE: &[&str] = &["uftrace", "record", "--force", "--no-libcall", "--no-event", "-P", "."];

const MEAN_GOAL: f64 = 1.10;
const SAMPLING_CEILING: f64 = 1.05;

struct Measured {
    workload: &'static Workload,
    /// The plain run comes first.
    series: Vec<Series>,
}

impl Measured {
    fn find(&self, name: &str) -> Option<&Series> {
        self.series.iter().find(|series| series.name == name)
    }

    fn slowdown(&self, name: &str, time: fn(&Run) -> f64) -> Option<f64> {
        let series = self.find(name).filter(|series| series.ending() != Ending::Failed)?;
        Some(series.paired(&self.series[0], time).median)
    }
}

pub fn run(bench: &Bench) {
    // Everything is built before anything is timed.
    let jobs: Vec<_> = bench.chosen().map(|workload| (workload, variants(bench, workload))).collect();
    let measure = |(workload, variants): (&'static Workload, Vec<Variant>)| {
        bench.warm_up(workload.name);
        Measured { workload, series: bench.compare(workload.name, &variants) }
    };
    let all: Vec<Measured> = jobs.into_iter().map(measure).collect();
    let peers = PEERS.iter().map(|peer| peer.0).filter(|name| bench.wants_peer(name));
    let other_build = bench.against.as_ref().map(|_| OTHER_BUILD);
    let tools: Vec<&str> = OURS.iter().map(|ours| ours.0).chain(other_build).chain(peers).collect();

    print_times("Wall time against a plain run", &all, &tools, Run::wall);
    print_times("CPU time against a plain run", &all, &tools, Run::cpu);
    print_memory(&all, &tools);
    print_ceilings(&all);
}

fn variants(bench: &Bench, workload: &Workload) -> Vec<Variant> {
    let job = bench.job(workload.name);
    let mut variants = vec![Variant::new("plain", &job)];
    variants.extend(OURS.iter().map(|(name, options)| Variant::record(name, options, &job)));
    variants.extend(bench.by_other_build(&variants[1]));
    for (name, prefix) in PEERS.into_iter().filter(|peer| bench.wants_peer(peer.0)) {
        match name {
            "gprof" if workload.rebuildable => variants.push(Variant::peer(name, &[], &bench.gprof_job(workload.name))),
            "gprof" => {}
            _ => variants.push(Variant::peer(name, prefix, &job)),
        }
    }
    variants
}

fn print_times(title: &str, all: &[Measured], tools: &[&str], time: fn(&Run) -> f64) {
    let mut rows = rows_by_tool(
        all,
        tools,
        |plain| format!("{:.2}", plain.figure(time)),
        |series, plain| series.cell(series.paired(plain, time)),
    );
    let mean = |tool: &&str| {
        let slowdowns: Vec<f64> = all.iter().filter_map(|each| each.slowdown(tool, time)).collect();
        let stopped = all.iter().filter_map(|each| each.find(tool)).any(|series| series.ending() == Ending::Stopped);
        let bound = if stopped { "over " } else { "" };
        if slowdowns.is_empty() { String::new() } else { format!("{bound}{:.2}", geometric_mean(&slowdowns)) }
    };
    rows.push(["geometric mean".to_owned(), String::new()].into_iter().chain(tools.iter().map(mean)).collect());
    print_table(title, &[&["workload", "plain, s"], tools].concat(), &rows);
}

fn print_memory(all: &[Measured], tools: &[&str]) {
    let peaks = |series: &Series| match (series.ending(), series.own_megabytes(), series.child_megabytes()) {
        (Ending::Failed, ..) => "failed".to_owned(),
        (ending, own, child) => {
            let bound = if ending == Ending::Stopped { "over " } else { "" };
            if child > 0.0 { format!("{bound}{child:.0} + {own:.0}") } else { format!("{bound}{own:.0}") }
        }
    };
    let rows = rows_by_tool(all, tools, peaks, |series, _| peaks(series));
    print_table("Peak memory in MB: program + recorder", &[&["workload", "plain"], tools].concat(), &rows);
}

fn rows_by_tool(
    all: &[Measured],
    tools: &[&str],
    plain_cell: impl Fn(&Series) -> String,
    tool_cell: impl Fn(&Series, &Series) -> String,
) -> Vec<Vec<String>> {
    let row = |each: &Measured| {
        let plain = &each.series[0];
        let cells = tools.iter().map(|tool| each.find(tool).map(|series| tool_cell(series, plain)).unwrap_or_default());
        [each.workload.name.to_owned(), plain_cell(plain)].into_iter().chain(cells).collect()
    };
    all.iter().map(row).collect()
}

fn print_ceilings(all: &[Measured]) {
    let row = |name: &str, counting: f64, ceiling: f64, sampling: f64| {
        let (counted, sampled) = (format!("{counting:.2}"), format!("{sampling:.2}"));
        vec![name.to_owned(), counted, verdict(counting, ceiling), sampled, verdict(sampling, SAMPLING_CEILING)]
    };
    let slowdowns = |tool| all.iter().filter_map(|each| each.slowdown(tool, Run::wall)).collect::<Vec<_>>();
    let (counting, sampling) = (slowdowns("tallyprof"), slowdowns("--count none"));
    let mut rows: Vec<_> = (all.iter().zip(&counting).zip(&sampling))
        .map(|((each, &counting), &sampling)| row(each.workload.name, counting, each.workload.ceiling, sampling))
        .collect();
    rows.push(row("geometric mean (a goal)", geometric_mean(&counting), MEAN_GOAL, geometric_mean(&sampling)));
    print_table("Ceilings on wall time", &["workload", "tallyprof", "ceiling", "--count none", "ceiling"], &rows);
}
