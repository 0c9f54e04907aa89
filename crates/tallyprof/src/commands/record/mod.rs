//! `tallyprof record`.

mod benchmark;
mod destination;
mod features;
mod front;
mod heap;
mod lifeline;
mod locality;
mod probes;
mod reporter;
mod timed_calls;
mod twice;

use crate::output;
use crate::values::seconds;
use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use clap::builder::PossibleValue;
use destination::Destination;
use front::Side;
use reporter::Reporter;
use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;
use tallyprof_profile::{Clock, Counting, Merger, Note, RawPath, Sampler};
use tallyprof_record::extension::Extension;
use tallyprof_record::{Error, Observer, Patterns, Subject};
use twice::FirstRun;

const EXIT_CANNOT_RUN: u8 = 126;
const EXIT_NOT_FOUND: u8 = 127;

/// Run a program once, counting everything and sampling its time
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tallyprof record -- ./program args
  tallyprof record --instrument 'libz*' -o gzip.prof -- ./pack data
  tallyprof record -p 4242 --count lines -d 10

SIGUSR1 to tallyprof writes the profile so far, and SIGUSR2 starts it afresh.")]
pub struct Args {
    #[command(flatten)]
    options: Options,

    /// Measure this running process, which then runs on. Without --count or a feature, it is only sampled
    #[arg(short, long, value_name = "PID", value_parser = clap::value_parser!(i32).range(1..), conflicts_with = "command")]
    pid: Option<i32>,

    /// The program and its arguments
    #[arg(value_name = "PROGRAM", trailing_var_arg = true, required_unless_present = "pid")]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Where the profile goes; %p is the process and %h the host. The one it replaces is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = "tally.prof")]
    output: PathBuf,

    /// Add this run to FILE
    #[arg(long)]
    append: bool,

    /// What to count [default: lines; with -p, none]
    #[arg(long, value_name = "WHAT")]
    count: Option<CountChoice>,

    /// Also count these shared libraries; `all` for every one. Repeatable
    #[arg(long, value_name = "GLOB")]
    instrument: Vec<String>,

    /// Leave these modules or functions untouched. Repeatable
    #[arg(long, value_name = "GLOB")]
    skip: Vec<String>,

    /// Samples a second, per thread; 0 for none
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = 997, value_parser = clap::value_parser!(u32).range(..=100_000))]
    frequency: u32,

    /// Which time to sample
    #[arg(long, default_value = "cpu")]
    clock: ClockChoice,

    /// How to sample
    #[arg(long, default_value = "auto")]
    sampler: SamplerChoice,

    /// Do not trace the program: nothing is counted, and it can use ptrace itself
    #[arg(long)]
    no_ptrace: bool,

    /// Stop after this long; a program that tallyprof started gets SIGTERM
    #[arg(short, long, value_name = "SECONDS", value_parser = seconds)]
    duration: Option<Duration>,

    /// Leave out the first seconds
    #[arg(long, value_name = "SECONDS", value_parser = seconds, conflicts_with = "start_at")]
    delay: Option<Duration>,

    /// Leave out what comes before this function is first called
    #[arg(long, value_name = "FUNCTION")]
    start_at: Option<String>,

    /// Run the program twice, and take the time from a run with its code untouched
    #[arg(long)]
    twice: bool,

    /// Keep the source files that ran inside the profile
    #[arg(long)]
    embed_sources: bool,

    /// Print no summary and no progress
    #[arg(short, long)]
    quiet: bool,

    #[command(flatten)]
    features: features::Features,

    #[arg(skip)]
    own_folders: Vec<RawPath>,

    #[arg(skip)]
    is_benchmark: bool,
}

