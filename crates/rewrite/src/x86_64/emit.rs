//! Writes a unit's copy: its blocks in their order, then the code that rarely runs.

use super::decode::Source;
use super::laps::Lap;
use super::mirrors::Mirrors;
use super::patches::{CallForm, HomeCall};
use super::{Asm, Assembled, Check, Label, MarkKind, Scratch, Target, slab_slot};
use crate::batch::Batch;
use crate::graph::{
    Block, Edge, Graph, Node, OUTSIDE, Way, counter_would_clobber, live_before, node_after, node_before,
};
use crate::instruction::{Flags, Flow, Instruction};
use crate::loops::Loops;
use crate::plan::{Event, Plan, Site};
use crate::{instruction, op};
use iced_x86::MemoryOperand;
use iced_x86::Register::{self, RAX};
use std::cell::OnceCell;
use std::sync::Arc;

#[derive(Default)]
pub struct Emitted {
    pub code: Assembled,
    /// Where a call that needs no entry counter goes.
    pub uncounted_entry: u32,
    /// Where doors and indirect jumps lead, sorted by the low half of their address at home.
    arrivals: Vec<(u32, u32)>,
    pub counters: u32,
    /// The first counter of each indirect call and jump.
    pub sites: Vec<u32>,
}

impl Emitted {
    pub fn arrival(&self, home: u64) -> Option<u32> {
        let found = self.arrivals.binary_search_by_key(&(home as u32), |&(address, _)| address).ok()?;
        Some(self.arrivals[found].1)
    }
}

type Deferred<'a> = Box<dyn FnOnce(&mut Emitter<'a>) + 'a>;

pub struct Emitter<'a> {
    pub asm: &'a mut Asm,
    pub source: Source<'a>,
    pub batch: &'a Batch,
    pub graph: &'a Graph,
    pub unit: usize,
    pub scratch: Scratch,
    /// The calls from home that are yet to be written, in the order of the blocks.
    pub calls: std::vec::IntoIter<HomeCall>,
    pub plan: &'a Plan,
    /// Of each block, in the lap that is being written.
    pub labels: Vec<Label>,
    pub lap: Option<Lap>,
    pub arrivals: Vec<(u64, Label)>,
    pub mirrors: Mirrors,
    deferred: Vec<Deferred<'a>>,
    constants: Vec<(u64, Label)>,
    loops: OnceCell<Arc<Loops>>,
}

pub fn emit<'a>(
    asm: &'a mut Asm,
    source: Source<'a>,
    batch: &'a Batch,
    plan: &'a Plan,
    graph: &'a Graph,
    unit: usize,
) -> Emitted {
    let labels = graph.blocks.iter().map(|_| asm.label()).collect();
    let scratch = Scratch { below_red_zone: graph.body.may_use_red_zone };
    let (mirrors, deferred, constants, loops) = Default::default();
    let arrivals = Vec::with_capacity(graph.blocks.len());
    let calls = batch.unit(unit).ranges.iter().flat_map(|range| batch.patches.calls_in(range));
    let calls = calls.filter(|call| call.form != CallForm::InCopy).copied().collect::<Vec<_>>().into_iter();
    let mut emitter = Emitter {
        asm,
        source,
        batch,
        graph,
        unit,
        scratch,
        calls,
        plan,
        labels,
        lap: None,
        arrivals,
        mirrors,
        deferred,
        constants,
        loops,
    };
    emitter.plan_mirrors();
    let uncounted_entry = emitter.entry();
    let mut written = 0;
    for tight in &graph.tight_loops {
        (written..*tight.blocks.start()).for_each(|index| emitter.block_with_arrival(index));
        emitter.tight_loop(tight);
        written = tight.blocks.end() + 1;
    }
    (written..graph.blocks.len()).for_each(|index| emitter.block_with_arrival(index));
    while !emitter.deferred.is_empty() {
        std::mem::take(&mut emitter.deferred).into_iter().for_each(|write| write(&mut emitter));
    }
    emitter.arrivals.sort_unstable_by_key(|&(address, _)| address);
    let has_data = emitter.data().is_some();
    let mut code = emitter.asm.finish();
    let mut arrivals: Vec<_> =
        emitter.arrivals.iter().map(|&(address, label)| (address as u32, code.offset_of(label))).collect();
    arrivals.sort_unstable();
    let uncounted_entry = code.offset_of(uncounted_entry);
    code.forget_labels();
    code.failed |= !has_data;
    Emitted {
        code,
        uncounted_entry,
        arrivals,
        counters: graph.counters,
        sites: graph.blocks.iter().filter_map(|block| block.site_counter()).collect(),
    }
}

