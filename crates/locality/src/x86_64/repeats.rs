//! Between bursts, keeps quiet about a sampled line that was reported a moment ago.
//!
//! Only the slow reuses of those lines are wanted, and nearly all their accesses are quick ones. A table in the slab
//! holds lines for a window after their last access, so that no quick reuse seems slow for want of a report. A line
//! whose place is taken has all its accesses reported.

use super::schedule::{THRESHOLD, WINDOW};
use super::{Access, Channel, Shape, word};
use iced_x86::ConditionCode::{ae, b, ne};
use iced_x86::Register::{EAX, ECX, EDI, EDX, ESI, RAX, RCX, RDX, RSI};
use tallyprof_rewrite::op;
use tallyprof_rewrite::x86_64::{Asm, Label, slab_slot};

/// Set in the clock of a report that is known to be a quick reuse, perhaps of an access that was not reported.
pub const IS_QUICK: u64 = 1 << 63;
/// In accesses. Far below the window, so that the last report of a line can stand for its last use.
const SILENCE: i32 = 2048;
const ENTRIES: u32 = 2048;
/// The line's address, then in four bytes each the times of its last access and of its last report.
const ENTRY_SIZE: u32 = 16;
pub(super) const TABLE_SIZE: u32 = ENTRIES * ENTRY_SIZE;

impl Channel {
    fn table(self) -> u32 {
        self.offset + Self::PAGE
    }

    /// At least what the clock lacks, as it counts a string or gather instruction as one access.
    fn lag(self) -> u32 {
        self.table() - 8
    }

    /// Takes the address in rax and the clock in rsi. Changes rcx, rdx, rdi and the flags.
    pub(super) fn jump_if_repeat(self, asm: &mut Asm, to: Label) {
        // An access to small lines may touch some that the one before it did not.
        if self.line_size != self.granule() {
            return;
        }
        let [line, touched, reported] = [0, 8, 12].map(|field| slab_slot(RCX, self.table() + field));
        let [quick, claim, report] = [(); 3].map(|()| asm.label());
        let load_line = |asm: &mut Asm| {
            op!(asm, Mov_r64_rm64, RDX, RAX);
            op!(asm, And_rm64_imm32, RDX, -(self.line_size as i32));
        };
        let compare_age = |asm: &mut Asm, since, limit: i32| {
            op!(asm, Mov_r32_rm32, EDX, EDI);
            op!(asm, Sub_r32_rm32, EDX, since);
            op!(asm, Cmp_rm32_imm32, EDX, limit);
        };
        op!(asm, Mov_r32_rm32, ECX, EAX);
        self.hash_line(asm);
        op!(asm, Cmp_rm32_imm32, ECX, THRESHOLD);
        asm.jump_if(ae, report);
        op!(asm, Mov_r32_rm32, EDI, ESI);
        op!(asm, Add_r32_rm32, EDI, word(self.lag()));
        op!(asm, Shr_rm32_imm8, ECX, (THRESHOLD / TABLE_SIZE).ilog2());
        op!(asm, And_rm32_imm32, ECX, TABLE_SIZE - ENTRY_SIZE);
        compare_age(asm, touched, WINDOW as i32);
        asm.jump_if(ae, claim);
        load_line(asm);
        op!(asm, Cmp_r64_rm64, RDX, line);
        asm.jump_if(ne, report);
        op!(asm, Mov_rm32_r32, touched, EDI);
        // A burst reports everything, but its first reuses may follow uses that were not reported.
        self.test_burst(asm);
        asm.jump_if(ne, quick);
        compare_age(asm, reported, SILENCE);
        asm.jump_if(b, to);
        asm.bind(quick);
        op!(asm, Bts_rm64_imm8, RSI, IS_QUICK.ilog2());
        asm.bind(claim);
        load_line(asm);
        op!(asm, Mov_rm64_r64, line, RDX);
        op!(asm, Mov_rm32_r32, touched, EDI);
        op!(asm, Mov_rm32_r32, reported, EDI);
        asm.bind(report);
    }

    /// Before a string or gather instruction. Changes rax and the flags.
    pub(super) fn add_lag(self, asm: &mut Asm, access: &Access) {
        if let Shape::Lanes { count, .. } = access.shape {
            op!(asm, Mov_r32_imm32, EAX, u32::from(count));
        } else {
            op!(asm, Mov_r64_rm64, RAX, RCX);
            op!(asm, Shr_rm64_imm8, RAX, (Shape::RUN_PIECE / u64::from(access.size)).ilog2());
            op!(asm, Inc_rm64, RAX);
        }
        op!(asm, Add_rm64_r64, word(self.lag()), RAX);
    }
}
