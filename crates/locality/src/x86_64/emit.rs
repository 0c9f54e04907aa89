//! The machine code of the probes.

use super::{Access, AccessProbes, Channel, RANK_MASK, Role, Shape, Tag, call_target};
use iced_x86::ConditionCode::{b, ne};
use iced_x86::MemoryOperand;
use iced_x86::Register::{self, EDX, ESP, RAX, RCX, RDI, RDX, RSI, RSP};
use std::sync::PoisonError;
use tallyprof_rewrite::x86_64::{Asm, Routine, Scratch};
use tallyprof_rewrite::{Event, Probes, Site, instruction, op};

const REPORT: Routine = Routine::named("report an access");
/// The scratch slots: one for a register, and two for the flags.
const SAVED: i64 = 0;
const FLAGS: i64 = 1;
const SLOTS: i64 = 3;
const RED_ZONE: i64 = 128;

/// How far to lower the stack pointer before pushing.
fn clearance(scratch: Scratch) -> i64 {
    -scratch.offset(SLOTS - 1)
}

impl Probes for AccessProbes {
    fn routines(&self, asm: &mut Asm) {
        self.channel.stream().routines(asm);
        self.channel.switch_routine(asm);
        report_routine(self.channel, asm);
    }

    fn emit(&self, site: &Site, asm: &mut Asm) {
        match site.event {
            Event::Entry => {
                let loops = site.loops();
                let mut functions = self.functions.lock().unwrap_or_else(PoisonError::into_inner);
                functions.extend(loops.ranges.iter().map(|range| (range.start, loops.clone())));
            }
            Event::Instruction => self.before_instruction(site, asm),
            _ => {}
        }
    }
}

impl AccessProbes {
    fn before_instruction(&self, site: &Site, asm: &mut Asm) {
        let (channel, address) = (self.channel, site.instruction.ip());
        let tag = |role| Tag::new(self.number_of(address), role);
        let clearance = clearance(site.scratch);
        let mut flags = KeptFlags { site, are_saved: false };
        if site.starts_block {
            let loops = site.loops();
            if let Some(own) = loops.innermost_at(address).filter(|own| own.header == address && !own.is_seamless) {
                let rank = (RANK_MASK + 1).saturating_sub(own.depth.into()).max(1);
                report_scope(channel, tag(Role::Iteration), rank, &mut flags, asm);
            }
            let block = loops.block_at(address).filter(|_| channel.is_sampled).unwrap_or(address..address);
            let count: usize = self.decode(block).map(|instruction| self.chosen_accesses(&instruction).count()).sum();
            if count > 0 {
                flags.save(asm);
                let block = loops.block_number(address) + (site.function >> 4) as usize;
                channel.advance_clock(asm, block, count as i32, clearance);
            }
        }
        for (access, role) in self.chosen_accesses(site.instruction).zip([Role::FirstAccess, Role::SecondAccess]) {
            let tag = tag(role);
            let report = move |asm: &mut Asm| report_single(channel, &access, tag, clearance, asm);
            if access.shape != Shape::Single {
                flags.save(asm);
                report_several(channel, site, &access, tag, clearance, asm);
            } else if channel.is_sampled && access.is_fixed {
                flags.save(asm);
                channel.test_burst(asm);
                asm.rarely_if(ne, report);
            } else if channel.is_sampled && access.memory.segment() != Register::FS {
                flags.save(asm);
                op!(asm, Mov_rm64_r64, site.scratch.slot(SAVED), RCX);
                load_address(channel, &access, RCX, 0, asm);
                channel.test_line(asm);
                op!(asm, Mov_r64_rm64, RCX, site.scratch.slot(SAVED));
                asm.rarely_if(b, report);
            } else {
                if channel.is_sampled {
                    flags.save(asm);
                }
                report(asm);
            }
        }
        if call_target(site.instruction).is_some() {
            report_scope(channel, tag(Role::Call), 0, &mut flags, asm);
        }
        if flags.are_saved {
            asm.restore_flags(site.scratch, FLAGS);
        }
    }
}

