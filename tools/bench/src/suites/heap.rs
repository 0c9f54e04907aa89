//! `record --heap` beside heaptrack, and whether its memory grows with the number of allocations.

use crate::Bench;
use crate::measure::{Series, Variant};
use crate::table::{print_table, verdict};
use tallyprof_testkit::Scratch;

const GOAL: f64 = 1.6;

const CHURN: &str = r#"
#include <stdlib.h>
#include <unistd.h>
void *volatile blocks[1000];
int main(int argc, char **argv) {
    for (long left = atol(argv[1]); left; left--) free(blocks[left % 1000]), blocks[left % 1000] = malloc(left % 200);
    return usleep(50000); /* so that the peak is seen */
}
"#;

pub fn run(bench: &Bench) {
    let folder = Scratch::new();
    let row = |name: &str| {
        let (job, theirs) = (bench.job(name), folder.join("heaptrack").display().to_string());
        let variants = [
            Variant::new("plain", &job),
            Variant::record("--heap", &["--heap"], &job),
            Variant::record("--heap alone", &["--heap", "--count", "none", "-F", "0"], &job),
            Variant::peer("heaptrack", &["heaptrack", "-o", &theirs], &job),
        ];
        let all = bench.compare(name, &variants);
        let ratios =
            [Series::wall, Series::cpu].map(|time| all[1..].iter().map(|it| it.ratio(&all[0], time)).collect());
        let [wall, cpu]: [Vec<String>; 2] = ratios;
        [vec![name.into()], wall, vec![verdict(all[1].wall().median / all[0].wall().median, GOAL)], cpu].concat()
    };
    let header = ["workload", "--heap", "alone", "heaptrack", "goal", "CPU: --heap", "alone", "heaptrack"];
    print_table("Heap: wall time against a plain run", &header, &["shapes", "lua"].map(row));

    let churn = folder.compile_text("gcc", "churn.c", CHURN, &["-g", "-O2"]);
    let row = |count: u64| {
        let (job, profile) = ([churn.clone().into(), count.to_string().into()], folder.join("kept.prof"));
        let run = bench.run_once("churn", &Variant::record("--heap", &["--heap"], &job).keeping_profile(&profile));
        let (seconds, size) = (run.outcome.wall.as_secs_f64(), folder.read(profile).len() as f64 / 1e3);
        vec![
            count.to_string(),
            format!("{seconds:.2}"),
            format!("{:.1}", run.own_peak as f64 / 1e6),
            format!("{size:.1}"),
        ]
    };
    let header = ["allocations", "wall, s", "recorder, MB", "profile, kB"];
    print_table("Heap: a thousand live blocks (one run each)", &header, &[300_000, 30_000_000].map(row));
}
