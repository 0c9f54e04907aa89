//! Decodes a unit, and notices what would make moving it unsafe.

use super::common;
use crate::body::Body;
use crate::instruction::{ALL_FLAGS, Flow, Instruction, Reference, ReferenceKind, Unit};
use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Mnemonic, OpKind, Register};
use std::ops::Range;
use tallyprof_binary::CodeFacts;

const UNDECODABLE: &str = "it has bytes that are not instructions";
const IMPLAUSIBLE: &str = "it has data among its instructions, or instructions that compilers do not write";
/// Compilers start functions at multiples of this.
const ALIGNMENT: u64 = 16;

/// A module's bytes, with what its file says of them.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub file: &'a [u8],
    pub facts: &'a CodeFacts,
}

impl<'a> Source<'a> {
    pub fn bytes_from(&self, address: u64) -> &'a [u8] {
        self.facts.bytes_from(self.file, address)
    }

    pub fn bytes(&self, range: &Range<u64>) -> &'a [u8] {
        self.bytes_from(range.start).get(..(range.end - range.start) as usize).unwrap_or_default()
    }

    pub fn decoder(&self, range: &Range<u64>) -> Decoder<'a> {
        Decoder::with_ip(64, self.bytes(range), range.start, DecoderOptions::NONE)
    }

    pub fn decoder_at(&self, address: u64) -> Decoder<'a> {
        Decoder::with_ip(64, self.bytes_from(address), address, DecoderOptions::NONE)
    }

    pub fn decode_at(&self, address: u64) -> iced_x86::Instruction {
        self.decoder_at(address).decode()
    }

    pub fn in_text(&self, address: u64) -> bool {
        self.facts.text.iter().any(|text| text.contains(&address))
    }

    pub fn in_stubs(&self, address: u64) -> bool {
        self.facts.stubs.iter().any(|stubs| stubs.contains(&address))
    }

    /// What a relocation will put in this slot.
    pub fn pointer_at(&self, slot: u64) -> Option<u64> {
        let pointers = &self.facts.pointers;
        pointers.binary_search_by_key(&slot, |&(slot, _)| slot).ok().map(|index| pointers[index].1)
    }

    /// The slot through which the stub at `address` jumps.
    pub fn slot_of_stub(&self, address: u64) -> Option<u64> {
        let mut decoder = self.decoder_at(address);
        let jump = decoder.iter().take(4).find(|instruction| instruction.flow_control() != FlowControl::Next)?;
        (jump.code() == Code::Jmp_rm64 && jump.is_ip_rel_memory_operand()).then(|| jump.ip_rel_memory_address())
    }

    /// Whether these bytes between functions are nothing but padding.
    pub fn is_padding(&self, gap: &Range<u64>) -> bool {
        let is_all = |filler: u8| self.bytes(gap).iter().all(|&byte| byte == filler);
        is_all(0) || is_all(0xcc) || self.decoder(gap).iter().all(|it| is_filler(&it))
    }

    /// Where the alignment padding at the start of these bytes ends.
    pub fn padding_end(&self, gap: &Range<u64>) -> u64 {
        let aligned = gap.start.next_multiple_of(16).min(gap.end);
        let is_filled = || self.decoder(&(gap.start..aligned)).iter().all(|it| is_filler(&it));
        if self.is_padding(gap) {
            gap.end
        } else if is_filled() {
            aligned
        } else {
            gap.start
        }
    }

    /// Where the zeros end that align the next section of code; `end` itself without any.
    pub fn section_padding_end(&self, end: u64) -> u64 {
        let is_next = |&start: &u64| {
            (end..end + ALIGNMENT).contains(&start) && self.bytes(&(end..start)) == &[0; 16][..(start - end) as usize]
        };
        self.facts.text.iter().map(|text| text.start).find(is_next).unwrap_or(end)
    }

    /// Where code of unknown bounds ends in a jump or return, and only the nops that align the next function follow.
    pub fn alignment_start(&self, code: &Range<u64>) -> u64 {
        let mut start = code.end;
        if code.is_empty() {
            return start;
        }
        for instruction in self.decoder(code) {
            match instruction.flow_control() {
                _ if instruction.is_invalid() => return code.end,
                _ if instruction.mnemonic() == Mnemonic::Nop => {}
                FlowControl::Return | FlowControl::UnconditionalBranch => start = instruction.next_ip(),
                _ => start = code.end,
            }
        }
        if code.end.is_multiple_of(ALIGNMENT) && code.end - start < ALIGNMENT { start } else { code.end }
    }

    pub fn body(&self, unit: &Unit) -> Body {
        let mut body = Body::default();
        body.instructions.reserve(unit.size() as usize / 3 + 1);
        let mut decoded = iced_x86::Instruction::default();
        for range in &unit.ranges {
            let first = body.instructions.len();
            let (mut decoder, mut address, mut rest) = (self.decoder(range), range.start, self.bytes(range));
            while !rest.is_empty() {
                let common = rest.first_chunk().and_then(|it| common::describe(it, address, self.facts.fixed_address));
                let instruction = common.unwrap_or_else(|| {
                    decoder.set_position((address - range.start) as usize).expect("a place among its bytes");
                    decoder.set_ip(address);
                    decoder.decode_out(&mut decoded);
                    self.describe(&decoder, &decoded, &mut body)
                });
                (address, rest) = (instruction.end(), &rest[instruction.length.into()..]);
                body.instructions.push(instruction);
            }
            if body.instructions.len() == first {
                body.hazard = Some(UNDECODABLE);
            }
            body.end_part(range);
        }
        // Compilers use the red zone only in functions that call nothing, where rbp may address it too.
        body.may_use_red_zone |= !body.instructions.iter().any(|instruction| instruction.flow.is_call());
        body
    }

    fn describe(&self, decoder: &Decoder, decoded: &iced_x86::Instruction, body: &mut Body) -> Instruction {
        let mut instruction = Instruction {
            address: decoded.ip(),
            target: 0,
            flow: Flow::Next,
            length: decoded.len() as u8,
            displacement_at: 0,
            reads: decoded.rflags_read() as u8 & ALL_FLAGS,
            overwrites: decoded.rflags_modified() as u8 & ALL_FLAGS,
        };
        let mnemonic = decoded.mnemonic();
        if mnemonic == Mnemonic::Nop {
            instruction.flow = Flow::Filler;
            return instruction;
        }
        if instruction.overwrites != 0 && may_keep_flags(decoded) {
            instruction.overwrites = 0;
        }
        body.uses_thread_base |=
            decoded.segment_prefix() == Register::GS || matches!(mnemonic, Mnemonic::Wrgsbase | Mnemonic::Rdgsbase);
        self.describe_operands(decoder, decoded, &mut instruction, body);
        match self.flow(decoded, &mut instruction, body.instructions.last()) {
            Ok(flow) => instruction.flow = flow,
            Err(hazard) => body.hazard = body.hazard.or(Some(hazard)),
        }
        instruction
    }

    fn describe_operands(
        &self,
        decoder: &Decoder,
        decoded: &iced_x86::Instruction,
        instruction: &mut Instruction,
        body: &mut Body,
    ) {
        let kind = if decoded.mnemonic() == Mnemonic::Lea { ReferenceKind::Address } else { ReferenceKind::Access };
        let displacement = decoded.memory_displacement64();
        let mut refer = |address, kind| body.references.push(Reference { address, kind });
        match decoded.memory_base() {
            Register::RIP => {
                instruction.target = displacement;
                instruction.displacement_at = decoder.get_constant_offsets(decoded).displacement_offset() as u8;
                refer(displacement, kind);
            }
            Register::EIP => body.hazard = Some(IMPLAUSIBLE),
            Register::RSP => body.may_use_red_zone |= (displacement as i64) < 0,
            // A branch keeps its target where a displacement would be.
            Register::None if !decoded.op_kinds().any(|kind| kind == OpKind::Memory) => {}
            Register::None if self.facts.fixed_address && self.facts.extent.contains(&displacement) => {
                // With `lea` and an index, the displacement is as likely to be a plain number.
                refer(displacement, if kind == ReferenceKind::Address { ReferenceKind::Constant } else { kind });
            }
            _ => {}
        }
        if self.facts.fixed_address {
            let moves_constant =
                matches!(decoded.code(), Code::Mov_r32_imm32 | Code::Mov_rm64_imm32 | Code::Mov_r64_imm64);
            if moves_constant && self.facts.extent.contains(&decoded.immediate(1)) {
                refer(decoded.immediate(1), ReferenceKind::Constant);
            }
        }
    }

    fn flow(
        &self,
        decoded: &iced_x86::Instruction,
        instruction: &mut Instruction,
        previous: Option<&Instruction>,
    ) -> Result<Flow, &'static str> {
        let control = decoded.flow_control();
        if control == FlowControl::Next {
            // Two zero bytes decode as this.
            let zeros = decoded.code() == Code::Add_rm8_r8
                && decoded.len() == 2
                && decoded.memory_base() == Register::RAX
                && decoded.op1_register() == Register::AL;
            return match decoded.code() {
                Code::Hlt => Ok(Flow::Halt),
                _ if zeros || decoded.is_privileged() => Err(IMPLAUSIBLE),
                _ => Ok(Flow::Next),
            };
        }
        if decoded.op0_kind() == OpKind::NearBranch64 {
            instruction.target = decoded.near_branch_target();
        }
        Ok(match decoded.code() {
            Code::INVALID => return Err(UNDECODABLE),
            Code::Jmp_rel8_64 | Code::Jmp_rel32_64 => Flow::Jump,
            Code::Call_rel32_64 => Flow::Call,
            Code::Call_rm64 => self.through_table(instruction, [Flow::Call, Flow::SlotCall, Flow::IndirectCall]),
            Code::Jmp_rm64 => self.through_table(instruction, [Flow::Jump, Flow::SlotJump, Flow::IndirectJump]),
            Code::Retnq | Code::Retnq_imm16 => Flow::Return,
            Code::Syscall if previous.and_then(|load| self.system_call_number(load)) == Some(RT_SIGRETURN) => {
                return Err("it returns from signal handlers");
            }
            Code::Syscall => {
                (instruction.reads, instruction.overwrites) = (0, 0);
                Flow::SystemCall
            }
            Code::Int3 => Flow::Breakpoint,
            Code::Xend | Code::Xabort_imm8 | Code::Xbegin_rel32 => return Err("it uses hardware transactions"),
            _ if decoded.is_jcc_short_or_near() => {
                // glibc jumps over a `lock` prefix while it has one thread. The copy keeps the lock, which is never wrong.
                if instruction.target == instruction.end() + 1 && self.decode_at(instruction.end()).has_lock_prefix() {
                    instruction.target = instruction.end();
                }
                Flow::Branch(decoded.condition_code())
            }
            _ if decoded.is_jcx_short() || decoded.is_loop() || decoded.is_loopcc() => Flow::ShortBranch,
            _ if control == FlowControl::Exception => Flow::Halt,
            _ => return Err(IMPLAUSIBLE),
        })
    }

    /// A slot of the global offset table never changes once it is bound, and often names a function of this module.
    fn through_table(&self, instruction: &mut Instruction, [direct, slot, indirect]: [Flow; 3]) -> Flow {
        let in_table = self.facts.offset_tables.iter().any(|table| table.contains(&instruction.target));
        if instruction.displacement_at == 0 || !in_table {
            return indirect;
        }
        match self.pointer_at(instruction.target).filter(|&target| self.in_text(target)) {
            Some(target) => {
                (instruction.target, instruction.displacement_at) = (target, 0);
                direct
            }
            None => slot,
        }
    }

    /// Only hand-written code takes flags from its caller.
    pub fn starts_by_reading_flags(&self, entry: u64) -> bool {
        let mut incoming = ALL_FLAGS;
        for decoded in self.decoder_at(entry) {
            if decoded.rflags_read() as u8 & incoming != 0 {
                return true;
            }
            incoming &= if may_keep_flags(&decoded) { ALL_FLAGS } else { !(decoded.rflags_modified() as u8) };
            if incoming == 0 || decoded.flow_control() != FlowControl::Next {
                break;
            }
        }
        false
    }

    /// The constant that `load` puts in rax.
    pub fn system_call_number(&self, load: &Instruction) -> Option<u64> {
        let decoded = self.decode_at(load.address);
        let loads_rax = matches!(decoded.code(), Code::Mov_r32_imm32 | Code::Mov_rm64_imm32)
            && matches!(decoded.op0_register(), Register::EAX | Register::RAX);
        loads_rax.then(|| decoded.immediate(1))
    }
}

