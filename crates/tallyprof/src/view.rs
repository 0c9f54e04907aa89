//! The arguments that views share, so that a flag means the same thing everywhere.

use crate::coverage::FileArgs;
use crate::input::Inputs;
use crate::values::moment;
use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use clap::builder::{NonEmptyStringValueParser, PossibleValue, PossibleValuesParser, TypedValueParser};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use tallyprof_analysis::estimated_stacks::add_estimated_stacks;
use tallyprof_analysis::flat::Flat;
use tallyprof_analysis::heap::HeapMetric;
use tallyprof_analysis::measure::Measure;
use tallyprof_analysis::own_code::own_functions;
use tallyprof_analysis::select::Selection;
use tallyprof_analysis::timeline;
use tallyprof_profile::{Interval, Profile, ThreadState};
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
    /// With the defaults of what people read, unless the output is JSON.
    pub fn for_people(&self, is_json: bool) -> Self {
        Self { selection: self.selection.for_people(is_json), ..self.clone() }
    }

    pub fn without_idle_threads(&self, is_json: bool) -> Self {
        Self { selection: self.selection.without_idle_threads(is_json), ..self.clone() }
    }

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

    /// Only this thread, by name or number, or the samples with a pprof label KEY=VALUE; repeatable
    #[arg(long = "thread", value_name = "NAME|TID", help_heading = "Selection")]
    threads: Vec<String>,

    /// Only the samples from this time on, counted from the start of the recording; counts are then unknown
    #[arg(long, value_name = "SECONDS", allow_negative_numbers = true, value_parser = moment, help_heading = "Selection")]
    from: Option<f64>,

    /// Only the samples up to this time
    #[arg(long, value_name = "SECONDS", allow_negative_numbers = true, value_parser = moment, help_heading = "Selection")]
    to: Option<f64>,

    /// Only the time in this state; repeatable. The last two need `record --clock wall`
    #[arg(long = "state", value_name = "STATE", value_parser = state_parser(), help_heading = "Selection")]
    states: Vec<ThreadState>,

    /// Include the threads that only idled, which tables of wall-clock time leave out
    #[arg(long, help_heading = "Selection")]
    pub show_idle: bool,

    /// Show the kernel's own functions below the calls that entered it
    #[arg(long, help_heading = "Selection")]
    show_kernel: bool,

    /// Charge inlined code to the function that holds it
    #[arg(long, help_heading = "Selection")]
    no_inline: bool,

    /// Hide the standard library and the system's libraries, charging their time to the code that called them
    #[arg(long, help_heading = "Selection")]
    hide_std: bool,

    /// Give inlined code of the standard library, and intrinsics, rows of their own
    #[arg(long, conflicts_with_all = ["hide_std", "mine"], help_heading = "Selection")]
    show_std: bool,

    /// Show only your own functions, and charge all other code to them; --include and --exclude adjust what is yours
    #[arg(long, help_heading = "Selection")]
    mine: bool,

    #[command(flatten)]
    pub files: FileArgs,

    /// Show a function's called and inlined copies, and the compiler's clones of it, apart
    #[arg(long, help_heading = "Selection")]
    pub copies: bool,

    /// Show the instances of a generic function or a template as one
    #[arg(long, help_heading = "Selection")]
    sum_generics: bool,

    /// Show this in place of time: a figure of `record --heap`, or an event or sample type of another tool's file
    #[arg(long, value_name = "WHAT", value_parser = AnyMetric, help_heading = "Selection")]
    metric: Option<String>,

    /// Charge this function's allocations to its callers; may end in `*`. Repeatable
    #[arg(long = "wrapper", value_name = "FUNCTION", help_heading = "Selection")]
    wrappers: Vec<String>,

    #[arg(skip)]
    named: Vec<String>,

    /// Tables have defaults that JSON and exports do not get.
    #[arg(skip)]
    is_for_people: bool,

    /// The output has coverage, whose files `--include` and `--exclude` choose.
    #[arg(skip)]
    pub has_coverage: bool,

    #[arg(skip)]
    hides_idle: bool,

    #[arg(skip)]
    keeps_times: bool,
}

