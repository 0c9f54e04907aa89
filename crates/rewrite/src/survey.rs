//! A first look at one unit: whether it can move, and what it needs from the others.

use crate::body::{Body, PackedBody, Starts};
use crate::instruction::{ALL_FLAGS, Flow, Instruction, ReferenceKind, Unit};
use crate::outline::{Outline, UnitId};
use crate::shadow::Shadow;
use crate::x86_64::decode::Source;
use crate::x86_64::return_address::{self, Use};
use crate::x86_64::tables;
use crate::{LEAST_PARALLEL, least_share};
use iced_x86::Register;
use rayon::prelude::*;
use std::ops::Range;

pub const ADDRESS_TAKEN: &str = "an address in the middle of it is used, perhaps as data";
pub const SPLIT_INSTRUCTION: &str = "a jump leads into the middle of one of its instructions";
pub const DATA_AFTER_CALL: &str = "what follows one of its calls is used as data, or skipped";

#[derive(Clone, Copy)]
pub struct CallSite {
    pub address: u64,
    pub length: u8,
    pub flow: Flow,
    pub target: u64,
    /// Nothing but padding follows, so the callee never returns.
    pub last: bool,
    /// It asks `__morestack` for more stack.
    pub splits_stack: bool,
}

#[derive(Default)]
pub struct Survey {
    pub hazard: Option<&'static str>,
    pub uses_thread_base: bool,
    pub starts: Starts,
    /// Range after range.
    pub calls: Vec<CallSite>,
    /// Where it jumps, or falls, into other code.
    pub jumps_out: Vec<u64>,
    /// The units to whose entries it passes control by name: their ids, until [`Survey::number_within`].
    pub callees: Vec<u32>,
    /// The entries of those that are not in its batch.
    pub distant_callees: Vec<u64>,
    /// The other places outside it that it passes control to by name.
    pub other_destinations: Vec<u64>,
    /// Addresses in other code that it reads, or that it computes and that are no entries.
    pub mentions: Vec<u64>,
    /// The units whose entries' addresses it takes.
    pub taken_entries: Vec<UnitId>,
    /// The lowest and the highest address that it names by a displacement.
    pub named: Option<(u64, u64)>,
    pub has_indirect_jump: bool,
    /// It has a retpoline in place of an indirect jump.
    jumps_by_retpoline: bool,
    /// The calls with which its retpolines start, each with the register that holds the target.
    pub retpolines: Vec<(u64, Register)>,
    /// It takes what follows its callers' calls for data.
    pub reads_after_call: bool,
    /// Instructions that other code may know of: those whose address it takes, and those that nothing leads to.
    pub labels: Vec<u64>,
    /// Where its indirect jumps may land.
    pub targets: Vec<u64>,
    pub foreign_targets: Vec<u64>,
    pub tables: Vec<tables::Table>,
    /// Cold parts that none of its jumps starts, and the body of a function with a split stack.
    pub side_entries: Vec<u64>,
    /// It has no system call, and names every place that it passes control to.
    pub only_direct: bool,
    pub reads_flags_at_entry: bool,
    pub reads_flags_after_call: bool,
    /// Kept to save decoding it again.
    pub body: Option<PackedBody>,
}

/// What a caller must know of a function, which its first instructions tell.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Manners {
    pub reads_flags: bool,
    /// It takes what follows its callers' calls for data.
    pub reads_after_call: bool,
    /// If it is a retpoline, the register that holds the target.
    pub retpoline: Option<Register>,
}

impl Manners {
    pub fn at(source: Source, entry: u64) -> Self {
        Self {
            reads_flags: source.starts_by_reading_flags(entry),
            reads_after_call: return_address::use_at(source, entry) == Use::AsData,
            retpoline: retpoline_at(source, entry),
        }
    }
}

fn retpoline_at(source: Source, address: u64) -> Option<Register> {
    let &[0xe8, a, b, c, d, ..] = source.bytes_from(address) else { return None };
    let called = (address + 5).wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into());
    return_address::retpoline_register(source, called)
}

impl Survey {
    /// They are empty once the plan is abandoned.
    pub fn of_all(shadow: &Shadow, ids: &[UnitId]) -> Vec<Self> {
        let outline = &*shadow.outline;
        let survey = |&id: &UnitId| match shadow.plan.is_abandoned() {
            true => Self::default(),
            false => Self::of(shadow.source(), outline.unit(id), outline),
        };
        ids.par_iter().with_min_len(least_share(outline, ids)).map(survey).collect()
    }

