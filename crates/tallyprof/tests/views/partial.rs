//! Where counting covered only a part of what ran, no view shows the part as the whole, or nothing seen as 0.

use crate::made;
use tallyprof_analysis::flat::Flat;
use tallyprof_analysis::select::{self, Selection};
use tallyprof_profile::*;
use tallyprof_testkit::{Rng, Scratch, Value, fuzz, named};

const PROGRAM: &str = "\
static volatile long sink;
__attribute__((noipa)) void step(int i) { sink += i % 7; }
__attribute__((noipa)) void later(void) { sink = 0; }
int main(int argc, char **argv) {
    for (int i = 0; i < 1000; i++)
        step(i);
    if (argc > 1)
        later();
    return 0;
}
";

/// A folder with `./app`, and `whole.prof` from a run that does not call `later`.
fn recorded() -> (Scratch, Profile) {
    let dir = Scratch::new();
    let program = dir.compile_text("gcc", "app.c", PROGRAM, &["-g", "-O1"]);
    dir.record(&["-q", "-o", "whole.prof"], &program, &[]).success();
    let profile = Profile::load(&dir.join("whole.prof")).unwrap();
    (dir, profile)
}

/// The path of each field that gives an exact count, at any depth.
fn exact_counts(path: &str, value: &Value, found: &mut Vec<String>) {
    const FIELDS: [&str; 9] =
        ["calls", "tail_calls", "instructions", "count", "counts", "taken", "not_taken", "covered", "percent"];
    match value {
        Value::Object(fields) => {
            fields.iter().for_each(|(name, it)| exact_counts(&format!("{path}.{name}"), it, found))
        }
        Value::Array(items) => items.iter().for_each(|item| exact_counts(path, item, found)),
        Value::Number(_) if FIELDS.iter().any(|field| path.ends_with(&format!(".{field}"))) => found.push(path.into()),
        _ => {}
    }
}

#[track_caller]
fn assert_only_lower_bounds(dir: &Scratch, inputs: &[&str]) {
    let run = |command: &str| dir.tallyprof(&[&Vec::from_iter(command.split(' ')), inputs].concat());
    let groupings = ["line", "file", "module"].map(|by| format!("report --by={by}"));
    let others = ["report", "graph", "annotate", "annotate --asm --function=main", "coverage"];
    for view in others.into_iter().chain(groupings.iter().map(String::as_str)) {
        let (json, mut exact) = (run(&format!("{view} --json")).json(), Vec::new());
        exact_counts("", &json, &mut exact);
        assert!(exact.is_empty() && json.to_string().contains("_at_least"), "{view}: {exact:?} in {json}");
        assert!(json["warnings"].to_string().contains("lower bounds"), "{view}: {json}");
        let text = run(view).success().stdout;
        assert!(text.contains('≥') && !text.contains("never") && !text.contains("Missed"), "{view}: {text}");
    }
    assert_eq!(named(&run("report --json").json()["functions"], "step")["calls_at_least"], 1000);
    assert!(run("export --format=callgrind").success().stdout.contains("lower bounds"));
    assert!(run("export --format=dot").success().stdout.contains("≥1,000 calls"));
    for export in ["export --format=lcov", "export --format=cobertura", "coverage --lcov=-"] {
        assert_eq!(run(export).fails_with(2, &["only a part"]).stdout, "");
    }
    run("coverage --fail-under=20").success();
    run("coverage --fail-under=100").fails_with(2, &["unknown whether"]);
}

#[test]
fn a_gap_in_a_module_or_in_all_and_a_checkpoint_give_lower_bounds() {
    let (dir, whole) = recorded();
    dir.tallyprof(&["coverage", "--fail-under=100", "whole.prof"]).exits_with(1);
    let program = whole.modules.iter().position(|module| module.counting == Counting::Lines).map(ModuleId::from_index);
    for module in [program, None] {
        let gaps = vec![Gap { process: ProcessId(0), module, cause: Note::GapsUnknown }];
        Profile { gaps, ..whole.clone() }.save(&dir.join("tally.prof")).unwrap();
        assert_only_lower_bounds(&dir, &[]);
    }
    let mut checkpoint = whole;
    checkpoint.runs[0].partial = true;
    checkpoint.save(&dir.join("tally.prof")).unwrap();
    assert_only_lower_bounds(&dir, &[]);
}

