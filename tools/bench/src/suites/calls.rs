//! `record --trace-calls` beside uftrace.

use super::overhead::UFTRACE;
use crate::Bench;
use crate::measure::{Series, Variant};
use crate::table::print_table;
use tallyprof_testkit::Scratch;

const LEAST_SPEEDUP: f64 = 3.0;
const LARGEST_SIZE_SHARE: f64 = 0.01;

pub fn run(bench: &Bench) {
    let row = |name: &str| {
        let (job, folder) = (bench.job(name), Scratch::new());
        let (ours, theirs) = (folder.join("tally.prof"), folder.join("uftrace.data").display().to_string());
        let variants = [
            Variant::new("plain", &job),
            Variant::record("tallyprof", &["--trace-calls", "-F", "0"], &job).keeping_profile(&ours),
            Variant::peer("uftrace", &[UFTRACE, &["-d", &theirs]].concat(), &job),
        ];
        let all = bench.compare(name, &variants);
        let files = std::fs::read_dir(&theirs).into_iter().flatten().flatten();
        let their_size: u64 = files.filter_map(|file| Some(file.metadata().ok()?.len())).sum();
        let our_size = ours.metadata().expect("the profile was written").len();
        let (speedup, share) = (all[2].wall().median / all[1].wall().median, our_size as f64 / their_size as f64);
        let verdict = |met| if met { "met" } else { "**missed**" };
        vec![
            name.into(),
            all[1].ratio(&all[0], Series::wall),
            all[2].ratio(&all[0], Series::wall),
            format!("{speedup:.1} {}", verdict(speedup >= LEAST_SPEEDUP)),
            format!("{:.1}", our_size as f64 / 1e6),
            format!("{:.0}", their_size as f64 / 1e6),
            format!("{:.2}% {}", share * 100.0, verdict(share < LARGEST_SIZE_SHARE)),
        ]
    };
    let header = ["workload", "tallyprof", "uftrace", "times faster", "our MB", "uftrace's MB", "share of its size"];
    print_table("Timed calls: wall time against a plain run", &header, &["lua", "sqlite", "shapes"].map(row));
}
