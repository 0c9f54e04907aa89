//! Signs that the code of two inlined copies was merged, so that one has lost its runs to the other.

use super::code::{Code, Operation, Scope};
use super::x86_64::Role;

/// Fewer kinds of instruction than this are like too much other code.
const DISTINCTIVE: usize = 3;

/// What the instructions without a line do, by block and scope. LLVM drops the line of those that it merges, and gives
/// them to the scope around both.
#[derive(Default)]
pub struct Unplaced(Vec<(Scope, Vec<u32>)>);

impl Unplaced {
    pub fn new(code: &Code) -> Self {
        let unplaced: Vec<_> = code.operations.iter().filter(|it| it.position.is_none() && it.does_work()).collect();
        let runs = unplaced.chunk_by(|a, b| (a.rank, a.scope) == (b.rank, b.scope));
        let mut runs: Vec<_> = runs.map(|run| (run[0].scope, actions(run))).collect();
        runs.sort_unstable();
        runs.dedup();
        Self(runs)
    }

    /// Whether some around an inlined call look like a copy of `operations`, which are its first.
    pub fn resemble(&self, code: &Code, call: u32, operations: &[&Operation]) -> bool {
        let mut around = self.0.iter().filter(|(scope, _)| code.is_within(code.calls[call as usize].parent, *scope));
        // A call through a register has no target to know it by.
        match operations.iter().find(|operation| operation.role == Role::Call && operation.action != 0) {
            Some(first_call) => around.any(|(_, run)| run.contains(&first_call.action)),
            None if operations.len() < DISTINCTIVE || self.0.is_empty() => false,
            None => {
                let wanted = actions(operations);
                wanted.len() >= DISTINCTIVE && around.any(|(_, run)| wanted.iter().all(|it| run.contains(it)))
            }
        }
    }
}

fn actions(operations: &[&Operation]) -> Vec<u32> {
    let mut actions: Vec<u32> = operations.iter().map(|operation| operation.action).collect();
    actions.sort_unstable();
    actions.dedup();
    actions
}

/// Whether `first`, which are a copy's operations in one block, carry on another copy of its function that breaks off
/// just before them. GCC gives the common end of two copies to one of them.
pub fn continues_another(code: &Code, call: u32, first: &[&Operation]) -> bool {
    let Some(start) = first.first() else { return false };
    let last_before = |rank: u32, address: u64| {
        code.operations_of(rank).iter().rfind(|operation| operation.is_telling() && operation.address < address)
    };
    let before: Vec<&Operation> = match last_before(start.rank, start.address) {
        Some(operation) => vec![operation],
        None => code.flow.arriving(start.rank).iter().filter_map(|edge| last_before(edge.from, u64::MAX)).collect(),
    };
    let function = code.calls[call as usize].function;
    let twin_around = |operation: &Operation| {
        let mut around = std::iter::successors(operation.scope, |&inner| code.calls[inner as usize].parent);
        around
            .find(|&other| code.calls[other as usize].function == function && !code.is_within(Some(call), Some(other)))
    };
    before.into_iter().filter_map(twin_around).any(|twin| {
        let has = |own: &&Operation| {
            let is_same = |it: &Operation| (it.position, it.action) == (own.position, own.action);
            code.operations.iter().any(|it| is_same(it) && code.is_within(it.scope, Some(twin)))
        };
        2 * first.iter().filter(|own| has(own)).count() < first.len()
    })
}
