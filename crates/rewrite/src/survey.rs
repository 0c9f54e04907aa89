//! A first look at one unit: whether it can move, and what it needs from the others.

use crate::body::{Body, PackedBody, Starts};
use crate::instruction::{ALL_FLAGS, Flow, ReferenceKind, Unit};
use crate::module::Entries;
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
    starts: Starts,
    pub calls: Vec<CallSite>,
    /// Where it jumps, or falls, into other code.
    pub jumps_out: Vec<u64>,
    /// The units to whose entries it passes control by name.
    pub callees: Vec<u32>,
    /// The other places outside it that it passes control to by name.
    pub other_destinations: Vec<u64>,
    /// Addresses in other code that it reads, or that it computes and that are no entries.
    pub mentions: Vec<u64>,
    pub has_indirect_jump: bool,
    /// Where its indirect jumps may land.
    pub targets: Vec<u64>,
    pub foreign_targets: Vec<u64>,
    pub tables: Vec<tables::Table>,
    /// Cold parts that none of its jumps starts.
    pub unreached_parts: Vec<u64>,
    /// It has no system call, and names every place that it passes control to.
    pub only_direct: bool,
    pub reads_flags_at_entry: bool,
    pub reads_flags_after_call: bool,
    /// Kept to save decoding it again.
    pub body: Option<PackedBody>,
}

impl Survey {
    pub fn of(source: Source, unit: &Unit, entries: &Entries) -> Self {
        let body = source.body(unit);
        let mut survey =
            Self { hazard: body.hazard, uses_thread_base: body.uses_thread_base, only_direct: true, ..Self::default() };
        let jumped_to = survey.note_transfers(unit, &body);
        let is_jumped_to = |address| body.index_of(address).is_some_and(|index| jumped_to[index]);
        survey.unreached_parts =
            unit.ranges[1..].iter().map(|range| range.start).filter(|&start| !is_jumped_to(start)).collect();
        survey.reads_flags_at_entry = reads_incoming_flags(&body, 0);
        survey.reads_flags_after_call =
            survey.calls.iter().filter_map(|call| body.index_of(call.address)).any(|call| {
                // Code that a jump also reaches may merely lie behind a call that never returns.
                let code = || body.instructions[call + 1..].iter().find(|next| !next.flow.is_padding());
                reads_incoming_flags(&body, call + 1)
                    && code()
                        .is_some_and(|next| !is_jumped_to(next.address) && !is_jumped_to(body.instructions[call].end()))
            });
        survey.note_destinations(entries);
        survey.note_references(source, unit, &body, entries);
        if survey.has_indirect_jump && survey.hazard.is_none() {
            let tables::Targets { own, foreign, tables } = tables::find(source, unit, &body);
            (survey.targets, survey.foreign_targets, survey.tables) = (own, foreign, tables);
            // Code that nothing jumps or falls to must be reached some other way.
            let mut flows_here = true;
            for (instruction, jumped_to) in
                body.instructions.iter().zip(jumped_to).filter(|(it, _)| !it.flow.is_padding())
            {
                if !flows_here && !jumped_to {
                    survey.targets.push(instruction.address);
                }
                flows_here = instruction.flow.continues();
            }
            survey.targets.sort_unstable();
            survey.targets.dedup();
        }
        survey.body = survey.hazard.is_none().then(|| body.pack());
        survey.starts = body.starts;
        survey
    }

    /// Returns which instructions its own jumps lead to.
    fn note_transfers(&mut self, unit: &Unit, body: &Body) -> Vec<bool> {
        let mut jumped_to = vec![false; body.instructions.len()];
        self.calls.reserve_exact(body.instructions.iter().filter(|instruction| instruction.flow.is_call()).count());
        for (index, instruction) in body.instructions.iter().enumerate().filter(|(_, it)| it.flow != Flow::Next) {
            let (flow, target) = (instruction.flow, instruction.target);
            if flow.is_direct_jump() {
                match body.index_of(target) {
                    Some(target) => jumped_to[target] = true,
                    None if unit.contains(target) => _ = self.hazard.get_or_insert(SPLIT_INSTRUCTION),
                    None => self.jumps_out.push(target),
                }
            } else if flow.is_call() {
                let (address, length) = (instruction.address, instruction.length);
                self.calls.push(CallSite { address, length, flow, target, last: only_padding_follows(body, index) });
            }
            self.has_indirect_jump |= flow == Flow::IndirectJump;
            self.only_direct &= !matches!(
                flow,
                Flow::SlotCall | Flow::SlotJump | Flow::IndirectCall | Flow::IndirectJump | Flow::SystemCall
            );
        }
        for (part, range) in body.parts.iter().zip(&unit.ranges) {
            let last = body.instructions[part.clone()].iter().rfind(|instruction| !instruction.flow.is_padding());
            if last.is_none_or(|last| last.flow.continues() && !last.flow.is_call()) && !unit.contains(range.end) {
                self.jumps_out.push(range.end);
            }
        }
        jumped_to
    }

    fn note_destinations(&mut self, entries: &Entries) {
        let called = self.calls.iter().filter(|call| call.flow == Flow::Call).map(|call| call.target);
        for destination in called.chain(self.jumps_out.iter().copied()) {
            match entries.get(&destination) {
                Some(&callee) => self.callees.push(callee),
                None => self.other_destinations.push(destination),
            }
        }
    }

    fn note_references(&mut self, source: Source, unit: &Unit, body: &Body, entries: &Entries) {
        for reference in body.references.iter().filter(|reference| source.in_text(reference.address)) {
            let (address, reads) = (reference.address, reference.kind == ReferenceKind::Access);
            if !unit.contains(address) {
                if reads || (reference.kind == ReferenceKind::Address && !entries.contains_key(&address)) {
                    self.mentions.push(address);
                }
            } else if reads
                || (address != unit.entry() && !(self.has_indirect_jump && body.index_of(address).is_some()))
            {
                self.hazard = self.hazard.or(Some(ADDRESS_TAKEN));
            }
        }
    }

    pub fn starts_instruction(&self, address: u64) -> bool {
        self.starts.index_of(address).is_some()
    }

    /// Whether an address that the program holds can be explained as the target of a computed `goto`.
    pub fn is_label(&self, address: u64) -> bool {
        self.has_indirect_jump && self.starts_instruction(address)
    }

    /// Whether its bytes are believed to be code, even if it cannot move.
    pub fn is_sound(&self) -> bool {
        self.hazard.is_none_or(|hazard| hazard == ADDRESS_TAKEN)
    }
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
