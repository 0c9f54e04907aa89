//! Where a thread goes that enters a unit which still waits.
//!
//! Such a unit starts with a *knock*: a call into the *porch*, which is a mapping of its own. The bytes of the call's
//! displacement must be [traps](super::traps), so it cannot lead to any one place. But it can always reach one page in
//! eight, and those pages all lead on to one routine.
//!
//! That asks the recorder to rewrite the unit, and enters it again. If nobody answers, it finishes what the
//! [journal](crate::journal) says was begun, and gives each unit that still waits its own bytes back.

use super::patches::LONG_JUMP;
use super::resident::{RESIDENT, layout};
use super::traps::{INVALID_OPCODES, is_trap};
use super::{Asm, Label, Request, Target};
use crate::journal::{RECORD_HEAD, SET_ENTRY, WAITING_ENTRY};
use crate::link::{PAGE, text_span};
use crate::shadow::Shadow;
use crate::{Base, Mapped, op};
use iced_x86::ConditionCode::{ae, e, ne};
use iced_x86::Register::{self, *};
use iced_x86::{Instruction, MemoryOperand};
use tallyprof_binary::Bias;

pub const CALL: u8 = 0xe8;
const NOP: u8 = 0x90;
/// What the third byte of a displacement counts.
const ROW: u64 = 1 << 16;
/// A page of slides starts at each multiple of this, after the page of the routine.
const PERIOD: u64 = 8 * PAGE;
/// Each is so many `nop`s and a jump.
const SLIDE: u64 = 64;
const RED_ZONE: i64 = 128;

impl Shadow {
    pub fn porch_size(&self) -> u64 {
        PAGE + (text_span(&self.facts).end - self.arrangement.origin + LONG_JUMP + ROW).next_multiple_of(PERIOD)
    }

    /// Where the porch may start, for a module loaded with this bias.
    pub fn porch_bases(&self, bias: Bias) -> impl Iterator<Item = Base> {
        let rows =
            INVALID_OPCODES.into_iter().flat_map(|top| INVALID_OPCODES.map(|row| i16::from_le_bytes([row, top])));
        let first_slides = self.arrangement.origin.wrapping_add(bias.0);
        let base = move |rows: i16| first_slides.checked_add_signed(i64::from(rows) * ROW as i64 - PAGE as i64);
        rows.filter_map(base).map(|address| Base { address, slow_lanes: 0 })
    }
}

impl Mapped {
    /// The high half of every knock's displacement.
    fn porch_rows(&self) -> [u8; 2] {
        let distance = (self.porch.unwrap_or(0) + PAGE).wrapping_sub(self.linked(self.shadow.arrangement.origin));
        ((distance / ROW) as u16).to_le_bytes()
    }

    /// What a waiting unit with this entry starts with.
    pub(crate) fn knock(&self, entry: u64) -> [u8; LONG_JUMP as usize] {
        let (after, [row, top]) = (entry + LONG_JUMP - self.shadow.arrangement.origin, self.porch_rows());
        let is_on_slide = |&low: &u8| (after + u64::from(low)) % SLIDE <= SLIDE - LONG_JUMP;
        let low = INVALID_OPCODES.into_iter().find(is_on_slide).unwrap_or_default();
        // The displacements that lead to a page of slides are two runs, and either may start just below 0.
        let block = (after + u64::from(low)) / 256;
        let to_slides = (0..PAGE / 256).flat_map(|it| [it, it + PERIOD / 256]).map(|it| it.wrapping_sub(block) as u8);
        let high = to_slides.into_iter().find(|&high| is_trap(&[high, row])).unwrap_or_default();
        [CALL, low, high, row, top]
    }

    /// Fills in `porch`, of [`Shadow::porch_size`] zero bytes, for a process whose resident pages start at `resident`.
    pub fn write_porch(&self, porch: &mut [u8], resident: u64) {
        let routine = self.porch_routine(resident);
        porch[..routine.len()].copy_from_slice(&routine);
        for page in (PAGE..porch.len() as u64).step_by(PERIOD as usize) {
            for end in (page + SLIDE..=page + PAGE).step_by(SLIDE as usize) {
                let (nops, jump) =
                    porch[(end - SLIDE) as usize..end as usize].split_at_mut((SLIDE - LONG_JUMP) as usize);
                let [a, b, c, d] = (end as u32).wrapping_neg().to_le_bytes();
                nops.fill(NOP);
                jump.copy_from_slice(&[0xe9, a, b, c, d]);
            }
        }
    }