impl Args {
    /// For a program of the workspace whose packages are in `own_folders`.
    pub fn for_cargo(mut self, own_folders: &[PathBuf], is_benchmark: bool) -> Self {
        self.options.own_folders = own_folders.iter().map(RawPath::from).collect();
        self.options.is_benchmark = is_benchmark;
        self.options.skip.extend(benchmark::skipped().filter(|_| is_benchmark).map(String::from));
        self
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum CountChoice {
    /// Calls, blocks, branches and lines
    Lines,
    /// Calls only
    Calls,
    /// Nothing: the code stays untouched
    None,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum ClockChoice {
    /// Time on a processor
    Cpu,
    /// Time spent waiting too
    Wall,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum SamplerChoice {
    /// Perf events where they are allowed, and otherwise ptrace
    Auto,
    Perf,
    Ptrace,
}

pub fn run(args: Args) -> Result<ExitCode> {
    args.options.record(args.pid.map_or(Subject::Command(args.command), Subject::Process))
}

impl Options {
    /// Call it while the process has one thread. Gives the program's exit status.
    pub fn record(&self, subject: Subject) -> Result<ExitCode> {
        tallyprof_record::exit_instead_of_crashing(crate::EXIT_RECORD);
        let extensions = self.features.extensions(&self.output, self.quiet)?;
        let options = self.for_recorder(subject, &extensions)?;
        let only_samples = !options.changes_code(&extensions);
        let joins = matches!(options.subject, Subject::Process(_)) && !only_samples;
        let front = match joins.then(front::split).transpose()? {
            Some(Side::Front(status)) => return Ok(status),
            Some(Side::Recorder(front)) => Some(front),
            None => None,
        };
        let mut reporter = Reporter::new(Destination::new(&self.output, self.append), self.quiet, only_samples);
        let outcome = self.record_with(options, extensions, &mut reporter);
        if let Some(front) = front.filter(|_| !reporter.unfinished.is_empty()) {
            reporter
                .notice("a thread is in the middle of a transfer, and stays traced in the background until that ends");
            let unfinished = std::mem::take(&mut reporter.unfinished);
            drop(reporter);
            front.leave_behind(unfinished, outcome.is_ok())?;
        }
        outcome
    }

    fn record_with(
        &self,
        mut options: tallyprof_record::Options,
        extensions: Vec<Box<dyn Extension>>,
        reporter: &mut Reporter,
    ) -> Result<ExitCode> {
        let is_attached = matches!(options.subject, Subject::Process(_));
        let recorded = match self.twice.then(|| self.untouched_run(&options)).transpose()? {
            None => tallyprof_record::record(options, extensions, reporter),
            Some(FirstRun::Failed(status)) => return Ok(ExitCode::from(status)),
            Some(FirstRun::Interrupted(profile)) => {
                let pid = profile.processes.first().and_then(|process| process.pid).unwrap_or_default();
                reporter.destination.prepare(pid.cast_signed())?;
                Ok(profile)
            }
            Some(FirstRun::Whole(untouched)) => {
                (options.frequency, options.sampler) = (0.0, None);
                match tallyprof_record::record(options, extensions, reporter) {
                    Ok(counted) => Ok(Merger::counts_with_time_of(counted, untouched)?),
                    error => error,
                }
            }
        };
        let mut profile = match recorded {
            Ok(profile) => profile,
            Err(error @ Error::NotFound { .. }) => return Ok(output::fail(&error.into(), EXIT_NOT_FOUND)),
            Err(error @ Error::CannotRun { .. }) => return Ok(output::fail(&error.into(), EXIT_CANNOT_RUN)),
            Err(error) => return Err(error.into()),
        };
        for run in &mut profile.runs {
            run.own_folders.clone_from(&self.own_folders);
        }
        if self.is_benchmark {
            benchmark::leave_out_helpers(&mut profile);
        }
        if self.embed_sources {
            crate::coverage::embed_unreached_code(&mut profile);
        }
        let saved = reporter.destination.save(&profile);
        drop(reporter.progress.take());
        saved?;
        let ended_differently = profile.notes.iter().filter(|note| matches!(note, Note::RunsEndedDifferently { .. }));
        ended_differently.for_each(|note| reporter.alarm(note));
        if !self.quiet {
            let summary =
                tallyprof_report::summary(&profile, reporter.destination.path(), output::width_of(std::io::stderr()));
            // With stderr closed there is nobody to tell.
            _ = anstream::stderr().write_all(summary.as_bytes());
        }
        let status = profile.runs.first().and_then(|run| run.exit_status).filter(|_| !is_attached);
        // Freeing a large profile takes time that the process's end makes needless.
        std::mem::forget(profile);
        Ok(ExitCode::from(status.unwrap_or(0) as u8))
    }

    fn untouched_run(&self, recording: &tallyprof_record::Options) -> Result<FirstRun> {
        twice::refuse(&[
            ("--no-ptrace", self.no_ptrace),
            ("--count none", self.count == Some(CountChoice::None)),
            ("-F 0", self.frequency == 0),
            ("--duration", self.duration.is_some()),
            ("--delay", self.delay.is_some()),
            ("--start-at", self.start_at.is_some()),
        ])?;
        let Subject::Command(command) = &recording.subject else {
            bail!("--twice runs a program, so it cannot go with -p")
        };
        let name = |value: Option<PossibleValue>| value.map(|it| it.get_name().to_owned()).unwrap_or_default();
        let mut options = vec![
            format!("--frequency={}", self.frequency),
            format!("--clock={}", name(self.clock.to_possible_value())),
            format!("--sampler={}", name(self.sampler.to_possible_value())),
        ];
        options.extend(self.embed_sources.then(|| "--embed-sources".into()));
        twice::untouched_run(&options, command)
    }

    fn for_recorder(&self, subject: Subject, extensions: &[Box<dyn Extension>]) -> Result<tallyprof_record::Options> {
        let is_bare_attach = matches!(subject, Subject::Process(_)) && self.instrument.is_empty();
        let count = self.count.unwrap_or(match is_bare_attach {
            _ if self.no_ptrace => CountChoice::None,
            // Timing rewrites every function anyway, and a time says little without its calls.
            true if self.features.times_calls() => CountChoice::Calls,
            true => CountChoice::None,
            false => CountChoice::Lines,
        });
        if self.no_ptrace && (count != CountChoice::None || !self.instrument.is_empty() || self.frequency == 0) {
            bail!("--no-ptrace only samples, so it cannot go with --count, --instrument or -F 0");
        }
        let has_probes = extensions.iter().any(|extension| extension.needs_tracing().is_some());
        if is_bare_attach && count == CountChoice::None && !has_probes && self.frequency == 0 {
            bail!("-p alone only samples, so -F 0 leaves nothing to measure; add --count lines");
        }
        if self.frequency == 0 && (self.clock == ClockChoice::Wall || self.sampler != SamplerChoice::Auto) {
            bail!("-F 0 takes no samples, so it cannot go with --clock wall or --sampler");
        }
        let every_library = |glob: &String| if glob == "all" { "*".into() } else { glob.clone() };
        Ok(tallyprof_record::Options {
            counting: match count {
                CountChoice::Lines => Counting::Lines,
                CountChoice::Calls => Counting::Calls,
                CountChoice::None => Counting::None,
            },
            subject,
            instrument: Patterns::new(self.instrument.iter().map(every_library).collect()).context("--instrument")?,
            skip: Patterns::new(self.skip.clone()).context("--skip")?,
            frequency: self.frequency.into(),
            clock: if self.clock == ClockChoice::Wall { Clock::Wall } else { Clock::Cpu },
            sampler: match self.sampler {
                SamplerChoice::Auto => None,
                SamplerChoice::Perf => Some(Sampler::Perf),
                SamplerChoice::Ptrace => Some(Sampler::Ptrace),
            },
            use_ptrace: !self.no_ptrace,
            duration: self.duration,
            delay: self.delay,
            start_at: self.start_at.clone(),
            embed_sources: self.embed_sources,
        })
    }
}
