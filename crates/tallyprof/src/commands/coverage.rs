//! `tallyprof coverage`.

use crate::coverage::FileArgs;
use crate::input::Inputs;
use crate::values::percent;
use crate::{EXIT_THRESHOLD, output};
use anyhow::{Result, anyhow, ensure};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::SystemTime;
use tallyprof_analysis::coverage::Summary;
use tallyprof_formats::{cobertura, lcov};
use tallyprof_report::{coverage, notes};

const NOT_FOR_COUNTERS: [&str; 10] = [
    "executables",
    "include",
    "exclude",
    "functions",
    "lcov",
    "cobertura",
    "fail_under",
    "fail_under_regions",
    "fail_under_branches",
    "fail_under_functions",
];

/// Show which lines, regions, branches and functions ran
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tallyprof coverage                                From tally.prof, a recording of a debug build
  tallyprof coverage --exe ./app *.profraw          From a build with -C instrument-coverage
  tallyprof coverage --exclude tests --fail-under 80
  tallyprof coverage --exe ./app profiles/ --lcov lcov.info")]
pub struct Args {
    #[command(flatten)]
    inputs: Inputs,

    /// List the bare counters of each function in .profraw files, which needs no executable
    #[arg(long, conflicts_with_all = NOT_FOR_COUNTERS)]
    counters: bool,

    #[command(flatten)]
    files: FileArgs,

    #[command(flatten)]
    presentation: Presentation,
}

/// What to make of the figures.
#[derive(clap::Args)]
pub struct Presentation {
    /// Also list the functions that never ran
    #[arg(long, help_heading = "Coverage")]
    functions: bool,

    /// Print JSON, with the count of every line, region, branch and function
    #[arg(long, help_heading = "Coverage")]
    json: bool,

    /// Also write an lcov tracefile
    #[arg(long, value_name = "FILE", help_heading = "Coverage")]
    lcov: Option<PathBuf>,

    /// Also write Cobertura's XML
    #[arg(long, value_name = "FILE", help_heading = "Coverage")]
    cobertura: Option<PathBuf>,

    /// Exit with 1 when a smaller share of the lines ran
    #[arg(long, value_name = "PERCENT", value_parser = share, help_heading = "Coverage")]
    fail_under: Option<f64>,

    /// The same for regions
    #[arg(long, value_name = "PERCENT", value_parser = share, help_heading = "Coverage")]
    fail_under_regions: Option<f64>,

    /// The same for branches
    #[arg(long, value_name = "PERCENT", value_parser = share, help_heading = "Coverage")]
    fail_under_branches: Option<f64>,

    /// The same for functions
    #[arg(long, value_name = "PERCENT", value_parser = share, help_heading = "Coverage")]
    fail_under_functions: Option<f64>,
}

fn share(text: &str) -> Result<f64, String> {
    Some(percent(text)?).filter(|share| *share <= 100.0).ok_or_else(|| "no more than 100% can be covered".into())
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut profile = args.inputs.load()?;
    if args.counters {
        ensure!(!profile.coverage.raw.is_empty(), "there are no bare counters here; `--counters` reads .profraw files");
        match args.presentation.json {
            true => output::print_json(&coverage::raw::Json::new(&profile))?,
            false => output::print(&coverage::raw::text(&profile, output::width()))?,
        }
        return Ok(ExitCode::SUCCESS);
    }
    let summary = args.files.summarise(&mut profile, &args.inputs.executables);
    let summary = summary.inspect_err(|_| output::warn_of_notes(&profile))?;
    args.presentation.show(&summary, &notes::of(&profile), &std::env::current_dir().unwrap_or_default())
}

impl Presentation {
    /// Paths are shown from `root`.
    pub fn show(&self, summary: &Summary, warnings: &[String], root: &Path) -> Result<ExitCode> {
        warnings.iter().for_each(|warning| output::warn(warning));
        let shortfalls = self.shortfalls(summary)?;
        self.export(summary, root)?;
        let stdout_is_taken = self.lcov.iter().chain(&self.cobertura).any(|path| path == Path::new("-"));
        match (stdout_is_taken, self.json) {
            (true, _) => {}
            (false, true) => output::print_json(&coverage::Json::new(summary, warnings))?,
            (false, false) => output::print(&coverage::text(summary, root, self.functions, output::width()))?,
        }
        let codes = shortfalls.iter().map(|shortfall| output::fail(shortfall, EXIT_THRESHOLD));
        Ok(codes.fold(ExitCode::SUCCESS, |_, code| code))
    }

    fn export(&self, summary: &Summary, root: &Path) -> Result<()> {
        if self.lcov.is_none() && self.cobertura.is_none() {
            return Ok(());
        }
        let (exact, note) = crate::coverage::exact_part(summary)?;
        note.iter().for_each(output::warn_of);
        if let Some(path) = &self.lcov {
            output::write_to(Some(path), |out| lcov::write(&exact, out))?;
        }
        if let Some(path) = &self.cobertura {
            output::write_to(Some(path), |out| write_cobertura(&exact, root, out))?;
        }
        Ok(())
    }

    fn shortfalls(&self, summary: &Summary) -> Result<Vec<anyhow::Error>> {
        let totals = summary.totals;
        let floors = [
            ("lines", totals.lines, self.fail_under),
            ("regions", totals.regions, self.fail_under_regions),
            ("branches", totals.branches, self.fail_under_branches),
            ("functions", totals.functions, self.fail_under_functions),
        ];
        let mut shortfalls = Vec::new();
        for (items, fraction, floor) in floors {
            let Some(floor) = floor else { continue };
            let reached =
                fraction.percent().ok_or_else(|| anyhow!("no {items} were measured; leave out their threshold"))?;
            if reached < floor {
                ensure!(
                    !summary.is_partial(),
                    "it is unknown whether {floor}% of the {items} ran, as counting covered only a part of what did"
                );
                let (shown, covered, total) = (coverage::percent(fraction), fraction.covered, fraction.total);
                shortfalls.push(anyhow!("{covered} of {total} {items} ran ({shown}), which is under {floor}%"));
            }
        }
        Ok(shortfalls)
    }
}

/// Stamped with the present, or with `SOURCE_DATE_EPOCH`.
pub fn write_cobertura(summary: &Summary, root: &Path, out: &mut dyn Write) -> io::Result<()> {
    let fixed = std::env::var("SOURCE_DATE_EPOCH").ok().and_then(|seconds| seconds.parse().ok());
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    cobertura::write(summary, root, fixed.unwrap_or_else(now), out)
}
