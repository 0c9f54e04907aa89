//! `tree`, and folded stacks as input.

use crate::made;
use tallyprof_analysis::tree::{Tree, TreeOptions};
use tallyprof_profile::{FunctionId, FunctionTime, Profile, Times};
use tallyprof_testkit::{Rng, Scratch, Value, fuzz};

const SIGNALS: &str = "g;s1 1\ng;s1;g;s2 1\ng;s1;g;s2;g;s3 1\n";

/// Each node as `name(self,total)[children]`.
fn outline(nodes: &Value) -> String {
    let node = |node: &Value| {
        let (own, total) = (node["self"].as_f64().unwrap(), node["total"].as_f64().unwrap());
        let children = outline(&node["children"]);
        let children = if children.is_empty() { children } else { format!("[{children}]") };
        format!("{}({own},{total}){children}", node["name"].as_str().unwrap())
    };
    nodes.as_array().unwrap().iter().map(node).collect::<Vec<_>>().join(" ")
}

fn folder_with(stacks: impl AsRef<[u8]>) -> Scratch {
    let dir = Scratch::new();
    dir.write("tally.prof", stacks);
    dir
}

fn tree(stacks: impl AsRef<[u8]>, options: &[&str]) -> String {
    outline(&folder_with(stacks).tallyprof(&[&["tree", "--json"], options].concat()).json()["roots"])
}

#[test]
fn signals_fold_at_their_dispatcher() {
    assert_eq!(tree(SIGNALS, &["--root", "s1"]), "s1(1,3)[g(0,2)[s2(1,1) s3(1,1)]]");
    assert_eq!(tree(SIGNALS, &["--root", "s2"]), "s2(1,2)[g(0,1)[s3(1,1)]]");
}

#[test]
fn mutual_recursion_folds_to_two_nodes_and_is_marked() {
    let stacks = "foo 1\nfoo;bar 1\nfoo;bar;foo 1\nfoo;bar;foo;bar 1\n";
    assert_eq!(tree(stacks, &["--root", "foo"]), "foo(2,4)[bar(2,2)]");
    assert_eq!(tree(stacks, &["--no-fold"]), "foo(1,4)[bar(1,3)[foo(1,2)[bar(1,1)]]]");
    let text = folder_with(stacks).tallyprof(&["tree"]).success().stdout;
    assert!(text.contains("foo ↺") && text.contains("└ bar ↩ foo"), "{text}");
}

#[test]
fn ignoring_the_dispatcher_shows_the_true_chain() {
    let chain = "s1(1,3)[g(0,2)[s2(1,2)[g(0,1)[s3(1,1)]]]]";
    assert_eq!(tree(SIGNALS, &["--root", "s1", "--ignore-recursion", "g"]), chain);
}

#[test]
fn callers_go_the_other_way() {
    let stacks = "main;a;leaf 3\nmain;b;leaf;leaf;below 1\nmain;other 9\n";
    assert_eq!(tree(stacks, &["--root", "leaf", "--callers"]), "leaf(0,4)[a(0,3)[main(3,3)] b(0,1)[main(1,1)]]");
}

#[test]
fn a_total_is_self_plus_children_and_no_weight_is_lost() {
    fuzz(300, |rng| {
        let stack = |rng: &mut tallyprof_testkit::SmallRng| {
            let names: Vec<_> = (0..rng.random_range(1..12)).map(|_| format!("f{}", rng.random_range(0..5))).collect();
            (names, rng.random_range(1..100))
        };
        let stacks: Vec<(Vec<String>, u32)> = (0..rng.random_range(1..30)).map(|_| stack(rng)).collect();
        let text: String = stacks.iter().map(|(names, weight)| format!("{} {weight}\n", names.join(";"))).collect();
        let profile = tallyprof_formats::folded::read(&text).unwrap();
        let mut some_function = || {
            Vec::from_iter(
                rng.random_bool(0.5).then(|| FunctionId::from_index(rng.random_range(0..profile.functions.len()))),
            )
        };
        let (root, ignore_recursion) = (some_function(), some_function());
        let options = TreeOptions {
            root,
            ignore_recursion,
            callers: rng.random(),
            no_fold: rng.random_ratio(1, 4),
            separate_copies: false,
        };
        let tree = Tree::new(&profile, &options);

        let total = |nodes: &[usize]| nodes.iter().map(|&node| tree.nodes[node].total_time.weight).sum::<f64>();
        for node in &tree.nodes {
            assert_eq!(node.total_time.weight, node.self_time.weight + total(&node.children));
            let mut above = std::iter::successors(node.parent, |&node| tree.nodes[node].parent);
            let may_repeat = options.no_fold || options.ignore_recursion.contains(&node.function);
            assert!(may_repeat || above.all(|above| tree.nodes[above].function != node.function));
        }
        let has_root = |names: &[String]| options.root.iter().all(|&root| names.contains(&profile[root].name));
        let expected: u32 = stacks.iter().filter(|(names, _)| has_root(names)).map(|(_, weight)| weight).sum();
        assert_eq!(total(&tree.roots), f64::from(expected));
    });
}

#[test]
fn a_very_deep_stack_is_no_trouble() {
    let dir = folder_with(format!("main{} 1\n", ";down".repeat(100_000)));
    assert_eq!(outline(&dir.tallyprof(&["tree", "--json"]).json()["roots"]), "main(0,1)[down(1,1)]");
    assert_eq!(dir.tallyprof(&["tree", "--no-fold", "--json"]).success().stdout.matches("down").count(), 100_000);
}

