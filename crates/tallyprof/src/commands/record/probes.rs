//! `record --probe` and the flags that go with it.

use anyhow::{Result, anyhow, ensure};
use std::io::Write;
use tallyprof_record::extension::Extension;
use tallyprof_report::text::printable;
use tallyprof_values::{MOST_PROBES, Options, Prober, Spec};

#[derive(clap::Args)]
#[group(skip)]
pub struct ProbeArgs {
    /// See values without stopping: 'LOCATION [return] [if CONDITION] [print EXPR, ...]', where LOCATION is a function or
    /// FILE:LINE. Repeatable
    #[arg(long = "probe", value_name = "SPEC", help_heading = "Probes")]
    probes: Vec<String>,

    /// Keep the call stack of each match, which stops the thread for a moment
    #[arg(long, requires = "probes", help_heading = "Probes")]
    probe_stacks: bool,

    /// Print matches on stderr as they happen
    #[arg(long, requires = "probes", help_heading = "Probes")]
    probe_live: bool,

    /// Keep this many of each probe's first matches, and as many of its last
    #[arg(long, value_name = "N", default_value_t = 100, requires = "probes", help_heading = "Probes")]
    #[arg(value_parser = clap::value_parser!(u32).range(..=1_000_000))]
    probe_keep: u32,
}

impl ProbeArgs {
    pub fn extension(&self, quiet: bool) -> Result<Option<Box<dyn Extension>>> {
        ensure!(self.probes.len() <= MOST_PROBES, "there can be at most {MOST_PROBES} probes; record twice");
        let mut specs: Vec<Spec> = Vec::new();
        for text in &self.probes {
            // Probes are told apart by their text, so a repeated one would seem to be hit twice.
            if specs.iter().all(|spec| spec.text != *text) {
                specs.push(Spec::parse(text).map_err(|mistake| anyhow!(mistake.show(text)))?);
            }
        }
        let options = Options {
            specs,
            keep: self.probe_keep as usize,
            stacks: self.probe_stacks,
            live: self.probe_live.then_some(print_lines),
            notice: if quiet { |_| {} } else { |message| print_lines(&[format!("tallyprof: {message}")]) },
        };
        Ok((!self.probes.is_empty()).then(|| Box::new(Prober::new(options)) as _))
    }
}

fn print_lines(lines: &[String]) {
    let text: String = lines.iter().flat_map(|line| [printable(line), "\n".into()]).collect();
    // With stderr closed there is nobody to tell.
    _ = std::io::stderr().write_all(text.as_bytes());
}
