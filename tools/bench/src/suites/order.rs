//! What linking in the order of `tallyprof order` does to one large program's pages and time.

use crate::Bench;
use crate::measure::{Series, Variant};
use crate::table::print_table;
use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use tallyprof_testkit::{Scratch, Value, run as run_command};

/// The first of these that `--only` allows is used.
const PROGRAMS: [&str; 2] = ["sqlite", "lua"];
const PAGE_BYTES: u64 = 4096;
const HOT_SHARE: f64 = 0.99;

pub fn run(bench: &Bench) {
    let Some(name) = PROGRAMS.into_iter().find(|name| bench.chosen().any(|workload| workload.name == *name)) else {
        return;
    };
    let job = bench.job_in_sections(name);
    let folder = Scratch::new();
    let objects = objects_of(Path::new(&job[0]));
    let link = |output: &str, flags: &[&str]| -> Vec<OsString> {
        let mut command = folder.command("gcc");
        run_command(command.args(&objects).args(["-fuse-ld=lld", "-lm", "-o", output]).args(flags)).success();
        [folder.join(output).into()].into_iter().chain(job[1..].iter().cloned()).collect()
    };
    let mut variants = vec![Variant::new("as compiled", &link("plain", &[]))];
    let recording = Variant::record("tallyprof", &[], &variants[0].command);
    bench.run_once(name, &recording.keeping_profile(&folder.join("tally.prof")));
    for goal in ["calls", "startup"] {
        folder.tallyprof(&["order", "--by", goal, "-o", "order.txt"]).success();
        variants.push(Variant::new(&format!("`--by {goal}`"), &link(goal, &["-Wl,--symbol-ordering-file=order.txt"])));
    }

    let report = folder.tallyprof(&["report", "--json", "--sort", "instructions"]).json();
    let [hot, ran] = [HOT_SHARE, f64::INFINITY].map(|share| hottest(&report, share));
    let series = bench.compare(name, &variants);
    let row = |(variant, runs): (&Variant, &Series)| {
        let [hot, ran] = [&hot, &ran].map(|symbols| pages(&folder, &variant.command[0], symbols).to_string());
        vec![variant.name.clone(), hot, ran, runs.ratio(&series[0], Series::wall), runs.ratio(&series[0], Series::cpu)]
    };
    let rows: Vec<_> = variants.iter().zip(&series).map(row).collect();
    let header = ["order", "pages of hot code", "pages that ran", "wall time", "CPU time"];
    print_table(&format!("Link order: {name}, linked by lld"), &header, &rows);
}

fn objects_of(program: &Path) -> Vec<PathBuf> {
    let prefix = format!("{}-", program.display());
    let entries = std::fs::read_dir(program.parent().expect("a folder")).expect("list the workloads");
    let mut objects: Vec<PathBuf> = entries.map(|entry| entry.expect("list the workloads").path()).collect();
    objects
        .retain(|path| path.to_string_lossy().starts_with(&prefix) && path.extension().is_some_and(|end| end == "o"));
    objects.sort();
    objects
}

/// The symbols of the fewest functions that ran this share of the instructions.
fn hottest(report: &Value, share: f64) -> HashSet<&str> {
    let mut left = share * report["instructions"].as_f64().expect("counted instructions");
    let functions = report["functions"].as_array().expect("functions").iter();
    let counted = functions.filter_map(|row| Some((row["symbol"].as_str()?, row["instructions"].as_f64()?)));
    let needed = counted.take_while(|&(_, instructions)| {
        left -= instructions;
        instructions > 0.0 && left + instructions > 0.0
    });
    needed.map(|(symbol, _)| symbol).collect()
}

/// As `nm` places the functions, not as `order` predicts.
fn pages(folder: &Scratch, program: &OsString, symbols: &HashSet<&str>) -> usize {
    let listing = run_command(folder.command("nm").args(["--format=posix", "--radix=d"]).arg(program)).success().stdout;
    let pages_of = |line: &str| {
        let [name, _, address, size] = line.split_whitespace().collect::<Vec<_>>()[..] else { return None };
        let (address, size): (u64, u64) = (address.parse().ok()?, size.parse().ok()?);
        symbols.contains(name).then(|| address / PAGE_BYTES..(address + size).div_ceil(PAGE_BYTES))
    };
    listing.lines().filter_map(pages_of).flatten().collect::<BTreeSet<_>>().len()
}
