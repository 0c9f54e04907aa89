//! Calls, and the counting of indirect arcs.

use super::emit::Emitter;
use super::patches::CallForm;
use super::runtime::{ARC_HASH, COUNT_ARC, WAY_MASK};
use super::{Asm, MarkKind, Target, slab_slot};
use crate::graph::{Block, Edge, OUTSIDE, Way};
use crate::instruction::Flow;
use crate::{instruction, op, slab};
use iced_x86::Register::{self, RAX, RDX, RSI, RSP};
use iced_x86::{Code, ConditionCode, MemoryOperand, OpKind};

/// Those that [`Emitter::count_arc`] runs for a target that is among its site's pairs.
pub const LOOKUP_INSTRUCTIONS: u64 = 7;

/// Scratch slots.
pub const SAVED_TARGET_REGISTER: i64 = 0;
const SAVED_FLAGS: i64 = 2;
pub const SAVED_INDEX_REGISTER: i64 = 4;

/// The register that holds an indirect call's or jump's target while probes look at it.
#[derive(Clone, Copy)]
pub struct HeldTarget {
    pub register: Register,
    /// The target came from memory, so the register must be given back.
    pub borrowed: bool,
    flags_saved: bool,
}

impl HeldTarget {
    /// The same, once the register has been put in the slot of a borrowed one.
    pub fn borrowing(self) -> Self {
        Self { borrowed: true, ..self }
    }

    pub fn changed_nothing(self) -> bool {
        !self.borrowed && !self.flags_saved
    }
}

/// A register to borrow while `target` is held.
pub fn index_register(target: Register) -> Register {
    if target == RDX { RSI } else { RDX }
}

