//! `report` and `graph`.

use crate::made::{self, arc, arc_in, count, line_with, milliseconds, saved};
use std::path::Path;
use tallyprof_profile::*;
use tallyprof_testkit::{Scratch, Value, named, run};

fn report(profile: &Profile, options: &[&str]) -> Value {
    saved(profile).tallyprof(&[&["report", "--json"], options].concat()).json()
}

#[test]
fn recursion_counts_once_and_cycles_are_named() {
    let profile = made::profile("main;even 100\nmain;even;odd;even 200\nmain;even;odd;even;odd 300\nmain;f;f;f 400");
    let report = report(&profile, &[]);
    let total = |name| milliseconds(&named(&report["functions"], name)["total_seconds"]);
    assert_eq!(["main", "even", "odd", "f"].map(total), [1000, 600, 500, 400]);
    assert_eq!(milliseconds(&arc_in(&report, "even", "odd").unwrap()["seconds"]), 500);
    let cycle = |name| named(&report["functions"], name)["cycle"].as_u64();
    assert_eq!(["main", "even", "odd", "f"].map(cycle), [None, Some(1), Some(1), None]);
    let graph = saved(&profile).tallyprof(&["graph"]).success().stdout;
    assert!(graph.contains("Cycle 1 (60.0% in all): even, odd") && graph.contains("f (recursive)"), "{graph}");
}

#[test]
fn callers_of_a_shared_helper_get_their_measured_time() {
    let mut profile = made::profile("main;light;helper;worker 100\nmain;heavy;helper;worker 900");
    arc(&mut profile, "light", "helper", 50);
    arc(&mut profile, "heavy", "helper", 50);
    count(&mut profile, "helper", 100, 700);
    let graph = saved(&profile).tallyprof(&["graph", "--function", "help"]).success().stdout;
    assert_eq!(line_with(&graph, "light"), ["10.0%", "0.100", "s", "50", "┌", "light"]);
    assert_eq!(line_with(&graph, "heavy"), ["90.0%", "0.900", "s", "50", "├", "heavy"]);
}

#[test]
fn what_was_not_measured_is_null() {
    let mut profile = made::profile("main;libc_puts 30\nmain;inline_x 20\nmain;idle 5\nmain;odd 5");
    count(&mut profile, "main", 1, 40);
    arc(&mut profile, "main", "libc_puts", 7);
    let odd = made::function(&mut profile, "odd");
    profile[odd].uncounted = Some("it holds data".into());
    let json = report(&profile, &[]);
    let calls = |name| named(&json["functions"], name)["calls"].as_u64();
    assert_eq!(["main", "idle", "libc_puts", "inline_x", "odd"].map(calls), [Some(1), Some(0), None, None, None]);
    assert_eq!(arc_in(&json, "main", "libc_puts").unwrap()["calls"], 7);
    assert_eq!([&json["modules"][0]["instructions"], &json["modules"][1]["instructions"]], [&40.into(), &Value::Null]);
    assert!(line_with(&saved(&profile).tallyprof(&["report"]).stdout, "libc_puts").contains(&"≥7"));

    profile.metrics.clear();
    let json = report(&profile, &[]);
    assert!(json["seconds"].is_null() && json["samples"].is_null() && json["functions"][0]["self_seconds"].is_null());
    saved(&profile).tallyprof(&["tree"]).fails_with(2, &["no call stacks", "graph"]);
}

#[test]
fn a_run_too_short_to_sample_says_so() {
    let mut profile = made::profile("main 1");
    profile.metrics[0].samples.clear();
    count(&mut profile, "main", 1, 40);
    for command in ["report", "graph", "tree"] {
        let text = saved(&profile).tallyprof(&[command]).success().stdout;
        assert!(text.contains("too few samples") && !text.contains("NaN"), "{text}");
    }
}

#[test]
fn a_share_from_few_samples_is_marked() {
    let text = saved(&made::profile("main;often 1990\nmain;seldom 10")).tallyprof(&["report"]).success().stdout;
    assert_eq!([line_with(&text, "often")[0], line_with(&text, "seldom")[0]], ["99.5%", "~0.5%"]);
}

#[test]
fn calls_are_counted_through_inlined_frames() {
    let mut profile = made::profile("main;inline_step;leaf 300\nmain;inline_step 100\nmain 50");
    arc(&mut profile, "main", "leaf", 9);
    let json = report(&profile, &[]);
    let through = arc_in(&json, "main", "leaf").unwrap();
    assert_eq!((through["calls"].as_u64(), milliseconds(&through["seconds"])), (Some(9), 300));
    assert_eq!(milliseconds(&arc_in(&json, "main", "inline_step").unwrap()["seconds"]), 400);
    let folded = report(&profile, &["--no-inline"]);
    assert_eq!(folded["functions"].as_array().unwrap().len(), 2);
    assert_eq!(milliseconds(&named(&folded["functions"], "main")["self_seconds"]), 150);
}

