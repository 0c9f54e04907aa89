//! `diff --fail-above`.

use crate::made::{self, arc, count, function, saved};
use tallyprof_profile::*;
use tallyprof_testkit::{Outcome, Scratch};

fn gate(dir: &Scratch, options: &[&str]) -> Outcome {
    dir.tallyprof(&[&["diff", "--fail-above", "2", "old.prof", "tally.prof"], options].concat())
}

fn pair(old: &Profile, new: &Profile) -> Scratch {
    let dir = saved(new);
    old.save(&dir.join("old.prof")).unwrap();
    dir
}

fn counted(stacks: &str, instructions: &[(&str, u64)]) -> Profile {
    let mut profile = made::profile(stacks);
    (profile.runs[0].wall_seconds, profile.runs[0].exit_status) = (Some(1.0), Some(0));
    instructions.iter().for_each(|&(name, instructions)| count(&mut profile, name, 1, instructions));
    profile
}

fn with_main(stacks: &str) -> Profile {
    counted(stacks, &[("main", 1000)])
}

const QUEUE: &str = "
#include <stdlib.h>
#include <string.h>
int main(void) {
    int n = 100000, *queue = calloc(n, sizeof *queue), sum = 0;
#ifdef SHIFTS
    for (int left = n; left > 0; left--) { sum += queue[0]; memmove(queue, queue + 1, (left - 1) * sizeof *queue); }
#else
    // Long enough to be sampled, so that its thread is known.
    for (volatile int head = 0; head < 100 * n; head++) sum += queue[head % n];
#endif
    return sum;
}";

#[test]
fn work_that_moves_into_the_c_library_fails() {
    let dir = Scratch::new();
    for (flag, output) in [("-DWALKS", "old.prof"), ("-DSHIFTS", "tally.prof")] {
        dir.record(&["-o", output], dir.compile_text("gcc", "queue.c", QUEUE, &["-g", "-O1", flag]), &[]).success();
    }
    for options in [&[][..], &["--hide-std"], &["--filter", "main", "--no-inline", "--thread", "queue"]] {
        let outcome = gate(&dir, options).exits_with(1);
        assert!(["uncounted code", "mem"].iter().all(|word| outcome.stderr.contains(word)), "{}", outcome.stderr);
    }
    dir.tallyprof(&["diff", "--fail-above", "2", "tally.prof", "tally.prof"]).success();
    dir.record(&["-o", "old.prof"], dir.join("queue"), &[]).success();
    gate(&dir, &[]).success();
}

#[test]
fn uncounted_time_must_exceed_both_kinds_of_noise() {
    let status = |old, new| gate(&pair(&with_main(old), &with_main(new)), &[]).status;
    assert_eq!(status("main 1", "main;libc_copy 30"), 0, "few samples");
    assert_eq!(status("main;libc_copy 1000", "main;libc_copy 2900"), 0, "a slower machine");
    assert_eq!(status("main 1", "main;libc_spin_lock 5000"), 0, "waiting");
    assert_eq!(status("main;libc_sort 900", "main;libc_copy 900"), 0, "moved between functions");
    assert_eq!(status("main 1", "main;libc_copy 100"), 1);
    assert_eq!(status("main;libc_copy 1000", "main;libc_copy 4000"), 1);
    let dir = pair(&with_main("main;libc_read 900"), &with_main("main;libc_read 900\nmain;libc_sort;libc_merge 400"));
    gate(&dir, &[]).fails_with(1, &["libc_sort"]);

    let faster = pair(&counted("main 900", &[("main", 9000)]), &counted("main;libc_copy 200", &[("main", 10)]));
    gate(&faster, &[]).success();
}

#[test]
fn more_calls_of_uncounted_code_need_no_allowance_for_the_machine() {
    let calling = |stacks, calls| {
        let mut profile = with_main(stacks);
        arc(&mut profile, "main", "libc_copy", calls);
        profile
    };
    let old = calling("main;libc_copy 1000", 100);
    gate(&pair(&old, &calling("main;libc_copy 1500", 150)), &[]).fails_with(1, &["libc_copy", "1.00 s to 1.50 s"]);
    gate(&pair(&old, &calling("main;libc_copy 1500", 100)), &[]).success();
    gate(&pair(&old, &calling("main;libc_copy 1050", 150)), &[]).success();
}