#[test]
fn a_sum_with_a_run_that_counted_less_gives_lower_bounds() {
    let (dir, whole) = recorded();
    dir.record(&["-q", "--count=none", "-o", "none.prof"], "./app", &["later"]).success();
    assert_only_lower_bounds(&dir, &["none.prof", "whole.prof"]);
    let step_in = |more: &[&str]| {
        let report = dir.tallyprof(&[&["report", "--json", "whole.prof"], more].concat()).json();
        let step = named(&report["functions"], "step");
        ["calls", "calls_at_least"]
            .map(|field| step[field].as_u64())
            .map(|calls| (calls, step["instructions"].is_u64()))
    };
    let process = format!("--process={}", whole.processes[0].pid.unwrap());
    assert_eq!(step_in(&["none.prof", &process])[0], (Some(1000), true));

    dir.record(&["-q", "--count=calls", "-o", "calls.prof"], "./app", &["later"]).success();
    assert_eq!(step_in(&["calls.prof"])[0], (Some(2000), false));
    assert!(
        dir.tallyprof(&["coverage", "--json", "whole.prof", "calls.prof"]).json()["files"][0]["missed_lines"].is_null()
    );

    dir.record(&["-q", "-F0", "--skip=app", "-o", "skip.prof"], "./app", &[]).success();
    assert_eq!(step_in(&["skip.prof"]), [(None, false), (Some(1000), false)]);

    dir.record(&["-q", "--skip=step", "-o", "skip.prof"], "./app", &[]).success();
    assert_eq!(step_in(&["skip.prof"]), [(None, false), (Some(2000), false)]);
}

#[test]
fn a_gap_touches_only_its_own_module_and_nothing_seen_is_unknown() {
    let mut profile = made::profile("main;work;libc_sort 100");
    profile.modules[1].counting = Counting::Lines;
    made::count(&mut profile, "libc_sort", 3, 30);
    profile.gaps.push(Gap { process: ProcessId(0), module: Some(ModuleId(0)), cause: Note::GapsUnknown });
    let report = made::saved(&profile).tallyprof(&["report", "--json"]).json();
    let counts =
        |name| ["calls", "calls_at_least", "instructions"].map(|it| named(&report["functions"], name)[it].as_u64());
    assert_eq!([counts("work"), counts("libc_sort")], [[None; 3], [Some(3), None, Some(30)]]);
    assert_eq!((report["instructions"].as_u64(), report["instructions_at_least"].as_u64()), (None, Some(30)));
}

#[test]
fn arcs_are_lower_bounds_once_some_were_lost() {
    let mut profile = made::profile("main;work 100");
    made::count(&mut profile, "work", 9, 90);
    made::arc(&mut profile, "main", "work", 7);
    profile.notes.push(Note::LostArcs { calls: 2 });
    let report = made::saved(&profile).tallyprof(&["report", "--json"]).json();
    let arc = made::arc_in(&report, "main", "work").unwrap();
    assert_eq!((arc["calls"].as_u64(), arc["calls_at_least"].as_u64()), (None, Some(7)));
    assert_eq!(named(&report["functions"], "work")["calls"], 9);
}