    /// Of the code of unknown bounds, to learn where it may lead.
    pub fn of_strays(shadow: &Shadow) -> Vec<Self> {
        let survey = |unit: &Unit| Self::of(shadow.source(), unit, &shadow.outline);
        shadow.outline.gaps.unknown_code().par_iter().with_min_len(LEAST_PARALLEL).map(survey).collect()
    }

    /// Names its callees by their places among `ids`.
    pub fn number_within(&mut self, ids: &[UnitId], outline: &Outline) {
        self.callees.retain_mut(|callee| {
            let place = ids.binary_search(callee);
            self.distant_callees.extend(place.is_err().then(|| outline.unit(*callee).entry()));
            place.map(|place| *callee = place as u32).is_ok()
        });
    }

    fn of(source: Source, unit: &Unit, outline: &Outline) -> Self {
        let body = source.body(unit);
        let mut survey =
            Self { hazard: body.hazard, uses_thread_base: body.uses_thread_base, only_direct: true, ..Self::default() };
        let jumped_to = survey.note_transfers(source, unit, &body);
        let is_jumped_to = |address| body.index_of(address).is_some_and(|index| jumped_to[index]);
        survey.side_entries.extend(unreached_parts(unit, &body).filter(|&start| !is_jumped_to(start)));
        survey.reads_flags_at_entry = reads_incoming_flags(&body, 0);
        survey.reads_flags_after_call =
            survey.calls.iter().filter_map(|call| body.index_of(call.address)).any(|call| {
                // Code that a jump also reaches may merely lie behind a call that never returns.
                let code = || body.instructions[call + 1..].iter().find(|next| !next.flow.is_padding());
                reads_incoming_flags(&body, call + 1)
                    && code()
                        .is_some_and(|next| !is_jumped_to(next.address) && !is_jumped_to(body.instructions[call].end()))
            });
        survey.note_destinations(outline);
        survey.note_return_addresses(source, unit);
        survey.note_references(source, unit, &body, outline);
        if survey.has_indirect_jump && survey.hazard.is_none() {
            let tables::Targets { own, foreign, tables } = tables::find(source, unit, &body);
            (survey.targets, survey.foreign_targets, survey.tables) = (own, foreign, tables);
            survey.targets.extend(unreached_code(&body, &jumped_to));
            survey.targets.sort_unstable();
            survey.targets.dedup();
            // It may count from that label to any of the others, and so may whoever it tells.
            if !survey.labels.is_empty() {
                survey.labels.extend(survey.targets.iter().filter(|&&target| target != unit.entry()));
            }
        } else if survey.hazard.is_none() {
            survey.labels.extend(unreached_code(&body, &jumped_to));
        }
        survey.body = survey.hazard.is_none().then(|| body.pack());
        survey.starts = body.starts;
        survey
    }

