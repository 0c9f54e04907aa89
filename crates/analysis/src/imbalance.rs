//! How unevenly each function's work is spread over processes, such as the ranks of an MPI job.

use crate::groups::{Cost, by_process, process_costs};
use rustc_hash::{FxHashMap, FxHashSet};
use tallyprof_profile::{FunctionId, ProcessId, Profile};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spread {
    pub minimum: f64,
    pub mean: f64,
    pub maximum: f64,
    /// The process that has the maximum.
    pub busiest: ProcessId,
}

impl Spread {
    /// The maximum over the mean: 1 when the work is even.
    pub fn ratio(&self) -> f64 {
        self.maximum / self.mean
    }

    /// `values` leaves out those of the `peers` that did nothing.
    fn of(values: impl Iterator<Item = (ProcessId, f64)>, peers: usize) -> Option<Self> {
        let values: Vec<_> = values.filter(|&(_, value)| value > 0.0).collect();
        let &(busiest, maximum) = values.iter().max_by(|a, b| a.1.total_cmp(&b.1).then(b.0.cmp(&a.0)))?;
        let least = values.iter().map(|&(_, value)| value).fold(maximum, f64::min);
        let mean = values.iter().map(|&(_, value)| value).sum::<f64>() / peers as f64;
        Some(Self { minimum: if values.len() < peers { 0.0 } else { least }, mean, maximum, busiest })
    }
}

pub struct Imbalance {
    pub function: FunctionId,
    /// How many processes are compared: all that have the name of one in which the function ran.
    pub processes: usize,
    /// Self time plus system time.
    pub time: Option<Spread>,
    pub instructions: Option<Spread>,
    pub calls: Option<Spread>,
}

/// The functions that several processes could have run, by what an even spread would save the busiest.
pub fn imbalance(profile: &Profile) -> Vec<Imbalance> {
    let mut namesakes: FxHashMap<&str, usize> = FxHashMap::default();
    by_process(profile).iter().for_each(|&(process, _)| *namesakes.entry(&profile[process].name).or_default() += 1);
    let mut costs: FxHashMap<FunctionId, FxHashMap<ProcessId, Cost>> = FxHashMap::default();
    for (process, function, cost) in process_costs(profile) {
        costs.entry(function).or_default().entry(process).or_default().add(&cost);
    }
    let mut rows = Vec::new();
    for (function, costs) in costs {
        let names: FxHashSet<&str> = costs.keys().map(|&process| &*profile[process].name).collect();
        let processes = names.iter().map(|name| namesakes[name]).sum();
        let spread = |value: fn(&Cost) -> f64| Spread::of(costs.iter().map(|(&id, cost)| (id, value(cost))), processes);
        if processes > 1 {
            rows.push(Imbalance {
                function,
                processes,
                time: spread(|cost| cost.time.weight),
                instructions: spread(|cost| cost.instructions.seen() as f64),
                calls: spread(|cost| cost.count.seen() as f64),
            });
        }
    }
    let excess = |row: &Imbalance| {
        [row.time, row.instructions, row.calls].map(|spread| spread.map_or(0.0, |spread| spread.maximum - spread.mean))
    };
    rows.sort_by_key(|row| row.function);
    rows.sort_by(|a, b| excess(b).partial_cmp(&excess(a)).unwrap_or(std::cmp::Ordering::Equal));
    rows
}
