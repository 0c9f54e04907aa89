//! Guards for the system calls of code that is not copied, such as the C library's.
//!
//! An instruction shortly before the `syscall` becomes a jump to a *stub*, which does what that instruction and those
//! after it did, calls the guard, and jumps back. So the call itself is made where it always was.

use super::checks::Check;
use super::patches::LONG_JUMP;
use super::resident::{GUARD_CLEARANCE, RESIDENT};
use super::{Asm, Assembled, Target};
use crate::{OutOfReach, instruction};
use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};
use rayon::prelude::*;
use rustc_hash::FxHashSet;
use std::ops::Range;
use tallyprof_binary::{Bias, Binary, FileAddress, FunctionBounds};

const SYSCALL: &[u8] = &[0x0f, 0x05];
/// After a prefix, `wrgsbase` has these bytes, and then one of `0xd8` to `0xdf`.
const WRGSBASE: &[u8] = &[0x0f, 0xae];

/// The stubs of one module, ready for any address.
#[derive(Default)]
pub struct Guards {
    /// Its first eight bytes are for the address of the guard.
    code: Assembled,
    /// Where each jump goes in the module, in order, with the offset of its stub.
    jumps: Vec<(u64, u32)>,
    /// The code that was searched sets the GS base.
    pub sets_gs: bool,
    /// A thread, or the frame of a signal, may stand at any instruction, so no jump covers more than one.
    pub is_for_running: bool,
}

impl Guards {
    /// Leaves out what `is_copied` accepts, as a copy has guards of its own.
    pub fn plan(binary: &Binary, is_for_running: bool, is_copied: impl Fn(u64) -> bool + Sync) -> Self {
        let (mut guards, sections) = (Self { is_for_running, ..Self::default() }, Text::to_search(binary));
        if sections.is_empty() {
            return guards;
        }
        let bounds = FunctionBounds::of(binary);
        let mut asm = Asm::new(false);
        let guard_address = asm.here();
        asm.raw(&[0; 8]);
        let mut stubs = Vec::new();
        for text in sections {
            // The unwind entry of glibc's `clone` ends just before its call.
            let function_at = |address: u64| {
                let function = bounds.around(address.wrapping_sub(1)).filter(|_| !is_copied(address))?;
                Some(text.instructions(function.start..function.end.max(address + SYSCALL.len() as u64)))
            };
            guards.sets_gs |= text
                .likely_gs_writes()
                .into_iter()
                .any(|at| function_at(at).into_iter().flatten().any(|it| it.mnemonic() == Mnemonic::Wrgsbase));
            for address in text.likely_system_calls(&is_copied) {
                let Some(function) = function_at(address) else { continue };
                let Some(call) = SystemCall::at(address, &function) else { continue };
                let Some(moved) = call.movable().filter(|_| Check::concerns(call.number())) else { continue };
                if is_for_running && (moved[0].len() as u64) < LONG_JUMP {
                    continue;
                }
                stubs.push((moved[0].ip(), asm.here()));
                moved.iter().for_each(|instruction| text.copy(instruction, &mut asm));
                asm.move_stack(-GUARD_CLEARANCE);
                asm.add_at_label(instruction!(Call_rm64, Asm::relative()), guard_address);
                asm.move_stack(GUARD_CLEARANCE);
                asm.transfer(None, Target::Home(address));
            }
        }
        guards.code = asm.finish();
        // What is left as a fixup is too far away for a displacement.
        if !guards.code.failed && guards.code.fixups.is_empty() {
            guards.jumps = stubs.into_iter().map(|(at, stub)| (at, guards.code.offset_of(stub))).collect();
        }
        guards
    }

    /// Where [`Guards::plan`] would look for a system call.
    pub(crate) fn likely_places(binary: &Binary) -> Vec<u64> {
        Text::to_search(binary).iter().flat_map(|text| text.likely_system_calls(&|_| false)).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.jumps.is_empty()
    }

    /// Of all the stubs.
    pub fn size(&self) -> u64 {
        self.code.bytes.len() as u64
    }

