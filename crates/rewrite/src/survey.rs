//! A first look at one unit: whether it can move, and what it needs from the others.

use crate::instruction::{ALL_FLAGS, Body, Flow, ReferenceKind, Unit};
use crate::x86_64::decode::Source;
use crate::x86_64::tables;

pub const ADDRESS_TAKEN: &str = "an address in the middle of it is used, perhaps as data";
pub const SPLIT_INSTRUCTION: &str = "a jump leads into the middle of one of its instructions";

#[derive(Clone, Copy)]
pub struct CallSite {
    pub address: u64,
    pub length: u8,
    pub flow: Flow,
    pub target: u64,
    /// Nothing but padding follows, so the callee never returns.
    pub last: bool,
}

#[derive(Default)]
pub struct Survey {
    pub hazard: Option<&'static str>,
    pub uses_thread_base: bool,
    /// A bit for each byte of the unit's ranges, set where an instruction starts.
    starts: Vec<u64>,
    pub calls: Vec<CallSite>,
    /// Where it jumps, or falls, into other code.
    pub jumps_out: Vec<u64>,
    /// Addresses in other code that it reads or computes, and whether it reads them.
    pub mentions: Vec<(u64, bool)>,
    pub has_indirect_jump: bool,
    /// Where its indirect jumps may land.
    pub targets: Vec<u64>,
    pub foreign_targets: Vec<u64>,
    /// Cold parts that none of its jumps starts.
    pub unreached_parts: Vec<u64>,
    /// It has no system call, and names every place that it passes control to.
    pub only_direct: bool,
    pub reads_flags_at_entry: bool,
    pub reads_flags_after_call: bool,
    /// Kept to save decoding it again, where memory allows.
    pub body: Option<Body>,
}

impl Survey {
    pub fn of(source: Source, unit: &Unit, keep_body: bool) -> Self {
        let body = source.body(unit);
        let mut survey =
            Self { hazard: body.hazard, uses_thread_base: body.uses_thread_base, only_direct: true, ..Self::default() };
        let size: u64 = unit.ranges.iter().map(|range| range.end - range.start).sum();
        survey.starts = vec![0; size.div_ceil(64) as usize];
        let mut jumped_to = survey.starts.clone();
        for (index, instruction) in body.instructions.iter().enumerate() {
            set_bit(&mut survey.starts, unit, instruction.address);
            let flow = instruction.flow;
            if flow.is_direct_jump() && !set_bit(&mut jumped_to, unit, instruction.target) {
                survey.jumps_out.push(instruction.target);
            } else if flow.is_call() {
                let (address, length, target) = (instruction.address, instruction.length, instruction.target);
                survey.calls.push(CallSite { address, length, flow, target, last: only_padding_follows(&body, index) });
            }
            survey.has_indirect_jump |= flow == Flow::IndirectJump;
            survey.only_direct &= !matches!(
                flow,
                Flow::SlotCall | Flow::SlotJump | Flow::IndirectCall | Flow::IndirectJump | Flow::SystemCall
            );
        }
        if jumped_to.iter().zip(&survey.starts).any(|(jumped_to, starts)| jumped_to & !starts != 0) {
            survey.hazard = survey.hazard.or(Some(SPLIT_INSTRUCTION));
        }
        for (part, range) in body.parts.iter().zip(&unit.ranges) {
            let last = body.instructions[part.clone()].iter().rfind(|instruction| !instruction.flow.is_padding());
            if last.is_none_or(|last| last.flow.continues() && !last.flow.is_call()) && !unit.contains(range.end) {
                survey.jumps_out.push(range.end);
            }
        }
        let is_jumped_to = |address| has_bit(&jumped_to, unit, address);
        survey.unreached_parts =
            unit.ranges[1..].iter().map(|range| range.start).filter(|&start| !is_jumped_to(start)).collect();
        survey.reads_flags_at_entry = reads_incoming_flags(&body, 0);
        survey.reads_flags_after_call = body.instructions.iter().enumerate().any(|(index, call)| {
            // Code that a jump also reaches may merely lie behind a call that never returns.
            let code = || body.instructions[index + 1..].iter().find(|next| !next.flow.is_padding());
            call.flow.is_call()
                && reads_incoming_flags(&body, index + 1)
                && code().is_some_and(|next| !is_jumped_to(next.address) && !is_jumped_to(call.end()))
        });
        survey.note_references(source, unit, &body);
        if survey.has_indirect_jump && survey.hazard.is_none() {
            let tables::Targets { own, foreign } = tables::find(source, unit, &body);
            (survey.targets, survey.foreign_targets) = (own, foreign);
            // Code that nothing jumps or falls to must be reached some other way.
            let mut flows_here = true;
            for instruction in body.instructions.iter().filter(|instruction| !instruction.flow.is_padding()) {
                if !flows_here && !is_jumped_to(instruction.address) {
                    survey.targets.push(instruction.address);
                }
                flows_here = instruction.flow.continues();
            }
        }
        survey.body = keep_body.then_some(body);
        survey
    }

    fn note_references(&mut self, source: Source, unit: &Unit, body: &Body) {
        for reference in body.references.iter().filter(|reference| source.in_text(reference.address)) {
            let (address, reads) = (reference.address, reference.kind == ReferenceKind::Access);
            if !unit.contains(address) {
                if reference.kind != ReferenceKind::Constant {
                    self.mentions.push((address, reads));
                }
            } else if reads || (address != unit.entry() && !self.is_label(unit, address)) {
                self.hazard = self.hazard.or(Some(ADDRESS_TAKEN));
            }
        }
    }

    pub fn starts_instruction(&self, unit: &Unit, address: u64) -> bool {
        has_bit(&self.starts, unit, address)
    }

    /// Whether an address that the program holds can be explained as the target of a computed `goto`.
    pub fn is_label(&self, unit: &Unit, address: u64) -> bool {
        self.has_indirect_jump && self.starts_instruction(unit, address)
    }
}

fn bit_of(unit: &Unit, address: u64) -> Option<(usize, u64)> {
    let mut before = 0;
    for range in &unit.ranges {
        if range.contains(&address) {
            let position = before + (address - range.start);
            return Some(((position / 64) as usize, 1 << (position % 64)));
        }
        before += range.end - range.start;
    }
    None
}

/// False where the address is outside the unit.
fn set_bit(bits: &mut [u64], unit: &Unit, address: u64) -> bool {
    bit_of(unit, address).map(|(word, bit)| bits[word] |= bit).is_some()
}

fn has_bit(bits: &[u64], unit: &Unit, address: u64) -> bool {
    bit_of(unit, address).is_some_and(|(word, bit)| bits[word] & bit != 0)
}

fn only_padding_follows(body: &Body, index: usize) -> bool {
    let end = body.parts.iter().map(|part| part.end).find(|&end| end > index).unwrap_or(index + 1);
    body.instructions[index + 1..end].iter().all(|next| next.flow.is_padding())
}

/// Only hand-written code passes flags across a call.
fn reads_incoming_flags(body: &Body, from: usize) -> bool {
    let mut incoming = ALL_FLAGS;
    for instruction in body.instructions.iter().skip(from) {
        if instruction.reads & incoming != 0 {
            return true;
        }
        incoming &= !instruction.overwrites;
        if incoming == 0 || instruction.flow.ends_block() {
            break;
        }
    }
    false
}
