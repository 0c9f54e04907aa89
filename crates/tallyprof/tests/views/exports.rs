//! Each export, in the hands of its real reader.

use crate::made::{self, arc, count, line_with, saved};
use tallyprof_profile::*;
use tallyprof_testkit::{Scratch, Value};

const AWKWARD: &str = "odd<\"a\" & b>\\</svg>\x07";

/// 1 s and 6,000 instructions, with recursion, an inlined frame, a library and an awkward name.
fn exported(format: &str, options: &[&str]) -> Scratch {
    let stacks = format!("main;fib;fib;fib 400\nmain;inline_step;work 300\nmain;{AWKWARD} 200\nmain;libc_puts 100");
    let mut profile = made::profile(&stacks);
    for (name, calls, instructions) in [("main", 1, 100), ("fib", 177, 3000), ("work", 5, 2000), (AWKWARD, 2, 900)] {
        count(&mut profile, name, calls, instructions);
    }
    for (caller, callee, calls) in [("main", "fib", 1), ("fib", "fib", 176), ("main", "work", 5), ("main", AWKWARD, 2)]
    {
        arc(&mut profile, caller, callee, calls);
    }
    let dir = saved(&profile);
    dir.tallyprof(&[&["export", "--format", format, "-o", &format!("out.{format}")], options].concat()).success();
    dir
}

#[test]
fn callgrind_annotate_gets_the_totals() {
    let dir = exported("callgrind", &[]);
    let read = |option| {
        dir.run("callgrind_annotate", &["--show-percs=no", "--threshold=100", option, "out.callgrind"]).success()
    };
    let flat = read("--inclusive=no");
    assert_eq!(flat.stderr, "");
    assert_eq!(line_with(&flat.stdout, "PROGRAM TOTALS")[..2], ["6,000", "1,000,000,000"]);
    assert_eq!(line_with(&flat.stdout, ":fib")[..2], ["3,000", "400,000,000"]);
    assert_eq!(line_with(&flat.stdout, "</svg>")[..2], ["900", "200,000,000"]);
    let inclusive = read("--inclusive=yes").stdout;
    assert_eq!(line_with(&inclusive, ":main")[..2], ["6,000", "1,000,000,000"]);
    assert_eq!(line_with(&inclusive, ":fib")[..2], ["3,000", "400,000,000"]);
    assert!(read("--tree=caller").stdout.contains("fib (176x)"));
}

#[test]
fn go_tool_pprof_gets_the_totals_and_the_labels() {
    let dir = exported("pprof", &["--label", "version=1.4"]);
    let read = |option| {
        let mut go = dir.command("go");
        tallyprof_testkit::run(go.env("HOME", dir.path()).args(["tool", "pprof", "-unit=ms", option, "out.pprof"]))
            .success()
            .stdout
    };
    let top = read("-top");
    assert!(top.contains("Type: cpu") && top.contains("100% of 1000ms total"), "{top}");
    assert_eq!(line_with(&top, " fib"), ["400ms", "40.00%", "40.00%", "400ms", "40.00%", "fib"]);
    assert_eq!(line_with(&top, "inline_step")[3..], ["300ms", "30.00%", "inline_step", "(inline)"]);
    let raw = read("-raw");
    for label in ["host:[alpha]", "process:[app]", "pid:[100]", "thread:[app]", "tid:[100]", "version:[1.4]"] {
        assert_eq!(raw.matches(label).count(), 4, "{label} in {raw}");
    }
}

