//! The command line that `tallyprof` and `cargo-tallyprof` share.
//!
//! Internal to tallyprof: this API may change in any release.

pub mod binaries;
pub mod commands;
pub mod coverage;
pub mod feedback;
pub mod input;
pub mod output;
mod pager;
mod progress;
mod values;
pub mod view;

use clap::Parser;
use std::ffi::OsString;
use std::process::ExitCode;

/// Rewriting and naming make millions of small allocations on several threads, which the C libraries, musl's above all,
/// serve slowly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A threshold such as `--fail-above` was passed.
pub const EXIT_THRESHOLD: u8 = 1;
/// Bad usage or bad input.
pub const EXIT_USAGE: u8 = 2;
/// `record` itself failed. Lower codes belong to the program that it runs.
pub const EXIT_RECORD: u8 = 125;

/// Exact counts and sampled time for unmodified native Linux programs
#[derive(Parser)]
#[command(name = "tallyprof", version, max_term_width = 100, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

const EXAMPLES: &str = "\
Examples:
  tallyprof record -- ./program args   Run a program and write tally.prof
  tallyprof report                     See where the time went
  tallyprof help report                Read about one command";

/// Runs a whole command line, whose first word is the command's own name.
pub fn run(arguments: impl IntoIterator<Item = impl Into<OsString>>) -> ExitCode {
    let mut arguments: Vec<OsString> = arguments.into_iter().map(Into::into).collect();
    if arguments.first().is_some_and(|name| commands::gprof::is_its_name(name.as_ref())) {
        arguments.splice(..1, ["tallyprof".into(), "gprof".into()]);
    }
    let is_record = arguments.get(1).is_some_and(|word| word == "record");
    let failure = if is_record { EXIT_RECORD } else { EXIT_USAGE };
    match Cli::try_parse_from(arguments) {
        Ok(cli) => {
            // While a program is recorded, the terminal is the program's.
            let _progress = (!is_record).then(|| progress::Progress::start("working"));
            tallyprof_binary::announce_downloads(progress::announce_download);
            cli.command.run().unwrap_or_else(|error| output::fail(&error, failure))
        }
        Err(error) => {
            // Help that is piped into `head` may find the pipe closed.
            let _ = error.print();
            ExitCode::from(if error.use_stderr() { failure } else { 0 })
        }
    }
}
