//! A rewritten module, ready to be linked at any address.

use crate::body::{Body, PackedBody};
use crate::graph::{Edge, Graph};
use crate::link::table_size;
use crate::module::{Coverage, Module};
use crate::plan::{Detail, Plan};
use crate::tree::place_counters;
use crate::x86_64::arrangement::Arrangement;
use crate::x86_64::decode::Source;
use crate::x86_64::emit::{Emitted, emit};
use crate::x86_64::{Asm, Assembled, Mark, arms, frame, runtime};
use rayon::prelude::*;
use std::sync::{Arc, OnceLock};
use tallyprof_binary::{Binary, CodeFacts, CodeRange, FileAddress, Import};

/// Why none of a module can be moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unmovable {
    /// This rules out counting anything in its process.
    UsesGs,
    TooLarge,
    NoFunctions,
    BadProbe,
    /// See [`CodeFacts::hazard`].
    Hazard(&'static str),
}

impl Unmovable {
    pub fn reason(self) -> &'static str {
        match self {
            Self::UsesGs => "it uses the GS register, which the counters need",
            Self::TooLarge => "it is too large for a copy to lie within reach of it",
            Self::NoFunctions => "it has neither symbols nor unwind tables to show where its functions are",
            Self::BadProbe => "a probe could not be encoded",
            Self::Hazard(reason) => reason,
        }
    }
}

/// What is worked out again, and kept, for the units that turn out to matter.
#[derive(Default)]
struct Details {
    graph: OnceLock<Box<Graph>>,
    marks: OnceLock<Vec<Mark>>,
    heights: OnceLock<Vec<Option<u32>>>,
}

pub struct Shadow {
    binary: Arc<Binary>,
    pub(crate) facts: CodeFacts,
    pub(crate) plan: Plan,
    pub(crate) module: Module,
    /// They come first in the shadow.
    pub(crate) routines: Assembled,
    /// Empty for a unit that stays.
    pub(crate) copies: Vec<Emitted>,
    pub(crate) arrangement: Arrangement,
    /// Each unit's first counter, and the number of them all.
    pub(crate) first_counters: Vec<u32>,
    indirect_sites: Vec<u32>,
    imports: OnceLock<Vec<Import>>,
    details: Vec<Details>,
}

impl Shadow {
    pub fn build(binary: Arc<Binary>, plan: Plan) -> Result<Self, Unmovable> {
        let mut facts = checked_facts(&binary)?;
        for range in plan.probes.iter().flat_map(|probes| probes.unlisted_functions()) {
            let place = facts.ranges.partition_point(|code| code.range.end <= range.start);
            if facts.ranges.get(place).is_none_or(|next| range.end <= next.range.start)
                && facts.text.iter().any(|text| text.start <= range.start && range.end <= text.end)
            {
                facts.ranges.insert(place, CodeRange { range: range.clone(), ..CodeRange::default() });
            }
        }
        let source = Source { file: binary.data(), facts: &facts };
        let (module, bodies) = Module::decide(source, &plan);
        if module.uses_thread_base {
            return Err(Unmovable::UsesGs);
        }
        let copy = |asm: &mut Asm, (unit, body): (usize, Option<PackedBody>)| match body {
            Some(body) if module.is_moved(unit) => {
                let graph = counted_graph(source, &module, &plan, unit, body.unpack(&module.units[unit]));
                emit(asm, source, &module, &plan, &graph, unit)
            }
            _ => Emitted::default(),
        };
        let copies: Vec<Emitted> = bodies.into_par_iter().enumerate().map_init(|| Asm::new(false), copy).collect();
        let mut asm = Asm::new(false);
        runtime::routines(&mut asm);
        plan.probes.iter().for_each(|probes| probes.routines(&mut asm));
        let routines = asm.finish();
        if routines.failed || copies.iter().any(|copy| copy.code.failed) {
            return Err(Unmovable::BadProbe);
        }

        let table = table_size(&facts, &module);
        let arrangement =
            Arrangement::of(&facts, &module, &copies, routines.bytes.len() as u64, table).ok_or(Unmovable::TooLarge)?;
        let (mut first_counters, mut counters) = (Vec::new(), 0);
        for copy in &copies {
            first_counters.push(counters);
            counters += copy.counters.next_multiple_of(2);
        }
        first_counters.push(counters);
        let details = copies.iter().map(|_| Details::default()).collect();
        let sites = copies
            .iter()
            .zip(&first_counters)
            .flat_map(|(copy, first)| copy.sites.iter().map(move |site| first + site));
        let (indirect_sites, imports) = (sites.collect(), OnceLock::new());
        Ok(Self {
            binary,
            facts,
            plan,
            module,
            routines,
            copies,
            arrangement,
            first_counters,
            indirect_sites,
            imports,
            details,
        })
    }

