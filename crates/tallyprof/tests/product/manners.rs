//! Progress, help, and what a profile keeps to itself.

use crate::{app, options_of, parser};
use std::collections::BTreeMap;
use tallyprof_testkit::{Running, Scratch, run, tallyprof_path};

#[test]
fn slow_reading_shows_progress_on_a_terminal_and_erases_it() {
    let dir = Scratch::new();
    dir.run("mkfifo", &["piped", "shown"]).success();
    let piped = Running::start(dir.command(tallyprof_path()).args(["report", "piped"]));
    let mut on_terminal = dir.command("script");
    on_terminal.args(["-qec", "\"$COMMAND\" report shown", "/dev/null"]).env("COMMAND", tallyprof_path());
    let mut shown = Running::start_with_stdin(on_terminal.env("SHELL", "/bin/sh"), std::process::Stdio::piped());
    shown.wait_for_stdout("\rtallyprof: working, 2 s");
    for pipe in ["piped", "shown"] {
        dir.write(pipe, "main;leaf 3\n");
    }
    shown.wait_for_stdout("leaf");
    let screen = shown.wait().success().stdout;
    let (_, result) = screen.split_once("\r\x1b[K").expect("the line is erased");
    assert!(result.contains("leaf") && !result.contains("working"), "{screen:?}");
    assert_eq!(piped.wait().success().stderr, "");
}

#[test]
fn only_long_output_on_a_terminal_goes_through_the_pager() {
    let dir = Scratch::new();
    dir.write("many", String::from_iter((0..60).map(|number| format!("main;leaf{number} 3\n"))));
    let on_terminal = |flags: &str, pager: &str| {
        let mut script = dir.command("script");
        script.args(["-qec", &format!("stty rows 30 cols 80; \"$COMMAND\" report many {flags}"), "/dev/null"]);
        script.env("COMMAND", tallyprof_path()).env("SHELL", "/bin/sh").env("TALLYPROF_PAGER", pager);
        Running::start_with_stdin(&mut script, std::process::Stdio::piped()).wait().success().stdout
    };
    assert!(on_terminal("--all", "sed s/leaf/paged/").contains("paged59"));
    for (flags, pager) in
        [("", "sed s/leaf/paged/"), ("--all | cat", "sed s/leaf/paged/"), ("--all", ""), ("--all", "absent")]
    {
        let screen = on_terminal(flags, pager);
        assert!(screen.contains("leaf0") && !screen.contains("paged"), "{screen}");
    }
}

#[test]
fn a_profile_holds_no_environment_variables() {
    let dir = Scratch::new();
    let options = ["--embed-sources", "--trace-calls", "--probe=leaf print n", "--heap", "--locality"];
    run(dir.record_command(&options, app(&dir), &["an-argument"]).env("HUSH_NAME", "hush-value")).success();
    let file = dir.read("tally.prof");
    let directory_size = u32::from_le_bytes(file[12..16].try_into().unwrap());
    let mut plain = Vec::new();
    // The padding after the last section is no frame.
    _ = zstd::stream::copy_decode(&file[20 + directory_size as usize..], &mut plain);
    let holds = |text: &str| {
        // Paths are stored as arrays, in which an ASCII byte is also itself.
        plain.windows(text.len()).any(|window| window == text.as_bytes())
    };
    assert!(holds("an-argument") && holds("app.c"));
    assert!(!holds("HUSH_NAME") && !holds("hush-value") && !holds("PATH="));
}

#[test]
fn every_command_has_an_example_and_every_option_has_help() {
    let dir = Scratch::new();
    for command in parser().get_subcommands() {
        let help = dir.tallyprof(&[command.get_name(), "--help"]).success().stdout;
        let examples = help.split_once("Example").map_or("", |(_, examples)| examples);
        assert!(examples.contains(&format!("tallyprof {}", command.get_name())), "{help}");
        for (long, option) in options_of(command) {
            assert!(option.get_help().is_some(), "{} --{long} has no help", command.get_name());
        }
    }
}

#[test]
fn a_flag_has_the_same_letter_and_shape_in_every_command() {
    let (mut by_name, mut by_letter) = (BTreeMap::new(), BTreeMap::new());
    let parser = parser();
    for (long, option) in parser.get_subcommands().flat_map(options_of) {
        let shape = (option.get_short(), option.get_action().takes_values());
        assert_eq!(*by_name.entry(long).or_insert(shape), shape, "--{long}");
        if let Some(letter) = option.get_short() {
            assert_eq!(*by_letter.entry(letter).or_insert(long), long, "-{letter}");
        }
    }
}
