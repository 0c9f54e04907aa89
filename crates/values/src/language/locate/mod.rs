//! From a location to the instructions that stand for it.

mod copies;
mod functions;
mod lines;
pub(crate) mod names;
mod passes;

use crate::language::Module;
use crate::x86_64::When;
use std::rc::Rc;
use tallyprof_binary::variables::{FunctionScopes, View};

/// What has become of the function's arguments and its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Starting,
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
    pub view: View,
    pub phase: Phase,
    /// With the index of the function or inlined call whose variables are meant.
    pub scopes: Option<(Rc<FunctionScopes>, usize)>,
}

impl Module<'_> {
    /// A note, if the hits may be fewer than the runs of the source.
    pub(crate) fn doubt_of(&self, targets: &[Target]) -> Option<String> {
        // The entries of an inlined copy have been judged already.
        let is_of_copy = |it: &Target| it.phase == Phase::Starting && it.scopes.as_ref().is_some_and(|it| it.1 > 0);
        let is_doubtful = |target: &Target| {
            let (chart, (scopes, _)) = (self.chart(target.address)?, target.scopes.as_ref()?);
            let step = chart.index_of(target.address)?;
            let is_in_loop =
                target.when != When::Entry && !is_of_copy(target) && passes::is_in_tight_loop(&chart, step);
            let may_hide_passes = self.variables.as_ref()?.may_hide_passes(scopes);
            Some(is_in_loop && (may_hide_passes || passes::is_in_vector_loop(&chart, step)))
        };
        let note = "It stands in an optimised loop. If that was unrolled or vectorised, one hit stands for several \
                    passes, and only the first of them is seen.";
        targets.iter().any(|target| is_doubtful(target) == Some(true)).then(|| note.into())
    }
}

/// Where a location is in one module: nowhere, if there are no targets.
#[derive(Default)]
pub struct Found {
    pub targets: Vec<Target>,
    pub notes: Vec<String>,
}
