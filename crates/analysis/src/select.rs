//! Derives the profile that views show from the one that was recorded, so that every view and export obeys every flag.
//!
//! No step changes a count: it may narrow the processes, hide a function's rows, or give several functions one row.
//! Rows of the function table keep their ids. Ids of stacks change.

use crate::lookup::find_function;
use crate::standard_library::standard_functions;
use crate::wrappers::skip_wrappers;
use crate::{tail_calls, walk};
use tallyprof_profile::{FunctionId, Note, ProcessId, Profile, Stack, StackId, StackInterner, Tasks, ThreadId};

/// What the user asked to see.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Names or process ids; empty for all.
    pub processes: Vec<String>,
    /// Names or thread ids; empty for all.
    pub threads: Vec<String>,
    /// Charge inlined code to the function that holds it.
    pub fold_inlined: bool,
    /// Charge the standard library to the code that called it.
    pub hide_standard_library: bool,
    /// Show the instances of a generic function as one.
    pub sum_generics: bool,
    /// Functions whose allocations are charged to their callers, besides the well-known ones.
    pub wrappers: Vec<String>,
    /// Functions that the user asked about by name, which no other choice hides.
    pub named: Vec<String>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("no {kind} has the name or number `{query}`; `tallyprof report --by {kind}` lists them")]
pub struct NoSuchTask {
    kind: &'static str,
    query: String,
}

impl Selection {
    pub fn apply(&self, mut profile: Profile) -> Result<Profile, NoSuchTask> {
        if !self.processes.is_empty() {
            let tasks: Vec<_> = profile.processes.iter().map(|process| (process.pid, &*process.name)).collect();
            let kept = matching("process", &self.processes, &tasks)?;
            keep_processes(&mut profile, |process| kept[process.index()]);
        }
        if !self.threads.is_empty() {
            let tasks: Vec<_> = profile.threads.iter().map(|thread| (thread.tid, &*thread.name)).collect();
            let kept = matching("thread", &self.threads, &tasks)?;
            keep_threads(&mut profile, |thread| kept[thread.index()]);
        }
        tail_calls::restore(&mut profile);
        skip_wrappers(&mut profile, &self.wrappers);
        // The view reports a name that matches no function, or several.
        let named: Vec<_> = self.named.iter().flat_map(|name| find_function(&profile, name)).flatten().collect();
        if self.fold_inlined {
            let inlined: Vec<bool> = profile.functions.iter().map(|function| function.inlined).collect();
            hide_functions(&mut profile, |function| inlined[function.index()] && !named.contains(&function));
        }
        if self.hide_standard_library {
            let standard = standard_functions(&profile);
            hide_functions(&mut profile, |function| standard[function.index()] && !named.contains(&function));
        }
        if self.sum_generics {
            crate::generics::sum_instances(&mut profile);
        }
        Ok(profile)
    }
}

/// The whole profile, as the views show it by default.
pub fn everything(mut profile: Profile) -> Profile {
    tail_calls::restore(&mut profile);
    skip_wrappers(&mut profile, &[]);
    profile
}

/// Marks the tasks that each query names: by number or whole name, or else by a part of the name.
fn matching(kind: &'static str, queries: &[String], tasks: &[(Option<u32>, &str)]) -> Result<Vec<bool>, NoSuchTask> {
    let mut kept = vec![false; tasks.len()];
    for query in queries {
        let number = query.parse::<u32>().ok();
        let exact = |&(id, name): &(Option<u32>, &str)| name == query || (id.is_some() && id == number);
        let by_part = number.is_none() && !tasks.iter().any(exact);
        let matches = |task: &(Option<u32>, &str)| exact(task) || (by_part && task.1.contains(query));
        if !tasks.iter().any(matches) {
            return Err(NoSuchTask { kind, query: query.clone() });
        }
        kept.iter_mut().zip(tasks).for_each(|(kept, task)| *kept |= matches(task));
    }
    Ok(kept)
}

pub fn keep_processes(profile: &mut Profile, keep: impl Fn(ProcessId) -> bool) {
    profile.select(&Tasks::processes(profile, keep));
}

pub fn keep_threads(profile: &mut Profile, keep: impl Fn(ThreadId) -> bool) {
    profile.select(&Tasks::threads(profile, keep));
}

/// Charges inlined code to the function that holds it.
pub fn fold_inlined(profile: &mut Profile) {
    let inlined: Vec<bool> = profile.functions.iter().map(|function| function.inlined).collect();
    hide_functions(profile, |function| inlined[function.index()]);
}

/// Charges the time of some functions to their callers, and hides their counts and arcs.
/// A stack with no other frame keeps its outermost one.
pub fn hide_functions(profile: &mut Profile, hidden: impl Fn(FunctionId) -> bool) {
    let mut is_timed = vec![false; profile.functions.len()];
    profile.times.iter().flat_map(|times| &times.functions).for_each(|row| is_timed[row.function.index()] = true);
    if (0..is_timed.len()).any(|index| is_timed[index] && hidden(FunctionId::from_index(index))) {
        profile.notes.push(Note::TimesStayUnhidden);
    }
    let hidden = |function: FunctionId| hidden(function) && !is_timed[function.index()];
    let shown = walk::nearest(profile, |frame| !hidden(frame.function));
    let old_stacks = std::mem::take(&mut profile.stacks);
    let mut interner = StackInterner::default();
    let mut moved: Vec<StackId> = Vec::with_capacity(old_stacks.len());
    for stack in old_stacks {
        moved.push(match stack.caller {
            Some(caller) if hidden(profile[stack.frame].function) => moved[caller.index()],
            caller => {
                let caller = caller.and_then(|caller| shown[caller.index()]).map(|caller| moved[caller.index()]);
                interner.stack(profile, Stack { caller, ..stack })
            }
        });
    }
    profile.follow_stacks(moved);
    let hidden: Vec<bool> = (0..is_timed.len()).map(FunctionId::from_index).map(hidden).collect();
    profile.counts.hide(&hidden);
}