const READER: &str = "
#include <stdio.h>
#include <unistd.h>
__attribute__((noipa)) long work(long n) { long s = 1; for (long i = 0; i < n; i++) s = s * 31 + (s >> 7); return s; }
int main(void) {
    FILE *file = fopen(\"input\", \"r\");
    long n;
    if (fscanf(file, \"%ld\", &n) != 1) return 1;
    return work(n) == 7;
}";

#[test]
fn a_run_that_crashed_failed_or_counted_less_is_refused() {
    let dir = Scratch::new();
    let program = dir.compile_text("gcc", "reader.c", READER, &["-g", "-O2"]);
    dir.write("input", "100000");
    dir.record(&["-o", "old.prof"], &program, &[]).success();
    let refusals: [(&[&str], &[&str]); 5] = [
        (&["--start-at", "work"], &["only tally.prof leaves out the start"]),
        (&["--skip", "work"], &["work was counted in old.prof but not in tally.prof"]),
        (&["--skip", "reader"], &["tally.prof has none"]),
        (&["--count", "calls"], &["tally.prof has none"]),
        (&["-F", "0"], &["tally.prof has no samples"]),
    ];
    for (options, words) in refusals {
        dir.record(options, &program, &[]).success();
        gate(&dir, &[]).fails_with(2, words);
    }
    dir.record(&["--skip", "work"], &program, &[]).success();
    let text = dir.tallyprof(&["diff", "old.prof", "tally.prof"]).success().stdout;
    let mut of_counts = text.lines().filter(|line| !line.starts_with("time"));
    assert!(text.contains("did not count work"), "{text}");
    assert!(of_counts.all(|line| !line.contains("-99") && !line.contains("-100")), "{text}");

    dir.write("input", "no number");
    dir.record(&[], &program, &[]).exits_with(1);
    gate(&dir, &[]).fails_with(2, &["tally.prof exited with status 1"]);
    std::fs::remove_file(dir.join("input")).unwrap();
    dir.record(&[], &program, &[]).exits_with(139);
    gate(&dir, &[]).fails_with(2, &["tally.prof crashed", "SIGSEGV"]);
    assert!(dir.tallyprof(&["diff", "old.prof", "tally.prof"]).success().stdout.contains("SIGSEGV"));
}

#[test]
fn a_child_that_crashed_or_a_process_that_stopped_counting_is_refused() {
    let dir = Scratch::new();
    let plugin = "int peek(long at) { return *(volatile __seg_gs char *)at; }";
    dir.compile_to("gcc", dir.write("plugin.c", plugin), &["-shared", "-fPIC"], "plugin.so");
    let source = "#include <dlfcn.h>\n#include <stdlib.h>\n#include <sys/wait.h>\n#include <unistd.h>
        int main(int argc, char **argv) {
            if (*argv[1] == 'l') dlopen(\"./plugin.so\", RTLD_NOW);
            if (fork() == 0 && *argv[1] == 'a') abort();
            wait(0);
        }";
    let program = dir.compile_text("gcc", "parent.c", source, &[]);
    dir.record(&["-o", "old.prof"], &program, &["fine"]).success();
    dir.record(&[], &program, &["load"]).success();
    gate(&dir, &[]).fails_with(2, &["tally.prof counted only a part", "plugin.so"]);
    dir.record(&[], &program, &["abort"]).success();
    gate(&dir, &[]).fails_with(2, &["in tally.prof, the program started parent", "SIGABRT"]);
    dir.tallyprof(&["diff", "--fail-above", "2", "tally.prof", "tally.prof"]).success();
}

#[test]
fn a_heap_that_may_lack_allocations_is_refused() {
    let with_heap = |is_partial| {
        let mut profile = with_main("main 9");
        profile.heaps.push(Heap { is_partial, allocators: vec!["malloc".into()], ..Heap::default() });
        profile
    };
    gate(&pair(&with_heap(false), &with_heap(false)), &["--metric", "bytes"]).success();
    gate(&pair(&with_heap(false), &with_heap(true)), &["--metric", "bytes"]).fails_with(2, &["only a part"]);
}

#[test]
fn counts_of_a_part_are_refused() {
    let whole = counted("main;work 9", &[("main", 1000), ("work", 500)]);
    let mut stepped_back = with_main("main 9");
    stepped_back.gaps.push(Gap {
        process: ProcessId(0),
        module: Some(ModuleId(0)),
        cause: Note::LostArcs { calls: 1 },
    });
    let mut checkpoint = with_main("main 9");
    checkpoint.runs[0].partial = true;
    for part in [stepped_back, checkpoint] {
        gate(&pair(&part, &whole), &[]).fails_with(2, &["old.prof counted only a part"]);
        let dir = pair(&whole, &part);
        gate(&dir, &[]).fails_with(2, &["tally.prof counted only a part"]);
        let text = dir.tallyprof(&["diff", "old.prof", "tally.prof"]).success().stdout;
        assert!(text.contains("≥1,000") && !text.contains("vanished") && !text.contains("-100"), "{text}");
    }

    let mut late = whole.clone();
    late.runs[0].began_late = true;
    gate(&pair(&whole, &late), &[]).fails_with(2, &["only tally.prof leaves out the start"]);
    gate(&pair(&late, &late), &[]).success();

    let mut with_library = whole.clone();
    with_library.modules[1].counting = Counting::Lines;
    count(&mut with_library, "libc_copy", 1, 700);
    gate(&pair(&with_library, &whole), &[]).fails_with(2, &["libc.so.6 was counted in old.prof but not in tally.prof"]);
    gate(&pair(&whole, &with_library), &[]).fails_with(2, &["libc.so.6 was counted in tally.prof but not in old.prof"]);
}

#[test]
fn runs_are_compared_one_for_one() {
    let run = |instructions| counted("main;libc_copy 500", &[("main", instructions)]);
    let twice = Merger::sum([run(1000), run(1000)]).unwrap();
    let dir = pair(&twice, &run(1500));
    gate(&dir, &[]).fails_with(1, &["50.00%", "from 1,000 to 1,500 for each run"]);
    let json = dir.tallyprof(&["diff", "--json", "old.prof", "tally.prof"]).json();
    assert_eq!([&json["old"]["instructions"], &json["per_run"]["old"]["instructions"]], [2000, 1000]);
    let five = Merger::sum(std::iter::repeat_n(run(1000), 5)).unwrap();
    assert!(gate(&pair(&run(1000), &five), &[]).success().stdout.contains("No function changed"));

    let mut other = run(10);
    other.runs[0].command.push("--small".into());
    gate(&pair(&Merger::sum([run(1000), other.clone()]).unwrap(), &other), &[]).fails_with(2, &["different commands"]);
}

#[test]
fn no_flag_of_the_view_changes_the_verdict() {
    let sorting = |instructions| counted("main 9", &[("main", 1000), ("std::sort<int>", instructions)]);
    let dir = pair(&sorting(1000), &sorting(2000));
    for flag in ["--hide-std", "--sum-generics", "--no-inline", "--filter=main", "--thread=app", "-n1"] {
        gate(&dir, &[flag]).fails_with(1, &["from 2,000 to 3,000"]);
    }
}

#[test]
fn one_function_cannot_hide_in_the_total() {
    let old = counted("main 9000\nmain;parse 1", &[("main", 100_000), ("parse", 1000), ("lex", 10), ("gone", 10)]);
    let mut new =
        counted("main 9000\nmain;lex;libc_copy 100", &[("main", 100_000), ("parse.constprop.0", 1500), ("lex", 10)]);
    new.modules[0].build_id = Some("bb".into());
    function(&mut new, "inline_helper");
    let dir = pair(&old, &new);
    gate(&dir, &[]).success();
    gate(&dir, &["--function", "parse"]).fails_with(1, &["instructions of parse grew by 50.00%"]);
    gate(&dir, &["--function", "lex"]).fails_with(1, &["under lex", "libc_copy"]);
    gate(&dir, &["--function", "gone"]).fails_with(2, &["gone has no code of its own in tally.prof"]);
    gate(&dir, &["--function", "inline_helper"]).fails_with(2, &["inlined"]);
    gate(&dir, &["--function", "absent"]).fails_with(2, &["no function that ran matches"]);
    assert_eq!(gate(&dir, &["--function", "main", "--json"]).json()["gate"]["passed"], true);
}