const RT_SIGRETURN: u64 = 15;

/// Assemblers and GNU's linker pad with the first, and lld with the second.
fn is_filler(decoded: &iced_x86::Instruction) -> bool {
    matches!(decoded.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
}

/// With a count of zero, these leave the flags as they were.
fn may_keep_flags(decoded: &iced_x86::Instruction) -> bool {
    use Mnemonic::{Rcl, Rcr, Rol, Ror, Sal, Sar, Shl, Shld, Shr, Shrd};
    match decoded.mnemonic() {
        Rcl | Rcr | Rol | Ror | Sal | Sar | Shl | Shr => decoded.op1_kind() == OpKind::Register,
        Shld | Shrd => decoded.op2_kind() == OpKind::Register,
        _ => decoded.is_string_instruction(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_of_common_instructions_agrees_with_the_decoder() {
        let facts = CodeFacts { fixed_address: true, extent: 0..u64::MAX, ..CodeFacts::default() };
        let (source, mut described) = (Source { file: &[], facts: &facts }, 0);
        let starts =
            [&[][..], &[0x40], &[0x41], &[0x46], &[0x48], &[0x4f]].map(|rex| [rex.to_vec(), [rex, &[0x0f]].concat()]);
        for (start, pair) in starts.as_flattened().iter().flat_map(|start| (0..=u16::MAX).map(move |it| (start, it))) {
            for (scaled, filler) in [(0x24, 0xf0), (0x24, 0x01), (0x25, 0x10), (0x00, 0x00)] {
                let mut bytes = [filler; 16];
                bytes[..start.len()].copy_from_slice(start);
                bytes[start.len()..][..3].copy_from_slice(&[(pair >> 8) as u8, pair as u8, scaled]);
                let Some(common) = common::describe(&bytes, 0x1000, true) else { continue };
                let (mut decoder, mut body) = (Decoder::with_ip(64, &bytes, 0x1000, 0), Body::default());
                let decoded = decoder.decode();
                assert_eq!(common, source.describe(&decoder, &decoded, &mut body), "{bytes:x?}");
                let is_notable = body.hazard.is_some() || body.may_use_red_zone || body.uses_thread_base;
                assert!(!is_notable && body.references.is_empty(), "{bytes:x?}");
                described += 1;
            }
        }
        assert!(described > 500_000, "{described}");
    }
}
