//! `annotate`, and `report --by line`, on real recordings.

use crate::made::line_with;
use std::collections::BTreeMap;
use tallyprof_testkit::{Scratch, Value, named};

const PROGRAM: &str = "\
#include <stdio.h>
int unused(int n) {
    return n * 3;
}
int classify(int n) {
    if (n % 3 == 0 && n % 5 == 0)
        return 15;
    if (n < 0)
        return unused(n);
    while (n > 40)
        n -= 7;
    return n % 2 ? 1 : n;
}
int main(void) {
    int sum = 0;
    for (int i = 0; i < 100; i++) {
        if (i == 90)
            break;
        sum += classify(i);
    }
    printf(\"%d\\n\", sum);
    return 0;
}
";

fn recorded(flags: &[&str], options: &[&str]) -> Scratch {
    let dir = Scratch::new();
    let exe = dir.compile_text("gcc", "prog.c", PROGRAM, flags);
    dir.record(options, &exe, &[]).success();
    dir
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().unwrap().iter()
}

fn file<'a>(annotation: &'a Value, name: &str) -> &'a Value {
    list(&annotation["files"]).find(|file| file["path"].as_str().unwrap().ends_with(name)).unwrap()
}

/// For each line, its count and the two ways of each of its branches.
type Lines = BTreeMap<u64, (u64, Vec<[u64; 2]>)>;

fn counted_lines(file: &Value) -> Lines {
    let number = |value: &Value| value.as_u64().unwrap();
    let counted = list(&file["lines"]).filter(|line| !line["count"].is_null());
    let ways = |line: &Value| {
        list(&line["branches"]).map(|branch| [number(&branch["taken"]), number(&branch["not_taken"])]).collect()
    };
    counted.map(|line| (number(&line["line"]), (number(&line["count"]), ways(line)))).collect()
}

#[test]
fn lines_and_branches_agree_with_gcov() {
    let dir = recorded(&["-g", "-O0"], &[]);
    let mut ours = counted_lines(file(&dir.tallyprof(&["annotate", "--json"]).json(), "prog.c"));

    dir.run("gcc", &["--coverage", "-O0", "-c", "prog.c"]).success();
    dir.run("gcc", &["--coverage", "-o", "instrumented", "prog.o"]).success();
    dir.run(dir.join("instrumented"), &[]).success();
    let gcov = dir.run("gcov", &["--json-format", "--stdout", "--branch-probabilities", "prog.c"]).json();
    let mut theirs = Lines::new();
    for line in list(&gcov["files"][0]["lines"]) {
        let ways = line["branches"].as_array().unwrap().chunks(2).map(|pair| {
            let count =
                |falls: bool| pair.iter().find(|way| way["fallthrough"] == falls).unwrap()["count"].as_u64().unwrap();
            [count(false), count(true)]
        });
        theirs.insert(line["line_number"].as_u64().unwrap(), (line["count"].as_u64().unwrap(), ways.collect()));
    }
    // The documented differences: closing braces hold code, and the compiler may turn a jump around.
    ours.retain(|&line, _| PROGRAM.lines().nth(line as usize - 1) != Some("}"));
    for (_, branches) in ours.values_mut().chain(theirs.values_mut()) {
        branches.iter_mut().for_each(|ways| ways.sort_unstable());
    }
    assert_eq!(ours, theirs);
    assert_eq!(ours[&6], (90, vec![[30, 60], [6, 24]]));
}

#[test]
fn the_text_has_counts_branches_and_what_never_ran() {
    let dir = recorded(&["-g", "-O0"], &["-F", "0"]);
    let text = dir.tallyprof(&["annotate"]).success().stdout;
    assert_eq!(line_with(&text, "return 15")[..2], ["6", "7"]);
    assert_eq!([line_with(&text, "return unused")[0], line_with(&text, "n * 3")[0]], ["never"; 2]);
    assert!(
        text.contains("taken 60, not taken 30") && text.contains("Top lines") && text.contains("17 of 21"),
        "{text}"
    );

    let one = dir.tallyprof(&["annotate", "--function", "class"]).success().stdout;
    assert!(one.contains("n -= 7") && !one.contains("int main"), "{one}");
    dir.tallyprof(&["annotate", "--function", "unused"]).fails_with(2, &["never ran"]);
    dir.tallyprof(&["annotate", "--function", "clasify"]).fails_with(2, &["nearest", "classify"]);
    dir.tallyprof(&["annotate", "--source", "other.c"]).fails_with(2, &["other.c", "prog.c"]);

    let report = dir.tallyprof(&["report", "--by", "line", "--json"]).json();
    let instructions: u64 = list(&report["lines"]).map(|line| line["instructions"].as_u64().unwrap()).sum();
    assert_eq!(report["instructions"], instructions);
    assert_eq!(list(&report["lines"]).find(|line| line["line"] == 7).unwrap()["count"], 6);
}

