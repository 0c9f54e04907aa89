//! `diff`.

use crate::made::{self, count, line_with, saved};
use tallyprof_profile::*;
use tallyprof_testkit::{Scratch, Value, named, project_root, run};

fn counted(stacks: &str, counts: &[(&str, u64, u64)]) -> Profile {
    let mut profile = made::profile(stacks);
    counts.iter().for_each(|&(name, calls, instructions)| count(&mut profile, name, calls, instructions));
    profile
}

fn pair(old: Profile, mut new: Profile) -> Scratch {
    new.modules[0].build_id = Some("bb".into());
    let dir = saved(&new);
    old.save(&dir.join("old.prof")).unwrap();
    dir
}

fn diff(dir: &Scratch) -> Value {
    dir.tallyprof(&["diff", "--json", "old.prof", "tally.prof"]).json()
}

#[test]
fn functions_are_paired_by_name_and_noise_is_marked() {
    let old =
        counted("main;hot 1000\nmain;calm 500", &[("hot", 10, 9000), ("calm", 5, 50), ("same", 1, 1), ("old", 2, 4)]);
    let new = counted(
        "main;calm 520\nmain;hot.constprop.0 400",
        &[("same", 1, 1), ("new", 3, 6), ("calm", 5, 50), ("hot.constprop.0", 4, 3000)],
    );
    let dir = pair(old, new);
    let json = diff(&dir);
    let rows: Vec<_> = json["functions"].as_array().unwrap().iter().map(|row| [&row["name"], &row["status"]]).collect();
    assert_eq!(rows, [["hot", "changed"], ["new", "appeared"], ["old", "vanished"], ["calm", "changed"]]);
    assert_eq!(["hot", "calm"].map(|name| &named(&json["functions"], name)["time_within_noise"]), [false, true]);
    let text = dir.tallyprof(&["diff", "old.prof", "tally.prof"]).success().stdout;
    assert_eq!(line_with(&text, "hot"), ["-6,000", "-66.7%", "-600", "ms", "10", "→", "4", "hot"]);
    assert_eq!(line_with(&text, "calm"), ["~+20.0", "ms", "5", "calm"]);
}

#[test]
fn namesakes_are_paired_by_their_files() {
    let with_two_inits = |instructions: [u64; 2]| {
        let mut profile = counted("main 1", &[("first", 1, instructions[0]), ("second", 1, instructions[1])]);
        for (at, path) in ["/src/a.c", "/src/b.c"].into_iter().enumerate() {
            profile.files.push(SourceFile { path: path.into(), ..SourceFile::default() });
            profile.functions[at + 1].name = "init".into();
            profile.functions[at + 1].source = Some(SourceLine { file: FileId::from_index(at), line: 1 });
        }
        profile
    };
    let dir = pair(with_two_inits([10, 20]), with_two_inits([10, 50]));
    let json = diff(&dir);
    assert_eq!((json["functions"].as_array().unwrap().len(), &json["functions"][0]["name"]), (1, &"init (b.c)".into()));
    dir.tallyprof(&["graph", "--function", "init"]).fails_with(2, &["/src/a.c:init", "/src/b.c:init"]);
    assert_eq!(
        dir.tallyprof(&["graph", "--json", "--function", "b.c:init"]).json()["functions"][0]["instructions"],
        50
    );
}

#[test]
fn the_limit_of_the_gate_is_exact() {
    let dir = pair(counted("main 9000", &[("main", 1, 1000)]), counted("main 10", &[("main", 1, 1020)]));
    let gate = |limit, old, new| dir.tallyprof(&["diff", "--fail-above", limit, old, new]);
    gate("2", "old.prof", "tally.prof").success();
    gate("1.9%", "old.prof", "tally.prof").fails_with(1, &["grew by 2.00%"]);
    gate("0", "tally.prof", "old.prof").success();
    dir.write("stacks", "main 1\n");
    gate("2", "old.prof", "stacks").fails_with(2, &["stacks has none"]);
}

fn recorded_at_two_levels(source: &str, level: &str) -> Scratch {
    let dir = Scratch::new();
    for (level, output) in [("-O0", "old.prof"), (level, "tally.prof")] {
        let exe = dir.compile_text("gcc", "prog.c", source, &["-g", level]);
        dir.record(&["-o", output], &exe, &[]).success();
    }
    dir
}

#[test]
fn a_pure_function_is_said_to_be_removed() {
    let source =
        std::fs::read_to_string(project_root().join("examples/optimiser/pure.c")).unwrap().replace("10000", "100");
    for source in [source.replace("static ", ""), source] {
        let dir = recorded_at_two_levels(&source, "-Ofast");
        let json = diff(&dir);
        let pure = named(&json["functions"], "sum_of_squares");
        assert_eq!([&pure["old"]["calls"], &pure["new"]["calls"]], [100, 0]);
        assert_eq!(pure["reason"], "optimised-out");
        let text = dir.tallyprof(&["diff", "old.prof", "tally.prof"]).success().stdout;
        assert!(text.contains("sum_of_squares was removed by the optimiser"), "{text}");
    }
}

#[test]
fn an_inlined_function_is_told_from_one_that_was_not_called() {
    let source = "volatile int n;\nstatic void bump(void) {\nn++;\n}\n\
                  __attribute__((noinline)) void rare(void) {\nn--;\n}\n\
                  int main(int argc, char **argv) {\nbump();\nif (argc == 1)\nrare();\n}\n";
    let dir = recorded_at_two_levels(source, "-O2");
    let inlined = diff(&dir);
    assert_eq!(named(&inlined["functions"], "bump")["inlined_into"], "main");
    dir.record(&[], dir.join("prog"), &["argument"]).success();
    assert_eq!(named(&diff(&dir)["functions"], "rare")["reason"], "not-called");

    std::fs::remove_file(dir.join("prog")).unwrap();
    assert_eq!(named(&diff(&dir)["functions"], "bump")["reason"], "inlined");
}

#[test]
fn the_optimiser_is_not_blamed_for_an_edit_a_macro_or_other_input() {
    let library = "#include <stdlib.h>\nlong slow(long n) { return n * 31; }\nlong fast(long n) { return n; }\n\
                   long run(long (*f)(long), long n) { return f(n) + 1; }\n";
    let main = |call: &str| {
        format!(
            "#include <stdlib.h>\nlong slow(long), fast(long), run(long (*)(long), long);\nint main(void) {{ {call}; }}"
        )
    };
    let choice = "getenv(\"LAZY\") || slow(2)";
    let cases = [["run(slow, 2)", "run(fast, 2)"], ["run(PICK, 2)", "run(PICK, 2)"], [choice, choice]];
    for [old, new] in cases {
        let dir = Scratch::new();
        dir.write("library.c", library);
        let program = dir.compile_text("gcc", "app.c", &main(old), &["-g", "-O2", "-DPICK=slow", "library.c"]);
        dir.record(&["-F", "0", "-o", "old.prof"], &program, &[]).success();
        let flags = ["-g", "-O2", "-DPICK=fast", "-Wl,--build-id=0x01", "library.c"];
        dir.compile_text("gcc", "app.c", &main(new), &flags);
        run(dir.record_command(&["-F", "0"], &program, &[]).env("LAZY", "1")).success();
        assert_eq!(named(&diff(&dir)["functions"], "slow")["reason"], "not-called", "{new}");
        let text = dir.tallyprof(&["diff", "old.prof", "tally.prof"]).success().stdout;
        assert!(text.contains("slow is not called any more") && !text.contains("optimiser"), "{text}");
    }
}