    fn porch_routine(&self, resident: u64) -> Vec<u8> {
        const SAVED: [Register; 7] = [RCX, RDX, RSI, RDI, R8, R9, R11];
        let asm = &mut Asm::new(false);
        let [done, replay] = [(); 2].map(|()| asm.label());
        asm.move_stack(-RED_ZONE);
        asm.preserving(&[RAX], |asm| {
            asm.flags_to_ax();
            asm.preserving(&[RAX], |asm| {
                asm.preserving(&SAVED, |asm| {
                    let return_address = MemoryOperand::with_base_displ(RSP, RED_ZONE + 8 * (SAVED.len() as i64 + 2));
                    op!(asm, Sub_rm64_imm8, return_address, LONG_JUMP as i32);
                    op!(asm, Mov_r64_rm64, RAX, return_address);
                    op!(asm, Pushq_imm32, 0);
                    op!(asm, Pushq_imm32, Request::REACHED.0);
                    op!(asm, Mov_r64_imm64, RCX, resident + RESIDENT.request);
                    op!(asm, Call_rm64, RCX);
                    op!(asm, Pop_r64, RCX);
                    op!(asm, Pop_r64, RCX);
                    op!(asm, Test_rm64_r64, RCX, RCX);
                    asm.jump_if(ne, done);
                    self.go_on_alone(asm, resident, replay);
                    asm.bind(done);
                });
            });
            asm.flags_from_ax();
        });
        asm.move_stack(RED_ZONE);
        op!(asm, Retnq);
        asm.bind(replay);
        self.replay(asm);
        asm.finish().bytes
    }

    /// The code stays writable, since another thread may be doing the same.
    fn go_on_alone(&self, asm: &mut Asm, resident: u64, replay: Label) {
        const MPROTECT: u32 = 10;
        const ALL_ACCESS: u32 = 7;
        op!(asm, Mov_r64_imm64, RCX, resident + layout::UNANSWERED);
        op!(asm, Mov_rm32_imm32, MemoryOperand::with_base(RCX), Request::MARK);
        for segment in self.shadow.facts.segments.iter().filter(|segment| segment.executable).take(16) {
            let start = segment.address / PAGE * PAGE;
            op!(asm, Mov_r64_imm64, RDI, self.linked(start));
            op!(asm, Mov_r64_imm64, RSI, segment.address - start + segment.file_size);
            op!(asm, Mov_r32_imm32, EDX, ALL_ACCESS);
            op!(asm, Mov_r32_imm32, EAX, MPROTECT);
            op!(asm, Syscall);
        }
        for list in self.shadow.journal_lists() {
            op!(asm, Mov_r64_imm64, RSI, self.base + list.start);
            asm.call(Target::Label(replay));
        }
    }

    /// A routine that carries out the list at rsi. An entry changes by one store, as other threads may be entering it.
    fn replay(&self, asm: &mut Asm) {
        let at = MemoryOperand::with_base_displ;
        let [done, not_bytes, store] = [(); 3].map(|()| asm.label());
        op!(asm, Mov_r64_rm64, R8, at(RSI, 0));
        op!(asm, Add_rm64_imm8, RSI, 8);
        op!(asm, Add_r64_rm64, R8, RSI);
        op!(asm, Mov_r64_imm64, R9, self.linked(text_span(&self.shadow.facts).start));
        let next = asm.here();
        op!(asm, Cmp_r64_rm64, RSI, R8);
        asm.jump_if(ae, done);
        op!(asm, Mov_r32_rm32, EDI, at(RSI, 0));
        op!(asm, Add_r64_rm64, RDI, R9);
        op!(asm, Mov_r32_rm32, ECX, at(RSI, 4));
        op!(asm, Add_rm64_imm8, RSI, RECORD_HEAD as i32);
        op!(asm, Cmp_rm32_imm32, ECX, SET_ENTRY as i32);
        asm.jump_if(ae, not_bytes);
        asm.add(Instruction::with_rep_movsb(64));
        asm.jump(next);

        asm.bind(not_bytes);
        op!(asm, Add_rm64_imm8, RSI, LONG_JUMP as i32);
        op!(asm, Cmp_rm32_imm32, ECX, WAITING_ENTRY as i32);
        asm.jump_if(ne, store);
        op!(asm, Cmp_rm8_imm8, at(RDI, 0), u32::from(CALL));
        asm.jump_if(ne, next);
        op!(asm, Cmp_rm16_imm16, at(RDI, 3), u32::from(u16::from_le_bytes(self.porch_rows())));
        asm.jump_if(e, store);
        asm.jump(next);

        asm.bind(store);
        const KEPT_BITS: u32 = 8 * (8 - LONG_JUMP as u32);
        op!(asm, Mov_r64_rm64, RDX, at(RSI, -8));
        op!(asm, Shr_rm64_imm8, RDX, KEPT_BITS);
        op!(asm, Mov_r64_rm64, RAX, at(RDI, 0));
        op!(asm, Shr_rm64_imm8, RAX, 64 - KEPT_BITS);
        op!(asm, Shl_rm64_imm8, RAX, 64 - KEPT_BITS);
        op!(asm, Or_r64_rm64, RAX, RDX);
        op!(asm, Mov_rm64_r64, at(RDI, 0), RAX);
        asm.jump(next);
        asm.bind(done);
        op!(asm, Retnq);
    }
}