#[test]
fn a_function_is_found_by_part_of_its_name() {
    let stacks = "main;app::parse(char const*) 1\nmain;app::parse_all() 2\nmain;app::render<int>(int) 4\n";
    assert_eq!(tree(stacks, &["--root", "parse"]), "app::parse(char const*)(1,1)");
    assert_eq!(tree(stacks, &["--root", "REND"]), "app::render<int>(int)(4,4)");
    let dir = folder_with(stacks);
    dir.tallyprof(&["tree", "--root", "pars"]).fails_with(2, &["2 functions", "app::parse(", "app::parse_all"]);
    let unknown = dir.tallyprof(&["graph", "--function", "rendre"]).fails_with(2, &["nearest", "app::render"]);
    assert!(!unknown.stderr.contains("main"), "{}", unknown.stderr);
}

#[test]
fn untidy_folded_files_read_like_clean_ones() {
    let clean = "main;operator new 1.5\nmain 2\n";
    let utf16 = |mark: &str, unit: fn(u16) -> [u8; 2]| {
        format!("{mark}{clean}").encode_utf16().flat_map(unit).collect::<Vec<u8>>()
    };
    for variant in [
        clean.into(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into_bytes(),
        clean.replace('\n', "\r").into_bytes(),
        b"# a comment\n\n main; operator new\t15e-1  \n \nmain;  2".to_vec(),
        utf16("\u{feff}", u16::to_le_bytes),
        utf16("\u{feff}", u16::to_be_bytes),
    ] {
        assert_eq!(tree(variant, &[]), "main(2,3.5)[operator new(1.5,1.5)]");
    }
    folder_with(utf16("", u16::to_le_bytes)).tallyprof(&["tree"]).fails_with(2, &["byte-order mark"]);
}

#[test]
fn a_malformed_line_is_named() {
    for bad in ["main;b", "main;b -3", "main;b 1,5", "main;b NaN", "main;b inf"] {
        folder_with(format!("main;a 1\n\n{bad}\n")).tallyprof(&["tree"]).fails_with(2, &["tally.prof", "line 3"]);
        folder_with(format!("{bad}\nmain;a 1\n")).tallyprof(&["tree"]).fails_with(2, &["line 1"]);
    }
}

#[test]
fn the_text_starts_at_main_and_does_not_indent_long_chains() {
    let profile =
        made::profile("libc_start;main;a;b;c;d;e;f;g;h;left;leaf 600\nlibc_start;main;a;b;c;d;e;f;g;h;right 400");
    let dir = made::saved(&profile);
    let text = dir.tallyprof(&["tree"]).success().stdout;
    let column = text.lines().find_map(|line| line.find("function")).unwrap();
    let drawn: Vec<&str> =
        text.lines().filter_map(|line| line.strip_suffix("app")?.get(column..)).map(str::trim_end).collect();
    assert_eq!(drawn[..3], ["main", "↳ a", "↳ b"]);
    assert_eq!(drawn[8..], ["↳ h", "  ├ left", "  │ ↳ leaf", "  └ right"]);
    assert!(dir.tallyprof(&["tree", "--all"]).stdout.contains("libc_start"));
}

#[test]
fn a_call_graph_without_stacks_gives_an_estimated_tree() {
    let mut profile = Profile { metrics: Vec::new(), ..made::profile("main 1") };
    let arcs = [
        ("main", "a", 1),
        ("main", "b", 1),
        ("a", "even", 3),
        ("b", "even", 1),
        ("even", "odd", 9),
        ("odd", "even", 5),
    ];
    arcs.into_iter().for_each(|(caller, callee, calls)| made::arc(&mut profile, caller, callee, calls));
    let functions = [("even", 4.0), ("odd", 8.0)].map(|(name, self_time)| FunctionTime {
        function: made::function(&mut profile, name),
        self_time,
        ..FunctionTime::default()
    });
    profile.times.push(Times { functions: functions.into(), ..Times::default() });
    let tree = made::saved(&profile).tallyprof(&["tree", "--json"]).json();
    assert_eq!(outline(&tree["roots"]), "main(0,12)[a(0,9)[even(3,9)[odd(6,6)]] b(0,3)[even(1,3)[odd(2,2)]]]");
    assert!(tree["warnings"][0].as_str().unwrap().contains("estimated"));
}

#[test]
fn a_function_that_is_asked_for_is_not_hidden() {
    let dir = made::saved(&made::profile("main;inline_nap;libc_usleep;libc_nanosleep 5\nmain;libc_copy 2"));
    let callers =
        |root, flag| outline(&dir.tallyprof(&["tree", "--json", "--callers", "--root", root, flag]).json()["roots"]);
    assert_eq!(callers("nanosleep", "--hide-std"), "libc_nanosleep(0,0.005)[inline_nap(0,0.005)[main(0.005,0.005)]]");
    assert_eq!(callers("inline_nap", "--no-inline"), "inline_nap(0,0.005)[main(0.005,0.005)]");
    let graph = dir.tallyprof(&["graph", "--json", "--hide-std", "--function", "nanosleep"]).json();
    assert!(made::arc_in(&graph, "main", "libc_nanosleep").is_some(), "{graph}");
}
