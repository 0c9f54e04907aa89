//! Probes that stream the beginning and the end of each wait, and each release that may end one.
//!
//! They lie on the paths that only contention takes, so a mutex that is free costs nothing.

mod code;
mod layout;
mod routines;

pub use code::Code;
pub use layout::{Action, Record, first_words, waiters_address};

use crate::functions::Role;
use crate::plan::{Operand, Plan, Probed};
use iced_x86::ConditionCode::{ae, e, ne};
use iced_x86::MemoryOperand;
use iced_x86::Register::{self, EAX, ECX, EDX, R8, R9, R11, RAX, RCX, RDI, RDX, RSI, RSP};
use layout::*;
use routines::*;
use std::sync::Arc;
use tallyprof_rewrite::x86_64::{Asm, Routine, Scratch};
use tallyprof_rewrite::{Event, Probes, Site, instruction, op};
use tallyprof_walk::WalkLayout;

const CHANGED: [Register; 8] = [RAX, RCX, RDX, RSI, RDI, R8, R9, R11];
const SYSCALL_BYTES: u64 = 2;

pub struct WaitProbes {
    pub layout: WalkLayout,
    pub plan: Arc<Plan>,
}

/// Calls `routine` with the program's stack pointer in `r8`, and whatever else `prepare` loads. Changes only the flags.
fn call(routine: Routine, asm: &mut Asm, prepare: impl FnOnce(&mut Asm)) {
    asm.lower_stack();
    asm.preserving(&CHANGED, |asm| {
        op!(asm, Lea_r64_m, R8, MemoryOperand::with_base_displ(RSP, 8 * CHANGED.len() as i64 + Scratch::CLEARANCE));
        prepare(asm);
        asm.call_routine(routine);
    });
    asm.raise_stack(0);
}

fn load_lock(to: Register, lock: Operand, asm: &mut Asm) {
    match lock {
        Operand::FirstArgument => op!(asm, Mov_r64_rm64, to, RDI),
        Operand::ThirdArgument => op!(asm, Mov_r64_rm64, to, RDX),
        Operand::Variable(address) => load_address(to, address, asm),
    }
}

fn load_address(to: Register, in_file: u64, asm: &mut Asm) {
    asm.add_at_home(instruction!(Lea_r64_m, to, Asm::relative()), in_file);
}

/// At a function's entry or return, its caller's stack pointer.
fn load_height(asm: &mut Asm) {
    op!(asm, Lea_r64_m, RSI, MemoryOperand::with_base_displ(R8, 8));
}

fn stream_entry(function: Probed, tag: u32, routine: Routine, asm: &mut Asm) {
    call(routine, asm, |asm| {
        load_lock(RDI, function.lock, asm);
        load_height(asm);
        op!(asm, Mov_r64_rm64, RAX, MemoryOperand::with_base(R8));
        op!(asm, Mov_r32_imm32, ECX, function.number << 8);
        op!(asm, Mov_r32_imm32, EDX, tag);
    });
}

impl WaitProbes {
    fn enter(&self, function: Probed, scratch: Scratch, asm: &mut Asm) {
        let layout = self.layout;
        // The first two are for the flags.
        let [kept_rax, kept_rcx] = [2, 3].map(|slot| scratch.slot(slot));
        match function.role {
            Role::Waits(kind) => stream_entry(function, begin_tag(kind), BEGIN_WAIT, asm),
            Role::Asks(kind) => {
                op!(asm, Mov_rm64_r64, kept_rax, RAX);
                load_lock(RAX, function.lock, asm);
                op!(asm, Mov_rm64_r64, layout.at(ASKED_LOCK), RAX);
                op!(asm, Mov_r64_rm64, RAX, kept_rax);
                op!(asm, Mov_rm32_imm32, layout.at(ASKED_TAG), begin_tag(kind));
                op!(asm, Mov_rm64_r64, layout.at(ASKED), RSP);
            }
            Role::Releases => {
                let compared = asm.label();
                op!(asm, Mov_rm64_r64, kept_rax, RAX);
                op!(asm, Mov_rm64_r64, kept_rcx, RCX);
                load_lock(RCX, function.lock, asm);
                let waiters = count_of_waiters(layout, compared, asm);
                op!(asm, Cmp_rm64_imm8, waiters, 0);
                asm.bind(compared);
                op!(asm, Mov_r64_rm64, RAX, kept_rax);
                op!(asm, Mov_r64_rm64, RCX, kept_rcx);
                asm.rarely_if(ne, move |asm| stream_entry(function, RELEASE, WITH_STACK, asm));
            }
            Role::Abandons => {
                op!(asm, Mov_rm64_imm32, layout.at(ASKED), 0);
                op!(asm, Cmp_rm64_imm8, layout.at(INSIDE), 0);
                asm.rarely_if(ne, move |asm| {
                    op!(asm, Mov_rm64_imm32, layout.at(BEGUN), 0);
                    call(END_WAIT, asm, |asm| op!(asm, Or_rm64_imm8, RSI, -1));
                });
            }
            Role::Tries(_) | Role::Sleeps(_) | Role::Wakes => {}
        }
    }

