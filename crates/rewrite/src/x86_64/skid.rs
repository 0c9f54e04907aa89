//! A timer interrupts the instruction after the one that took the time. This finds the places where that one is ours.

use super::{Assembled, MarkKind, Marks};
use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic};

/// Whether this offset in a function's copy can only be reached from an instruction of ours.
pub(crate) fn follows_probe(
    code: &Assembled,
    marks: &Marks,
    offset: u32,
    is_call_at_home: impl Fn(u64) -> bool,
) -> bool {
    let is_inside = |offset: u32| marks.over(offset).is_some_and(|mark| mark.kind == MarkKind::Inside);
    if marks.jumps_to(offset).next().is_some() {
        return is_inside(offset) && marks.jumps_to(offset).all(is_inside);
    }
    let Some(mark) = offset.checked_sub(1).and_then(|before| marks.over(before)) else { return false };
    let bytes = &code.bytes[mark.at as usize..offset as usize];
    let Some(before) = Decoder::with_ip(64, bytes, mark.at.into(), DecoderOptions::NONE).into_iter().last() else {
        return false;
    };
    let runs_on = matches!(before.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch);
    // Direct calls may enter past the first instruction.
    let is_ours = mark.kind != MarkKind::Program && before.ip() > 0;
    // What follows a call from home is reached through its door.
    let goes_home = before.is_jmp_near() && code.home_uses.binary_search(&(offset - 4)).is_ok();
    (is_ours && runs_on && before.mnemonic() != Mnemonic::Nop)
        || (goes_home && is_call_at_home(before.near_branch_target()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::OUTSIDE;
    use crate::x86_64::Mark;
    use MarkKind::{Inside, Probe, Program};

    type Piece = (MarkKind, &'static [u8]);
    const COUNT: Piece = (Probe, &[0x65, 0x48, 0xff, 0x04, 0x25, 0, 0, 0, 0]);
    const ADD: Piece = (Program, &[0x01, 0xc0]);
    const RETURN: Piece = (Program, &[0xc3]);
    const CALL_AT_HOME: Piece = (Program, &[0xe9, 0, 0, 0, 0]);
    const TAIL_CALL: Piece = (Program, &[0xe9, 100, 0, 0, 0]);

    /// The positions of the pieces that follow a probe.
    fn following(pieces: &[Piece]) -> Vec<usize> {
        let (mut code, mut marks) = (Assembled::default(), Marks::default());
        for &(kind, bytes) in pieces {
            let at = code.bytes.len() as u32;
            marks.list.push(Mark { at, kind, home: 0, node: OUTSIDE, past_block: false, resumes: true, row: 0 });
            code.home_uses.extend((bytes[0] == 0xe9).then_some(at + 1));
            if let &[0x75, distance] = bytes {
                marks.jumps.push(((at + 2).wrapping_add_signed(distance.cast_signed().into()), at));
            }
            code.bytes.extend_from_slice(bytes);
        }
        let follows = |&piece: &usize| follows_probe(&code, &marks, marks.list[piece].at, |address| address < 100);
        (0..pieces.len()).filter(follows).collect()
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