impl<'a> Emitter<'a> {
    /// Puts code after the unit's blocks, standing for the same place in the program as now.
    pub fn defer(&mut self, write: impl FnOnce(&mut Self) + 'a) -> Label {
        let (label, place) = (self.asm.label(), self.asm.place);
        self.deferred.push(Box::new(move |emitter| {
            emitter.asm.bind(label);
            emitter.asm.place = place;
            emitter.asm.mark(MarkKind::Inside);
            write(emitter);
        }));
        label
    }

    /// Labels eight bytes that hold where `address` is in the process.
    pub fn constant(&mut self, address: u64) -> Label {
        if let Some(&(_, label)) = self.constants.iter().find(|&&(known, _)| known == address) {
            return label;
        }
        let label = self.asm.label();
        self.constants.push((address, label));
        label
    }

    /// Fails if a table is not what it was when the module was surveyed.
    fn data(&mut self) -> Option<()> {
        let mirrors = self.mirror_entries()?;
        if !(mirrors.is_empty() && self.constants.is_empty()) {
            self.asm.begin_data();
        }
        for (address, label) in std::mem::take(&mut self.constants) {
            self.asm.bind(label);
            self.asm.absolute(address);
        }
        for (label, entries) in mirrors {
            self.asm.bind(label);
            entries.into_iter().for_each(|entry| self.asm.address_of(entry));
        }
        Some(())
    }

    pub(super) fn stand(&mut self, home: u64, node: Node, past_block: bool) {
        let place = &mut self.asm.place;
        (place.home, place.node, place.past_block) = (home, node, past_block);
    }

    pub(super) fn stand_before(&mut self, index: usize, kind: MarkKind) {
        self.stand(self.graph.first(&self.graph.blocks[index]).address, node_before(index), false);
        self.asm.mark(kind);
    }

    fn entry(&mut self) -> Label {
        let block = &self.graph.blocks[0];
        let (first, counted) = (self.graph.first(block), self.asm.here());
        self.arrivals.push((first.address, counted));
        self.count_arrival(0);
        let uncounted = self.asm.here();
        self.stand_before(0, MarkKind::Inside);
        self.probes(Event::Entry, first, true, block.live_in);
        uncounted
    }

    pub(super) fn block_with_arrival(&mut self, index: usize) {
        self.arrival(index);
        self.block(index);
    }

    pub(super) fn arrival(&mut self, index: usize) {
        let block = &self.graph.blocks[index];
        if index == 0 || !block.has_arrival {
            return;
        }
        let arrive = move |emitter: &mut Self| {
            emitter.count_arrival(index);
            if block.has_door {
                emitter.probes(Event::Resume, emitter.graph.first(block), true, block.live_in);
            }
        };
        let label = if !self.graph.is_fallen_into(index) {
            self.load_usual_register(block);
            let label = self.asm.here();
            arrive(self);
            label
        } else if block.counter(Edge::Arrival).is_some() || (block.has_door && self.graph.has_probes) {
            self.defer(move |emitter| {
                arrive(emitter);
                emitter.stand_before(index, MarkKind::Probe);
                emitter.asm.jump(emitter.labels[index]);
            })
        } else {
            self.labels[index]
        };
        self.arrivals.push((self.graph.first(block).address, label));
    }

    /// A signal waits until an entry is counted, or the arc that led here would have no call to match it.
    fn count_arrival(&mut self, index: usize) {
        let block = &self.graph.blocks[index];
        self.stand(self.graph.first(block).address, OUTSIDE, false);
        self.asm.mark(if index == 0 { MarkKind::Inside } else { MarkKind::Probe });
        self.count(block.counter(Edge::Arrival), counter_would_clobber(block.live_in), node_before(index));
    }

