//! A file for each subcommand. Each has an `Args`, whose comment is its help, and a `run`.

pub mod annotate;
pub mod coverage;
pub mod diff;
pub mod export;
pub mod gprof;
pub mod graph;
pub mod heap;
pub mod html;
pub mod inspect;
pub mod locality;
pub mod merge;
pub mod order;
pub mod probes;
pub mod record;
pub mod report;
pub mod timeline;
pub mod tree;
pub mod waits;

use std::process::ExitCode;

macro_rules! commands {
    ($($variant:ident => $module:ident,)*) => {
        #[derive(clap::Subcommand)]
        pub enum Command {
            $($variant(Box<$module::Args>),)*
        }

        impl Command {
            /// An error is printed by the caller, and exits with 2, or 125 for `record`.
            pub fn run(self) -> anyhow::Result<ExitCode> {
                match self {
                    $(Self::$variant(args) => $module::run(*args),)*
                }
            }
        }
    };
}

// In the order that `--help` lists them.
commands! {
    Record => record,
    Report => report,
    Graph => graph,
    Tree => tree,
    Timeline => timeline,
    Annotate => annotate,
    Html => html,
    Probes => probes,
    Locality => locality,
    Heap => heap,
    Waits => waits,
    Diff => diff,
    Export => export,
    Coverage => coverage,
    Merge => merge,
    Order => order,
    Gprof => gprof,
    Inspect => inspect,
}