    /// The stubs as they must be at `base`, in a process whose resident pages start at `resident`.
    pub fn stubs(&self, base: u64, bias: Bias, resident: u64) -> Result<Vec<u8>, OutOfReach> {
        let mut bytes = self.code.bytes.clone();
        bytes[..8].copy_from_slice(&(resident + RESIDENT.guard).to_le_bytes());
        for &at in &self.code.home_uses {
            if let Some(field) = bytes[at as usize..].first_chunk_mut::<4>() {
                *field = distance(base, bias.0.wrapping_add_signed(i32::from_le_bytes(*field).into()))?;
            }
        }
        Ok(bytes)
    }

    /// The bytes of the module that are replaced, by their addresses in the file.
    pub fn patched(&self) -> impl Iterator<Item = Range<u64>> {
        self.jumps.iter().map(|&(at, _)| at..at + LONG_JUMP)
    }

    /// What replaces each of [`Guards::patched`], for stubs at `base`.
    pub fn jumps(&self, base: u64, bias: Bias) -> Result<Vec<(FileAddress, [u8; 5])>, OutOfReach> {
        let jump = |&(at, stub): &(u64, u32)| {
            let [a, b, c, d] = distance(bias.in_process(FileAddress(at)).0 + LONG_JUMP, base + u64::from(stub))?;
            Ok((FileAddress(at), [0xe9, a, b, c, d]))
        };
        self.jumps.iter().map(jump).collect()
    }
}

fn distance(from: u64, to: u64) -> Result<[u8; 4], OutOfReach> {
    i32::try_from(to.wrapping_sub(from) as i64).map(i32::to_le_bytes).map_err(|_| OutOfReach)
}

/// An executable section.
struct Text<'a> {
    start: u64,
    bytes: &'a [u8],
}

impl<'a> Text<'a> {
    fn to_search(binary: &'a Binary) -> Vec<Self> {
        if !binary.is_x86_64() {
            return Vec::new();
        }
        let text =
            |Range { start, end }| Some(Self { start, bytes: binary.bytes_at(FileAddress(start), end - start)? });
        binary.code_ranges().into_iter().filter_map(text).collect()
    }

    fn decoder(&self, range: Range<u64>) -> Decoder<'_> {
        let offset = |address: u64| address.wrapping_sub(self.start) as usize;
        let bytes = self.bytes.get(offset(range.start)..offset(range.end)).unwrap_or_default();
        Decoder::with_ip(64, bytes, range.start, DecoderOptions::NONE)
    }

    fn instructions(&self, function: Range<u64>) -> Vec<Instruction> {
        self.decoder(function).into_iter().collect()
    }

    /// The addresses of these bytes where `is_likely` accepts their offset. A library may have a hundred megabytes.
    fn find(&self, wanted: &[u8], is_likely: impl Fn(&usize) -> bool + Sync) -> Vec<u64> {
        const PIECE: usize = 1 << 20;
        let find = |start: usize| {
            let piece = &self.bytes[start..self.bytes.len().min(start + PIECE + wanted.len() - 1)];
            let offsets = memchr::memmem::find_iter(piece, wanted).map(move |offset| start + offset);
            offsets.filter(&is_likely).map(|offset| self.start + offset as u64)
        };
        (0..self.bytes.len()).into_par_iter().step_by(PIECE).with_min_len(2).flat_map_iter(find).collect()
    }

    /// Rules out, cheaply, most of the places where the bytes are only part of another instruction, and the calls whose
    /// number was just loaded and is of no interest.
    fn likely_system_calls(&self, is_copied: &(impl Fn(u64) -> bool + Sync)) -> Vec<u64> {
        self.find(SYSCALL, |&offset| {
            let may_concern = match self.bytes[..offset] {
                [.., 0xb8, low, high, 0, 0] | [.., 0x48, 0xc7, 0xc0, low, high, 0, 0] => {
                    Check::concerns(Some(u16::from_le_bytes([low, high]).into()))
                }
                _ => true,
            };
            // Decoding from a wrong place falls into step after a few instructions.
            let address = self.start + offset as u64;
            let run_up = |length| address.saturating_sub(length).max(self.start)..address + SYSCALL.len() as u64;
            let is_in_step = |length| self.decoder(run_up(length)).iter().any(|it| it.ip() == address);
            may_concern && !is_copied(address) && [48, 29, 17].into_iter().any(is_in_step)
        })
    }

    fn likely_gs_writes(&self) -> Vec<u64> {
        self.find(WRGSBASE, |&offset| {
            matches!(self.bytes.get(offset + 2), Some(0xd8..=0xdf))
                && matches!(self.bytes[..offset], [.., 0xf3] | [.., 0xf3, 0x40..=0x4f])
        })
    }

    fn copy(&self, instruction: &Instruction, asm: &mut Asm) {
        if instruction.is_jcc_short_or_near() {
            asm.transfer(Some(instruction.condition_code()), Target::Home(instruction.near_branch_target()));
        } else if instruction.is_ip_rel_memory_operand() {
            asm.add_moved(Ok(*instruction));
        } else {
            asm.raw(&self.bytes[(instruction.ip() - self.start) as usize..][..instruction.len()]);
        }
    }
}