struct KeptFlags<'a, 'b> {
    site: &'a Site<'b>,
    are_saved: bool,
}

impl KeptFlags<'_, '_> {
    /// Call it before changing the flags.
    fn save(&mut self, asm: &mut Asm) {
        if self.site.flags_live && !std::mem::replace(&mut self.are_saved, true) {
            asm.save_flags(self.site.scratch, FLAGS);
        }
    }
}

fn report_scope(channel: Channel, tag: Tag, rank: u32, flags: &mut KeptFlags, asm: &mut Asm) {
    let (stream, saved) = (channel.stream(), flags.site.scratch.slot(SAVED));
    flags.save(asm);
    op!(asm, Mov_rm64_r64, saved, RCX);
    stream.begin(asm, RCX);
    op!(asm, Mov_rm32_imm32, stream.field(RCX, 0), tag.0);
    op!(asm, Mov_rm32_r32, stream.field(RCX, 4), ESP);
    if rank != 0 {
        op!(asm, Or_rm32_imm8, stream.field(RCX, 4), rank);
    }
    stream.commit(asm, RCX, 1);
    op!(asm, Mov_r64_rm64, RCX, saved);
}

/// Keeps the flags. The stack pointer is `lowered` bytes below the program's; for thread-local data it must be clear.
fn load_address(channel: Channel, access: &Access, into: Register, lowered: i64, asm: &mut Asm) {
    let memory = &access.memory;
    let base = memory.base();
    let (index, scale) = if memory.vsib_size() == 0 { (memory.index(), memory.scale()) } else { (Register::None, 1) };
    let is_narrow = base.is_gpr32() || index.is_gpr32();
    let displacement = if is_narrow { i64::from(memory.displacement() as i32) } else { memory.displacement() as i64 };
    if access.is_beside_code {
        asm.add_at_home(instruction!(Lea_r64_m, into, Asm::relative()), memory.displacement());
    } else if (base, index) == (Register::None, Register::None) {
        op!(asm, Mov_r64_imm64, into, displacement);
    } else {
        let displacement = (displacement as i32).wrapping_add(if base == RSP { lowered as i32 } else { 0 });
        let size = if base == Register::None { if is_narrow { 4 } else { 8 } } else { u32::from(displacement != 0) };
        let operand = MemoryOperand::new(base, index, scale, displacement.into(), size, false, Register::None);
        op!(asm, Lea_r64_m, into, operand);
    }
    if memory.segment() == Register::FS && channel.reads_thread_pointer {
        asm.preserving(&[RCX], |asm| {
            op!(asm, Rdfsbase_r64, RCX);
            op!(asm, Lea_r64_m, into, MemoryOperand::with_base_index(into, RCX));
        });
    }
}

fn report_single(channel: Channel, access: &Access, tag: Tag, clearance: i64, asm: &mut Asm) {
    asm.move_stack(-clearance);
    op!(asm, Push_r64, RAX);
    load_address(channel, access, RAX, clearance + 8, asm);
    // The routine finds the program's stack pointer from the top bit.
    op!(asm, Pushq_imm32, (tag.0 | u32::from(clearance > RED_ZONE) << 31) as i32);
    asm.call_routine(REPORT);
    asm.move_stack(clearance + 16);
}