    fn return_from_asking(&self, asm: &mut Asm) {
        let other = asm.label();
        op!(asm, Cmp_rm64_r64, self.layout.at(ASKED), RSP);
        asm.jump_if(ne, other);
        op!(asm, Mov_rm64_imm32, self.layout.at(ASKED), 0);
        asm.bind(other);
        op!(asm, Cmp_rm64_r64, self.layout.at(BEGUN), RSP);
        asm.rarely_if(e, |asm| call(END_ASKED, asm, load_height));
    }

    fn before_instruction(&self, site: &Site, asm: &mut Asm) {
        let (layout, address, next) = (self.layout, site.instruction.ip(), site.instruction.next_ip());
        let stall = move |asm: &mut Asm| {
            op!(asm, Cmp_rm64_r64, layout.at(ASKED), RSP);
            asm.rarely_if(ae, move |asm| call(BEGIN_ASKED, asm, |asm| load_address(RAX, next, asm)));
        };
        if self.plan.system_calls.contains(&address.wrapping_sub(SYSCALL_BYTES)) {
            op!(asm, Cmp_rm64_r64, layout.at(INSIDE), RSP);
            asm.rarely_if(e, |asm| call(END_WAIT, asm, |asm| op!(asm, Mov_r64_rm64, RSI, R8)));
        }
        if self.plan.system_calls.contains(&address) {
            op!(asm, Cmp_rm32_imm32, EAX, libc::SYS_futex as i32);
            asm.rarely_if(e, move |asm| call(FUTEX, asm, |asm| load_address(RAX, next, asm)));
            op!(asm, Cmp_rm32_imm32, EAX, libc::SYS_sched_yield as i32);
            asm.rarely_if(e, stall);
        }
        if self.plan.stalls.contains(&address) {
            stall(asm);
        }
    }

    fn write(&self, site: &Site, asm: &mut Asm) {
        let plan = &self.plan;
        match site.event {
            Event::Entry => {
                if let Some(&function) = plan.functions.get(&site.function) {
                    self.enter(function, site.scratch, asm);
                }
            }
            Event::Instruction => self.before_instruction(site, asm),
            Event::Exit { .. } if !plan.onward_jumps.contains(&site.instruction.ip()) => {
                if plan.end_waits.contains(&site.function) {
                    call(END_WAIT, asm, load_height);
                }
                if plan.end_asking.contains(&site.function) {
                    self.return_from_asking(asm);
                }
            }
            Event::Exit { .. } | Event::Resume => {}
        }
    }

    fn has_code_at(&self, site: &Site) -> bool {
        let mut trial = Asm::trial();
        self.write(site, &mut trial);
        !trial.is_empty()
    }
}

impl Probes for WaitProbes {
    fn routines(&self, asm: &mut Asm) {
        routines::add(self.layout, asm);
    }

    fn only_in(&self) -> Option<Vec<u64>> {
        Some(self.plan.addresses().collect())
    }

    fn emit(&self, site: &Site, asm: &mut Asm) {
        let keeps_flags = site.flags_live && self.has_code_at(site);
        if keeps_flags {
            asm.save_flags(site.scratch, 0);
        }
        self.write(site, asm);
        if keeps_flags {
            asm.restore_flags(site.scratch, 0);
        }
    }
}
