//! Stacks for inputs that have only a call graph, so that the tree and the flame graph work for them too.

mod loops;
mod network;
mod shares;

use crate::components::components;
use crate::flat::Flat;
use shares::{CallerShares, Shares};
use tallyprof_profile::{
    Frame, FunctionId, Metric, Note, Profile, Sample, StackInterner, Thread, ThreadId, WeightBasis,
};

/// A piece of time is not split into parts below this share of the whole, but given to one caller.
const SMALLEST_SPLIT: f64 = 1e-4;
/// What rounding leaves over.
const DUST: f64 = 1e-12;
const MAX_DEPTH: usize = 256;

/// Gives a profile that has times but no samples a set of stacks with the same self times. No function and no arc gets
/// more than was measured.
pub fn add_estimated_stacks(profile: &mut Profile) {
    let Some(times) = profile.times.first().filter(|_| profile.samples().is_empty()) else { return };
    let flat = Flat::new(profile);
    let Some(measure) = flat.measure else { return };
    let (name, thread) = (times.name().into(), ThreadId::from_index(profile.threads.len()));
    profile.threads.push(Thread { process: times.process, ..Thread::default() });
    let has_totals = profile.times.iter().all(|times| times.total_basis != WeightBasis::Estimated)
        && flat.functions.iter().any(|row| row.total_time.weight > 0.0);
    let callers = if has_totals { shares::by_totals(profile, &flat) } else { shares::by_calls(profile, &flat) };

    let mut stacks = Paths::climb(&flat, &callers);
    if has_totals {
        loops::add_detours(profile, &flat, &mut stacks);
    }
    stacks.sort_by_key(|stack| stack.row);
    let (mut interner, mut samples) = (StackInterner::default(), Vec::new());
    for of_one_function in stacks.chunk_by(|a, b| a.row == b.row) {
        let own = flat.functions[of_one_function[0].row].self_time;
        let (mut placed, mut counted) = (0.0, 0);
        for &Estimate { ref functions, weight, .. } in of_one_function {
            let frames = functions.iter().map(|&function| Frame { function, ..Frame::default() });
            let stack = frames.fold(None, |caller, frame| Some(interner.push(profile, caller, frame)));
            placed += weight;
            let count = ((placed / own.weight * own.samples as f64).round() as u64).saturating_sub(counted);
            counted += count;
            samples.extend(stack.map(|stack| Sample { stack, thread, count, weight, ..Sample::default() }));
        }
    }
    profile.show(Metric { name, unit: measure.unit, basis: WeightBasis::Estimated, samples });
    profile.notes.push(Note::EstimatedStacks);
}

/// A part of one function's self time, on one stack.
struct Estimate {
    /// The function's, in the flat profile.
    row: usize,
    /// Outermost first.
    functions: Vec<FunctionId>,
    weight: f64,
}

/// An [`Estimate`] on its way out to a root.
#[derive(Clone, Copy)]
struct Piece {
    row: usize,
    /// The last link of its path.
    outermost: usize,
    depth: usize,
    weight: f64,
}

struct Paths {
    /// A function, and the link of the one that it calls.
    links: Vec<(FunctionId, Option<usize>)>,
    /// By function: the pieces that have got that far.
    waiting: Vec<Vec<Piece>>,
    finished: Vec<Piece>,
    whole: f64,
}

impl Paths {
    fn climb(flat: &Flat, callers: &CallerShares) -> Vec<Estimate> {
        let waiting = vec![Vec::new(); callers.len()];
        let mut paths = Self { links: Vec::new(), waiting, finished: Vec::new(), whole: 0.0 };
        for (row, function) in flat.functions.iter().enumerate().filter(|(_, row)| row.self_time.weight > 0.0) {
            let piece = Piece { row, outermost: paths.links.len(), depth: 1, weight: function.self_time.weight };
            paths.links.push((function.function, None));
            paths.waiting[function.function.index()].push(piece);
            paths.whole += piece.weight;
        }
        let indexes = |shares: &Shares| shares.iter().filter_map(|(caller, _)| caller.map(FunctionId::index)).collect();
        for function in components(&Vec::from_iter(callers.iter().map(indexes))).into_iter().flatten().rev() {
            let pieces = std::mem::take(&mut paths.waiting[function]);
            paths.share_out(pieces, &callers[function]);
        }
        let estimate = |&Piece { row, outermost, weight, .. }| Estimate {
            row,
            functions: paths.functions(outermost).collect(),
            weight,
        };
        paths.finished.iter().map(estimate).collect()
    }

    /// Each caller gets just its share of all the pieces together, and of each large one.
    fn share_out(&mut self, mut pieces: Vec<Piece>, shares: &Shares) {
        if shares.len() < 2 {
            let caller = shares.first().and_then(|&(caller, _)| caller);
            return pieces.into_iter().for_each(|piece| self.pass(piece, caller, piece.weight));
        }
        let (smallest, dust) = (SMALLEST_SPLIT * self.whole, DUST * self.whole);
        let sum: f64 = pieces.iter().map(|piece| piece.weight).sum();
        let mut due: Vec<f64> = shares.iter().map(|(_, share)| share * sum).collect();
        for piece in &mut pieces {
            let weight = piece.weight;
            for (&(caller, share), due) in shares.iter().zip(&mut due).take_while(|(it, _)| it.1 * weight > smallest) {
                self.pass(*piece, caller, share * weight);
                (piece.weight, *due) = (piece.weight - share * weight, *due - share * weight);
            }
            piece.weight = if piece.weight < weight && piece.weight < dust { 0.0 } else { piece.weight };
        }
        let mut next = 0;
        for mut piece in pieces.into_iter().filter(|piece| piece.weight > 0.0) {
            while piece.weight > due[next] + dust && next + 1 < shares.len() {
                if due[next] > dust {
                    self.pass(piece, shares[next].0, due[next]);
                    piece.weight -= due[next];
                }
                next += 1;
            }
            self.pass(piece, shares[next].0, piece.weight);
            due[next] -= piece.weight;
        }
    }

    fn pass(&mut self, piece: Piece, caller: Option<FunctionId>, weight: f64) {
        let Some(caller) = caller.filter(|_| piece.depth < MAX_DEPTH) else {
            return self.finished.push(Piece { weight, ..piece });
        };
        self.waiting[caller.index()].push(Piece {
            outermost: self.links.len(),
            depth: piece.depth + 1,
            weight,
            ..piece
        });
        self.links.push((caller, Some(piece.outermost)));
    }

    /// Outermost first.
    fn functions(&self, outermost: usize) -> impl Iterator<Item = FunctionId> {
        std::iter::successors(Some(outermost), |&link| self.links[link].1).map(|link| self.links[link].0)
    }
}
