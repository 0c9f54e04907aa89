//! The JSON of `report` and `graph`. Its field names are promises.

use crate::durations::Spread;
use crate::page::{Rows, is_timed, warnings};
use crate::states::StateSeconds;
use serde::Serialize;
use serde_json::{Map, Value, json};
use std::borrow::Cow;
use tallyprof_analysis::copies::{Copies, CopyRow};
use tallyprof_analysis::cycles::Cycles;
use tallyprof_analysis::flat::{ArcKind, ArcRow, Flat, FunctionRow};
use tallyprof_analysis::groups;
use tallyprof_analysis::states::{self, States};
use tallyprof_analysis::times;
use tallyprof_profile::{
    Clock, Count, Counting, Doubt, FunctionId, ModuleId, Profile, Sampler, SourceLine, StackId, WeightBasis,
};

#[derive(Serialize)]
pub struct Report<'a> {
    clock: Option<&'static str>,
    seconds: Option<f64>,
    #[serde(flatten)]
    states: StateSeconds,
    samples: Option<u64>,
    instructions: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    instructions_at_least: Option<u64>,
    unit: Option<&'static str>,
    total: Option<f64>,
    metric: Option<&'a str>,
    metrics: Vec<&'a str>,
    sampler: Option<&'static str>,
    self_basis: Option<&'static str>,
    total_basis: Option<&'static str>,
    warnings: Vec<String>,
    runs: Vec<Run<'a>>,
    modules: Vec<Module<'a>>,
    functions: Vec<Function<'a>>,
    arcs: Vec<Arc>,
    arcs_from_inlined: Vec<Arc>,
    copies: Vec<Copy<'a>>,
    counters: Value,
    /// What a grouping or a section of the profile adds.
    #[serde(flatten)]
    pub more: Map<String, Value>,
}

#[derive(Serialize)]
struct Run<'a> {
    command: &'a [String],
    host: Option<&'a str>,
    wall_seconds: Option<f64>,
    exit_status: Option<i32>,
    partial: bool,
}

#[derive(Serialize)]
struct Module<'a> {
    path: Cow<'a, str>,
    build_id: Option<&'a str>,
    counted: &'static str,
    uncounted: Option<&'a str>,
    calls: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    calls_at_least: Option<u64>,
    instructions: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    instructions_at_least: Option<u64>,
    self_seconds: Option<f64>,
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    symbol: Option<&'a str>,
    aliases: &'a [String],
    module: Option<Cow<'a, str>>,
    address: Option<u64>,
    file: Option<Cow<'a, str>>,
    line: Option<u32>,
    inlined: bool,
    uncounted: Option<&'a str>,
    cycle: Option<usize>,
    calls: Option<u64>,
    calls_at_least: Option<u64>,
    instructions: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    instructions_at_least: Option<u64>,
    #[serde(flatten)]
    entries: Entries,
    own_instructions: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    own_instructions_at_least: Option<u64>,
    self_seconds: Option<f64>,
    total_seconds: Option<f64>,
    system_seconds: Option<f64>,
    self_samples: Option<u64>,
    /// In points.
    share_margin: Option<f64>,
    #[serde(rename = "self")]
    self_weight: Option<f64>,
    total: Option<f64>,
    #[serde(flatten)]
    spread: Spread,
    #[serde(flatten)]
    states: StateSeconds,
}

#[derive(Serialize)]
struct Arc {
    caller: usize,
    callee: usize,
    calls: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    calls_at_least: Option<u64>,
    tail_calls: Option<u64>,
    inlined: bool,
    #[serde(flatten)]
    entries: Entries,
    seconds: Option<f64>,
    total: Option<f64>,
}

#[derive(Serialize)]
struct Copy<'a> {
    function: usize,
    caller: Option<usize>,
    holder: Option<usize>,
    file: Option<Cow<'a, str>>,
    line: Option<u32>,
    #[serde(flatten)]
    entries: Entries,
    estimated_because: Option<&'static str>,
    own_instructions: Option<u64>,
}

#[derive(Serialize)]
struct Entries {
    entries: Option<u64>,
    entries_exact: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    entries_at_least: Option<u64>,
}

