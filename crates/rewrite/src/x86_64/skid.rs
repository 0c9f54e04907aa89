//! A timer interrupts the instruction after the one that took the time. This finds the places where that one is ours.

use super::{Assembled, Mark, MarkKind};
use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic};

/// The rising offsets in a function's copy that can only be reached by running on from an instruction of ours.
pub(crate) fn after_probes(code: &Assembled, marks: &[Mark]) -> Vec<u32> {
    let (mut marks, mut is_ours) = (marks.iter().peekable(), false);
    let (mut offsets, mut is_target) = (Vec::new(), vec![false; code.bytes.len() + 1]);
    let instructions = &code.bytes[..code.bytes.len() - code.data_size as usize];
    for instruction in Decoder::new(64, instructions, DecoderOptions::NONE) {
        while let Some(mark) = marks.next_if(|mark| u64::from(mark.at) <= instruction.ip()) {
            is_ours = mark.kind != MarkKind::Program;
        }
        let leads_home = || code.home_uses.binary_search(&(instruction.next_ip() as u32).wrapping_sub(4)).is_ok();
        if let Some(is_target) = is_target.get_mut(instruction.near_branch_target() as usize) {
            *is_target = *is_target || !leads_home();
        }
        // Direct calls may enter past the first instruction.
        if is_ours
            && instruction.ip() > 0
            && instruction.mnemonic() != Mnemonic::Nop
            && matches!(instruction.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch)
        {
            offsets.push(instruction.next_ip() as u32);
        }
    }
    offsets.retain(|&offset| !is_target[offset as usize]);
    offsets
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
        let last = code.len() as u32 - 1;
        assert_eq!(after_probes(&Assembled { bytes: code, ..Assembled::default() }, &marks), [last]);
    }
}