    /// Returns which instructions its own jumps lead to.
    fn note_transfers(&mut self, source: Source, unit: &Unit, body: &Body) -> Vec<bool> {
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
                let split_body = split_stack_body(source, body, index);
                let (last, splits_stack) = (only_padding_follows(body, index), split_body.is_some());
                self.side_entries.extend(split_body);
                self.calls.push(CallSite { address, length, flow, target, last, splits_stack });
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

    fn note_destinations(&mut self, outline: &Outline) {
        let called = self.calls.iter().filter(|call| call.flow == Flow::Call).map(|call| call.target);
        for destination in called.chain(self.jumps_out.iter().copied()) {
            match outline.entries.get(&destination) {
                Some(&callee) => self.callees.push(callee),
                None => self.other_destinations.push(destination),
            }
        }
    }

    fn note_return_addresses(&mut self, source: Source, unit: &Unit) {
        self.reads_after_call = return_address::use_at(source, unit.entry()) == Use::AsData;
        let is_inner =
            |call: &&CallSite| call.flow == Flow::Call && call.target != unit.entry() && unit.contains(call.target);
        for call in self.calls.iter().filter(is_inner) {
            match return_address::retpoline_register(source, call.target) {
                Some(register) => self.retpolines.push((call.address, register)),
                // Code calls into itself to learn where it is, and that is to find its data.
                None if return_address::use_at(source, call.target) != Use::None => {
                    self.hazard.get_or_insert(DATA_AFTER_CALL);
                }
                None => {}
            }
        }
        let is_retpoline = |&target: &u64| retpoline_at(source, target).is_some();
        self.jumps_by_retpoline = !self.retpolines.is_empty() || self.jumps_out.iter().any(is_retpoline);
    }

    fn note_references(&mut self, source: Source, unit: &Unit, body: &Body, outline: &Outline) {
        let named = body.references.iter().filter(|it| it.kind != ReferenceKind::Constant).map(|it| it.address);
        self.named = named.clone().min().zip(named.max());
        for reference in body.references.iter().filter(|reference| source.in_text(reference.address)) {
            let (address, reads) = (reference.address, reference.kind == ReferenceKind::Access);
            self.taken_entries.extend(outline.entries.get(&address));
            if !unit.contains(address) {
                if reads || (reference.kind == ReferenceKind::Address && !outline.is_entry(address)) {
                    self.mentions.push(address);
                }
            } else if reads
                || (address != unit.entry() && !(self.has_computed_jump() && body.index_of(address).is_some()))
            {
                self.hazard = self.hazard.or(Some(ADDRESS_TAKEN));
            } else if address != unit.entry() {
                self.labels.push(address);
            }
        }
    }

    pub fn starts_instruction(&self, address: u64) -> bool {
        self.starts.index_of(address).is_some()
    }

    /// Whether an address that the program holds can be explained as the target of a computed `goto`.
    pub fn is_label(&self, address: u64) -> bool {
        self.has_computed_jump() && self.starts_instruction(address)
    }

    pub fn add_label(&mut self, address: u64) {
        self.labels.push(address);
        self.targets.extend(self.has_indirect_jump.then_some(address));
    }

    pub fn has_computed_jump(&self) -> bool {
        self.has_indirect_jump || self.jumps_by_retpoline
    }

    /// Those in one of its ranges.
    pub fn calls_in(&self, range: &Range<u64>) -> &[CallSite] {
        let from = |address| {
            let index = self.starts.index_of(address);
            self.calls.partition_point(|call| self.starts.index_of(call.address) < index)
        };
        let after = &self.calls[from(range.start)..];
        &after[..after.partition_point(|call| range.contains(&call.address))]
    }

    /// Whether its bytes are believed to be code, even if it cannot move.
    pub fn is_sound(&self) -> bool {
        self.hazard.is_none_or(|hazard| hazard == ADDRESS_TAKEN)
    }
}

/// The cold parts that the range before does not run into.
fn unreached_parts(unit: &Unit, body: &Body) -> impl Iterator<Item = u64> {
    let runs_into = |before: &Instruction, start| before.end() == start && before.flow.continues();
    let starts = unit.ranges.iter().zip(&body.parts).skip(1);
    starts
        .filter(move |(range, part)| {
            !body.instructions[..part.start].last().is_some_and(|it| runs_into(it, range.start))
        })
        .map(|(range, _)| range.start)
}

/// The instructions that nothing jumps or falls to, which must be reached some other way.
fn unreached_code(body: &Body, jumped_to: &[bool]) -> Vec<u64> {
    let (mut unreached, mut flows_here) = (Vec::new(), true);
    for (instruction, &jumped_to) in body.instructions.iter().zip(jumped_to) {
        flows_here |= jumped_to;
        if !instruction.flow.is_padding() {
            unreached.extend((!flows_here).then_some(instruction.address));
            flows_here = instruction.flow.continues();
        }
    }
    unreached
}

/// Where the function goes on, if this call is the one in the prologue of a function with a split stack.
fn split_stack_body(source: Source, body: &Body, call: usize) -> Option<u64> {
    let [before, _, after, rest] = body.instructions[call.checked_sub(1)?..].first_chunk()?;
    (after.flow == Flow::Return && return_address::splits_stack(source, before.address, rest.address))
        .then_some(rest.address)
}

fn only_padding_follows(body: &Body, index: usize) -> bool {
    let end = body.parts.get(body.parts.partition_point(|part| part.end <= index)).map_or(index + 1, |part| part.end);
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