#[test]
fn frames_lost_to_tail_calls_come_back_where_the_way_is_certain() {
    let mut profile = made::profile("main;leaf 500\nother;leaf 200");
    arc(&mut profile, "main", "first", 1);
    made::tail_arc(&mut profile, "first", "second", 1);
    made::tail_arc(&mut profile, "second", "leaf", 1);
    // `other` could have gone either way.
    for middle in ["left", "right"] {
        arc(&mut profile, "other", middle, 1);
        made::tail_arc(&mut profile, middle, "leaf", 1);
    }
    let folded = |profile: &Profile| saved(profile).tallyprof(&["export", "--format", "folded"]).success().stdout;
    assert_eq!(folded(&profile), "main;first;second;leaf 500\nother;leaf 200\n");

    // The address of the call settles it.
    let other = made::function(&mut profile, "other");
    profile.frames.iter_mut().find(|frame| frame.function == other).unwrap().address = Some(0x2009);
    made::edit_counts(&mut profile, |counts| {
        for (arc, address) in counts.arcs.iter_mut().filter(|arc| arc.caller == other).zip([0x2000, 0x2005]) {
            arc.address = Some(address);
        }
    });
    assert_eq!(folded(&profile), "main;first;second;leaf 500\nother;right;leaf 200\n");
}

#[test]
fn the_function_that_waits_in_read_comes_first() {
    let mut profile =
        made::profile("main;load;libc_fread;libc_read 600\nmain;load;libc_fread;libc_read 9\nmain;sum 391");
    profile.metrics[0].samples[0].in_kernel = true;
    let json = report(&profile, &[]);
    let names: Vec<_> = json["functions"].as_array().unwrap().iter().map(|row| row["name"].as_str().unwrap()).collect();
    assert_eq!(names[..3], ["load", "libc_read", "sum"]);
    assert_eq!(milliseconds(&json["functions"][0]["system_seconds"]), 600);
    assert_eq!(milliseconds(&json["functions"][1]["self_seconds"]), 609);

    let mut linked_statically = made::profile("main;load;fread;_IO_file_read;read 600\nmain;sum 400");
    linked_statically.modules.pop();
    linked_statically.metrics[0].samples[0].in_kernel = true;
    assert_eq!(report(&linked_statically, &[])["functions"][0]["name"], "load");

    let mut rust = made::profile("main;load;__rustc::__rust_dealloc;libc_munmap 600\nmain;sum 400");
    rust.metrics[0].samples[0].in_kernel = true;
    assert_eq!(report(&rust, &[])["functions"][0]["name"], "load");
}

#[test]
fn the_heap_leaves_out_the_warnings_about_time() {
    let mut profile = made::profile("main 100");
    profile.heaps = vec![Heap { allocators: vec!["malloc".into()], ..Heap::default() }];
    profile.notes = vec![
        Note::ShareOfTime { doubt: TimeDoubt::Unlocated, share: Percent::of(0.61) },
        Note::HeapUntouched { process: "app".into() },
    ];
    let dir = made::saved(&profile);
    for view in [&["heap", "--json"][..], &["report", "--json", "--metric=bytes"]] {
        assert_eq!(
            dir.tallyprof(view).json()["warnings"],
            serde_json::json!(["The heap of app is unknown: its allocator's code was left untouched."])
        );
    }
}

#[test]
fn threads_can_be_listed_and_chosen() {
    let mut profile = made::profile("main 100\nstart;work 300");
    count(&mut profile, "work", 4, 40);
    profile.threads.push(Thread { tid: Some(101), name: "worker".into(), ..Thread::default() });
    profile.metrics[0].samples[1].thread = ThreadId(1);
    assert_eq!(milliseconds(&named(&report(&profile, &["--by", "thread"])["threads"], "worker")["self_seconds"]), 300);
    for query in ["worker", "101"] {
        let json = report(&profile, &["--thread", query]);
        assert_eq!(milliseconds(&json["seconds"]), 300);
        assert!(named(&json["functions"], "work")["calls"].is_null());
    }
    saved(&profile).tallyprof(&["report", "--thread", "7"]).fails_with(2, &["no thread", "--by thread"]);
}

#[test]
fn rows_are_sorted_filtered_and_cut_but_json_is_whole() {
    let mut profile = made::profile(&(1..=40).map(|n| format!("main;f{n} {n}00\n")).collect::<String>());
    count(&mut profile, "f3", 99, 1);
    let dir = saved(&profile);
    assert!(dir.tallyprof(&["report"]).stdout.contains("and 26 more functions"));
    assert_eq!(report(&profile, &["-n", "2"])["functions"].as_array().unwrap().len(), 41);
    assert_eq!(report(&profile, &["--sort", "calls"])["functions"][0]["name"], "f3");
    assert_eq!(report(&profile, &["--sort", "total"])["functions"][0]["name"], "main");
    assert_eq!(report(&profile, &["--filter", "F4"])["functions"].as_array().unwrap().len(), 2);
}

