//! The entries of inlined copies, at the places where a recording counts them.

use super::{Phase, Target};
use crate::language::Module;
use crate::x86_64::When;
use std::rc::Rc;
use tallyprof_binary::FileAddress;
use tallyprof_binary::variables::{FunctionScopes, View};
use tallyprof_naming::{WayIn, ways_into_copies};
use tallyprof_rewrite::x86_64::flowchart::{Flowchart, Step, StepKind};
use tallyprof_rewrite::{BlockRun, EdgeRun, FunctionRun};

const LONGEST_INSTRUCTION: u64 = 15;
pub(super) const ESTIMATE_NOTE: &str = "Its hits are an estimate: the optimiser unrolled, vectorised, moved or merged an \
                                        inlined copy, and one hit may stand for several calls.";

#[derive(Default)]
pub(super) struct CopyStarts {
    pub targets: Vec<Target>,
    pub is_estimate: bool,
}

impl Module<'_> {
    /// `frames` are inlined calls among the `scopes` of one function.
    pub(super) fn copy_starts(&self, scopes: &Rc<FunctionScopes>, frames: &[usize]) -> CopyStarts {
        let mut found = CopyStarts::default();
        let (Some(variables), Some(chart)) = (&self.variables, scopes[0].entry.and_then(|it| self.chart(it))) else {
            return found;
        };
        let wanted: Vec<_> = frames.iter().map(|&frame| scopes[frame].id).collect();
        for (id, ways, doubt) in ways_into_copies(self.binary, variables.info(), &self.graph_of(&chart), &wanted) {
            let Some(&frame) = frames.iter().find(|&&frame| scopes[frame].id == id) else { continue };
            found.is_estimate |= doubt.is_some();
            for way in ways {
                let edges = edges_into(&chart, &way);
                found.is_estimate |= edges.is_none() && !way.going_on_from.is_empty();
                let described_at = if edges.is_some() { way.block } else { way.address };
                let is_stated = scopes[frame].entry == Some(described_at);
                found.targets.extend(edges.unwrap_or(vec![(way.address, When::Before)]).into_iter().map(
                    |(address, when)| Target {
                        function: chart.entry(),
                        address,
                        when,
                        described_at,
                        view: if is_stated { variables.entry_view(id) } else { View::LAST },
                        phase: Phase::Starting,
                        scopes: Some((scopes.clone(), frame)),
                    },
                ));
            }
        }
        found
    }

    /// As if each way that can be taken had been taken once.
    fn graph_of(&self, chart: &Flowchart) -> FunctionRun {
        let steps = &chart.steps;
        let mut order: Vec<usize> = (0..steps.len()).collect();
        order.sort_by_key(|&step| steps[step].address);
        let (mut blocks, mut block_of) = (Vec::<BlockRun>::new(), vec![0; steps.len()]);
        let mut joins = Vec::new();
        for index in order {
            let step = &steps[index];
            let is_root = index == 0 || step.is_landing_pad;
            let follows = |earlier: &Step| {
                earlier.after.len() == 1 && !matches!(earlier.kind, StepKind::Jump | StepKind::Branch | StepKind::Call)
            };
            if is_root || !matches!(step.before[..], [earlier] if earlier + 1 == index && follows(&steps[earlier])) {
                let count = step.before.len() as u64 + u64::from(is_root);
                blocks.push(BlockRun { address: step.address, count, ..BlockRun::default() });
                joins.extend(step.before.iter().map(|&earlier| (earlier, index)));
            }
            block_of[index] = blocks.len() as u32 - 1;
            blocks[block_of[index] as usize].add_instruction(self.length_at(step.address));
        }
        let edge = |(from, to): (usize, usize)| EdgeRun { from: block_of[from], to: block_of[to], count: 1 };
        let edges = joins.into_iter().map(edge).collect();
        FunctionRun { entry: chart.entry(), calls: 1, blocks, edges, ..FunctionRun::default() }
    }

    fn length_at(&self, address: u64) -> u8 {
        let code = (1..=LONGEST_INSTRUCTION).rev().find_map(|size| self.binary.bytes_at(FileAddress(address), size));
        iced_x86::Decoder::new(64, code.unwrap_or_default(), iced_x86::DecoderOptions::NONE).decode().len() as u8
    }
}

/// Where only some of the ways into a block enter the copy, the places that stand for those. `None` where all do, or
/// where one has no such place.
fn edges_into(chart: &Flowchart, way: &WayIn) -> Option<Vec<(u64, When)>> {
    let first = chart.index_of(way.block).filter(|_| !way.going_on_from.is_empty())?;
    let entering =
        chart.steps[first].before.iter().filter(|&&it| !way.going_on_from.contains(&chart.steps[it].address));
    let place = |&earlier: &usize| match &chart.steps[earlier] {
        Step { kind: StepKind::Jump, address, .. } => Some((*address, When::Before)),
        Step { kind: StepKind::Call, .. } | Step { may_leave: true, .. } => None,
        _ if earlier + 1 == first => Some((way.block, When::FallingInto)),
        Step { address, .. } => Some((*address, When::Jumping)),
    };
    entering.map(place).chain((first == 0).then_some(Some((way.block, When::Entry)))).collect()
}
