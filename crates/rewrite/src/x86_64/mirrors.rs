//! Jumps through a read-only table of addresses, as `switch` and computed `goto` make.
//!
//! The copy has a *mirror* of the table, with the addresses of the targets' copies, and indexes that instead. Whenever
//! the jump turns out to use another table, or an entry past the end, it is made like [any other](super::dispatch).

use super::decode::Source;
use super::emit::Emitter;
use super::tables::Table;
use super::{Asm, Label, MarkKind};
use crate::batch::Decision;
use crate::graph::{Block, Graph, OUTSIDE};
use crate::instruction::Flow;
use crate::plan::Detail;
use crate::{instruction, op};
use iced_x86::{Code, ConditionCode, MemoryOperand, OpKind, Register};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Mirrors {
    /// By the table, and the register that its entries are loaded into.
    labels: BTreeMap<(Table, Option<Register>), Label>,
    /// The register that most of the unit's jumps load.
    usual: Option<Register>,
    /// Code that puts a target in a register, and goes on to its copy.
    loads: FxHashMap<(Register, u64), Label>,
}

/// `jmp [table + index*8]`, or a load from there and a jump to what was loaded.
#[derive(Clone, Copy)]
pub struct TableJump {
    /// Of the instruction that reads the table.
    pub position: usize,
    pub table: Table,
    /// None where the instruction holds the table's address.
    base: Register,
    index: Register,
    loaded: Option<Register>,
}

impl TableJump {
    pub fn of(source: Source, decision: &Decision, graph: &Graph, block: &Block) -> Option<Self> {
        let (tables, last) = (&decision.tables, graph.last(block));
        // Probes need the instructions one by one.
        if last.flow != Flow::IndirectJump || tables.is_empty() || block.live_out != 0 || graph.has_probes {
            return None;
        }
        let jump = source.decode_at(last.address);
        let loaded = (jump.op0_kind() == OpKind::Register).then(|| jump.op0_register());
        let position = block.instructions().nth_back(loaded.is_some().into())?;
        let read = source.decode_at(graph.body.instructions[position].address);
        let is_load = |register| (read.code(), read.op0_register()) == (Code::Mov_r64_rm64, register);
        let (base, index) = (read.memory_base(), read.memory_index());
        let is_indexed = index.is_gpr64()
            && read.memory_index_scale() == 8
            && !matches!(read.segment_prefix(), Register::FS | Register::GS);
        let table = match (base, read.memory_displacement64()) {
            _ if !is_indexed || !loaded.is_none_or(is_load) => return None,
            (Register::None, address) if source.facts.fixed_address => {
                tables.get(tables.binary_search_by_key(&address, |table| table.address).ok()?)?
            }
            (Register::None, _) | (_, 1..) => return None,
            (_, 0) => tables.iter().max_by_key(|table| table.length)?,
        };
        Some(Self { position, table: *table, base, index, loaded })
    }
}

impl<'a> Emitter<'a> {
    pub(super) fn plan_mirrors(&mut self) {
        if !self.batch.decisions[self.unit].tables.is_empty() {
            let mut loaded: Vec<_> = self.graph.blocks.iter().filter_map(|it| self.table_jump(it)?.loaded).collect();
            loaded.sort_unstable();
            self.mirrors.usual = loaded.chunk_by(PartialEq::eq).max_by_key(|same| same.len()).map(|same| same[0]);
        }
    }

    /// A jump that was left without arms has nothing to count its mirror's entries with.
    pub(super) fn table_jump(&self, block: &Block) -> Option<TableJump> {
        let jump = TableJump::of(self.source, &self.batch.decisions[self.unit], self.graph, block)?;
        (block.arms > 0 || self.plan.detail != Detail::Blocks).then_some(jump)
    }

    pub(super) fn jump_through_mirror(&mut self, block: &'a Block, jump: TableJump) {
        let TableJump { position, table, base, index, loaded } = jump;
        let otherwise = self.defer(move |emitter| {
            emitter.asm.mark(MarkKind::Program);
            if loaded.is_some() {
                let load = &emitter.graph.body.instructions[position];
                emitter.asm.raw(emitter.source.bytes(&(load.address..load.end())));
                (emitter.asm.place.home, emitter.asm.place.resumes) = (load.end(), true);
                emitter.asm.mark(MarkKind::Program);
            }
            emitter.indirect_jump(block);
        });
        op!(self.asm, Cmp_rm64_imm32, index, table.length as i32);
        self.asm.mark(MarkKind::Inside);
        self.asm.jump_if(ConditionCode::ae, otherwise);
        let mirror = *self.mirrors.labels.entry((table, loaded)).or_insert_with(|| self.asm.label());
        if base == Register::None {
            self.count_arm(block, index);
            // A narrow index reaches up to 4 GiB.
            let entry = MemoryOperand::with_index_scale_displ_size(index.full_register32(), 8, 0, 4);
            return self.asm.add_with_label(instruction!(Jmp_rm64, entry), mirror, None);
        }
        self.compare_and_jump(base, ConditionCode::ne, table.address, otherwise);
        self.count_arm(block, index);
        let entry = MemoryOperand::with_base_index_scale_displ_size(base, index, 8, 0, 8);
        self.asm.add_with_label(instruction!(Jmp_rm64, entry), mirror, Some(table.address));
    }

    /// Just before a block's arrival, this saves most jumps a detour.
    pub(super) fn load_usual_register(&mut self, block: &Block) {
        if let Some(register) = self.mirrors.usual.filter(|_| block.is_indirect_target) {
            self.load(register, self.graph.first(block).address);
        }
    }

    /// Gives the register what the skipped load would have.
    fn load(&mut self, register: Register, target: u64) -> Label {
        let label = self.asm.here();
        self.mirrors.loads.insert((register, target), label);
        self.stand(target, OUTSIDE, false);
        self.asm.mark(MarkKind::Inside);
        self.asm.add_at_home(instruction!(Lea_r64_m, register, Asm::relative()), target);
        label
    }

    /// Each mirror's label and entries. Call it once all arrivals are known and sorted.
    pub(super) fn mirror_entries(&mut self) -> Option<Vec<(Label, Vec<Label>)>> {
        let labels = std::mem::take(&mut self.mirrors.labels);
        let entries = |((table, loaded), label): ((Table, _), _)| {
            let entries = table.entries(self.source).map(|target| self.mirror_entry(target, loaded));
            Some((label, entries.collect::<Option<_>>()?))
        };
        labels.into_iter().map(entries).collect()
    }

    fn mirror_entry(&mut self, target: u64, loaded: Option<Register>) -> Option<Label> {
        let arrival = self.arrivals[self.arrivals.binary_search_by_key(&target, |&(address, _)| address).ok()?].1;
        let Some(register) = loaded else { return Some(arrival) };
        self.mirrors.loads.get(&(register, target)).copied().or_else(|| {
            let label = self.load(register, target);
            self.asm.jump(arrival);
            Some(label)
        })
    }
}