#[test]
fn every_view_fits_the_terminal_and_names_stay_text() {
    let long = format!("outer::Widget<{}>::paint(int)", "std::vector<int>, ".repeat(200));
    let mut profile =
        made::profile(&format!("main;{long};漢字の関数の名前はとても長いこともあるのです 500\nmain;a\x1b[2Jb 500"));
    count(&mut profile, &long, 123_456_789_012, 987_654_321_098_765);
    let dir = saved(&profile);
    for columns in [60, 80, 132] {
        for args in
            [&["report"][..], &["graph"], &["tree"], &["report", "--by", "line"], &["diff", "tally.prof", "tally.prof"]]
        {
            let mut command = dir.command(tallyprof_testkit::tallyprof_path());
            let text = run(command.args(args).env("COLUMNS", columns.to_string())).success().stdout;
            assert!(text.lines().all(|line| tallyprof_report::text::width(line) <= columns), "{columns}:\n{text}");
            assert!(!text.contains('\x1b') && (args[0] == "diff" || text.contains("paint")), "{text}");
        }
    }
    let mut forced = dir.command(tallyprof_testkit::tallyprof_path());
    let coloured = run(forced.arg("report").env_remove("NO_COLOR").env("CLICOLOR_FORCE", "1")).stdout;
    assert!(coloured.contains("\x1b[1m") && coloured.contains(r"a\u{1b}[2Jb"), "{coloured}");
}

#[test]
fn long_names_keep_their_point() {
    let cut = tallyprof_report::text::cut_name;
    assert_eq!(cut("sort<std::vector<int, std::allocator<int> > >(int, int)", 18), "sort<…>(…)");
    assert_eq!(cut("std::operator<< <std::char_traits<char> >(std::ostream&)", 24), "std::operator<< <…>(…)");
    assert_eq!(cut("<regex::meta::Core<S> as regex::meta::Strategy>::search", 20), "Core<S>::search");
    let string = "std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char> >";
    let method = format!("Edge::get[abi:cxx11]({string} const&) const");
    assert_eq!([cut(&method, 200), cut(&method, 60)], [&*method, "Edge::get(std::string const&) const"]);
    assert_eq!(cut("std::_Rb_tree_rebalance()", 22), "…_Rb_tree_rebalance()");
    for (name, room, short) in [
        ("<app::store::Session as core::ops::drop::Drop>::drop", 26, "<Session as Drop>::drop"),
        ("<app::store::Session as core::ops::drop::Drop>::drop", 14, "Session::drop"),
        ("core::ptr::drop_in_place<app::store::Session>", 26, "…::drop_in_place<Session>"),
        ("app::orders::check_all::{{closure}}", 24, "…::check_all::{closure}"),
        ("std.algorithm.sorting.quickSortImpl!(less, int[]).quickSortImpl(int[], ulong)", 18, "….quickSortImpl(…)"),
        ("app.storage.index.lookup(immutable(char)[], ulong)", 14, "….lookup(…)"),
        ("libboost_program_options.so.1.74.0+0x4a10", 22, "libboost_progr…+0x4a10"),
    ] {
        assert_eq!(cut(name, room), short);
    }
}

#[test]
fn no_two_functions_look_the_same() {
    let long = "with_a_very_long_name_that_fills_the_whole_of_its_column";
    let stacks = format!("main;reader::{long} 900\nmain;writer::{long} 800\nmain;{long}<u8> 700\nmain;{long}<u16> 600");
    let profile = made::profile(&stacks);
    let flat = tallyprof_analysis::flat::Flat::new(&profile);
    let table = tallyprof_report::flat::report(&profile, &flat, &tallyprof_report::page::Rows::top(4), 60);
    for word in ["‹reader›", "‹writer›", "‹u8›", "‹u16›"] {
        assert!(table.contains(word), "{table}");
    }
}

#[test]
fn the_summary_names_the_next_command() {
    let summary = tallyprof_report::summary(&made::profile("main;hot 900"), Path::new("my run.prof"), 80);
    assert!(summary.contains("hot") && summary.contains("tallyprof report 'my run.prof'"), "{summary}");
}

#[test]
fn every_command_has_an_example() {
    let dir = Scratch::new();
    let help = dir.tallyprof(&["--help"]).success().stdout;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let commands: Vec<&str> =
        listed.filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next()).collect();
    assert!(commands.contains(&"annotate"), "{help}");
    for command in commands.into_iter().filter(|command| *command != "help") {
        let help = dir.tallyprof(&[command, "--help"]).success().stdout;
        let examples = help.split_once("Example").map_or("", |(_, examples)| examples);
        assert!(examples.contains(&format!("tallyprof {command}")), "{command} has no example:\n{help}");
    }
}