#[test]
fn graphviz_draws_the_graph() {
    let drawn = exported("dot", &[]).run("dot", &["-Tjson", "out.dot"]).success();
    assert_eq!(drawn.stderr, "");
    let graph = drawn.json();
    let texts = |list: &str| -> Vec<Vec<&str>> {
        let labels = graph[list].as_array().unwrap().iter().map(|item| item["_ldraw_"].as_array().unwrap());
        labels.map(|steps| steps.iter().filter_map(|step| step["text"].as_str()).collect()).collect()
    };
    assert!(texts("objects").contains(&vec!["fib", "40.0% total, 40.0% self", "177 calls"]), "{:?}", texts("objects"));
    assert!(texts("objects").iter().any(|lines| lines[0] == r#"odd<"a" & b>\</svg>\u{7}"#), "{:?}", texts("objects"));
    assert!(texts("edges").contains(&vec!["300 ms", "5 calls"]), "{:?}", texts("edges"));
}

#[test]
fn chromium_renders_the_flame_graph() {
    let dir = exported("svg", &[]);
    let script = "const image = document.querySelector('iframe').contentDocument;
        const width = frame => Math.round(frame.querySelector('rect').getBoundingClientRect().width);
        document.body.textContent = [...image.querySelectorAll('g')].map(g => `|${width(g)} ${g.firstChild.textContent}`);";
    let page = dir.write(
        "page.html",
        format!("<script>onload = () => {{ {script} }}</script><iframe src=out.svg width=1300></iframe>"),
    );
    let options = [
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--disable-background-networking",
        "--allow-file-access-from-files",
        "--user-data-dir=browser",
        "--dump-dom",
    ];
    let shown = tallyprof_testkit::run(dir.command("chromium").env("HOME", dir.path()).args(options).arg(page))
        .success()
        .stdout;
    for frame in ["|1180 main (1.00 s, 100.0%)", "|472 fib (400 ms, 40.0%)", "|236 odd&lt;\"a\" &amp; b&gt;"] {
        assert!(shown.contains(frame), "{frame} in {shown}");
    }
}

#[test]
fn the_firefox_file_holds_every_sample_on_its_stack() {
    let file: Value = serde_json::from_slice(&exported("firefox", &[]).read("out.firefox")).unwrap();
    let thread = &file["threads"][0];
    let at = |table: &str, column: &str, row: &Value| &thread[table][column][row.as_u64().unwrap() as usize];
    let leaf = |stack| {
        let name = at("funcTable", "name", at("frameTable", "func", at("stackTable", "frame", stack)));
        thread["stringArray"][name.as_u64().unwrap() as usize].as_str().unwrap()
    };
    let leaves: Vec<&str> = thread["samples"]["stack"].as_array().unwrap().iter().map(leaf).collect();
    assert_eq!(leaves, ["fib", "work", AWKWARD, "libc_puts"]);
    assert_eq!(thread["samples"]["weight"], serde_json::json!([400, 300, 200, 100]));
    assert_eq!(file["meta"]["interval"], 1.0);
}

#[test]
fn folded_stacks_keep_their_frames_and_their_sum() {
    let mut profile = made::profile("main;a 1\nmain;b 1\nmain;c 1\nmain;d 1");
    profile.functions[1].name = "<[u8; 4]>::len\n".into();
    // Samples of unequal length, each of which would round up.
    profile.metrics[0].samples.iter_mut().zip([1.6, 0.8, 0.8, 0.8]).for_each(|(sample, ms)| sample.weight = ms / 1e3);
    let text = saved(&profile).tallyprof(&["export", "--format", "folded"]).success().stdout;
    let read_back = tallyprof_formats::folded::read(&text).unwrap();
    assert_eq!(read_back.functions[1].name, "<[u8: 4]>::len\u{fffd}");
    assert_eq!(read_back.samples().iter().map(|sample| sample.weight).sum::<f64>(), 4.0);

    let dir = Scratch::new();
    dir.write("in", "a;b 2.25\na;c 1\n");
    assert_eq!(dir.tallyprof(&["export", "--format", "folded", "in"]).success().stdout, "a;b 2.25\na;c 1\n");
}

#[test]
fn an_export_says_what_the_profile_lacks() {
    let dir = saved(&Profile { metrics: Vec::new(), ..made::profile("main 1") });
    dir.tallyprof(&["export", "--format", "pprof", "-o", "out"]).fails_with(2, &["no call stacks"]);
    assert!(!dir.join("out").exists());
}

#[test]
fn functions_within_functions_suit_jenkins_and_lcov_2() {
    const SOURCE: &str = "int main(int argc, char **) {
        auto unused = [](int a, int b) { return a + b; };
        struct Local { static int never(int x) { return x; } };
        if (argc > 5) return unused(1, 2) + Local::never(3);
        return 0;
    }
    int idle() { return 1; }";
    let dir = Scratch::new();
    dir.record(&[], dir.compile_text("g++", "app.cpp", SOURCE, &["-g"]), &[]).success();
    let lcov = dir.tallyprof(&["export", "--format", "lcov"]).success().stdout;
    let functions = lcov.lines().filter_map(|line| line.strip_prefix("FN:")?.split_once(','));
    let exempt: Vec<_> = functions.map(|(line, name)| (line, name.contains("{lambda("), name.contains(','))).collect();
    assert_eq!(exempt, [("1", false, false), ("2", true, false), ("3", true, false), ("7", false, false)], "{lcov}");
    dir.write("app.info", lcov);
    dir.run("genhtml", &["-q", "-o", "site", "app.info"]).success();

    let source = "fn main() {\n    let a = |x: u8| x;\n    let b = |x: u8| x + 1;\n    a(b(1));\n}\n";
    dir.record(&[], dir.compile_text("rustc", "two.rs", source, &["-g"]), &[]).success();
    let xml = dir.tallyprof(&["export", "--format", "cobertura"]).success().stdout;
    let methods = xml.lines().filter_map(|line| line.strip_prefix("<method ")?.split(" line-rate").next());
    assert_eq!(std::collections::BTreeSet::from_iter(methods).len(), 3, "{xml}");
}
