//! How unevenly each function's work is spread over the threads of a process. Waiting is no work, even by spinning.

use crate::imbalance::Spread;
use crate::states;
use crate::system::{Charges, system_functions};
use crate::walk::frame_of;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use tallyprof_profile::{FunctionId, ProcessId, Profile, Sample, ThreadId, ThreadState};

pub struct ThreadImbalance {
    pub function: FunctionId,
    pub process: ProcessId,
    /// How many threads are compared.
    pub threads: usize,
    /// Self time plus system time, while running.
    pub time: Spread<ThreadId>,
}

/// What a thread is for, which tells who could have shared its work.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Job {
    /// It spins, so it is one of an OpenMP team.
    Team,
    /// The outermost of the user's functions, under which it spends the most.
    Function(FunctionId),
}

/// By what an even spread would save the busiest thread.
///
/// A function's peers are the threads that ran it, and those that have the same job as one of them.
pub fn thread_imbalance(profile: &Profile) -> Vec<ThreadImbalance> {
    // A row that stands for many threads would always be the busiest.
    let is_one_thread = |sample: &&Sample| profile[sample.thread].tid.is_some();
    let is_work = |sample: &&Sample| sample.state.is_none_or(|state| state == ThreadState::Running);
    let charges = Charges::new(profile);
    let mut work: BTreeMap<(ProcessId, FunctionId), FxHashMap<ThreadId, f64>> = BTreeMap::new();
    for sample in profile.samples().iter().filter(is_one_thread).filter(is_work) {
        let function = frame_of(profile, charges.stack_of(sample)).function;
        let threads = work.entry((profile[sample.thread].process, function)).or_default();
        *threads.entry(sample.thread).or_default() += sample.weight;
    }
    let jobs = jobs(profile);
    let mut team_sizes: FxHashMap<(ProcessId, Job), usize> = FxHashMap::default();
    jobs.iter().for_each(|(&thread, &job)| *team_sizes.entry((profile[thread].process, job)).or_default() += 1);

    let mut rows = Vec::new();
    for ((process, function), times) in work {
        let their_jobs: FxHashSet<Job> = times.keys().filter_map(|thread| jobs.get(thread).copied()).collect();
        let jobless = times.keys().filter(|thread| !jobs.contains_key(thread)).count();
        let threads = jobless + their_jobs.into_iter().map(|job| team_sizes[&(process, job)]).sum::<usize>();
        let time = Spread::of(times.into_iter(), threads).filter(|_| threads > 1);
        rows.extend(time.map(|time| ThreadImbalance { function, process, threads, time }));
    }
    let excess = |row: &ThreadImbalance| row.time.maximum - row.time.mean;
    rows.sort_by(|a, b| excess(b).total_cmp(&excess(a)));
    rows
}

fn jobs(profile: &Profile) -> FxHashMap<ThreadId, Job> {
    let is_system = system_functions(profile);
    let mut outermost: Vec<Option<FunctionId>> = Vec::with_capacity(profile.stacks.len());
    for stack in &profile.stacks {
        let own = Some(profile[stack.frame].function).filter(|function| !is_system[function.index()]);
        outermost.push(stack.caller.and_then(|caller| outermost[caller.index()]).or(own));
    }
    let mut weights: BTreeMap<(ThreadId, FunctionId), f64> = BTreeMap::new();
    for sample in profile.samples() {
        if let Some(function) = outermost[sample.stack.index()] {
            *weights.entry((sample.thread, function)).or_default() += sample.weight;
        }
    }
    let mut lightest_first = Vec::from_iter(weights);
    lightest_first.sort_by(|a, b| a.1.total_cmp(&b.1));
    let mut jobs: FxHashMap<ThreadId, Job> =
        lightest_first.into_iter().map(|((thread, function), _)| (thread, Job::Function(function))).collect();
    let spinners = states::by_thread(profile).into_iter().filter(|(_, states)| states[ThreadState::Spinning] > 0.0);
    jobs.extend(spinners.map(|(thread, _)| (thread, Job::Team)));
    jobs.retain(|&thread, _| profile[thread].tid.is_some());
    jobs
}