    /// Adds one to the counter, if there is one, which takes the thread to the node `then`.
    fn count(&mut self, counter: Option<u32>, keep_flags: bool, then: Node) {
        match counter {
            Some(counter) if keep_flags => {
                let (saved, counter) = (self.scratch.slot(0), slab_slot(Register::None, counter * 8));
                op!(self.asm, Mov_rm64_r64, saved, RAX);
                self.asm.mark(MarkKind::Inside);
                self.asm.add_at_counter(instruction!(Mov_r64_rm64, RAX, counter));
                op!(self.asm, Lea_r64_m, RAX, MemoryOperand::with_base_displ(RAX, 1));
                self.asm.add_at_counter(instruction!(Mov_rm64_r64, counter, RAX));
                (self.asm.place.node, self.asm.place.past_block) = (then, false);
                self.asm.mark(MarkKind::Inside);
                op!(self.asm, Mov_r64_rm64, RAX, saved);
            }
            Some(counter) => self.asm.increment(counter),
            None => {}
        }
        (self.asm.place.node, self.asm.place.past_block) = (then, false);
    }

    pub fn probes(&mut self, event: Event, instruction: &Instruction, starts_block: bool, live: Flags) {
        if !self.graph.has_probes {
            return;
        }
        let decoded = self.source.decode_at(instruction.address);
        let function = self.batch.unit(self.unit).entry();
        let loops = &|| self.loops.get_or_init(|| Loops::of(self.graph, self.batch, self.unit));
        let site = Site {
            event,
            function,
            instruction: &decoded,
            starts_block,
            flags_live: live != 0,
            scratch: self.scratch,
            loops,
        };
        self.asm.mark(MarkKind::Inside);
        self.plan.probes.iter().for_each(|probes| probes.emit(&site, self.asm));
    }

    pub(super) fn block(&mut self, index: usize) {
        let block = &self.graph.blocks[index];
        let instructions = &self.graph.body.instructions[block.instructions()];
        let (counter_place, keep_flags) = self.graph.counter_place(block);
        let mut live = Vec::new();
        if self.graph.has_probes {
            let backwards = instructions.iter().rev().scan(block.live_out, |live, instruction| {
                *live = live_before(instruction, *live);
                Some(*live)
            });
            live.extend(backwards);
        }
        self.asm.bind(self.labels[index]);
        self.stand(0, node_before(index), false);
        let (mut bytes, table_jump) = (self.source.bytes_from(instructions[0].address), self.table_jump(block));
        for (position, instruction) in block.instructions().zip(instructions) {
            (self.asm.place.home, self.asm.place.resumes) = (instruction.address, true);
            if position == counter_place {
                self.asm.mark(MarkKind::Probe);
                self.count(self.own_counter(block, Edge::Body), keep_flags, node_after(index));
            }
            if let Some(live) = live.pop() {
                self.probes(Event::Instruction, instruction, position == block.instructions().start, live);
            }
            let (own, onwards) = (&bytes[..instruction.length.into()], bytes);
            bytes = &bytes[own.len()..];
            if let Some(jump) = table_jump.filter(|jump| jump.position == position) {
                self.asm.mark(MarkKind::Program);
                return self.jump_through_mirror(block, jump);
            }
            if instruction.flow == Flow::Next {
                self.asm.mark_copy()
            } else {
                self.asm.mark(MarkKind::Program)
            }
            match instruction.flow {
                Flow::Filler => {}
                Flow::Next if instruction.displacement_at == 0 => self.asm.copy_first(own.len(), onwards),
                Flow::Next | Flow::Breakpoint | Flow::Halt => {
                    self.asm.copy(own, instruction.displacement_at, instruction.target)
                }
                _ => self.last_instruction(index, instruction, own),
            }
        }
        if self.end_block(index) && block.next != Way::None {
            self.follow(index, Edge::Next);
        }
    }

    fn last_instruction(&mut self, index: usize, instruction: &Instruction, bytes: &[u8]) {
        let block = &self.graph.blocks[index];
        match instruction.flow {
            Flow::Jump => {
                self.count_target(block);
                self.before_leaving(block, Edge::Taken);
                self.asm.mark(MarkKind::Program);
                self.asm.transfer(None, self.destination(block, Edge::Taken));
            }
            Flow::Branch(condition) => {
                let (condition, target) =
                    self.end_of_lap(index, condition).unwrap_or_else(|| (condition, self.branch_target(index)));
                self.asm.transfer(Some(condition), target);
            }
            Flow::ShortBranch => {
                let (target, not_taken) = (self.branch_target(index), self.asm.label());
                self.asm.raw(&bytes[..bytes.len() - 1]);
                // Taken, it skips the short jump that follows.
                self.asm.raw(&[2]);
                self.asm.mark(MarkKind::Inside);
                self.asm.jump(not_taken);
                self.asm.transfer(None, target);
                self.asm.bind(not_taken);
            }
            Flow::Return | Flow::SlotJump => {
                self.probes(Event::Exit { tail: instruction.flow != Flow::Return }, instruction, false, block.live_out);
                self.asm.mark(MarkKind::Program);
                self.asm.copy(bytes, instruction.displacement_at, instruction.target);
            }
            Flow::SystemCall => self.system_call(block, instruction, bytes),
            Flow::IndirectJump => self.indirect_jump(block),
            _ => self.call(block),
        }
    }