/// For the commands that answer these with [`SelectionArgs::require_whole_run`].
pub fn hide_flags_of_time(option: clap::Arg) -> clap::Arg {
    if matches!(option.get_long(), Some("from" | "to" | "state")) { option.hide(true) } else { option }
}

fn state_parser() -> impl TypedValueParser<Value = ThreadState> {
    let named = |name: String| ThreadState::ALL.into_iter().find(|state| state.name() == name).ok_or("no such state");
    PossibleValuesParser::new(ThreadState::ALL.map(ThreadState::name)).try_map(named)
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

/// Offers our own metrics, and takes any name, as other tools' files bring theirs.
#[derive(Clone)]
struct AnyMetric;

impl TypedValueParser for AnyMetric {
    type Value = String;

    fn parse_ref(
        &self,
        command: &clap::Command,
        arg: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<String, clap::Error> {
        NonEmptyStringValueParser::new().parse_ref(command, arg, value)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue>>> {
        Some(Box::new(MetricChoice::value_variants().iter().filter_map(ValueEnum::to_possible_value)))
    }
}

impl SelectionArgs {
    pub fn for_people(&self, is_json: bool) -> Self {
        Self { is_for_people: !is_json, ..self.clone() }
    }

    /// For what people read, but lacks the other defaults of tables.
    pub fn without_idle_threads(&self, is_json: bool) -> Self {
        Self { hides_idle: !is_json, ..self.clone() }
    }

    /// For an output that says when samples were taken.
    pub fn with_times(&self) -> Self {
        Self { keeps_times: true, ..self.clone() }
    }

    /// That of `--from` and `--to`, or else the whole run.
    pub fn span(&self, recorded: &Profile) -> Result<Interval> {
        Ok(timeline::span(recorded, self.from, self.to)?)
    }

    /// For an output that is not made of samples. `what` is its subject, with a verb.
    pub fn require_whole_run(&self, what: &str) -> Result<()> {
        ensure!(
            self.from.is_none() && self.to.is_none() && self.states.is_empty(),
            "{what} of the whole run; leave out --from, --to and --state, or record a part of the run with --delay and -d"
        );
        Ok(())
    }

    /// The rows of a view's tables, or of its JSON.
    pub fn flat(&self, view: &Profile) -> Flat {
        if self.is_for_people { Flat::of_source(view, self.copies) } else { Flat::with_copies(view) }
    }

    /// Whether any flag is given but `--include` and `--exclude`.
    pub fn narrows(&self) -> bool {
        Self { files: FileArgs::default(), has_coverage: false, ..self.clone() } != Self::default()
    }

    pub fn view(&self, recorded: &Profile) -> Result<Profile> {
        ensure!(
            self.mine || self.has_coverage || !self.files.has_patterns(),
            "--include and --exclude say which code is yours; add --mine"
        );
        let choice = self.files.choice()?;
        let selection = Selection {
            processes: self.processes.clone(),
            threads: self.threads.clone(),
            from: self.from,
            to: self.to,
            states: self.states.clone(),
            hide_idle_threads: (self.is_for_people || self.hides_idle) && !self.show_idle,
            show_kernel: self.show_kernel,
            keep_times: self.keeps_times,
            metric: self.metric(),
            metric_name: self.metric.clone(),
            fold_inlined: self.no_inline,
            fold_inlined_standard_library: self.is_for_people && !self.show_std,
            own_functions: self.mine.then(|| own_functions(recorded, choice)),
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

    pub fn chooses_only_processes(&self) -> bool {
        *self == Self { processes: self.processes.clone(), ..Self::default() }
    }

    /// `None` for all but the heap's.
    pub fn metric(&self) -> Option<HeapMetric> {
        match MetricChoice::from_str(self.metric.as_deref()?, false).ok()? {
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
