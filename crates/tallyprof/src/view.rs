//! The arguments that views share, so that a flag means the same thing everywhere.

use crate::input::Inputs;
use anyhow::{Context, Result};
use std::path::{Path, PathBuf};
use tallyprof_analysis::estimated_stacks::add_estimated_stacks;
use tallyprof_analysis::heap::HeapMetric;
use tallyprof_analysis::measure::Measure;
use tallyprof_analysis::select::Selection;
use tallyprof_profile::Profile;
use tallyprof_report::annotate::sources::{Audience, Sources};
use tallyprof_report::page::Rows;

/// Profiles, and what to see of them.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct View {
    #[command(flatten)]
    pub inputs: Inputs,

    #[command(flatten)]
    pub selection: SelectionArgs,
}

impl View {
    /// The sum of the profiles, prepared for any view or export.
    pub fn load(&self) -> Result<Profile> {
        self.selection.view(&self.inputs.load()?)
    }

    /// For a view of the `functions` that the user named, which `--hide-std` and `--no-inline` then leave in.
    pub fn load_showing<'a>(&self, functions: impl IntoIterator<Item = &'a String>) -> Result<Profile> {
        SelectionArgs { named: functions.into_iter().cloned().collect(), ..self.selection.clone() }
            .view(&self.inputs.load()?)
    }
}

#[derive(clap::Args, Clone, Debug, Default, PartialEq)]
pub struct SelectionArgs {
    /// Only this process, by name or number; repeatable
    #[arg(long = "process", value_name = "NAME|PID", help_heading = "Selection")]
    processes: Vec<String>,

    /// Only this thread, by name or number; repeatable
    #[arg(long = "thread", value_name = "NAME|TID", help_heading = "Selection")]
    threads: Vec<String>,

    /// Charge inlined code to the function that holds it
    #[arg(long, help_heading = "Selection")]
    no_inline: bool,

    /// Hide the standard library and the system's libraries, charging their time to the code that called them
    #[arg(long, help_heading = "Selection")]
    hide_std: bool,

    /// Show the instances of a generic function or a template as one
    #[arg(long, help_heading = "Selection")]
    sum_generics: bool,

    /// Show this in place of time; all but `time` need `record --heap`
    #[arg(long, value_name = "WHAT", help_heading = "Selection")]
    metric: Option<MetricChoice>,

    /// Charge this function's allocations to its callers; may end in `*`. Repeatable
    #[arg(long = "wrapper", value_name = "FUNCTION", help_heading = "Selection")]
    wrappers: Vec<String>,

    #[arg(skip)]
    named: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum MetricChoice {
    Time,
    /// Bytes allocated in all
    Bytes,
    Allocations,
    /// Bytes live at the peak
    Peak,
    /// Bytes that nothing reached at exit
    Leaked,
    /// Bytes live at exit, leaked or not
    AtExit,
    /// Blocks freed before their thread allocated another
    ShortLived,
}

impl SelectionArgs {
    pub fn view(&self, recorded: &Profile) -> Result<Profile> {
        let selection = Selection {
            processes: self.processes.clone(),
            threads: self.threads.clone(),
            metric: self.metric(),
            fold_inlined: self.no_inline,
            hide_standard_library: self.hide_std,
            sum_generics: self.sum_generics,
            wrappers: self.wrappers.clone(),
            named: self.named.clone(),
        };
        Ok(selection.view(recorded)?)
    }

    /// Reads one of two profiles that are compared.
    pub fn load(&self, path: &Path, executables: &[PathBuf]) -> Result<Profile> {
        let profile = Inputs { profiles: vec![path.into()], executables: executables.into() }.load()?;
        self.view(&profile).with_context(|| format!("in {}", path.display()))
    }

    /// Only what chooses the processes and the metric to compare. How they are shown must not change a verdict.
    pub fn without_view_flags(&self) -> Self {
        let Self { processes, metric, wrappers, .. } = self.clone();
        Self { processes, metric, wrappers, ..Self::default() }
    }

    /// `None` for time.
    pub fn metric(&self) -> Option<HeapMetric> {
        match self.metric? {
            MetricChoice::Time => None,
            MetricChoice::Bytes => Some(HeapMetric::Bytes),
            MetricChoice::Allocations => Some(HeapMetric::Allocations),
            MetricChoice::Peak => Some(HeapMetric::Peak),
            MetricChoice::Leaked => Some(HeapMetric::Leaked),
            MetricChoice::AtExit => Some(HeapMetric::AtExit),
            MetricChoice::ShortLived => Some(HeapMetric::ShortLived),
        }
    }
}

/// Which rows of a table to show.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct RowArgs {
    /// Show this many rows [default: a screenful]
    #[arg(short = 'n', long, value_name = "ROWS")]
    top: Option<std::num::NonZeroUsize>,

    /// Show every row
    #[arg(short, long, conflicts_with = "top")]
    all: bool,

    /// Only rows with this in their name; repeatable
    #[arg(long = "filter", value_name = "TEXT")]
    filters: Vec<String>,
}

impl RowArgs {
    pub fn rows(&self, screenful: usize) -> Rows {
        let limit = if self.all { usize::MAX } else { self.top.map_or(screenful, usize::from) };
        Rows { limit, filters: self.filters.clone() }
    }
}

/// Where the sources are now.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct SourceArgs {
    /// Look for the sources that were under OLD under NEW; repeatable
    #[arg(long, value_name = "OLD=NEW", value_parser = path_pair)]
    path_map: Vec<(PathBuf, PathBuf)>,
}

impl SourceArgs {
    pub fn sources(&self, audience: Audience) -> Sources {
        Sources::new(self.path_map.clone(), audience)
    }
}

/// The same, for views in the terminal.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct ListingArgs {
    #[command(flatten)]
    places: SourceArgs,

    /// Show the text of a source that has changed since it was recorded, though its lines may have moved
    #[arg(long)]
    show_edited: bool,
}

impl ListingArgs {
    pub fn sources(&self) -> Sources {
        self.places.sources(Audience::User { wants_edited: self.show_edited })
    }
}

fn path_pair(text: &str) -> Result<(PathBuf, PathBuf), &'static str> {
    text.split_once('=').map(|(old, new)| (old.into(), new.into())).ok_or("expected OLD=NEW")
}

/// For the views and exports that are made of stacks.
pub fn require_stacks(profile: &mut Profile) -> Result<Measure> {
    add_estimated_stacks(profile);
    Measure::of_samples(profile).context(
        "this profile has no call stacks; `tallyprof graph` shows its calls, and `tallyprof record` samples stacks \
         unless -F is 0",
    )
}
