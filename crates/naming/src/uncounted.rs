//! Names the functions of counted modules that ran uncounted, or may have.

use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use tallyprof_profile::{Function, FunctionId, Note, Profile};

/// How many functions a list in a note names.
const NAMED: usize = 3;
/// A few instructions of the C runtime in every program, which state no size and so are never counted.
const START_UP_STUBS: [&str; 6] =
    ["_init", "_fini", "frame_dummy", "register_tm_clones", "deregister_tm_clones", "__do_global_dtors_aux"];

/// For each reason, a note on those that time was spent in and one on the others.
pub fn notes_on_uncounted(profile: &Profile) -> Vec<Note> {
    let busy = busy_functions(profile);
    let mut notes = Vec::new();
    for (reason, functions) in by_reason(profile, busy.iter().copied()) {
        let (functions, more) = first_names(profile, &functions);
        notes.push(Note::FunctionsUncounted { reason: reason.into(), functions, more });
    }
    let (busy, seen): (FxHashSet<_>, _) = (busy.into_iter().collect(), seen_to_run(profile));
    let is_users = users_functions(profile, &seen);
    let all = (0..profile.functions.len()).map(FunctionId::from_index);
    let others = all.filter(|&id| !START_UP_STUBS.contains(&profile[id].name.as_str()));
    let others = others.filter(|id| !busy.contains(id) && (seen.contains(id) || is_users(&profile[*id])));
    for (reason, functions) in by_reason(profile, others) {
        let (ran, may_have_run): (Vec<_>, Vec<_>) = functions.into_iter().partition(|id| seen.contains(id));
        let [(ran, more_ran), (may_have_run, more)] = [ran, may_have_run].map(|list| first_names(profile, &list));
        notes.push(Note::UnsampledUncounted { reason: reason.into(), ran, may_have_run, more: more_ran + more });
    }
    notes
}

/// Those whose own machine code was sampled, the busiest first.
fn busy_functions(profile: &Profile) -> Vec<FunctionId> {
    let mut seconds: FxHashMap<FunctionId, f64> = FxHashMap::default();
    for sample in profile.samples().iter().filter(|sample| !sample.in_kernel) {
        let mut functions = profile.frames_of(sample.stack).map(|frame| frame.function);
        if let Some(holder) = functions.find(|&function| !profile[function].inlined) {
            *seconds.entry(holder).or_default() += sample.weight;
        }
    }
    let mut functions = Vec::from_iter(seconds);
    functions.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
    functions.into_iter().map(|(function, _)| function).collect()
}

/// Those that counted code called, or that were on a stack.
fn seen_to_run(profile: &Profile) -> FxHashSet<FunctionId> {
    let called = profile.rows(|counts| &counts.arcs).filter(|arc| arc.calls > 0).map(|arc| arc.callee);
    called.chain(profile.frames.iter().map(|frame| frame.function)).collect()
}

/// Uncounted code leaves no trace of what it calls, so any function of the user's may have run. Without debug info
/// those cannot be told from the C runtime's, and are named only where another uncounted one of their module ran.
fn users_functions<'a>(profile: &'a Profile, seen: &FxHashSet<FunctionId>) -> impl Fn(&Function) -> bool + use<'a> {
    let with_source = profile.functions.iter().filter(|function| function.source.is_some());
    let modules_with_source: FxHashSet<_> = with_source.map(|function| function.module).collect();
    let ran_uncounted = seen.iter().map(|&id| &profile[id]).filter(|function| function.uncounted.is_some());
    let modules_in_doubt: FxHashSet<_> = ran_uncounted.map(|function| function.module).collect();
    move |function| match function.source {
        Some(_) => !profile.is_standard(function),
        None if modules_with_source.contains(&function.module) => false,
        None => function.size > Some(0) && modules_in_doubt.contains(&function.module),
    }
}

/// Leaves out the functions that were counted.
fn by_reason(profile: &Profile, functions: impl Iterator<Item = FunctionId>) -> BTreeMap<&str, Vec<FunctionId>> {
    let mut groups: BTreeMap<&str, Vec<FunctionId>> = BTreeMap::new();
    for function in functions {
        if let Some(reason) = &profile[function].uncounted {
            groups.entry(reason).or_default().push(function);
        }
    }
    groups
}

/// With how many more there are.
fn first_names(profile: &Profile, functions: &[FunctionId]) -> (Vec<String>, u64) {
    let names = functions.iter().take(NAMED).map(|&function| profile[function].name.clone());
    (names.collect(), functions.len().saturating_sub(NAMED) as u64)
}
