//! From a location to the instructions that stand for it.

mod functions;
mod lines;
pub(crate) mod names;
mod passes;

use std::rc::Rc;
use tallyprof_binary::variables::FunctionScopes;
use tallyprof_rewrite::x86_64::values::When;

/// What has become of the function's arguments and its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Running,
    Returning,
    TailCalling,
}

#[derive(Clone, Debug)]
pub struct Target {
    /// The entry of the function that holds the code.
    pub function: u64,
    pub address: u64,
    pub when: When,
    /// The instruction for which the debug info describes the state here.
    pub described_at: u64,
    pub phase: Phase,
    /// With the index of the function or inlined call whose variables are meant.
    pub scopes: Option<(Rc<FunctionScopes>, usize)>,
}

/// Where a location is in one module: nowhere, if there are no targets.
#[derive(Default)]
pub struct Found {
    pub targets: Vec<Target>,
    pub notes: Vec<String>,
}
