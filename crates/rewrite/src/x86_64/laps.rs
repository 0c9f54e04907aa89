//! Writes a tight loop: aligned, and once for each of its laps. [`crate::tight_loops`] says why.

use super::emit::Emitter;
use super::{Label, MarkKind, Target};
use crate::graph::{Block, Edge};
use crate::tight_loops::TightLoop;
use iced_x86::ConditionCode;

/// One of the copies of a tight loop.
#[derive(Clone, Copy)]
pub struct Lap {
    number: u32,
    last_block: usize,
    /// Where the first lap starts, and where the last one ends.
    top: Label,
    bottom: Label,
    is_last: bool,
}

impl Emitter<'_> {
    /// Everything from outside the loop leads into its last lap, except for falling into it.
    pub(super) fn tight_loop(&mut self, tight: &TightLoop) {
        let (head, last_block) = (*tight.blocks.start(), *tight.blocks.end());
        self.arrival(head);
        self.stand_before(head, MarkKind::Probe);
        let bottom = self.asm.label();
        self.asm.align_loop(bottom);
        let (top, laps) = (self.asm.here(), u32::from(self.graph.blocks[head].laps));
        let own_labels = self.labels[tight.blocks.clone()].to_vec();
        for number in 0..laps {
            let is_last = number + 1 == laps;
            for (index, &own) in tight.blocks.clone().zip(&own_labels) {
                self.labels[index] = if is_last { own } else { self.asm.label() };
            }
            self.lap = Some(Lap { number, last_block, top, bottom, is_last });
            self.block(head);
            for index in head + 1..=last_block {
                if is_last { self.block_with_arrival(index) } else { self.block(index) }
            }
        }
        self.lap = None;
    }

    /// The counter of a `Body` or `Next` edge, in the lap that is being written.
    pub(super) fn own_counter(&self, block: &Block, edge: Edge) -> Option<u32> {
        let lap = self.lap.filter(|_| edge != Edge::Taken).map_or(0, |lap| lap.number);
        block.counter(edge).map(|first| first + lap)
    }

    /// What the branch that ends this block becomes, if it is the one that closes a loop of several laps.
    pub(super) fn end_of_lap(&self, index: usize, condition: ConditionCode) -> Option<(ConditionCode, Target)> {
        let lap = self.lap.filter(|lap| lap.last_block == index && self.graph.blocks[index].laps > 1)?;
        Some(if lap.is_last {
            (condition, Target::Label(lap.top))
        } else {
            (opposite(condition), Target::Label(lap.bottom))
        })
    }

    /// Returns false where the next lap follows, rather than the block's `Next` edge.
    pub(super) fn end_block(&mut self, index: usize) -> bool {
        let Some(lap) = self.lap.filter(|lap| lap.last_block == index) else { return true };
        if lap.is_last {
            self.asm.bind(lap.bottom);
        }
        lap.is_last
    }
}

fn opposite(condition: ConditionCode) -> ConditionCode {
    // They come in pairs, after `None`.
    ConditionCode::try_from(((condition as usize - 1) ^ 1) + 1).unwrap_or(condition)
}
