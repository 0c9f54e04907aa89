//! What the counts of a function's blocks say about its source: how often each inlined call was made.

mod code;
mod entries;
mod loops;
mod merges;
mod moves;
mod passes;
mod remnants;
mod x86_64;

pub(crate) use code::{Code, Scope};
pub(crate) use entries::Weight;
pub(crate) use loops::Loops;
pub(crate) use moves::is_hoisted;

use code::Operation;
use entries::{Copy, Entries};
use tallyprof_binary::{Binary, DebugInfo, DeclarationId, EntryMark};
use tallyprof_profile::Doubt;
use tallyprof_rewrite::FunctionRun;

/// An inlined call of which something ran.
pub(crate) struct CopyRun {
    pub call: u32,
    pub entries: u64,
    pub instructions: u64,
    pub doubt: Option<Doubt>,
    pub weight: Weight,
}

/// In the order of the calls.
pub(crate) fn count_copies(code: &Code, loops: &Loops) -> Vec<CopyRun> {
    let mut instructions = vec![0_u64; code.calls.len()];
    for operation in &code.operations {
        if let Some(call) = operation.scope {
            let sum = &mut instructions[call as usize];
            *sum = sum.saturating_add(code.flow.count(operation.rank));
        }
    }
    let runs = entries_of(code, loops, |_| true).into_iter().map(|(call, entries)| CopyRun {
        call,
        entries: entries.count,
        instructions: instructions[call as usize],
        doubt: entries.doubt,
        weight: entries.weight,
    });
    let mut runs: Vec<CopyRun> = runs.collect();
    remnants::discount(code, loops, &mut runs);
    runs
}

/// Of the `wanted` calls that have instructions or marks in the blocks that ran.
fn entries_of(code: &Code, loops: &Loops, wanted: impl Fn(u32) -> bool) -> Vec<(u32, Entries)> {
    let Some(scopes) = code.scopes.filter(|scopes| !scopes.calls.is_empty()) else { return Vec::new() };
    let mut marks: Vec<EntryMark> =
        scopes.entry_marks.iter().copied().filter(|it| code.rank_at(it.address).is_some()).collect();
    marks.sort_by_key(|mark| mark.call);
    let mut by_scope: Vec<&Operation> = code.operations.iter().filter(|it| it.scope.is_some()).collect();
    by_scope.sort_by_key(|operation| operation.scope);
    let unplaced = &merges::Unplaced::new(code);
    let (mut found, mut operations) = (Vec::new(), Vec::new());
    let (mut later_operations, mut later_marks) = (&by_scope[..], &marks[..]);
    for call in 0..code.calls.len() as u32 {
        later_operations = &later_operations[later_operations.iter().take_while(|it| it.scope < Some(call)).count()..];
        later_marks = &later_marks[later_marks.iter().take_while(|mark| mark.call < call).count()..];
        operations.clear();
        operations.extend(later_operations.iter().take_while(|it| code.is_within(it.scope, Some(call))));
        let marks = &later_marks[..later_marks.iter().take_while(|mark| mark.call == call).count()];
        if wanted(call) && !(operations.is_empty() && marks.is_empty()) {
            operations.sort_unstable_by_key(|operation: &&Operation| (operation.rank, operation.address));
            found.push((call, Copy { code, loops, unplaced, call, operations: &operations, marks }.entries()));
        }
    }
    found
}

/// One place where an inlined copy is entered.
#[derive(Clone, Debug, PartialEq)]
pub struct WayIn {
    pub address: u64,
    /// Where its block starts.
    pub block: u64,
    /// The last instructions of the blocks from which control comes that is in the copy already.
    pub going_on_from: Vec<u64>,
}

/// The ways into some inlined copies, by their own entries in the debug info, and why their passes may not be the
/// source's calls. In `graph`, a block or an edge that can be taken has a count above 0.
pub fn ways_into_copies(
    binary: &Binary,
    info: &DebugInfo,
    graph: &FunctionRun,
    wanted: &[DeclarationId],
) -> Vec<(DeclarationId, Vec<WayIn>, Option<Doubt>)> {
    let Some(code) = Code::new(binary, info, graph) else { return Vec::new() };
    let id_of = |call: u32| code.calls[call as usize].id;
    let found = entries_of(&code, &Loops::new(&code), |call| wanted.contains(&id_of(call)));
    let way_in = |start: entries::Start| WayIn {
        address: start.address,
        block: code.block(start.rank).address,
        going_on_from: start
            .going_on_from
            .iter()
            .filter_map(|&rank| Some(code.operations_of(rank).last()?.address))
            .collect(),
    };
    let ways = |(call, it): (u32, Entries)| (id_of(call), it.starts.into_iter().map(way_in).collect(), it.doubt);
    found.into_iter().map(ways).collect()
}
