//! How long the reading commands take on large profiles, and how merging grows with the number of them.

use crate::Bench;
use crate::measure::{Series, Variant};
use crate::table::{print_table, verdict};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use tallyprof_testkit::{Scratch, run as run_command, tallyprof_path};

const CEILING_SECONDS: f64 = 1.0;
const COMMANDS: [(&str, &[&str]); 2] =
    [("sqlite", &["report --by line", "annotate"]), ("cc1", &["report", "graph", "tree"])];

pub fn run(bench: &Bench) {
    let folder = Scratch::new();
    let is_chosen = |name: &str| bench.chosen().any(|workload| workload.name == name);
    let mut rows = vec![];
    for (job, commands) in COMMANDS.into_iter().filter(|(job, _)| is_chosen(job)) {
        let profile = record(bench, &folder, job);
        for command in commands {
            let series = bench.compare(job, &[reading(command, &profile)]).remove(0);
            rows.push(row(format!("{job}: {command}"), &series, verdict(series.wall().median, CEILING_SECONDS)));
        }
    }
    if is_chosen("sqlite") {
        let job = bench.gprof_job("sqlite");
        run_command(folder.command(&job[0]).args(&job[1..])).success();
        let peer = Variant::peer("gprof -l", &["gprof", "-b", "-l"], &[job[0].clone(), folder.join("gmon.out").into()]);
        let series = bench.compare("sqlite", &[peer]).remove(0);
        rows.push(row(format!("sqlite: gprof -l ({:?})", series.ending()).to_lowercase(), &series, String::new()));
    }
    print_table("Reading a profile", &["command", "wall, s", "memory, MB", "ceiling, s"], &rows);
    if is_chosen("lua") {
        merging(bench, &folder);
    }
}

fn merging(bench: &Bench, folder: &Scratch) {
    let profile = record(bench, folder, "lua");
    let rows = [10, 100, 1000].map(|count| {
        let copies = folder.join(format!("{count}"));
        std::fs::create_dir(&copies).expect("make a folder");
        (0..count).for_each(|rank| std::fs::hard_link(&profile, copies.join(format!("{rank}.prof"))).expect("link"));
        let series = bench.compare("lua", &[reading("merge -o sum.prof", &copies)]).remove(0);
        row(count.to_string(), &series, format!("{:.2}", series.wall().median * 1e3 / f64::from(count)))
    });
    print_table("Merging profiles of lua", &["profiles", "wall, s", "memory, MB", "each, ms"], &rows);
}

pub fn record(bench: &Bench, folder: &Scratch, job: &str) -> PathBuf {
    let profile = folder.join(format!("{job}.prof"));
    bench.run_once(job, &Variant::record("record", &[], &bench.job(job)).keeping_profile(&profile));
    profile
}

pub fn reading(command: &str, profile: &Path) -> Variant {
    let words = command.split(' ').map(OsString::from);
    let line: Vec<OsString> = [tallyprof_path().into()].into_iter().chain(words).chain([profile.into()]).collect();
    Variant::new(command, &line)
}

fn row(name: String, series: &Series, last: String) -> Vec<String> {
    vec![name, series.wall().to_string(), format!("{:.1}", series.own_megabytes()), last]
}
