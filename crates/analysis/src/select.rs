//! A view of a profile: the tasks, the metric and the functions that the user chose. Every output is made from one.
//!
//! A view is itself a [`Profile`], so that nothing after this needs to know of flags. The recorded one stays as it is,
//! and the view shares its counts. No choice changes a count: it can leave processes out, hide a function's rows, or
//! give several functions one row. The tables keep their ids, but for that of stacks.

use crate::generics::sum_instances;
use crate::heap::{HeapMetric, Unmeasured, weigh_by};
use crate::identity::source_functions;
use crate::lookup::find_function;
use crate::own_code::own_functions;
use crate::standard_library::{inlined_standard_functions, standard_functions};
use crate::timeline::{self, SpanError};
use crate::wrappers::skip_wrappers;
use crate::{metrics, states, tail_calls, walk};
use std::path::Path;
use tallyprof_profile::{
    Frame, Function, FunctionId, Interval, Note, ProcessId, Profile, Stack, StackId, StackInterner, Tasks, ThreadId,
    ThreadState,
};

/// Under `--mine`, the function that stands for stacks with none of the user's.
const OTHER_CODE: &str = "[other code]";

/// What the user asked to see.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Names or process ids; empty for all.
    pub processes: Vec<String>,
    /// Names or thread ids; empty for all.
    pub threads: Vec<String>,
    /// Seconds from the start of the recording.
    pub from: Option<f64>,
    pub to: Option<f64>,
    /// Empty for all.
    pub states: Vec<ThreadState>,
    pub hide_idle_threads: bool,
    /// Leave the kernel's frames below the calls that entered it.
    pub show_kernel: bool,
    /// The output says when samples were taken. Any other is quicker with one row for each stack.
    pub keep_times: bool,
    /// What to show in place of time.
    pub metric: Option<HeapMetric>,
    /// As the user spelt it. A metric of the profile's own that has this name goes before the heap's.
    pub metric_name: Option<String>,
    /// Charge inlined code to the function that holds it.
    pub fold_inlined: bool,
    /// The same, for inlined code of the standard library alone.
    pub fold_inlined_standard_library: bool,
    /// By function: charge all others to these.
    pub own_functions: Option<Vec<bool>>,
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
pub enum Error {
    #[error("no {kind} has the name or number `{query}`; `tallyprof report --by {kind}` lists them")]
    NoSuchTask { kind: &'static str, query: String },
    #[error("this profile has no metric `{query}`; it has {}", if known.is_empty() { "none" } else { known })]
    NoSuchMetric { query: String, known: String },
    #[error(transparent)]
    Unmeasured(#[from] Unmeasured),
    #[error(transparent)]
    Span(#[from] SpanError),
    #[error("the heap is measured for the whole run and for no state; leave out --metric, or --from, --to and --state")]
    HeapOfAPart,
    #[error("this profile does not say when threads were {}; `tallyprof record --clock wall` does", .0.name())]
    UnknownState(ThreadState),
}

impl Selection {
    pub fn view(&self, recorded: &Profile) -> Result<Profile, Error> {
        let mut view = recorded.clone();
        let of_heap = self.choose_metric(&mut view)?;
        self.choose_tasks(&mut view)?;
        let has_span = self.from.is_some() || self.to.is_some();
        if of_heap.is_some() && (has_span || !self.states.is_empty()) {
            return Err(Error::HeapOfAPart);
        }
        let span = has_span.then(|| timeline::span(recorded, self.from, self.to)).transpose()?;
        self.choose_states(&mut view)?;
        self.choose_kernel_frames(&mut view);
        if has_span || self.keep_times {
            view.notes.extend(timeline::coarseness(recorded));
        } else {
            view.forget_slices();
        }
        complete_stacks(&mut view, &self.wrappers);
        self.hide_functions(&mut view);
        if self.sum_generics {
            sum_instances(&mut view);
        }
        // Only now, since the counts of the whole run help to complete the stacks.
        if let Some(span) = span {
            self.cut_to(&mut view, span);
        }
        view.notes.extend(states::note_on_spinning(&view));
        if let Some(metric) = of_heap {
            weigh_by(&mut view, metric)?;
        }
        Ok(view)
    }

    /// Gives the figure of the heap that is still to be shown, if it is one of those.
    fn choose_metric(&self, view: &mut Profile) -> Result<Option<HeapMetric>, Error> {
        let Some(query) = &self.metric_name else { return Ok(self.metric) };
        if let Some(name) = metrics::find(view, query).map(String::from) {
            metrics::show(view, &name);
            return Ok(None);
        }
        let known = metrics::names(view);
        let has_choice = known.len() > 1 && view.is_imported();
        if has_choice || (self.metric.is_none() && query != tallyprof_profile::TIME) {
            return Err(Error::NoSuchMetric { query: query.clone(), known: known.join(", ") });
        }
        Ok(self.metric)
    }

    fn choose_tasks(&self, view: &mut Profile) -> Result<(), Error> {
        if !self.processes.is_empty() {
            let tasks: Vec<_> = view.processes.iter().map(|it| (it.pid, &*it.name, &*it.files)).collect();
            let kept = matching("process", &self.processes, &tasks)?;
            keep_processes(view, |process| kept[process.index()]);
        }
        if !self.threads.is_empty() {
            let tasks: Vec<_> = view.threads.iter().map(|thread| (thread.tid, &*thread.name, &[][..])).collect();
            let (labels, names): (Vec<_>, Vec<_>) =
                self.threads.iter().cloned().partition(|query| view.threads.iter().any(|it| has_label(it, query)));
            let named = matching("thread", &names, &tasks)?;
            let labelled = view.threads.iter().map(|thread| labels.iter().any(|label| has_label(thread, label)));
            let kept: Vec<bool> = labelled.zip(named).map(|(labelled, named)| labelled || named).collect();
            keep_threads(view, |thread| kept[thread.index()]);
        }
        Ok(())
    }

    fn choose_states(&self, view: &mut Profile) -> Result<(), Error> {
        if self.states.is_empty() {
            if self.hide_idle_threads && self.threads.is_empty() && self.metric.is_none() {
                states::leave_out_idle_threads(view);
            }
            return Ok(());
        }
        if let Some(&unknown) = self.states.iter().find(|state| !states::known_states(view).contains(state)) {
            return Err(Error::UnknownState(unknown));
        }
        crate::times::prefer_samples(view);
        for metric in &mut view.metrics {
            metric.samples.retain(|sample| self.states.contains(&sample.state.unwrap_or(ThreadState::Running)));
        }
        Ok(())
    }

    fn choose_kernel_frames(&self, view: &mut Profile) {
        let is_kernels = |&function: &FunctionId| view[function].module.is_some_and(|module| view[module].is_kernel());
        let names_one =
            self.named.iter().flat_map(|name| find_function(view, name)).any(|ids| ids.iter().any(is_kernels));
        if !self.show_kernel && !names_one {
            // Whoever brings perf's file expects the functions that perf shows.
            if !view.is_imported() {
                fold_kernel(view);
            }
        } else if !view.modules.iter().any(|module| module.is_kernel()) {
            view.notes.push(Note::NoKernelFrames);
        }
    }

    fn cut_to(&self, view: &mut Profile, span: Interval) {
        view.cut_to(span);
        if !self.keep_times {
            view.forget_slices();
        }
        let [from_microseconds, to_microseconds] = [span.from, span.to].map(|seconds| (seconds * 1e6).round() as u64);
        view.notes.insert(0, Note::Span { from_microseconds, to_microseconds });
    }

    fn hide_functions(&self, view: &mut Profile) {
        // The command reports a name that matches no function, or several.
        let named: Vec<_> = self.named.iter().flat_map(|name| find_function(view, name)).flatten().collect();
        let named = with_their_copies(view, named);
        if let Some(own) = &self.own_functions {
            keep_own_functions(view, |function| own[function.index()] || named.contains(&function));
            if !self.fold_inlined {
                return;
            }
        }
        if self.fold_inlined_standard_library {
            let folded = inlined_standard_functions(view);
            hide_functions(view, |function| folded[function.index()] && !named.contains(&function));
        }
        if self.fold_inlined {
            let inlined: Vec<bool> = view.functions.iter().map(|function| function.inlined).collect();
            hide_functions(view, |function| inlined[function.index()] && !named.contains(&function));
        }
        if self.hide_standard_library {
            let standard = standard_functions(view);
            hide_functions(view, |function| standard[function.index()] && !named.contains(&function));
        }
    }
}

/// The view that no flag has narrowed, for people to read.
pub fn everything(recorded: &Profile) -> Profile {
    let mut view = recorded.clone();
    states::leave_out_idle_threads(&mut view);
    fold_kernel(&mut view);
    view.forget_slices();
    complete_stacks(&mut view, &[]);
    view.notes.extend(states::note_on_spinning(&view));
    view
}

/// Charges the kernel's own frames to the code that entered it.
pub fn fold_kernel(profile: &mut Profile) {
    if profile.modules.iter().any(|module| module.is_kernel()) {
        let in_kernel = |function: &Function| function.module.is_some_and(|module| profile[module].is_kernel());
        let hidden: Vec<bool> = profile.functions.iter().map(in_kernel).collect();
        hide_functions(profile, |function| hidden[function.index()]);
    }
}

/// The view that ends a recording. It is of the user's own code where a workspace says what that is.
pub fn for_summary(recorded: &Profile) -> Profile {
    let own_functions = knows_workspace(recorded).then(|| own_functions(recorded, |_| None));
    let mut view = everything(recorded);
    Selection { fold_inlined_standard_library: true, own_functions, ..Selection::default() }.hide_functions(&mut view);
    view
}

pub fn knows_workspace(profile: &Profile) -> bool {
    profile.runs.iter().any(|run| !run.own_folders.is_empty())
}

/// With the other rows that are the same functions of the source.
fn with_their_copies(profile: &Profile, functions: Vec<FunctionId>) -> Vec<FunctionId> {
    if functions.is_empty() {
        return functions;
    }
    let identity = source_functions(profile);
    let wanted: Vec<_> = functions.iter().map(|function| identity[function.index()]).collect();
    (0..identity.len()).filter(|&index| wanted.contains(&identity[index])).map(FunctionId::from_index).collect()
}

/// Hides all other functions. The stacks that have none of these become one, such as those of a pool's idle threads.
fn keep_own_functions(view: &mut Profile, is_own: impl Fn(FunctionId) -> bool) {
    let other = FunctionId::from_index(view.functions.len());
    let is_hidden = |function: FunctionId| function != other && !is_own(function);
    hide_functions(view, is_hidden);
    let is_left = |stack: &Stack| view.counts.hides(view[stack.frame].function);
    let Some(first) = view.stacks.iter().position(is_left) else { return };
    let moved = view.stacks.iter().enumerate().map(|(index, stack)| if is_left(stack) { first } else { index });
    view.follow_stacks(moved.map(StackId::from_index).collect());
    view.functions.push(Function { name: OTHER_CODE.into(), ..Function::default() });
    view.stacks[first].frame = StackInterner::default().frame(view, Frame { function: other, ..Frame::default() });
}

/// Puts back the frames that tail calls took, and charges allocations to the callers of wrappers.
fn complete_stacks(view: &mut Profile, wrappers: &[String]) {
    tail_calls::restore(view);
    skip_wrappers(view, wrappers);
}

/// `query` is `KEY=VALUE`.
fn has_label(thread: &tallyprof_profile::Thread, query: &str) -> bool {
    thread.labels.iter().any(|(key, value)| query.split_once('=') == Some((key, value)))
}

/// Its number, its name, and the files that it was given.
type Task<'a> = (Option<u32>, &'a str, &'a [String]);

/// Marks the tasks that each query names: by number, whole name or file, or else by a part of the name.
fn matching(kind: &'static str, queries: &[String], tasks: &[Task]) -> Result<Vec<bool>, Error> {
    let mut kept = vec![false; tasks.len()];
    for query in queries {
        let number = query.parse::<u32>().ok();
        let exact = |&(id, name, files): &Task| {
            // As tables show it: `cc1 lvm.c`.
            let file = query.strip_prefix(name).and_then(|rest| rest.strip_prefix(' ')).unwrap_or(query);
            let has_file = !file.is_empty() && files.iter().any(|path| Path::new(path).ends_with(file));
            name == query || (id.is_some() && id == number) || has_file
        };
        let by_part = number.is_none() && !tasks.iter().any(exact);
        let matches = |task: &Task| exact(task) || (by_part && task.1.contains(query));
        if !tasks.iter().any(matches) {
            return Err(Error::NoSuchTask { kind, query: query.clone() });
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