    fn system_call(&mut self, block: &Block, instruction: &Instruction, bytes: &[u8]) {
        let mut earlier = self.graph.body.instructions[block.instructions()].iter().rev();
        if Check::concerns(earlier.find_map(|load| self.source.system_call_number(load))) {
            self.asm.mark(MarkKind::Inside);
            self.asm.guard_system_call();
            self.asm.mark(MarkKind::Program);
        }
        self.asm.raw(bytes);
        if block.returns_to().is_none() {
            self.stand(instruction.end(), OUTSIDE, false);
            self.asm.mark(MarkKind::Probe);
            self.asm.transfer(None, Target::Home(instruction.end()));
        } else if self.graph.has_probes {
            // A thread that sleeps in the call stands here. Inside a probe, its signals would wait for the call to end.
            self.stand(instruction.end(), OUTSIDE, false);
            self.asm.mark(MarkKind::Probe);
            op!(self.asm, Nopd);
        }
    }

    fn branch_target(&mut self, index: usize) -> Target {
        let block = &self.graph.blocks[index];
        if block.counter(Edge::Taken).is_none() && (block.taken != Way::Away || !self.graph.has_probes) {
            return self.destination(block, Edge::Taken);
        }
        Target::Label(self.defer(move |emitter| emitter.follow(index, Edge::Taken)))
    }

    /// Counts an edge out of a block, and goes along it.
    fn follow(&mut self, index: usize, edge: Edge) {
        let block = &self.graph.blocks[index];
        let last = self.graph.last(block);
        let Some((from, to)) = self.graph.ends(index, edge) else { return };
        self.stand(if edge == Edge::Taken { last.target } else { last.end() }, from, true);
        self.asm.mark(MarkKind::Probe);
        let counter = self.own_counter(block, edge);
        self.count(
            counter,
            counter.is_some() && counter_would_clobber(self.graph.live_on(self.batch, block, edge)),
            to,
        );
        self.before_leaving(block, edge);
        if let (Edge::Next, Way::Block(next), true) = (edge, block.next, self.graph.has_probes) {
            self.fall_into(&self.graph.blocks[next as usize]);
        }
        if edge == Edge::Taken || block.next != Way::Block(index as u32 + 1) {
            self.asm.mark(if to == OUTSIDE { MarkKind::Inside } else { MarkKind::Probe });
            self.asm.transfer(None, self.destination(block, edge));
        }
    }

    fn fall_into(&mut self, block: &Block) {
        let instruction = &self.source.decode_at(self.graph.first(block).address);
        let (function, flags_live) = (self.batch.unit(self.unit).entry(), block.live_in != 0);
        let site = Site {
            event: Event::Instruction,
            function,
            instruction,
            starts_block: true,
            flags_live,
            scratch: self.scratch,
            loops: &|| self.loops.get_or_init(|| Loops::of(self.graph, self.batch, self.unit)),
        };
        self.asm.mark(MarkKind::Inside);
        self.plan.probes.iter().for_each(|probes| probes.falling_into(&site, self.asm));
    }

    fn before_leaving(&mut self, block: &Block, edge: Edge) {
        let last = self.graph.last(block);
        let (way, address) = if edge == Edge::Taken { (block.taken, last.target) } else { (block.next, last.end()) };
        if way == Way::Away && self.graph.has_probes && !self.batch.outline.is_interior(address) {
            self.probes(Event::Exit { tail: true }, last, false, self.graph.live_on(self.batch, block, edge));
        }
    }

    fn destination(&self, block: &Block, edge: Edge) -> Target {
        let last = self.graph.last(block);
        match (edge, block.taken, block.next) {
            (Edge::Taken, Way::Block(to), _) | (Edge::Next, _, Way::Block(to)) => {
                Target::Label(self.labels[to as usize])
            }
            (Edge::Taken, ..) => self.batch.way_to(last.target, (last.flow == Flow::Jump).then_some(self.unit)),
            _ => self.batch.way_to(last.end(), None),
        }
    }
}