#[test]
fn counts_until_a_library_that_uses_gs_is_loaded_are_lower_bounds() {
    const LOADS: &str = "\
#include <dlfcn.h>
static volatile long sink;
__attribute__((noipa)) void step(int i) { sink += i % 7; }
__attribute__((noipa)) void later(void) { sink = 0; }
int main(void) {
    for (int i = 0; i < 1000; i++)
        step(i);
    if (!dlopen(\"./gs.so\", RTLD_NOW))
        return 1;
    for (int i = 0; i < 1000; i++)
        step(i);
    later();
    return 0;
}
";
    let dir = Scratch::new();
    let peek = "int peek(long at) { return *(volatile __seg_gs char *)at; }";
    std::fs::rename(dir.compile_text("gcc", "gs.c", peek, &["-O1", "-shared", "-fPIC"]), dir.join("gs.so")).unwrap();
    let program = dir.compile_text("gcc", "app.c", LOADS, &["-g", "-O1"]);
    dir.record(&["-q"], &program, &[]).success();
    assert_only_lower_bounds(&dir, &[]);
}

#[test]
fn code_that_ran_uncounted_is_named_although_no_sample_fell_in_it() {
    let (dir, _) = recorded();
    let linked_statically = dir.compile_text("gcc", "static.c", PROGRAM, &["-g", "-O1", "-static"]);
    let summary = dir.record(&["-F0"], &linked_statically, &[]).success().stderr;
    for text in [summary, dir.tallyprof(&["report", "whole.prof"]).success().stdout] {
        assert!(!text.contains("Not counted, as"), "{text}");
    }
    let summary = dir.record(&["-F0", "--skip=step", "--skip=later"], "./app", &[]).success().stderr;
    for text in [summary, dir.tallyprof(&["report"]).success().stdout] {
        let text = text.replace('\n', " ");
        assert!(text.contains("step, which ran; later, which may have run"), "{text}");
    }
}

#[test]
fn no_flag_of_a_view_changes_the_count_of_a_line() {
    const SORTS: &str = "\
#include <algorithm>
#include <vector>
int main() {
    std::vector<int> all(1000);
    for (int i = 0; i < 1000; i++)
        all[i] = i * 7919 % 1000;
    std::sort(all.begin(), all.end(), [](int a, int b) {
        return a % 100 < b % 100;
    });
    return all[0] % 100;
}
";
    let dir = Scratch::new();
    let program = dir.compile_text("g++", "sorts.cpp", SORTS, &["-g", "-O2"]);
    dir.record(&["-q", "-F0"], &program, &[]).success();
    let counts = |flags: &[&str]| {
        let listing = dir.tallyprof(&[&["annotate", "--json", "--source=sorts.cpp"], flags].concat()).json();
        let report = dir.tallyprof(&[&["report", "--json", "--by=line", "--filter=sorts.cpp"], flags].concat()).json();
        [&listing["files"][0]["lines"], &report["lines"]].map(|lines| {
            let lines = lines.as_array().unwrap().iter().filter_map(|it| it["line"].as_u64().zip(it["count"].as_u64()));
            std::collections::BTreeMap::from_iter(lines)
        })
    };
    let plain = counts(&[]);
    assert!(plain[0][&8] > 5000, "{plain:?}");
    for flag in ["--hide-std", "--no-inline", "--sum-generics"] {
        assert_eq!(counts(&[flag]), plain, "{flag}");
    }
}

#[test]
fn no_flag_of_a_view_changes_an_exact_count_of_a_function() {
    fuzz(200, |rng| {
        let recorded = crate::arbitrary::arbitrary(rng);
        let [fold_inlined, hide_standard_library] = rng.random();
        let view = Selection { fold_inlined, hide_standard_library, ..Selection::default() }.view(&recorded).unwrap();
        let plain = Flat::new(&select::everything(&recorded)).functions;
        for row in Flat::new(&view).functions {
            // A sample that weighs nothing gives a row only to the function that it ends in.
            let Some(plain) = plain.iter().find(|plain| plain.function == row.function) else {
                assert_eq!((row.calls.seen(), row.instructions.seen(), row.total_time.weight), (0, 0, 0.0));
                continue;
            };
            for (shown, plain) in [(row.calls, plain.calls), (row.instructions, plain.instructions)] {
                assert!(
                    shown == plain || (shown.exact().is_none() && shown.seen() <= plain.seen()),
                    "{shown:?} {plain:?}"
                );
            }
        }
    });
}
