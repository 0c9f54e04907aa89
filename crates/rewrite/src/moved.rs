//! The copies of one batch, and what is known of each unit that has moved.

use crate::batch::{Batch, Decision};
use crate::body::Body;
use crate::digest::Digest;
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
use crate::x86_64::{Asm, Mark, Marks, arms, frame};
use rayon::prelude::*;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

/// What is kept only for the units that turn out to matter, and mostly worked out again for that.
#[derive(Default)]
struct Details {
    digest: OnceLock<Digest>,
    marks: OnceLock<Marks>,
    body: OnceLock<Box<Body>>,
    heights: OnceLock<Vec<Option<u32>>>,
    is_prepared: AtomicBool,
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
        // A later batch is about to run, while most of a whole module never does.
        let keeps_details = before.is_some();
        let copy = |asm: &mut Asm, (unit, survey): (usize, Survey)| {
            let Some(body) = survey.body.filter(|_| batch.is_moved(unit) && !plan.is_abandoned()) else {
                return Default::default();
            };
            let graph = counted_graph(source, &batch, plan, unit, body.unpack(batch.unit(unit)));
            let (mut emitted, mut details) = (emit(asm, source, &batch, plan, &graph, unit), Details::default());
            if keeps_details {
                details.marks = std::mem::take(&mut emitted.code.marks).into();
                details.digest = Digest::of(source, &batch.decisions[unit], &graph).into();
            }
            (emitted, details)
        };
        let surveys = surveys.into_par_iter().enumerate().with_min_len(least_share(&batch.outline, &batch.ids));
        let (emitted, details): (Vec<Emitted>, Vec<Details>) =
            surveys.map_init(|| Asm::new(keeps_details), copy).unzip();
        let mut first_counters = vec![before.map_or(0, |before| before.counters().end)];
        for (unit, copy) in emitted.iter().enumerate() {
            first_counters.push(first_counters[unit] + copy.counters.next_multiple_of(2));
        }
        let number = before.map_or(0, |before| before.number + 1);
        Self { number, batch, emitted, offsets: Vec::new(), first_counters, details }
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

    fn graph(self) -> Graph {
        let source = self.shadow.source();
        counted_graph(source, self.batch(), &self.shadow.plan, self.unit, source.body(self.original()))
    }

    pub fn body(self) -> &'a Body {
        self.details().body.get_or_init(|| Box::new(self.shadow.source().body(self.original())))
    }

    pub fn digest(self) -> &'a Digest {
        self.details().digest.get_or_init(|| Digest::of(self.shadow.source(), self.decision(), &self.graph()))
    }

    /// Makes its digest. Returns whether this is the first such call.
    pub fn prepare(self) -> bool {
        self.digest();
        !self.details().is_prepared.swap(true, Ordering::Relaxed)
    }

    pub fn marks(self) -> &'a Marks {
        self.details().marks.get_or_init(|| {
            let (source, graph) = (self.shadow.source(), self.graph());
            self.details().digest.get_or_init(|| Digest::of(source, self.decision(), &graph));
            emit(&mut Asm::new(true), source, self.batch(), &self.shadow.plan, &graph, self.unit).code.marks
        })
    }

    /// Where a thread must go to continue at this instruction of the original.
    pub fn mark_to_resume(self, home: u64) -> Option<Mark> {
        let body = self.body();
        // Padding that nothing was known to reach has no copy, and leads to what follows it.
        let mut index = body.index_of(home)?;
        loop {
            let instruction = &body.instructions[index];
            match self.marks().resuming(instruction.address) {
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
        let (source, body) = (self.shadow.source(), self.body());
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