#[test]
fn inlined_code_counts_on_its_own_lines() {
    let dir = Scratch::new();
    dir.write("step.h", "static inline void step(volatile int *n) {\n    *n += 3;\n}\n");
    let source = "#include \"step.h\"\nvolatile int n, few = 100, many = 900;\nint main(void) {\n\
                  for (int i = 0; i < few; i++)\nstep(&n);\nfor (int i = 0; i < many; i++)\nstep(&n);\n}\n";
    let exe = dir.compile_text("gcc", "prog.c", source, &["-g", "-O2"]);
    dir.record(&["-F", "0"], &exe, &[]).success();
    let annotation = dir.tallyprof(&["annotate", "--function", "step", "--json"]).json();
    assert_eq!(counted_lines(file(&annotation, "step.h"))[&2].0, 1000);
    let code = dir.tallyprof(&["annotate", "--function", "step", "--asm"]).success().stdout;
    assert!(code.contains("step.h:2  *n += 3;"), "{code}");
}

#[test]
fn moved_edited_and_missing_sources_still_give_counts() {
    let dir = recorded(&["-g", "-O0"], &["-F", "0"]);
    std::fs::remove_file(dir.join("prog.c")).unwrap();
    std::fs::remove_file(dir.join("prog")).unwrap();
    let missing = dir.tallyprof(&["annotate"]).success().stdout;
    assert!(
        missing.contains("(missing)") && missing.contains("--path-map") && missing.contains("is gone"),
        "{missing}"
    );
    assert!(missing.lines().any(|line| line.split_whitespace().eq(["6", "7"])), "{missing}");
    let blocks = dir.tallyprof(&["annotate", "--asm", "--function", "main"]).success().stdout;
    assert!(blocks.contains("<classify>") && blocks.contains("Instructions are not shown"), "{blocks}");

    let map = format!("{}=moved", dir.path().display());
    dir.write("moved/prog.c", PROGRAM);
    let moved = dir.tallyprof(&["annotate", "--path-map", &map, "--source", "moved/prog.c"]).success().stdout;
    assert!(moved.contains("return 15") && !moved.contains("edited"), "{moved}");
    dir.write("moved/prog.c", format!("\n{PROGRAM}"));
    assert!(dir.tallyprof(&["annotate", "--path-map", &map]).stdout.contains("(edited since it was recorded)"));
}

#[test]
fn an_embedded_profile_is_enough() {
    let dir = recorded(&["-g", "-O0"], &["-F", "0", "--embed-sources"]);
    let views = || {
        [&["annotate"][..], &["annotate", "--asm", "--function", "classify"]]
            .map(|args| dir.tallyprof(args).success().stdout)
    };
    let before = views();
    std::fs::remove_file(dir.join("prog.c")).unwrap();
    std::fs::remove_file(dir.join("prog")).unwrap();
    assert_eq!(views(), before);
    assert_eq!(line_with(&before[0], "n * 3")[0], "never");
    assert!(before[1].contains("prog.c:11  n -= 7;") && before[1].contains("<unused>"), "{}", before[1]);
}

#[test]
fn instructions_are_shown_without_debug_info() {
    let dir = recorded(&["-O0"], &[]);
    dir.tallyprof(&["annotate", "--function", "main"]).fails_with(2, &["-g", "--asm"]);
    let code = dir.tallyprof(&["annotate", "--asm", "--function", "main", "--json"]).json();
    let instructions = || list(&code["functions"][0]["instructions"]);
    let report = dir.tallyprof(&["report", "--json"]).json();
    let executed: u64 = instructions().map(|instruction| instruction["count"].as_u64().unwrap()).sum();
    assert_eq!(named(&report["functions"], "main")["instructions"], executed);
    let targets: Vec<_> = instructions().flat_map(|instruction| list(&instruction["targets"])).collect();
    assert_eq!(
        targets,
        [&serde_json::json!({"name": "classify", "calls": 90}), &serde_json::json!({"name": "printf", "calls": 1})]
    );

    let listing = dir.run("objdump", &["--disassemble=main", "--no-show-raw-insn", "prog"]).success().stdout;
    let addresses = listing.lines().filter_map(|line| u64::from_str_radix(line.split_once(":\t")?.0.trim(), 16).ok());
    assert!(addresses.eq(instructions().map(|instruction| instruction["address"].as_u64().unwrap())));
}

