//! Sums of profiles.

use crate::made::{self, count, line_with, milliseconds, saved};
use tallyprof_profile::*;
use tallyprof_report::notes;
use tallyprof_testkit::{Scratch, named};

fn rank(number: u32, work_milliseconds: u32) -> Profile {
    let mut profile = made::profile(&format!("main;work {work_milliseconds}\nmain;even 100"));
    profile.processes[0].pid = Some(1000 + number);
    count(&mut profile, "work", 10, u64::from(work_milliseconds));
    profile
}

#[test]
fn files_and_folders_sum_alike_and_merge_saves_the_sum() {
    let dir = Scratch::new();
    dir.write("runs/notes.txt", "CFLAGS = -O 2\n");
    for (name, profile) in [("a.prof", rank(0, 200)), ("b", rank(1, 300)), ("a.prof.old", rank(2, 900))] {
        profile.save(&dir.join("runs").join(name)).unwrap();
    }
    dir.tallyprof(&["merge", "-o", "sum.prof", "runs"]).success();
    let report = dir.tallyprof(&["report", "--json", "runs/a.prof", "runs/b"]).json();
    let work = named(&report["functions"], "work");
    assert_eq!((work["calls"].as_u64(), milliseconds(&work["self_seconds"])), (Some(20), 500));
    assert_eq!(dir.tallyprof(&["report", "--json", "sum.prof"]).json(), report);
    assert_eq!(dir.tallyprof(&["report", "--json", "sum.prof", "--process", "1001"]).json()["instructions"], 300);
}

#[test]
fn tables_in_another_order_are_matched_up() {
    let read = |text| tallyprof_formats::folded::read(text).unwrap();
    let sum = Merger::sum([read("main;a 1\nmain;b 2"), read("b;c 4\nmain;a 8")]).unwrap();
    assert_eq!(saved(&sum).tallyprof(&["export", "--format", "folded"]).stdout, "main;a 9\nmain;b 2\nb;c 4\n");
}

#[test]
fn different_builds_are_never_summed_by_address() {
    let mut rebuilt = rank(1, 300);
    rebuilt.modules[0].build_id = Some("bb".into());
    let report = saved(&Merger::sum([rank(0, 200), rebuilt]).unwrap())
        .tallyprof(&["report", "--json", "--filter", "work"])
        .json();
    let instructions: Vec<_> = report["functions"].as_array().unwrap().iter().map(|row| &row["instructions"]).collect();
    assert_eq!(instructions, [300, 200]);
    assert!(report["warnings"][0].as_str().unwrap().contains("different builds of /opt/app"));
}

#[test]
fn unlike_times_are_refused_and_unlike_counts_called_out() {
    let dir = saved(&rank(0, 200));
    let mut wall = rank(1, 200);
    wall.runs[0].clock = Some(Clock::Wall);
    wall.save(&dir.join("wall.prof")).unwrap();
    dir.write("stacks", "main 1\n");
    dir.tallyprof(&["report", "tally.prof", "wall.prof"]).fails_with(2, &["wall.prof", "wall-clock"]);
    dir.tallyprof(&["report", "tally.prof", "stacks"]).fails_with(2, &["stacks", "cannot be summed"]);

    let mut uncounted = made::profile("main;work 100");
    uncounted.modules[0].counting = Counting::None;
    assert!(notes::of(&Merger::sum([uncounted, rank(0, 200)]).unwrap())[0].contains("different detail"));
}

#[test]
fn ranks_share_the_warnings_that_differ_only_in_a_share() {
    let cut = |least, most| Note::ShareOfTime { doubt: TimeDoubt::CutStacks, share: Percent { least, most } };
    let gone = |number: u32| Note::SplitDebugInfoMissing { path: format!("lib{number}%.dwo") };
    let warned = |share: u32| Profile {
        notes: vec![cut(share, share), Note::FewSamples { samples: share.into() }, gone(share % 2)],
        ..rank(share, 100)
    };
    let first_two = Merger::sum([warned(4), warned(4)]).unwrap();
    assert_eq!(first_two.notes, [cut(4, 4), gone(0)]);
    let others = Merger::sum([warned(12), warned(7)]).unwrap();
    let all = Merger::sum([first_two, others]).unwrap();
    assert_eq!(all.notes, [cut(4, 12), gone(0), gone(1)]);
    assert!(notes::of(&all)[0].starts_with("The stacks of 4% to 12% of the time are cut short"));
}

