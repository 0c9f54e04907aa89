//! How unevenly each function's work is spread over processes, such as the ranks of an MPI job.

use crate::groups::{Cost, by_process, process_costs};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use tallyprof_profile::{Completeness, FunctionId, ProcessId, Profile};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spread<Task = ProcessId> {
    pub minimum: f64,
    pub mean: f64,
    pub maximum: f64,
    /// The process or thread that has the maximum.
    pub busiest: Task,
}

impl<Task: Copy + Ord> Spread<Task> {
    /// The maximum over the mean: 1 when the work is even.
    pub fn ratio(&self) -> f64 {
        self.maximum / self.mean
    }

    /// `values` leaves out those of the `peers` that did nothing.
    pub(crate) fn of(values: impl Iterator<Item = (Task, f64)>, peers: usize) -> Option<Self> {
        let values: Vec<_> = values.filter(|&(_, value)| value > 0.0).collect();
        let &(busiest, maximum) = values.iter().max_by(|a, b| a.1.total_cmp(&b.1).then(b.0.cmp(&a.0)))?;
        let least = values.iter().map(|&(_, value)| value).fold(maximum, f64::min);
        let mean = values.iter().map(|&(_, value)| value).sum::<f64>() / peers as f64;
        Some(Self { minimum: if values.len() < peers { 0.0 } else { least }, mean, maximum, busiest })
    }
}

pub struct Imbalance {
    pub function: FunctionId,
    /// The name of the processes that are compared.
    pub program: String,
    /// How many have that name.
    pub processes: usize,
    /// Self time plus system time.
    pub time: Option<Spread>,
    pub instructions: Option<Spread>,
    pub calls: Option<Spread>,
}

/// The functions that several processes of one program could have run, by what an even spread would save the busiest.
pub fn imbalance(profile: &Profile) -> Vec<Imbalance> {
    let launchers = launchers(profile);
    let mut namesakes: FxHashMap<&str, usize> = FxHashMap::default();
    for (process, _) in by_process(profile).into_iter().filter(|(process, _)| !launchers.contains(process)) {
        *namesakes.entry(&profile[process].name).or_default() += 1;
    }
    let mut costs: BTreeMap<(FunctionId, &str), FxHashMap<ProcessId, Cost>> = BTreeMap::new();
    for (process, function, cost) in process_costs(profile).filter(|(process, ..)| !launchers.contains(process)) {
        costs.entry((function, &profile[process].name)).or_default().entry(process).or_default().add(&cost);
    }
    let (completeness, mut rows) = (Completeness::of(profile), Vec::new());
    for ((function, program), costs) in costs {
        let processes = namesakes[program];
        let spread = |value: fn(&Cost) -> f64| Spread::of(costs.iter().map(|(&id, cost)| (id, value(cost))), processes);
        // A process that was counted for less of its run would seem to have done less.
        let are_counts_exact = completeness.covers_in_detail(function);
        if processes > 1 {
            rows.push(Imbalance {
                function,
                program: program.into(),
                processes,
                time: spread(|cost| cost.time.weight),
                instructions: spread(|cost| cost.instructions.seen() as f64).filter(|_| are_counts_exact),
                calls: spread(|cost| cost.count.seen() as f64).filter(|_| completeness.covers(function)),
            });
        }
    }
    let excess = |row: &Imbalance| {
        [row.time, row.instructions, row.calls].map(|spread| spread.map_or(0.0, |spread| spread.maximum - spread.mean))
    };
    rows.sort_by(|a, b| excess(b).partial_cmp(&excess(a)).unwrap_or(std::cmp::Ordering::Equal));
    rows
}

/// The processes that went on to run another program. A child that `cargo` or a shell forks has its parent's name
/// until then, but is not its peer.
fn launchers(profile: &Profile) -> FxHashSet<ProcessId> {
    let mut latest = FxHashMap::default();
    let with_pid = profile.processes.iter().enumerate().filter(|(_, process)| process.pid.is_some());
    with_pid.filter_map(|(at, process)| latest.insert((process.run, process.pid), ProcessId::from_index(at))).collect()
}