impl Entries {
    fn new(count: Count, doubt: Option<Doubt>) -> Self {
        let entries_exact = count.exact().map(|_| doubt.is_none());
        Self {
            entries: count.exact(),
            entries_exact,
            entries_at_least: count.lower_bound().filter(|_| doubt.is_none()),
        }
    }
}

impl<'a> Report<'a> {
    /// Lists every function that the filters of `rows` admit, and the arcs between them.
    pub fn new(profile: &'a Profile, flat: &Flat, rows: &Rows) -> Self {
        let listed: Vec<&FunctionRow> =
            flat.functions.iter().filter(|row| rows.admits_function(&profile[row.function])).collect();
        let mut positions = vec![None; profile.functions.len()];
        listed.iter().enumerate().for_each(|(at, row)| positions[row.function.index()] = Some(at));
        let arc = |arc: &ArcRow| {
            let inlined = arc.kind == ArcKind::Inlined;
            let (calls, entries) = if inlined { (Count::Unknown, arc.calls) } else { (arc.calls, Count::Unknown) };
            Some(Arc {
                caller: positions[arc.caller.index()]?,
                callee: positions[arc.callee.index()]?,
                calls: calls.exact(),
                calls_at_least: calls.lower_bound(),
                tail_calls: calls.exact().map(|_| arc.tail_calls),
                inlined,
                entries: Entries::new(entries, arc.doubt),
                seconds: arc.time.and_then(|time| seconds(flat, time.weight)),
                total: arc.time.map(|time| time.weight),
            })
        };
        let (from_inlined, arcs): (Vec<_>, Vec<_>) = flat.arcs.iter().partition(|arc| arc.kind == ArcKind::FromInlined);
        let copy = |row: CopyRow| {
            Some(Copy {
                function: positions[row.copy.function.index()]?,
                caller: row.caller.and_then(|caller| positions[caller.index()]),
                holder: positions[row.copy.holder.index()],
                file: row.copy.site.map(|site| profile[site.file].path.text()),
                line: row.copy.site.map(|site| site.line),
                entries: Entries::new(row.entries, row.doubt),
                estimated_because: row.doubt.map(crate::counts::doubt_name),
                own_instructions: row.instructions.exact(),
            })
        };
        let runs = profile.runs.iter().map(|run| Run {
            command: &run.command,
            host: run.host.as_deref(),
            wall_seconds: run.wall_seconds,
            exit_status: run.exit_status,
            partial: run.partial,
        });
        let cycles = Cycles::new(profile, flat);
        let whole = flat.measure.map(|measure| measure.whole);

        let (self_basis, total_basis) =
            times::bases(profile).map(|bases| (basis_name(bases.0), basis_name(bases.1))).unzip();
        let durations = times::durations(profile);
        let spread = |row: &FunctionRow| durations.get(&row.function).map(Spread::from).unwrap_or_default();
        let known_states = if times::replace_samples(profile) { &[] } else { states::known_states(profile) };
        let by_function = states::by_function(profile);
        let states_of = |row: &FunctionRow| {
            StateSeconds::new(by_function.get(&row.function).copied().unwrap_or_default(), known_states)
        };
        let clock = if is_timed(profile) { Some(Clock::Wall) } else { profile.clock() };
        Self {
            clock: clock.filter(|_| whole.is_some()).map(|clock| match clock {
                Clock::Cpu => "cpu",
                Clock::Wall => "wall",
            }),
            seconds: whole.and_then(|whole| seconds(flat, whole.weight)),
            states: StateSeconds::new(States::of(profile), known_states),
            samples: whole.filter(|_| is_sampled(flat)).map(|whole| whole.samples),
            instructions: flat.instructions.exact(),
            instructions_at_least: flat.instructions.lower_bound(),
            unit: flat.measure.map(|measure| measure.unit.name()),
            total: whole.map(|whole| whole.weight),
            metric: profile.shown_measure().map(|(name, _)| name),
            metrics: tallyprof_analysis::metrics::names(profile),
            sampler: profile.runs.iter().find_map(|run| run.sampler).map(|sampler| match sampler {
                Sampler::Perf => "perf",
                Sampler::Ptrace => "ptrace",
            }),
            self_basis,
            total_basis,
            warnings: warnings(profile),
            runs: runs.collect(),
            modules: modules(profile, flat),
            functions: listed
                .iter()
                .map(|row| Function {
                    spread: spread(row),
                    states: states_of(row),
                    ..function(profile, flat, &cycles, row)
                })
                .collect(),
            arcs: arcs.into_iter().filter_map(arc).collect(),
            arcs_from_inlined: from_inlined.into_iter().filter_map(arc).collect(),
            copies: Copies::new(profile).rows.into_iter().filter_map(copy).collect(),
            counters: crate::named_counters::json(profile),
            more: Map::new(),
        }
    }
}

