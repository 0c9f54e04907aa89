//! A timer interrupts the instruction after the one that took the time. This finds the places where that one is ours.

use super::{Assembled, Mark, MarkKind};
use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic};

/// The rising offsets in a function's copy that can only be reached from an instruction of ours.
pub(crate) fn after_probes(code: &Assembled, marks: &[Mark], is_call_at_home: impl Fn(u64) -> bool) -> Vec<u32> {
    let kind_at =
        |offset: u64| marks[..marks.partition_point(|mark| u64::from(mark.at) <= offset)].last().map(|it| it.kind);
    let (mut offsets, mut is_target) = (Vec::new(), vec![false; code.bytes.len() + 1]);
    let instructions = &code.bytes[..code.bytes.len() - code.data_size as usize];
    let (mut marks_ahead, mut kind) = (marks.iter().peekable(), None);
    for instruction in Decoder::new(64, instructions, DecoderOptions::NONE) {
        while let Some(mark) = marks_ahead.next_if(|mark| u64::from(mark.at) <= instruction.ip()) {
            kind = Some(mark.kind);
        }
        let (next, target) = (instruction.next_ip(), instruction.near_branch_target());
        let leads_home = target != 0 && code.home_uses.binary_search(&(next as u32).wrapping_sub(4)).is_ok();
        if let Some(is_target) = is_target.get_mut(target as usize).filter(|_| !leads_home && target != 0) {
            // Until it is linked, a jump to another function seems to lead to the next instruction.
            if kind == Some(MarkKind::Inside) && kind_at(target) == kind && target != next {
                offsets.push(target as u32);
            } else {
                *is_target = true;
            }
        }
        let runs_on = matches!(instruction.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch);
        // Direct calls may enter past the first instruction.
        let is_ours = kind.is_some_and(|kind| kind != MarkKind::Program) && instruction.ip() > 0;
        // What follows a call from home is reached through its door.
        let goes_home = instruction.is_jmp_near() && leads_home && is_call_at_home(target);
        if (is_ours && runs_on && instruction.mnemonic() != Mnemonic::Nop) || goes_home {
            offsets.push(next as u32);
        }
    }
    offsets.retain(|&offset| !is_target[offset as usize]);
    offsets.sort_unstable();
    offsets
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::OUTSIDE;
    use MarkKind::{Inside, Probe, Program};

    type Piece = (MarkKind, &'static [u8]);
    const COUNT: Piece = (Probe, &[0x65, 0x48, 0xff, 0x04, 0x25, 0, 0, 0, 0]);
    const ADD: Piece = (Program, &[0x01, 0xc0]);
    const RETURN: Piece = (Program, &[0xc3]);
    const CALL_AT_HOME: Piece = (Program, &[0xe9, 0, 0, 0, 0]);
    const TAIL_CALL: Piece = (Program, &[0xe9, 100, 0, 0, 0]);

    /// The positions of the pieces that follow a probe.
    fn following(pieces: &[Piece]) -> Vec<usize> {
        let (mut code, mut marks) = (Assembled::default(), Vec::new());
        for &(kind, bytes) in pieces {
            let at = code.bytes.len() as u32;
            marks.push(Mark { at, kind, home: 0, node: OUTSIDE, past_block: false, resumes: true });
            code.home_uses.extend((bytes[0] == 0xe9).then_some(at + 1));
            code.bytes.extend_from_slice(bytes);
        }
        let offsets = after_probes(&code, &marks, |address| address < 100);
        (0..marks.len()).filter(|&piece| offsets.contains(&marks[piece].at)).collect()
    }

    #[test]
    fn running_on_from_a_probe_counts_unless_the_program_also_jumps_there() {
        let loop_back = (Program, &[0x75, 0xfc][..]);
        // The first count is the entry's, and the second falls into the head of a loop.
        assert_eq!(following(&[COUNT, ADD, COUNT, ADD, loop_back, COUNT, RETURN]), [6]);
    }

    #[test]
    fn so_does_a_jump_within_a_probe() {
        let (over_return, in_probe) = ((Inside, &[0x75, 0x01][..]), (Inside, ADD.1));
        assert_eq!(following(&[ADD, over_return, RETURN, in_probe]), [2, 3]);
    }

    #[test]
    fn so_does_coming_back_from_a_call_at_home() {
        assert_eq!(following(&[ADD, CALL_AT_HOME, ADD, TAIL_CALL, RETURN]), [2]);
    }
}