#[test]
fn imbalance_shows_the_busiest_rank() {
    let dir = saved(&Merger::sum([rank(0, 100), rank(1, 100), rank(2, 500), rank(3, 100)]).unwrap());
    let text = dir.tallyprof(&["report", "--by", "process"]).success().stdout;
    assert_eq!(
        line_with(&text, "work"),
        ["0.100", "s", "0.200", "s", "0.500", "s", "2.50", "2.50", "work", "app", "1002"]
    );
    let report = dir.tallyprof(&["report", "--by", "process", "--json"]).json();
    let spread = &named(&report["imbalance"], "work")["instructions"];
    assert_eq!([&spread["min"], &spread["mean"], &spread["max"]], [100.0, 200.0, 500.0]);
    assert_eq!(report["processes"][spread["busiest"].as_u64().unwrap() as usize]["pid"], 1002);
}

#[test]
fn imbalance_compares_only_processes_of_one_program() {
    let mut build = rank(0, 100);
    build.processes[0].name = "cargo".into();
    // The child of cargo has its name until it runs the benchmark.
    for name in ["cargo", "bench"] {
        build.processes.push(Process { pid: Some(7), name: name.into(), ..Process::default() });
        let process = ProcessId::from_index(build.processes.len() - 1);
        build.threads.push(Thread { process, ..Thread::default() });
        let (thread, samples) = (ThreadId::from_index(build.threads.len() - 1), &mut build.metrics[0].samples);
        samples.push(Sample { thread, weight: 0.5, ..samples[0] });
    }
    let dir = saved(&build);
    assert_eq!(dir.tallyprof(&["report", "--by", "process", "--json"]).json()["imbalance"], serde_json::json!([]));
    let dir = saved(&Merger::sum([build, rank(1, 100), rank(2, 300)]).unwrap());
    let report = dir.tallyprof(&["report", "--by", "process", "--json"]).json();
    let work = named(&report["imbalance"], "work");
    assert_eq!((&work["program"], &work["processes"]), (&"app".into(), &2.into()));
}

#[test]
fn a_thousand_profiles_keep_their_ranks_and_share_their_blocks() {
    let mut one = rank(0, 100);
    let block = |address| BlockCount { address, size: 1, instructions: 1, count: 3, ..BlockCount::default() };
    made::edit_counts(&mut one, |counts| counts.blocks = (0..300).map(block).collect());
    let sum = Merger::sum(std::iter::repeat_n(one.clone(), 1000)).unwrap();
    assert_eq!((sum.processes.len(), sum.functions.len(), sum.stacks.len()), (1000, 3, 3));
    let (_, own) = one.counts.each().next().unwrap();
    assert!(sum.counts.each().all(|(_, counts)| counts == own));
    let counts = |sum: &Profile| sum.rows(|counts| &counts.blocks).map(|block| block.count).collect::<Vec<_>>();
    assert_eq!(counts(&sum), [3000; 300]);
    assert_eq!(counts(&Merger::sum([one, sum]).unwrap()), [3003; 300]);
}

#[test]
fn runs_that_end_together_are_all_appended() {
    let dir = Scratch::new();
    let path = dir.join("all.prof");
    let start = std::sync::Barrier::new(8);
    std::thread::scope(|scope| {
        for number in 0..8 {
            let (path, start) = (&path, &start);
            scope.spawn(move || {
                start.wait();
                (0..3).for_each(|_| append(path, &rank(number, 10)).unwrap());
            });
        }
    });
    assert_eq!(Profile::load(&path).unwrap().runs.len(), 24);

    let other = dir.write("notes", "not a profile");
    assert!(append(&other, &rank(0, 10)).is_err());
    assert_eq!(dir.read("notes"), b"not a profile");
}