struct SystemCall<'a> {
    /// The instructions that every way to the call runs last.
    run_up: &'a [Instruction],
    /// The function may jump to places that its code does not show.
    has_indirect_jump: bool,
}

impl<'a> SystemCall<'a> {
    fn at(address: u64, function: &'a [Instruction]) -> Option<Self> {
        let index = function.iter().position(|it| it.ip() == address && it.code() == Code::Syscall)?;
        if function.iter().any(Instruction::is_invalid) {
            return None;
        }
        let branches = function.iter().filter(|it| it.op0_kind() == OpKind::NearBranch64);
        let targets: FxHashSet<u64> = branches.map(Instruction::near_branch_target).collect();
        let leads_on = |it: &&Instruction| {
            (it.flow_control() == FlowControl::Next || it.is_jcc_short_or_near()) && !targets.contains(&it.next_ip())
        };
        let length = function[..index].iter().rev().take_while(leads_on).count();
        let has_indirect_jump = function.iter().any(|it| it.flow_control() == FlowControl::IndirectBranch);
        Some(Self { run_up: &function[index - length..index], has_indirect_jump })
    }

    fn number(&self) -> Option<u64> {
        let is_rax = |register| matches!(register, Register::RAX | Register::EAX | Register::AX | Register::AL);
        let load = self.run_up.iter().rfind(|it| is_rax(it.op0_register()))?;
        matches!(load.code(), Code::Mov_r32_imm32 | Code::Mov_rm64_imm32).then(|| load.immediate(1))
    }

    /// The instructions for the stub to take over, the first of which gives its place to the jump.
    ///
    /// One that is long enough by itself leaves all the others as they are, for whatever arrives there.
    fn movable(&self) -> Option<&'a [Instruction]> {
        // A fault should happen at the address that the program knows, but a call without a guard is the greater risk.
        let cannot_fault = |it: &Instruction| {
            let reads_memory = it.op_kinds().any(|kind| kind == OpKind::Memory) && it.mnemonic() != Mnemonic::Lea;
            !reads_memory
                || matches!(it.memory_base(), Register::RSP | Register::RIP)
                || it.segment_prefix() == Register::FS
        };
        self.movable_among(cannot_fault).or_else(|| self.movable_among(|_| true))
    }

    fn movable_among(&self, is_allowed: impl Fn(&Instruction) -> bool) -> Option<&'a [Instruction]> {
        let can_move = |it: &&Instruction| is_allowed(it) && !it.is_string_instruction() && it.code() != Code::Endbr64;
        let length = self.run_up.iter().rev().take_while(can_move).count();
        let movable = &self.run_up[self.run_up.len() - length..];
        let end = movable.last()?.next_ip();
        let alone = movable.iter().rposition(|it| it.len() as u64 >= LONG_JUMP);
        let together = || movable.iter().rposition(|it| end - it.ip() >= LONG_JUMP).filter(|_| !self.has_indirect_jump);
        Some(&movable[alone.or_else(together)?..])
    }
}
