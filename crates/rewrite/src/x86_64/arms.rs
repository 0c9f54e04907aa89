//! Counts where an indirect jump leads within its unit, with a counter for each *arm*: each place that it may land.
//!
//! A jump through a [mirror](super::mirrors) has an arm for each entry of its table. Any other has one for each of the
//! unit's targets, whose number the [dispatch table](super::dispatch) holds. Choosing a counter takes no branch either
//! way, and the arms add up to the jump's own count, so they save a counter elsewhere.

use super::MarkKind;
use super::decode::Source;
use super::emit::Emitter;
use super::mirrors::TableJump;
use super::tables::Table;
use crate::batch::Decision;
use crate::graph::{Block, Graph, OUTSIDE};
use crate::instruction;
use crate::instruction::Flow;
use crate::slab::SITE_WAYS;
use iced_x86::{MemoryOperand, Register};
use std::ops::Range;

/// Jumps times targets can grow as the square of a unit's size. Jumps past this limit count as indirect calls do.
const ARMS_PER_INSTRUCTION: usize = 16;

/// Says how many arms each indirect jump has.
pub fn allot(source: Source, decision: &Decision, graph: &mut Graph) {
    if decision.targets.is_empty() {
        return;
    }
    let longest_table = decision.tables.iter().map(|table| table.length as usize).max().unwrap_or(0);
    let mut room = ARMS_PER_INSTRUCTION * (graph.body.instructions.len() + longest_table);
    for index in 0..graph.blocks.len() {
        let block = &graph.blocks[index];
        if graph.last(block).flow != Flow::IndirectJump {
            continue;
        }
        let mirrored = TableJump::of(source, decision, graph, block);
        let wanted = mirrored.map_or(decision.targets.len(), |jump| jump.table.length as usize);
        if let Some(arms) = u16::try_from(wanted).ok().filter(|_| wanted <= room) {
            graph.blocks[index].arms = arms;
            room -= wanted;
        }
    }
}

/// Those of a site's arms, which follow its pairs.
pub fn counters(site: u32, arms: u16) -> Range<u32> {
    let first = site + 2 * SITE_WAYS;
    first..first + u32::from(arms)
}

/// The table whose entries are the block's arms.
pub fn table_of(source: Source, decision: &Decision, graph: &Graph, block: &Block) -> Option<Table> {
    (block.arms > 0).then(|| TableJump::of(source, decision, graph, block))?.map(|jump| jump.table)
}

/// Where each arm of a jump leads, in the order of their counters.
pub fn targets(source: Source, decision: &Decision, table: Option<Table>) -> Vec<u64> {
    match table {
        Some(table) => table.entries(source).collect(),
        None => decision.targets.iter().map(|&(target, _)| target).collect(),
    }
}

impl Emitter<'_> {
    /// `arm` holds a number below [`Block::arms`]. Once it is counted, the thread has left the graph.
    pub(super) fn count_arm(&mut self, block: &Block, arm: Register) {
        let Some(site) = block.site_counter().filter(|_| block.arms > 0) else { return };
        let first = i64::from(counters(site, block.arms).start) * 8;
        let counter = MemoryOperand::new(Register::None, arm, 8, first, 8, false, Register::GS);
        self.asm.add_at_counter(instruction!(Inc_rm64, counter));
        self.asm.place.node = OUTSIDE;
        self.asm.mark(MarkKind::Inside);
    }
}