    /// What [`Shadow::build`] would count, without writing the code.
    pub fn survey(binary: &Binary) -> Result<Coverage, Unmovable> {
        let facts = checked_facts(binary)?;
        let (module, _) = Module::decide(Source { file: binary.data(), facts: &facts }, &Plan::default());
        if module.uses_thread_base { Err(Unmovable::UsesGs) } else { Ok(module.coverage) }
    }

    pub fn binary(&self) -> &Arc<Binary> {
        &self.binary
    }

    pub fn facts(&self) -> &CodeFacts {
        &self.facts
    }

    pub fn coverage(&self) -> &Coverage {
        &self.module.coverage
    }

    pub fn counters(&self) -> u32 {
        self.first_counters[self.copies.len()]
    }

    /// The entry of the moved function that holds this address.
    pub fn function_at(&self, address: u64) -> Option<u64> {
        let unit = self.module.unit_at(address).filter(|&unit| self.module.is_moved(unit))?;
        Some(self.module.units[unit].entry())
    }

    /// Whether the copy would miss a change to the read-only data in `range`: a table of jumps, or a slot for calls.
    pub fn relies_on_data_in(&self, range: &std::ops::Range<u64>) -> bool {
        let mut tables = self.module.decisions.iter().flat_map(|decision| &decision.tables);
        let is_call_slot = |&(slot, target): &(u64, u64)| {
            range.contains(&slot)
                && self.source().in_text(target)
                && self.facts.offset_tables.iter().any(|table| table.contains(&slot))
        };
        tables.any(|table| table.address < range.end && range.start < table.address + 8 * u64::from(table.length))
            || self.facts.pointers.iter().any(is_call_slot)
    }

    /// The first counter of each indirect call and jump, in order.
    pub fn indirect_sites(&self) -> &[u32] {
        &self.indirect_sites
    }

    pub fn entry_counter(&self, entry: FileAddress) -> Option<u32> {
        let unit = self.module.moved_entry(entry.0)?;
        Some(self.first_counters[unit] + self.graph(unit).blocks[0].counter(Edge::Arrival)?)
    }

    /// The symbol that the dynamic linker binds this slot to.
    pub fn import_at(&self, slot: u64) -> Option<&str> {
        let imports = self.imports.get_or_init(|| self.binary.imports());
        imports.iter().find(|import| import.slot == slot).map(|import| &*import.name)
    }

    /// The slot through which the linker's stub at this address jumps.
    pub fn slot_of_stub(&self, address: u64) -> Option<u64> {
        self.source().in_stubs(address).then(|| self.source().slot_of_stub(address))?
    }

    pub(crate) fn source(&self) -> Source<'_> {
        Source { file: self.binary.data(), facts: &self.facts }
    }

    pub(crate) fn graph(&self, unit: usize) -> &Graph {
        self.details[unit].graph.get_or_init(|| {
            let mut body = self.source().body(&self.module.units[unit]);
            body.instructions.shrink_to_fit();
            body.references = Vec::new();
            Box::new(counted_graph(self.source(), &self.module, &self.plan, unit, body))
        })
    }

    pub(crate) fn has_graph(&self, unit: usize) -> bool {
        self.details[unit].graph.get().is_some()
    }

    pub(crate) fn marks(&self, unit: usize) -> &[Mark] {
        let marks =
            || emit(&mut Asm::new(true), self.source(), &self.module, &self.plan, self.graph(unit), unit).code.marks;
        self.details[unit].marks.get_or_init(marks)
    }

    /// In a closed unit, the bytes from the stack pointer up to the return address.
    pub(crate) fn height(&self, unit: usize, address: u64) -> Option<u32> {
        if !self.module.decisions[unit].closed {
            return None;
        }
        let body = &self.graph(unit).body;
        let heights =
            self.details[unit].heights.get_or_init(|| frame::heights(self.source(), body).unwrap_or_default());
        // On the way out by a tail jump, the frame is gone.
        body.index_of(address).map_or(Some(0), |index| *heights.get(index)?)
    }
}

fn checked_facts(binary: &Binary) -> Result<CodeFacts, Unmovable> {
    const LARGEST_TEXT: u64 = 400 << 20;
    let facts = binary.code_facts();
    let text = crate::link::text_span(&facts);
    match facts.hazard {
        Some(hazard) => Err(Unmovable::Hazard(hazard)),
        None if text.end - text.start > LARGEST_TEXT => Err(Unmovable::TooLarge),
        None if facts.ranges.is_empty() => Err(Unmovable::NoFunctions),
        None => Ok(facts),
    }
}

fn counted_graph(source: Source, module: &Module, plan: &Plan, unit: usize, body: Body) -> Graph {
    let mut graph = Graph::build(body, module, unit);
    if plan.detail == Detail::Blocks {
        arms::allot(source, &module.decisions[unit], &mut graph);
    }
    place_counters(&mut graph, plan);
    graph
}