impl Emitter<'_> {
    pub(super) fn call(&mut self, block: &Block) {
        let last = self.graph.last(block);
        let in_copy = block.taken == Way::None;
        let Some(call) = (!in_copy).then(|| self.calls.next()).flatten() else {
            return self.asm.call(self.batch.way_to(last.target, Some(self.unit)));
        };
        self.count_target(block);
        let kept = self.scratch.slot(SAVED_TARGET_REGISTER);
        match call.form {
            CallForm::Home | CallForm::InCopy => self.asm.transfer(None, Target::Home(call.bytes().start)),
            CallForm::Short => {
                let called = self.asm.label();
                op!(self.asm, Mov_rm64_r64, kept, RAX);
                self.asm.mark(MarkKind::Inside);
                self.asm.add_at_label(instruction!(Lea_r64_m, RAX, Asm::relative()), called);
                self.asm.transfer(None, Target::Home(call.bytes().start));
                self.asm.bind(called);
                let kept = MemoryOperand::with_base_displ(RSP, self.scratch.offset(SAVED_TARGET_REGISTER) + 8);
                op!(self.asm, Mov_r64_rm64, RAX, kept);
                self.jump_to_callee(block);
            }
            CallForm::Emulated => {
                let return_address = self.constant(call.end());
                self.asm.add_at_label(instruction!(Push_rm64, Asm::relative()), return_address);
                self.asm.mark(MarkKind::Inside);
                self.jump_to_callee(block);
            }
        }
    }

    pub(super) fn count_target(&mut self, block: &Block) {
        if block.site_counter().is_some() {
            let target = self.hold_target(block);
            self.count_arc(block, target.register);
            self.release_target(target);
        }
    }

    /// The return address is on the stack already.
    fn jump_to_callee(&mut self, block: &Block) {
        let last = self.graph.last(block);
        if last.flow == Flow::Call {
            return self.asm.transfer(None, self.batch.way_to(last.target, Some(self.unit)));
        }
        let mut jump = self.source.decode_at(last.address);
        jump.set_code(Code::Jmp_rm64);
        if jump.memory_base() == RSP {
            jump.set_memory_displacement64(jump.memory_displacement64().wrapping_add(8));
            jump.set_memory_displ_size(1);
        }
        self.asm.add_moved(Ok(jump));
    }

    /// A bad operand faults here, before anything has changed.
    pub(super) fn hold_target(&mut self, block: &Block) -> HeldTarget {
        let last = self.graph.last(block);
        let mut load = self.source.decode_at(last.address);
        let borrowed = load.op0_kind() == OpKind::Memory;
        let register =
            if borrowed { Register::RCX } else { self.batch.retpoline_of(last).unwrap_or(load.op0_register()) };
        if borrowed {
            op!(self.asm, Mov_rm64_r64, self.scratch.slot(SAVED_TARGET_REGISTER), register);
            load.set_code(Code::Mov_r64_rm64);
            load.set_op0_kind(OpKind::Register);
            load.set_op0_register(register);
            load.set_op1_kind(OpKind::Memory);
            load.set_has_repne_prefix(false);
            self.asm.add_moved(Ok(load));
        }
        self.asm.mark(MarkKind::Inside);
        let flags_saved = block.live_out != 0;
        if flags_saved {
            self.asm.save_flags(self.scratch, SAVED_FLAGS);
        }
        HeldTarget { register, borrowed, flags_saved }
    }

    pub(super) fn release_target(&mut self, target: HeldTarget) {
        if target.flags_saved {
            self.asm.restore_flags(self.scratch, SAVED_FLAGS);
        }
        if target.borrowed {
            op!(self.asm, Mov_r64_rm64, target.register, self.scratch.slot(SAVED_TARGET_REGISTER));
        }
    }

    /// Looks at the site's own pairs, then at one entry of the hash table, and only then searches it. Choosing the pair
    /// without a branch keeps a site with a few targets from being mispredicted twice.
    pub(super) fn count_arc(&mut self, block: &Block, target: Register) {
        let Some(site) = block.site_counter().map(|counter| counter * 8) else { return };
        let (counted, saved) = (self.asm.label(), self.scratch.slot(SAVED_INDEX_REGISTER));
        let index = index_register(target);
        let index32 = index.full_register32();
        let misses = block.counter(Edge::Taken).filter(|_| self.graph.counts_exit_by_target(block));
        let other_target = self.defer(move |emitter| {
            emitter.count_call(misses, |asm, counter| asm.increment(counter));
            let (asm, salted) = (&mut *emitter.asm, MemoryOperand::with_base_displ_size(target, site.into(), 8));
            let search = asm.label();
            asm.add_at_counter(instruction!(Lea_r32_m, index32, salted));
            op!(asm, Imul_r32_rm32_imm32, index32, index32, ARC_HASH);
            op!(asm, Shr_rm32_imm8, index32, 32 - slab::ARC_TABLE_BITS);
            op!(asm, Shl_rm32_imm8, index32, slab::ARC_ENTRY_SIZE.ilog2());
            op!(asm, Cmp_rm64_r64, slab_slot(index, slab::ARC_TABLE + 8), target);
            asm.jump_if(ConditionCode::ne, search);
            asm.add_with_counter(instruction!(Cmp_rm32_imm32, slab_slot(index, slab::ARC_TABLE), site));
            asm.jump_if(ConditionCode::ne, search);
            op!(asm, Inc_rm64, slab_slot(index, slab::ARC_TABLE + 16));
            asm.jump(counted);

            asm.bind(search);
            asm.lower_stack();
            op!(asm, Push_r64, target);
            asm.add_with_counter(instruction!(Pushq_imm32, site as i32));
            asm.call_routine(COUNT_ARC);
            asm.raise_stack(2);
            asm.jump(counted);
        });
        op!(self.asm, Mov_rm64_r64, saved, index);
        op!(self.asm, Mov_r32_rm32, index32, target.full_register32());
        op!(self.asm, And_rm32_imm8, index32, WAY_MASK);
        self.asm.add_at_counter(instruction!(Cmp_rm64_r64, slab_slot(index, site), target));
        self.asm.jump_if(ConditionCode::ne, other_target);
        self.asm.add_at_counter(instruction!(Inc_rm64, slab_slot(index, site + 8)));
        self.count_call(misses, |_, _| {});
        self.asm.bind(counted);
        op!(self.asm, Mov_r64_rm64, index, saved);
    }

    /// Once an indirect call or jump is counted, the thread has left the graph.
    fn count_call(&mut self, misses: Option<u32>, count: impl FnOnce(&mut Asm, u32)) {
        if let Some(counter) = misses {
            count(self.asm, counter);
            self.asm.place.node = OUTSIDE;
            self.asm.mark(MarkKind::Inside);
        }
    }
}