#[test]
fn genhtml_and_callgrind_annotate_read_a_recording() {
    let dir = recorded(&["-g", "-O0"], &[]);
    dir.tallyprof(&["export", "--format", "lcov", "-o", "out.info"]).success();
    let summary = dir.run("genhtml", &["--branch-coverage", "-o", "site", "out.info"]).success().stdout;
    assert!(summary.contains("(17 of 21 lines)") && summary.contains("(2 of 3 functions)"), "{summary}");

    dir.tallyprof(&["export", "--format", "callgrind", "-o", "out.callgrind"]).success();
    let read = dir.run("callgrind_annotate", &["--show=Ir", "--show-percs=no", "out.callgrind"]).success().stdout;
    let report = dir.tallyprof(&["report", "--by", "line", "--json"]).json();
    let number = |part| line_with(&read, part)[0].replace(',', "").parse::<u64>().unwrap();
    assert_eq!(report["instructions"], number("PROGRAM TOTALS"));
    assert_eq!(list(&report["lines"]).find(|line| line["line"] == 11).unwrap()["instructions"], number("n -= 7"));
}

/// Three jumps lead to the same labels, so only counting at each jump can tell their arms apart.
const JUMPS: &str = "\
static volatile int sum;
__attribute__((noinline)) void choose(int n) {
    switch (n) {
    case 0: sum += 3; break;
    case 1: sum *= 5; break;
    case 2: sum ^= 7; break;
    case 3: sum -= 9; break;
    case 4: sum >>= 1; break;
    case 5: sum |= 64; break;
    }
}
__attribute__((noinline)) void interpret(const char *code) {
    static void *const steps[] = {&&stop, &&add, &&shift};
    goto *steps[*code++ - '0'];
add: sum += 2;
    goto *steps[*code++ - '0'];
shift: sum <<= 1;
    goto *steps[*code++ - '0'];
stop: sum = 0;
}
int main(int argc, char **argv) {
    for (int arm = 0; arm < 5; arm++)
        for (int i = 0; i <= arm; i++) choose(arm);
    interpret(argv[1]);
}
";

#[test]
fn the_arms_of_jumps_through_tables_are_shown_and_add_up_over_runs() {
    for flags in [&["-g", "-O0"][..], &["-g", "-O2"], &["-g", "-O2", "-fno-pie", "-no-pie"]] {
        let dir = Scratch::new();
        let exe = dir.compile_text("clang", "jumps.c", JUMPS, flags);
        dir.record(&[], &exe, &["1111212220"]).success();
        dir.record(&["--append"], &exe, &["1111212220"]).success();
        let annotation = dir.tallyprof(&["annotate", "--json"]).json();
        let switch = list(&file(&annotation, "jumps.c")["lines"]).find(|line| line["line"] == 3).unwrap();
        let arms = list(&switch["arms"]).map(|arm| (arm["line"].as_u64().unwrap(), arm["count"].as_u64().unwrap()));
        assert_eq!(Vec::from_iter(arms), [(8, 10), (7, 8), (6, 6), (5, 4), (4, 2)], "{flags:?}");
        line_with(&dir.tallyprof(&["annotate"]).success().stdout, "↳ 10 to line 8");

        let code = dir.tallyprof(&["annotate", "--asm", "--function", "interpret", "--json"]).json();
        let counts = |jump: &Value| Vec::from_iter(list(&jump["arms"]).map(|arm| arm["count"].as_u64().unwrap()));
        let jumps = list(&code["functions"][0]["instructions"]).map(counts);
        let mut jumps: Vec<_> = jumps.filter(|arms| !arms.is_empty()).collect();
        jumps.sort();
        // Unoptimised, the gotos share one jump.
        let expected = if flags[1] == "-O0" { vec![vec![10, 8, 2]] } else { vec![vec![2], vec![4, 2, 2], vec![6, 4]] };
        assert_eq!(jumps, expected, "{flags:?}");
    }
}
