//! Chooses instructions so that a probe is hit once each time that its place runs.

use crate::x86_64::When;
use rustc_hash::FxHashSet;
use tallyprof_rewrite::x86_64::flowchart::{Flowchart, Step, StepKind};

type Steps = FxHashSet<usize>;

enum Verdict {
    GoOn,
    /// This path is as it should be.
    Enough,
    Fails,
}

/// Whether no path from `start`, in one direction, comes to a step that fails.
fn on_every_path(
    chart: &Flowchart,
    start: usize,
    onwards: fn(&Step) -> &Vec<usize>,
    mut judge: impl FnMut(usize) -> Verdict,
) -> bool {
    let (mut pending, mut seen) = (onwards(&chart.steps[start]).clone(), Steps::default());
    while let Some(step) = pending.pop() {
        match if seen.insert(step) { judge(step) } else { Verdict::Enough } {
            Verdict::GoOn => pending.extend(onwards(&chart.steps[step])),
            Verdict::Enough => {}
            Verdict::Fails => return false,
        }
    }
    true
}

/// Each step before those that it leads to, loops aside, and then how many of them the entry reaches.
fn in_order(chart: &Flowchart) -> (Vec<usize>, usize) {
    let (mut order, mut seen, mut reached) = (Vec::new(), vec![false; chart.steps.len()], 0);
    for root in (0..seen.len()).filter(|&step| step == 0 || chart.steps[step].is_landing_pad) {
        let (first, mut path) = (order.len(), Vec::new());
        path.extend((!std::mem::replace(&mut seen[root], true)).then(|| (root, chart.steps[root].after.iter())));
        while let Some((step, rest)) = path.last_mut() {
            if let Some(&next) = rest.find(|&&next| !seen[next]) {
                seen[next] = true;
                path.push((next, chart.steps[next].after.iter()));
            } else {
                order.push(*step);
                path.pop();
            }
        }
        order[first..].reverse();
        reached = if root == 0 { order.len() } else { reached };
    }
    (order, reached)
}

/// The statements that begin at steps of one function or inlined call.
#[derive(Default)]
pub struct Statements {
    /// One of the line begins here.
    pub own: Steps,
    /// Where the compiler tells statements apart: one of another line begins here before any of the line's own.
    pub other_first: Steps,
    /// The same, after all of the line's own.
    pub other_last: Steps,
}

/// A line has many beginnings: it is taken up again after other lines, and in a loop's heading. This leaves one on
/// each way through it.
pub fn once_per_pass(chart: &Flowchart, statements: &Statements) -> Vec<usize> {
    let Statements { own, other_first, other_last } = statements;
    let (order, reached) = in_order(chart);
    // Unwinding passes through the line's destructors, but has been counted when it entered the line.
    let runs_normally = order[..reached].iter().any(|step| own.contains(step));
    let mut kept = Vec::new();
    for &step in order.iter().filter(|step| own.contains(step)) {
        let judge = |earlier: usize| match &chart.steps[earlier] {
            _ if earlier == step || other_last.contains(&earlier) => Verdict::Fails,
            _ if kept.contains(&earlier) => Verdict::Enough,
            here if earlier == 0 || (here.is_landing_pad && !runs_normally) => Verdict::Fails,
            _ => Verdict::GoOn,
        };
        let begins = step == 0 || other_first.contains(&step) || (chart.steps[step].is_landing_pad && !runs_normally);
        if begins || !on_every_path(chart, step, |step| &step.before, judge) {
            kept.push(step);
        }
    }
    // The start of a `for` always goes on to its test, which is kept for the sake of the later passes.
    for step in kept.clone() {
        let judge = |later: usize| match later {
            _ if later == step || other_first.contains(&later) => Verdict::Fails,
            _ if kept.contains(&later) => Verdict::Enough,
            _ if is_exit(&chart.steps[later]) => Verdict::Fails,
            _ => Verdict::GoOn,
        };
        let may_end_here = is_exit(&chart.steps[step]) || other_last.contains(&step);
        if !may_end_here && on_every_path(chart, step, |step| &step.after, judge) {
            kept.retain(|&other| other != step);
        }
    }
    kept
}

fn is_exit(step: &Step) -> bool {
    step.after.is_empty() || (step.may_leave && step.after.len() == 1)
}

/// Whether every call of the function gets as far as this step.
pub fn is_always_reached(chart: &Flowchart, step: usize) -> bool {
    let judge = |later: usize| match later {
        _ if later == step => Verdict::Enough,
        _ if is_exit(&chart.steps[later]) => Verdict::Fails,
        _ => Verdict::GoOn,
    };
    step == 0 || (!is_exit(&chart.steps[0]) && on_every_path(chart, 0, |step| &step.after, judge))
}

/// Whether the step is in a loop that calls nothing, which is the kind that compilers unroll.
pub fn is_in_tight_loop(chart: &Flowchart, step: usize) -> bool {
    let judge = |later: usize| match later {
        _ if later == step => Verdict::Fails,
        _ if chart.steps[later].kind == StepKind::Call => Verdict::Enough,
        _ => Verdict::GoOn,
    };
    chart.steps[step].kind != StepKind::Call && !on_every_path(chart, step, |step| &step.after, judge)
}

/// Whether a loop around the step that calls nothing works on vectors.
pub fn is_in_vector_loop(chart: &Flowchart, step: usize) -> bool {
    let reached = |onwards| {
        let mut reached = Steps::default();
        on_every_path(chart, step, onwards, |other| {
            reached.insert(other);
            if chart.steps[other].kind == StepKind::Call { Verdict::Enough } else { Verdict::GoOn }
        });
        reached
    };
    let (later, earlier) = (reached(|step| &step.after), reached(|step| &step.before));
    later.intersection(&earlier).any(|&other| chart.steps[other].is_vector_access)
}

/// The ways into a function's first step, without those of a loop that stays `inside` the function.
pub fn ways_in(chart: &Flowchart, first: usize, inside: impl Fn(u64) -> bool) -> Vec<(u64, When)> {
    let step = &chart.steps[first];
    let mut in_loop = Steps::default();
    on_every_path(
        chart,
        first,
        |step| &step.after,
        |later| {
            if inside(chart.steps[later].address) && in_loop.insert(later) { Verdict::GoOn } else { Verdict::Enough }
        },
    );
    let plainly = vec![(step.address, When::Before)];
    if first == 0 {
        let loops_outside = step.before.iter().any(|earlier| !in_loop.contains(earlier));
        return if loops_outside { plainly } else { vec![(step.address, When::Entry)] };
    }
    if !step.before.iter().any(|earlier| in_loop.contains(earlier)) {
        return plainly;
    }
    let way = |&earlier: &usize| match chart.steps[earlier].kind {
        StepKind::Jump => Some((chart.steps[earlier].address, When::Before)),
        StepKind::Call => None,
        _ => (earlier + 1 == first).then_some((step.address, When::FallingInto)),
    };
    let ways: Option<Vec<_>> = step.before.iter().filter(|earlier| !in_loop.contains(earlier)).map(way).collect();
    ways.filter(|ways| !ways.is_empty()).unwrap_or(plainly)
}

/// The first step of the epilogue that ends in this return, where the frame is still whole.
pub fn start_of_epilogue(chart: &Flowchart, mut step: usize) -> usize {
    while let [earlier] = chart.steps[step].before[..]
        && earlier + 1 == step
        && chart.steps[earlier].kind == StepKind::Epilogue
    {
        step = earlier;
    }
    step
}
