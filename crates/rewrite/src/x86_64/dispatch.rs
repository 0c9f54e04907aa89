//! Indirect jumps: to the copy of a target in the function, or on to another function as a tail call.
//!
//! The dispatch table lies at a fixed distance from the code, so a target indexes it as it is. Plane 0 has a byte for
//! each address, naming the plane that holds its entry, or 0.

use super::calls::{HeldTarget, SAVED_INDEX_REGISTER, SAVED_TARGET_REGISTER, index_register};
use super::emit::Emitter;
use super::{Asm, Label, MarkKind, Request, Target};
use crate::graph::Block;
use crate::plan::{Detail, Event};
use crate::planes::plane_name;
use crate::{instruction, op};
use iced_x86::{Code, ConditionCode, MemoryOperand, Mnemonic, OpKind, Register};

/// The scratch slot that a jump goes through when no register is free.
const DESTINATION: i64 = 1;

impl<'a> Emitter<'a> {
    pub(super) fn indirect_jump(&mut self, block: &'a Block) {
        let target = self.hold_target(block);
        let planes = self.batch.decisions[self.unit].targets.iter().map(|&(_, plane)| plane).max();
        let Some(planes) = planes else { return self.jump_elsewhere(block, target) };
        let elsewhere = self.defer(move |emitter| emitter.jump_elsewhere(block, target));
        if !self.adds_table_offset(block, target.register) {
            let text = crate::link::text_span(self.source.facts);
            self.compare_and_jump(target.register, ConditionCode::b, text.start, elsewhere);
            self.compare_and_jump(target.register, ConditionCode::ae, text.end, elsewhere);
        }
        let other_planes = self.defer(move |emitter| {
            for plane in 2..=planes {
                let (next, place) = (emitter.asm.label(), emitter.asm.place);
                emitter.jump_through_plane(block, target, plane, next);
                emitter.asm.bind(next);
                emitter.asm.place = place;
                emitter.asm.mark(MarkKind::Inside);
            }
            emitter.asm.jump(elsewhere);
        });
        self.jump_through_plane(block, target, 1, other_planes);
    }

    /// `movsxd r, [table + index*4]; add r, table; jmp r` is a `switch`, which stays within the code.
    fn adds_table_offset(&self, block: &Block, target: Register) -> bool {
        let [.., load, add, _] = &self.graph.body.instructions[block.instructions()] else { return false };
        let (load, add) = (self.source.decode_at(load.address), self.source.decode_at(add.address));
        load.code() == Code::Movsxd_r64_rm32
            && load.memory_index_scale() == 4
            && load.op0_register() == target
            && (add.mnemonic(), add.op0_register(), add.op1_kind()) == (Mnemonic::Add, target, OpKind::Register)
            && add.op1_register() == load.memory_base()
    }

    pub(super) fn compare_and_jump(&mut self, target: Register, condition: ConditionCode, address: u64, to: Label) {
        match i32::try_from(address) {
            Ok(address) if self.source.facts.fixed_address => op!(self.asm, Cmp_rm64_imm32, target, address),
            _ => {
                let constant = self.constant(address);
                self.asm.add_at_label(instruction!(Cmp_r64_rm64, target, Asm::relative()), constant);
            }
        }
        self.asm.jump_if(condition, to);
    }

    fn jump_through_plane(&mut self, block: &Block, target: HeldTarget, plane: u8, otherwise: Label) {
        let entry = MemoryOperand::with_base_displ_size(target.register, 0, 8);
        let name = plane_name(self.batch.ids[self.unit], plane);
        self.asm.add_in_plane(instruction!(Cmp_rm8_imm8, entry, u32::from(name)), 0);
        self.asm.jump_if(ConditionCode::ne, otherwise);
        self.count_jump_in_plane(block, target.register, plane);
        if target.changed_nothing() {
            return self.asm.add_in_plane(instruction!(Jmp_rm64, entry), plane);
        }
        let destination = self.scratch.slot(DESTINATION);
        if !target.borrowed {
            op!(self.asm, Mov_rm64_r64, self.scratch.slot(SAVED_TARGET_REGISTER), target.register);
        }
        self.asm.add_in_plane(instruction!(Mov_r64_rm64, target.register, entry), plane);
        op!(self.asm, Mov_rm64_r64, destination, target.register);
        self.release_target(target.borrowing());
        op!(self.asm, Jmp_rm64, destination);
    }

