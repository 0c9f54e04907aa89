//! What holds for every input that is text.

use super::{figures, has_warning, report};
use std::io::Write;
use tallyprof_testkit::{Scratch, named};

pub const PERF_SCRIPT: &str = "\
my app  7/8 [001] 10.000100:     500 cycles:u: 
\t    1139 leaf(int, char)+0x9 (inlined)
\t    1139 work+0x19 (/opt/my app)
\t    2000 [unknown] (/usr/lib/libc.so.6)

my app  7/7 [000] 10.004000:     250 cycles:u: 
\tffffffff81000010 clear_page+0x10 ([kernel.kallsyms])
\t    1200 main+0x1 (/opt/my app)

";

pub const CALLGRIND: &str = "\
version: 1
positions: line
event: Cost = Ir + 10 * Dr : A weighted sum
events: Ir Dr
fl=(1) a.c
fn=(1) main
3 20 1
cfn=(2) leaf
calls=2 +6
* 50 2
jcnd=1/3 +1
*
fn=(2)
+6 0
+1 50 2
";

pub const HEAP: &str = "\
heap profile:   3: 96 [  4: 128] @ heap_v2/64
     2:   64 [  3:  96] @ 0x1010 0x1020
     1:   32 [  1:  32] @ 0x9000

MAPPED_LIBRARIES:
00001000-00002000 r-xp 00000000 08:01 7           /gone
";

const TWO_WEIGHTS: &str =
    "# stack before after\nmain;parse 10 20\nmain;emit;parse 4 5\nmain;emit 40 30\nmain;new 0 1\n";

#[test]
fn ordinary_variants_read_like_the_clean_file() {
    let dir = Scratch::new();
    for clean in [PERF_SCRIPT, CALLGRIND, HEAP, TWO_WEIGHTS] {
        let read = |bytes: &[u8]| {
            dir.write("input", bytes);
            report(&dir, &["input"])
        };
        let expected = read(clean.as_bytes());
        assert!(expected["total"].as_f64() > Some(0.0));
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packed.write_all(clean.as_bytes()).unwrap();
        let variants = [
            format!("\u{feff}{}", clean.replace('\n', "\r\n")).into_bytes(),
            format!("\n\n{}", clean.replace('\n', " \n\n")).into_bytes(),
            clean.replace('\t', "    ").trim_end().into(),
            format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
            packed.finish().unwrap(),
        ];
        variants.iter().for_each(|bytes| assert_eq!(read(bytes), expected, "{}", String::from_utf8_lossy(bytes)));
    }
}

#[test]
fn every_view_gives_a_result_or_says_what_is_lacking() {
    let dir = Scratch::new();
    for input in [PERF_SCRIPT, CALLGRIND, HEAP] {
        dir.write("tally.prof", input);
        let exports =
            ["callgrind", "pprof", "folded", "firefox", "svg", "dot"].map(|it| format!("export --format {it}"));
        let views = ["graph", "tree", "report --by line", "html -o -", "diff tally.prof tally.prof", "merge -o -"];
        for line in views.into_iter().chain(exports.iter().map(String::as_str)) {
            assert!(!dir.tallyprof(&Vec::from_iter(line.split(' '))).success().stdout_bytes.is_empty(), "{line}");
        }
        dir.tallyprof(&["export", "--format", "gmon"]).fails_with(2, &["holds only time"]);
        dir.tallyprof(&["coverage"]).exits_with(2);
        match input {
            PERF_SCRIPT => dir.tallyprof(&["timeline"]).success(),
            _ => dir.tallyprof(&["timeline"]).fails_with(2, &["file holds only sums"]),
        };
    }
}

#[test]
fn perf_script_keeps_inlining_modules_and_threads() {
    let dir = Scratch::new();
    dir.write("input", PERF_SCRIPT);
    let stacks = dir.tallyprof(&["export", "--format", "folded", "--no-inline", "--thread", "8", "input"]).success();
    assert_eq!(stacks.stdout, "[libc.so.6];work 500\n");
    assert_eq!(named(&report(&dir, &["input"])["functions"], "leaf(int, char)")["module"], "/opt/my app");
}

#[test]
fn two_weights_are_before_and_after() {
    let dir = Scratch::new();
    dir.write("both", TWO_WEIGHTS);
    let own = |more: &[&str]| Vec::from_iter(figures(&report(&dir, &[&["both"], more].concat()), "self", 1.0));
    assert_eq!(own(&[]), [("emit".into(), 30.0), ("new".into(), 1.0), ("parse".into(), 25.0)]);
    assert_eq!(own(&["--metric", "before"]), [("emit".into(), 40.0), ("parse".into(), 14.0)]);
    assert!(has_warning(&report(&dir, &["both"]), "two weights"));
    let changes = dir.tallyprof(&["diff", "both"]).success().stdout;
    assert!(changes.lines().any(|line| line.contains("parse") && line.contains("+11")), "{changes}");

    dir.write("one", "main;worker 1 20\nmain;emit 40\n");
    assert_eq!(named(&report(&dir, &["one"])["functions"], "worker 1")["self"], 20.0);
    dir.tallyprof(&["diff", "one"]).fails_with(2, &["second profile"]);
}

#[test]
fn an_unknown_file_is_called_unknown() {
    let dir = Scratch::new();
    let inputs =
        ["version: 2\nname: app\n", "int x = 1; // 2\nint f() {\n}\n", "Error 404: no such page\n", "\n\x01\x02\x03"];
    for text in inputs {
        dir.write("input", text);
        dir.tallyprof(&["report", "input"]).fails_with(2, &["input is not a profile of any known kind"]);
    }
}

#[test]
fn a_folder_stands_for_other_tools_files_only_without_profiles() {
    let dir = Scratch::new();
    dir.write("runs/callgrind.out.1", CALLGRIND);
    dir.write("runs/callgrind.out.2", CALLGRIND);
    assert_eq!(report(&dir, &["runs"])["total"], 140.0);
    dir.write("runs/stacks.folded", "main 3\n");
    assert_eq!(report(&dir, &["runs"])["total"], 3.0);
}