/// Takes the address in rax, and the program's rax and the tag on the stack. Keeps the flags unless it samples.
fn report_routine(channel: Channel, asm: &mut Asm) {
    let stream = channel.stream();
    let saved: &[Register] = if channel.is_sampled { &[RCX, RDX, RSI, RDI] } else { &[RCX, RDX] };
    let [near, far] = [false, true].map(|below_red_zone| clearance(Scratch { below_red_zone }));
    let tag_at = 8 * (saved.len() as i64 + 1);
    let on_stack = |offset| MemoryOperand::with_base_displ(RSP, offset);
    let write_first_word = |asm: &mut Asm| {
        op!(asm, Mov_r32_rm32, EDX, on_stack(tag_at));
        op!(asm, And_rm32_imm32, EDX, i32::MAX);
        op!(asm, Mov_rm32_r32, stream.field(RCX, 0), EDX);
        op!(asm, Mov_r32_rm32, EDX, on_stack(tag_at + 4));
        op!(asm, And_rm32_imm32, EDX, (far - near) as i32);
        op!(asm, Lea_r32_m, EDX, MemoryOperand::with_base_index_scale_displ_size(RSP, RDX, 1, tag_at + 16 + near, 1));
        op!(asm, Mov_rm32_r32, stream.field(RCX, 4), EDX);
    };
    asm.begin_routine(REPORT);
    asm.preserving(saved, |asm| {
        if channel.is_sampled {
            let done = asm.label();
            channel.read_clock(asm, RSI);
            channel.jump_if_repeat(asm, done);
            stream.begin(asm, RCX);
            write_first_word(asm);
            op!(asm, Mov_rm64_r64, stream.field(RCX, 8), RSI);
            op!(asm, Mov_rm64_r64, stream.field(RCX, 16), RAX);
            stream.commit_in_routine(asm, RCX, 3);
            asm.bind(done);
        } else {
            op!(asm, Mov_r64_rm64, RDX, RAX);
            asm.flags_to_ax();
            stream.begin(asm, RCX);
            op!(asm, Mov_rm64_r64, stream.field(RCX, 8), RDX);
            write_first_word(asm);
            stream.commit_in_routine(asm, RCX, 2);
            asm.flags_from_ax();
        }
    });
    op!(asm, Mov_r64_rm64, RAX, on_stack(16));
    op!(asm, Retnq);
}

/// These are reported in bursts and between them alike.
fn report_several(channel: Channel, site: &Site, access: &Access, tag: Tag, clearance: i64, asm: &mut Asm) {
    let (stream, clock_words) = (channel.stream(), u32::from(channel.is_sampled));
    let field = |word: u32| stream.field(RDX, 8 * (1 + clock_words + word));
    let lowered = clearance + 16;
    asm.move_stack(-clearance);
    asm.preserving(&[RAX, RDX], |asm| {
        load_address(channel, access, RAX, lowered, asm);
        stream.begin(asm, RDX);
        op!(asm, Mov_rm64_r64, field(0), RAX);
        match access.shape {
            Shape::Lanes { mask_is_bits: true, .. } => {
                op!(asm, EVEX_Vmovdqu32_zmmm512_k1z_zmm, field(1), access.memory.index().full_register());
                op!(asm, VEX_Kmovw_m16_kr, field(9), site.instruction.op_mask());
            }
            Shape::Lanes { .. } => {
                for (word, register) in [(1, access.memory.index()), (9, site.instruction.op2_register())] {
                    op!(asm, VEX_Vmovdqu_ymmm256_ymm, field(word), Register::YMM0 + register.number() as u32);
                }
            }
            _ => op!(asm, Mov_rm64_r64, field(1), RCX),
        }
        op!(asm, Mov_rm32_imm32, stream.field(RDX, 0), tag.0);
        op!(asm, Lea_r64_m, RAX, MemoryOperand::with_base_displ(RSP, lowered));
        op!(asm, Mov_rm32_r32, stream.field(RDX, 4), Register::EAX);
        if channel.is_sampled {
            channel.read_clock(asm, RAX);
            op!(asm, Mov_rm64_r64, stream.field(RDX, 8), RAX);
            channel.add_lag(asm, access);
        }
        stream.commit_in_routine(asm, RDX, 1 + clock_words + access.shape.words());
    });
    asm.move_stack(clearance);
}