    fn count_jump_in_plane(&mut self, block: &Block, target: Register, plane: u8) {
        // The arms of a jump with a mirror go by its table, which it has turned out not to use.
        if block.arms == 0 || self.table_jump(block).is_some() {
            return self.count_jump_as_arc(block, target);
        }
        let (arm, saved) = (index_register(target), self.scratch.slot(SAVED_INDEX_REGISTER));
        let number = MemoryOperand::with_base_displ_size(target, 8, 8);
        op!(self.asm, Mov_rm64_r64, saved, arm);
        self.asm.add_in_plane(instruction!(Movzx_r32_rm16, arm.full_register32(), number), plane);
        self.count_arm(block, arm);
        op!(self.asm, Mov_r64_rm64, arm, saved);
    }

    /// For a jump within the unit that no arm counts.
    fn count_jump_as_arc(&mut self, block: &Block, target: Register) {
        if self.plan.detail == Detail::Blocks {
            self.count_arc(block, target);
        }
    }

    fn jump_elsewhere(&mut self, block: &'a Block, target: HeldTarget) {
        // Home may hold a patch at an unforeseen target inside this function or another, so the recorder finds its copy.
        let unforeseen = self.defer(move |emitter| {
            emitter.count_jump_as_arc(block, target.register);
            let destination = emitter.scratch.slot(DESTINATION);
            op!(emitter.asm, Mov_rm64_r64, destination, target.register);
            emitter.release_target(target);
            emitter.asm.request(Request::TRANSLATE, emitter.scratch.offset(DESTINATION) as i32);
            op!(emitter.asm, Jmp_rm64, destination);
        });
        let unit = &self.batch.unit(self.unit);
        for range in &unit.ranges {
            let beyond = self.asm.label();
            self.compare_and_jump(target.register, ConditionCode::ae, range.end, beyond);
            self.compare_and_jump(
                target.register,
                ConditionCode::ae,
                range.start + u64::from(range.start == unit.entry()),
                unforeseen,
            );
            self.asm.bind(beyond);
        }
        self.jump_if_patched(target.register, unforeseen);
        self.count_arc(block, target.register);
        self.release_target(target);
        let last = self.graph.last(block);
        self.probes(Event::Exit { tail: true }, last, false, block.live_out);
        self.asm.copy(self.source.bytes(&(last.address..last.end())), last.displacement_at, last.target);
    }

    fn jump_if_patched(&mut self, target: Register, to: Label) {
        let (text, offset) = (crate::link::text_span(self.source.facts), index_register(target));
        let (saved, tested) = (self.scratch.slot(SAVED_INDEX_REGISTER), self.asm.label());
        op!(self.asm, Mov_rm64_r64, saved, offset);
        self.asm.add_at_home(instruction!(Lea_r64_m, offset, Asm::relative()), text.start);
        op!(self.asm, Neg_rm64, offset);
        op!(self.asm, Add_r64_rm64, offset, target);
        op!(self.asm, Cmp_rm64_imm32, offset, (text.end - text.start) as i32);
        // Either way the carry flag has the answer.
        self.asm.jump_if(ConditionCode::ae, tested);
        self.asm.add_relative(instruction!(Bt_rm64_r64, Asm::relative(), offset), Target::PatchMap);
        self.asm.bind(tested);
        op!(self.asm, Mov_r64_rm64, offset, saved);
        self.asm.jump_if(ConditionCode::b, to);
    }
}
