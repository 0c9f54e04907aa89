//! The copies of one batch, and what is known of each unit that has moved.

use crate::batch::{Batch, Decision};
use crate::body::Body;
use crate::graph::{Graph, OUTSIDE};
use crate::instruction::{Flow, Unit};
use crate::least_share;
use crate::mapped::FlowPoint;
use crate::outline::UnitId;
use crate::plan::{Detail, Plan};
use crate::shadow::Shadow;
use crate::survey::Survey;
use crate::tree::place_counters;
use crate::x86_64::decode::Source;
use crate::x86_64::emit::{Emitted, emit};
use crate::x86_64::{Asm, Mark, arms, frame};
use rayon::prelude::*;
use std::ops::Range;
use std::sync::OnceLock;

/// What is worked out again, and kept, for the units that turn out to matter.
#[derive(Default)]
struct Details {
    graph: OnceLock<Box<Graph>>,
    marks: OnceLock<Vec<Mark>>,
    heights: OnceLock<Vec<Option<u32>>>,
}

/// Its lists go by the batch's units.
pub struct Copies {
    /// Batches are numbered as they are made, and every process gets them in that order.
    pub number: u32,
    pub batch: Batch,
    /// Empty for a unit that stays.
    pub emitted: Vec<Emitted>,
    /// Where each starts in the shadow.
    pub offsets: Vec<u32>,
    /// There is one more, for the end.
    pub first_counters: Vec<u32>,
    details: Vec<Details>,
}

impl Copies {
    /// They have no offsets yet. `before` is the last batch so far.
    pub fn write(shadow: &Shadow, batch: Batch, surveys: Vec<Survey>, before: Option<&Self>) -> Self {
        let (source, plan) = (shadow.source(), &shadow.plan);
        let copy = |asm: &mut Asm, (unit, survey): (usize, Survey)| match survey.body {
            Some(body) if batch.is_moved(unit) && !plan.is_abandoned() => {
                let graph = counted_graph(source, &batch, plan, unit, body.unpack(batch.unit(unit)));
                emit(asm, source, &batch, plan, &graph, unit)
            }
            _ => Emitted::default(),
        };
        let surveys = surveys.into_par_iter().enumerate().with_min_len(least_share(&batch.outline, &batch.ids));
        let emitted: Vec<Emitted> = surveys.map_init(|| Asm::new(false), copy).collect();
        let mut first_counters = vec![before.map_or(0, |before| before.counters().end)];
        for (unit, copy) in emitted.iter().enumerate() {
            first_counters.push(first_counters[unit] + copy.counters.next_multiple_of(2));
        }
        let (number, details) = (before.map_or(0, |it| it.number + 1), emitted.iter().map(|_| Details::default()));
        Self { number, details: details.collect(), batch, emitted, offsets: Vec::new(), first_counters }
    }

    pub fn counters(&self) -> Range<u32> {
        self.first_counters[0]..self.first_counters[self.emitted.len()]
    }

    pub fn moved<'a>(&'a self, shadow: &'a Shadow) -> impl Iterator<Item = Moved<'a>> {
        let units = (0..self.emitted.len()).filter(|&unit| self.batch.is_moved(unit));
        units.map(move |unit| Moved { shadow, copies: self, unit })
    }
}

#[derive(Clone, Copy)]
pub struct Moved<'a> {
    pub shadow: &'a Shadow,
    pub copies: &'a Copies,
    /// Among those of its batch.
    pub unit: usize,
}

impl<'a> Moved<'a> {
    pub fn id(self) -> UnitId {
        self.batch().ids[self.unit]
    }

    pub fn batch(self) -> &'a Batch {
        &self.copies.batch
    }

    pub fn original(self) -> &'a Unit {
        self.batch().unit(self.unit)
    }

    pub fn decision(self) -> &'a Decision {
        &self.batch().decisions[self.unit]
    }

    pub fn emitted(self) -> &'a Emitted {
        &self.copies.emitted[self.unit]
    }

    /// Where its copy starts in the shadow.
    pub fn offset(self) -> u32 {
        self.copies.offsets[self.unit]
    }

    pub fn counters(self) -> Range<u32> {
        self.copies.first_counters[self.unit]..self.copies.first_counters[self.unit + 1]
    }

    fn details(self) -> &'a Details {
        &self.copies.details[self.unit]
    }

    pub fn graph(self) -> &'a Graph {
        self.details().graph.get_or_init(|| {
            let mut body = self.shadow.source().body(self.original());
            body.instructions.shrink_to_fit();
            body.references = Vec::new();
            Box::new(counted_graph(self.shadow.source(), self.batch(), &self.shadow.plan, self.unit, body))
        })
    }

    pub fn has_graph(self) -> bool {
        self.details().graph.get().is_some()
    }

    pub fn marks(self) -> &'a [Mark] {
        let (source, plan) = (self.shadow.source(), &self.shadow.plan);
        let marks = || emit(&mut Asm::new(true), source, self.batch(), plan, self.graph(), self.unit).code.marks;
        self.details().marks.get_or_init(marks)
    }

    /// Where a thread must go to continue at this instruction of the original.
    pub fn mark_to_resume(self, home: u64) -> Option<&'a Mark> {
        let body = &self.graph().body;
        // Padding that nothing was known to reach has no copy, and leads to what follows it.
        let mut index = body.index_of(home)?;
        loop {
            let instruction = &body.instructions[index];
            match self.marks().iter().find(|mark| mark.resumes && mark.home == instruction.address) {
                Some(mark) => return Some(mark),
                None => index = body.after(index).filter(|_| instruction.flow == Flow::Filler)?,
            }
        }
    }

    pub fn flow_point(self, mark: &Mark) -> Option<FlowPoint> {
        let next = if mark.past_block { u64::MAX } else { mark.home };
        (mark.node != OUTSIDE).then_some(FlowPoint { unit: self.id(), node: mark.node, next })
    }

    /// In a closed unit, the bytes from the stack pointer up to the return address.
    pub fn height(self, address: u64) -> Option<u32> {
        if !self.decision().closed {
            return None;
        }
        let (source, body) = (self.shadow.source(), &self.graph().body);
        let heights = self.details().heights.get_or_init(|| frame::heights(source, body).unwrap_or_default());
        // On the way out by a tail jump, the frame is gone.
        body.index_of(address).map_or(Some(0), |index| *heights.get(index)?)
    }
}

fn counted_graph(source: Source, batch: &Batch, plan: &Plan, unit: usize, body: Body) -> Graph {
    let mut graph = Graph::build(body, batch, unit);
    if plan.detail == Detail::Blocks {
        arms::allot(source, &batch.decisions[unit], &mut graph);
    }
    place_counters(&mut graph, plan);
    graph
}
