//! What it costs that samples keep their time, and how large their profile gets.

use crate::Bench;
use crate::measure::{Figure, Run, Series, Variant};
use crate::table::{print_table, verdict};
use std::ffi::OsString;
use tallyprof_testkit::Scratch;

/// In percent of the default's CPU time.
const GOAL: f64 = 1.0;
/// As docs/timeline.md states it, in MB.
const MOST_GROWTH: f64 = 2.0;

pub fn run(bench: &Bench) {
    let (folder, lua) = (Scratch::new(), bench.job("lua"));
    let repeated = |times: u32| -> [OsString; 2] {
        let work = format!("for _ = 1, {times} do dofile([==[{}]==]); collectgarbage() end", lua[1].display());
        let script = format!("{work}; io.stderr:write(os.clock())");
        [lua[0].clone(), folder.write(format!("repeat-{times}.lua"), script).into()]
    };
    cost(bench, &repeated(1));

    let mut rows = Vec::new();
    for rate in ["1000", "20000"] {
        let mut first_size = None;
        for times in [1, 10] {
            let profile = folder.join("kept.prof");
            let variant = Variant::record("tallyprof", &["-q", "-F", rate], &repeated(times)).keeping_profile(&profile);
            let run = bench.run_once("lua", &variant);
            let timeline = folder.tallyprof(&["timeline", "--json", "kept.prof"]);
            let (reading, size) = (timeline.wall.as_secs_f64(), folder.read(profile).len() as f64 / 1e6);
            let resolution = timeline.json()["resolution"].as_f64().expect("a resolution");
            rows.push(vec![
                format!("lua × {times}, -F {rate}"),
                format!("{:.1}", run.wall()),
                format!("{:.0}", run.own_peak as f64 / 1e6),
                format!("{size:.2}"),
                first_size.replace(size).map_or(String::new(), |first| verdict(size - first, MOST_GROWTH)),
                format!("{:.3}", resolution * 1e3),
                format!("{reading:.2}"),
            ]);
        }
    }
    let header = ["job", "wall, s", "recorder, MB", "profile, MB", "growth", "resolution, ms", "timeline, s"];
    print_table("Times: a run ten times as long (one each)", &header, &rows);
}

/// The program's own time drifts by far more than 1%, so it reports that, and the recorder's is the rest.
fn cost(bench: &Bench, job: &[OsString]) {
    let sampling = Variant::record("sampling", &["-q", "--count", "none"], job);
    let mut variants = vec![Variant::record("default", &["-q"], job), sampling.clone()];
    variants.extend(bench.by_other_build(&sampling));
    let all = bench.compare("lua", &variants);
    let recorder = |series: &Series| -> Figure {
        series.figure(|run: &Run| run.cpu() - run.outcome.stderr.parse::<f64>().expect("the program's own CPU time"))
    };
    let percent = |seconds: f64| 100.0 * seconds / all[0].cpu().median;
    let row = |series: &Series| {
        let seconds = recorder(series);
        vec![series.name.clone(), format!("{:.0}", seconds.scaled(1e3)), format!("{:.1}", percent(seconds.median))]
    };
    let mut rows: Vec<_> = all.iter().map(row).collect();
    if let [_, ours, other] = &all[..] {
        let more = recorder(ours).median - recorder(other).median;
        let share = format!("{:.1}, goal {}", percent(more), verdict(percent(more), GOAL));
        rows.push(vec!["the difference".into(), format!("{:.0}", more * 1e3), share]);
    }
    print_table("Times: the recorder's own CPU time on lua", &["recording", "ms", "% of the default's"], &rows);
}