fn basis_name(basis: WeightBasis) -> &'static str {
    match basis {
        WeightBasis::Counted => "counted",
        WeightBasis::Timed => "timed",
        WeightBasis::Sampled => "sampled",
        WeightBasis::Estimated => "estimated",
    }
}

fn seconds(flat: &Flat, weight: f64) -> Option<f64> {
    flat.measure?.seconds(weight)
}

/// Weights that come with no number of samples were not sampled by us.
fn is_sampled(flat: &Flat) -> bool {
    flat.measure.is_some_and(|measure| measure.whole.samples > 0 || measure.whole.weight == 0.0)
}

fn modules<'a>(profile: &'a Profile, flat: &Flat) -> Vec<Module<'a>> {
    let mut costs = vec![groups::Cost::default(); profile.modules.len()];
    for (module, cost) in groups::by_module(profile, flat) {
        module.into_iter().for_each(|module: ModuleId| costs[module.index()] = cost);
    }
    let rows = profile.modules.iter().zip(costs).map(|(module, cost)| Module {
        path: module.path.text(),
        build_id: module.build_id.as_deref(),
        counted: match module.counting {
            Counting::None => "none",
            Counting::Calls => "calls",
            Counting::Lines => "lines",
        },
        uncounted: module.uncounted.as_deref(),
        calls: cost.count.exact(),
        calls_at_least: cost.count.lower_bound(),
        instructions: cost.instructions.exact(),
        instructions_at_least: cost.instructions.lower_bound(),
        self_seconds: seconds(flat, cost.time.weight),
    });
    rows.collect()
}

fn function<'a>(profile: &'a Profile, flat: &Flat, cycles: &Cycles, row: &FunctionRow) -> Function<'a> {
    let function = &profile[row.function];
    let known = |time: Option<f64>| time.filter(|_| !row.untimed);
    Function {
        name: &function.name,
        symbol: function.symbol.as_deref(),
        aliases: &function.aliases,
        module: function.module.map(|module| profile[module].path.text()),
        address: function.address,
        file: function.source.map(|source| profile[source.file].path.text()),
        line: function.source.map(|source| source.line),
        inlined: function.inlined,
        uncounted: function.uncounted.as_deref(),
        cycle: cycles.number_of(row.function),
        calls: row.calls.exact(),
        calls_at_least: row.calls.lower_bound(),
        instructions: row.instructions.exact(),
        instructions_at_least: row.instructions.lower_bound(),
        entries: Entries::new(row.entries, row.doubt),
        own_instructions: row.own_instructions.exact(),
        own_instructions_at_least: row.own_instructions.lower_bound(),
        self_seconds: known(seconds(flat, row.self_time.weight)),
        total_seconds: known(seconds(flat, row.total_time.weight)),
        system_seconds: profile.metric().and(seconds(flat, row.system_time.weight)),
        self_samples: is_sampled(flat).then_some(row.self_time.samples),
        share_margin: flat.measure.and_then(|measure| measure.margin(row.self_time)).map(|margin| 100.0 * margin),
        self_weight: known(flat.measure.map(|_| row.self_time.weight)),
        total: known(flat.measure.map(|_| row.total_time.weight)),
        spread: Spread::default(),
        states: StateSeconds::default(),
    }
}

/// A line of a function, as the sections that have stacks give it.
pub(crate) fn place_json(profile: &Profile, function: FunctionId, source: Option<SourceLine>) -> Value {
    let function = &profile[function];
    json!({"function": function.name, "module": function.module.map(|module| profile[module].path.text()),
           "file": source.map(|source| profile[source.file].path.text()), "line": source.map(|it| it.line)})
}

/// Innermost first.
pub(crate) fn stack_json(profile: &Profile, stack: StackId) -> Value {
    profile.frames_of(stack).map(|frame| place_json(profile, frame.function, frame.source)).collect()
}
