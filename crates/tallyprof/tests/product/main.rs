//! What holds across all commands: options combine, the manual is true, damage is survived, old files are read.

mod damage;
mod file_format;
mod inputs;
mod manners;
mod manual;
mod options;
mod ranks;
mod reference;

use clap::CommandFactory;
use std::path::PathBuf;
use tallyprof_testkit::Scratch;

const APP: &str = include_str!("programs/app.c");

/// Builds `./app`, whose `work` calls `leaf` 100 times.
fn app(dir: &Scratch) -> PathBuf {
    dir.compile_text("gcc", "app.c", APP, &["-g", "-O1"])
}

fn parser() -> clap::Command {
    let mut parser = tallyprof::Cli::command().disable_help_subcommand(true);
    parser.build();
    parser
}

fn options_of(command: &clap::Command) -> impl Iterator<Item = (&str, &clap::Arg)> {
    let offered = command.get_arguments().filter(|option| !option.is_hide_set());
    offered.filter_map(|option| Some((option.get_long().filter(|&long| long != "help")?, option)))
}

/// Checks the parts of a table side by side, and reports every fault at once.
fn assert_no_faults<T: Send>(parts: impl Iterator<Item = T>, check: impl Fn(T) -> Vec<String> + Sync) {
    let faults: Vec<String> = std::thread::scope(|scope| {
        let threads: Vec<_> = parts.map(|part| scope.spawn(|| check(part))).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert!(faults.is_empty(), "{} faults:\n{}", faults.len(), faults.join("\n"));
}
