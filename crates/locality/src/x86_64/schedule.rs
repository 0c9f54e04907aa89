//! Which accesses a thread reports when it samples: all of them in *bursts*, and between bursts those to one line in 64.
//!
//! The thread counts its accesses, a block at a time, and starts and ends the bursts itself.

use super::{Channel, Tag, word};
use iced_x86::ConditionCode::{b, e, ge, s};
use iced_x86::MemoryOperand;
use iced_x86::Register::{self, EAX, ECX, EDX, RAX, RCX, RDX};
use tallyprof_rewrite::op;
use tallyprof_rewrite::x86_64::{Asm, Routine};

/// A thread starts with a burst of this many accesses, so that a short run is measured exactly.
const FIRST_BURST: u64 = 1 << 22;
pub const BURST: u64 = 1 << 17;
/// Gaps are on average 1/64 of the run so far, up to this.
const LONGEST_GAP: i32 = 1 << 23;
/// A reuse is *quick* if it comes within this many accesses of its use. A prime, so that no common loop is as long.
pub const WINDOW: u64 = 40_009;
pub const LINES_PER_SAMPLE: u32 = 64;
/// Lines whose hash is below it are sampled. Its low byte is 0, which tells it from a burst's threshold.
pub const THRESHOLD: u32 = u32::MAX / LINES_PER_SAMPLE + 1;
/// Its continued fraction has only small terms, also when shifted, so any array is sampled evenly at any stride that
/// is a power of two.
const MULTIPLIER: u32 = 0x018b_74ab;
/// The accesses that are left of a burst or a gap are shared out among this many words. With only one, each block would
/// wait for the store of the block before it.
const COUNTDOWNS: u32 = 8;
/// A burst or a gap ends when a countdown runs out and all together have less than this left.
const SLACK: i32 = 64;

const SWITCH: Routine = Routine::named("start or end a burst");

/// `granule` is a power of two, from 64 up.
#[inline]
pub fn line_hash(address: u64, granule: u32) -> u32 {
    (address as u32 & granule.wrapping_neg()).wrapping_mul(MULTIPLIER)
}

impl Channel {
    fn countdowns(self) -> impl Iterator<Item = u32> {
        (0..COUNTDOWNS).map(move |index| self.offset + 8 * index)
    }

    /// What the clock will be when all the countdowns are 0.
    fn deadline(self) -> u32 {
        self.offset + 8 * COUNTDOWNS
    }

    /// All ones in a burst.
    fn threshold(self) -> u32 {
        self.deadline() + 8
    }

    /// Words of the slab, with what they must hold when a thread starts.
    pub fn first_words(self) -> impl Iterator<Item = (u32, u64)> {
        let countdowns = self.countdowns().map(|offset| (offset, FIRST_BURST / u64::from(COUNTDOWNS)));
        countdowns.chain([(self.deadline(), FIRST_BURST), (self.threshold(), u64::MAX)])
    }

    /// The accesses that a thread has made, given the words of its slab.
    pub fn clock(self, word_at: impl Fn(u32) -> u64) -> u64 {
        self.countdowns().map(&word_at).fold(word_at(self.deadline()), u64::wrapping_sub)
    }

    /// Changes the flags.
    pub(super) fn read_clock(self, asm: &mut Asm, into: Register) {
        op!(asm, Mov_r64_rm64, into, word(self.deadline()));
        self.countdowns().for_each(|countdown| op!(asm, Sub_r64_rm64, into, word(countdown)));
    }

    /// `block` tells the block from its neighbours. Changes the flags.
    pub(super) fn advance_clock(self, asm: &mut Asm, block: usize, accesses: i32, clearance: i64) {
        let countdown = word(self.offset + 8 * (block as u32 % COUNTDOWNS));
        match accesses {
            ..128 => op!(asm, Sub_rm64_imm8, countdown, accesses),
            _ => op!(asm, Sub_rm64_imm32, countdown, accesses),
        }
        asm.rarely_if(s, move |asm| {
            asm.move_stack(-clearance);
            asm.call_routine(SWITCH);
            asm.move_stack(clearance);
        });
    }

