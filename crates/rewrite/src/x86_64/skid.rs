//! A timer interrupts the instruction after the one that took the time. This finds the places where that one is ours.

use super::{Mark, MarkKind};
use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic};
use rustc_hash::FxHashSet;

/// The rising offsets in a function's copy that can only be reached by running on from an instruction of ours.
pub(crate) fn after_probes(code: &[u8], marks: &[Mark]) -> Vec<u32> {
    let is_ours = |offset: u64| {
        let mark = marks[..marks.partition_point(|mark| u64::from(mark.at) <= offset)].last();
        mark.is_some_and(|mark| mark.kind != MarkKind::Program)
    };
    let (mut offsets, mut targets) = (Vec::new(), FxHashSet::default());
    for instruction in Decoder::new(64, code, DecoderOptions::NONE) {
        targets.insert(instruction.near_branch_target());
        let runs_on = matches!(instruction.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch);
        // Direct calls may enter past the first instruction.
        if runs_on && instruction.mnemonic() != Mnemonic::Nop && instruction.ip() > 0 && is_ours(instruction.ip()) {
            offsets.push(instruction.next_ip());
        }
    }
    offsets.into_iter().filter(|offset| !targets.contains(offset)).map(|offset| offset as u32).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::OUTSIDE;

    #[test]
    fn only_running_on_from_a_probe_counts() {
        let count: &[u8] = &[0x65, 0x48, 0xff, 0x04, 0x25, 0, 0, 0, 0];
        let (add, loop_back, ret): (&[u8], &[u8], &[u8]) = (&[0x01, 0xc0], &[0x75, 0xfc], &[0xc3]);
        let (mut code, mut marks) = (Vec::new(), Vec::new());
        // The first count is the entry's, and the second falls into the head of a loop.
        for bytes in [count, add, count, add, loop_back, count, ret] {
            let kind = if bytes == count { MarkKind::Probe } else { MarkKind::Program };
            marks.push(Mark { at: code.len() as u32, kind, home: 0, node: OUTSIDE, past_block: false, resumes: true });
            code.extend_from_slice(bytes);
        }
        assert_eq!(after_probes(&code, &marks), [code.len() as u32 - 1]);
    }
}
