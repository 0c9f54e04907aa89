//! `cargo tallyprof`. Cargo also calls this program back, as a runner and as a wrapper around rustc.

mod cargo;
mod coverage;
mod pgo;
mod record;
mod record_options;
mod runner;

use clap::{CommandFactory, FromArgMatches, Parser};
use std::ffi::OsString;
use std::process::ExitCode;
use tallyprof::{EXIT_RECORD, EXIT_USAGE, output};

/// Build a package optimised and with debug info, and record it
#[derive(Parser)]
#[command(name = "cargo-tallyprof", bin_name = "cargo tallyprof", version, max_term_width = 100)]
#[command(args_conflicts_with_subcommands = true, disable_help_subcommand = true, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,

    #[command(flatten)]
    record: record::Args,
}

#[derive(clap::Subcommand)]
enum Command {
    Coverage(Box<coverage::Args>),
    Pgo(Box<pgo::Args>),
}

const EXAMPLES: &str = "\
Examples:
  cargo tallyprof -- input.txt              Record the package's program into tally.prof
  cargo tallyprof -p server --bench load
  cargo tallyprof coverage --fail-under 80  Run the tests, and show what they missed
  cargo tallyprof pgo -- input.txt          Make the program faster with its own counts
  tallyprof report --mine                   Your own functions";

fn main() -> ExitCode {
    let mut arguments: Vec<OsString> = std::env::args_os().collect();
    match arguments.get(1) {
        Some(word) if word == "tallyprof" => drop(arguments.remove(1)),
        Some(word) if word == pgo::AS_TALLYPROF => return tallyprof::run(arguments.drain(1..)),
        Some(word) if word == runner::AS_RUNNER => {
            return runner::run(&arguments[2..]).unwrap_or_else(|error| output::fail(&error, EXIT_RECORD));
        }
        Some(compiler) if std::env::var_os(coverage::AS_WRAPPER).is_some() => {
            return output::fail(&coverage::compile(compiler, &arguments[2..]), EXIT_USAGE);
        }
        Some(compiler) if std::env::var_os(pgo::FLAGS).is_some() => {
            return output::fail(&pgo::compile(compiler, &arguments[2..]), EXIT_USAGE);
        }
        _ => {}
    }
    let failure =
        if arguments.get(1).is_some_and(|word| word == "coverage" || word == "pgo") { EXIT_USAGE } else { EXIT_RECORD };
    let matches = Cli::command().args(record_options::arguments()).try_get_matches_from(arguments);
    let outcome = matches.map_err(anyhow::Error::from).and_then(|matches| {
        let cli = Cli::from_arg_matches(&matches)?;
        match cli.command {
            Some(Command::Coverage(args)) => coverage::run(&args),
            Some(Command::Pgo(args)) => pgo::run(&args),
            None => record::run(&cli.record, &matches),
        }
    });
    outcome.unwrap_or_else(|error| match error.downcast_ref::<clap::Error>() {
        Some(usage) => {
            // Help that is piped into `head` may find the pipe closed.
            let _ = usage.print();
            ExitCode::from(if usage.use_stderr() { failure } else { 0 })
        }
        None => output::fail(&error, failure),
    })
}