    /// Turns the address in ecx into its [`line_hash`].
    pub(super) fn hash_line(self, asm: &mut Asm) {
        match -(self.granule() as i32) {
            mask @ -128.. => op!(asm, And_rm32_imm8, ECX, mask),
            mask => op!(asm, And_rm32_imm32, ECX, mask),
        }
        op!(asm, Imul_r32_rm32_imm32, ECX, ECX, MULTIPLIER);
    }

    /// Takes an address in rcx. Sets the carry flag if it is to be reported.
    pub(super) fn test_line(self, asm: &mut Asm) {
        self.hash_line(asm);
        op!(asm, Cmp_r32_rm32, ECX, word(self.threshold()));
    }

    /// Clears the zero flag in a burst.
    pub(super) fn test_burst(self, asm: &mut Asm) {
        op!(asm, Cmp_rm8_imm8, word(self.threshold()), 0);
    }

    /// For when a countdown has run out.
    pub(super) fn switch_routine(self, asm: &mut Asm) {
        asm.begin_routine(SWITCH);
        asm.preserving(&[RAX, RCX, RDX], |asm| {
            let share_out = asm.label();
            self.read_clock(asm, RDX);
            op!(asm, Mov_r64_rm64, RAX, word(self.deadline()));
            op!(asm, Sub_r64_rm64, RAX, RDX);
            op!(asm, Cmp_rm64_imm8, RAX, SLACK);
            asm.jump_if(ge, share_out);
            self.switch(asm);
            asm.bind(share_out);
            op!(asm, Shr_rm64_imm8, RAX, COUNTDOWNS.ilog2());
            self.countdowns().for_each(|countdown| op!(asm, Mov_rm64_r64, word(countdown), RAX));
            op!(asm, Lea_r64_m, RAX, MemoryOperand::with_base_index_scale(RDX, RAX, COUNTDOWNS));
            op!(asm, Mov_rm64_r64, word(self.deadline()), RAX);
        });
        op!(asm, Retnq);
    }

    /// Ends a burst or a gap, and reports that. Takes the clock in rdx, and gives the length of what follows in rax.
    fn switch(self, asm: &mut Asm) {
        let stream = self.stream();
        let [starts, capped, chosen] = [(); 3].map(|()| asm.label());
        self.test_burst(asm);
        asm.jump_if(e, starts);
        op!(asm, Mov_rm32_imm32, word(self.threshold()), THRESHOLD);
        op!(asm, Lea_r64_m, RAX, MemoryOperand::with_base_displ(RDX, -(FIRST_BURST as i64 / 2)));
        op!(asm, Shr_rm64_imm8, RAX, 6);
        op!(asm, Cmp_rm64_imm32, RAX, LONGEST_GAP);
        asm.jump_if(b, capped);
        op!(asm, Mov_r32_imm32, EAX, LONGEST_GAP);
        asm.bind(capped);
        // From a half to one and a half times that, so as not to fall into step with a loop.
        op!(asm, Imul_r32_rm32_imm32, ECX, EDX, 0x9e37_79b1_u32 as i32);
        op!(asm, Shr_rm32_imm8, ECX, 16);
        op!(asm, Add_rm32_imm32, ECX, 1 << 15);
        op!(asm, Imul_r64_rm64, RAX, RCX);
        op!(asm, Shr_rm64_imm8, RAX, 16);
        asm.jump(chosen);

        asm.bind(starts);
        op!(asm, Mov_rm32_imm32, word(self.threshold()), u32::MAX);
        op!(asm, Mov_r32_imm32, EAX, BURST as u32);
        asm.bind(chosen);
        stream.begin(asm, RCX);
        op!(asm, Mov_rm32_imm32, stream.field(RCX, 0), Tag::SWITCH.0);
        op!(asm, Mov_rm64_r64, stream.field(RCX, 8), RDX);
        asm.preserving(&[RAX], |asm| {
            op!(asm, Mov_r32_rm32, EAX, word(self.threshold()));
            op!(asm, Mov_rm32_r32, stream.field(RCX, 4), EAX);
        });
        stream.commit_in_routine(asm, RCX, 2);
    }
}
