//! A module's rewritten code, ready to be linked at any address. That of a large module grows as its units are reached.

use crate::batch::{Batch, Coverage, Surroundings};
use crate::concerned;
use crate::frontier::{self, Conflict, Frontier};
use crate::link::{table_size, text_span};
use crate::moved::{Copies, Moved};
use crate::outline::{Outline, UnitId};
use crate::plan::{Detail, Plan};
use crate::planes::Planes;
use crate::survey::Survey;
use crate::x86_64::arrangement::Arrangement;
use crate::x86_64::decode::Source;
use crate::x86_64::patches::Patches;
use crate::x86_64::vacancies::Vacancies;
use crate::x86_64::{Asm, Assembled, runtime};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock, RwLockReadGuard};
use tallyprof_binary::{Binary, CodeFacts, CodeRange, FileAddress, Import};

/// From so much code on, units wait until they are reached. That makes their calls a little slower, and it pays sooner
/// in a library, of which a program uses a part, than in an executable, of which a long run uses most.
const LARGE_LIBRARY: u64 = 2 << 20;
const LARGE_EXECUTABLE: u64 = 32 << 20;
/// Only a module of less than this leaves room, within a displacement's reach, for copies of unknown size.
const LARGEST_WAITING_EXTENT: u64 = 512 << 20;

/// Why none of a module can be moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unmovable {
    /// This rules out counting anything in its process.
    UsesGs,
    TooLarge,
    NoFunctions,
    BadProbe,
    Interrupted,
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
            Self::Interrupted => "the recording was interrupted while it was being prepared",
            Self::Hazard(reason) => reason,
        }
    }
}

#[derive(Default)]
struct Index {
    batches: Vec<Arc<Copies>>,
    /// The units that have moved, by where their copies start.
    by_offset: BTreeMap<u32, UnitId>,
}

/// What the next batch starts from.
struct Growth {
    frontier: Frontier,
    planes: Planes,
    vacancies: Vacancies,
}

pub struct Shadow {
    binary: Arc<Binary>,
    pub(crate) facts: CodeFacts,
    pub(crate) plan: Plan,
    pub(crate) outline: Arc<Outline>,
    /// They come first in the shadow.
    pub(crate) routines: Assembled,
    pub(crate) arrangement: Arrangement,
    pub(crate) has_planes: bool,
    /// Its code, and all that the code names by a displacement.
    pub(crate) named_span: Range<u64>,
    /// For each unit that waits no more: its batch, and its place in that.
    decided: Vec<OnceLock<(Arc<Copies>, u32)>>,
    index: RwLock<Index>,
    /// `None` where the first batch has all the units.
    growth: Option<Mutex<Growth>>,
    imports: OnceLock<Vec<Import>>,
}

impl Shadow {
    pub fn build(binary: Arc<Binary>, plan: Plan) -> Result<Self, Unmovable> {
        let shadow = Self::empty(binary, plan)?;
        heed(&shadow.plan)?;
        if shadow.may_wait() { shadow.begin() } else { shadow.complete() }
    }

    /// What [`Shadow::build`] would count if all of the module ran, without writing the code.
    pub fn survey(binary: Arc<Binary>) -> Result<Coverage, Unmovable> {
        let shadow = Self::empty(binary, Plan::default())?;
        let (batch, _) = shadow.decide_on_all()?;
        Ok(Coverage::of(&shadow.outline, [&batch]))
    }

    fn empty(binary: Arc<Binary>, plan: Plan) -> Result<Self, Unmovable> {
        heed(&plan)?;
        let facts = checked_facts(&binary, &plan)?;
        heed(&plan)?;
        let outline = Arc::new(Outline::of(Source { file: binary.data(), facts: &facts }));
        let mut asm = Asm::new(false);
        runtime::routines(&mut asm);
        plan.probes.iter().for_each(|probes| probes.routines(&mut asm));
        let routines = Some(asm.finish()).filter(|routines| !routines.failed).ok_or(Unmovable::BadProbe)?;
        let decided = outline.units.iter().map(|_| OnceLock::new()).collect();
        let (named_span, (arrangement, has_planes, index, growth, imports)) =
            (facts.extent.clone(), Default::default());
        Ok(Self {
            binary,
            facts,
            plan,
            outline,
            routines,
            arrangement,
            has_planes,
            named_span,
            decided,
            index,
            growth,
            imports,
        })
    }

    fn code_size(&self) -> u64 {
        self.facts.text.iter().map(|text| text.end - text.start).sum()
    }

    /// A feature with probes everywhere may need to see them all before the program starts.
    fn may_wait(&self) -> bool {
        let Self { facts, plan, .. } = self;
        self.code_size() >= if self.binary.is_executable() { LARGE_EXECUTABLE } else { LARGE_LIBRARY }
            && facts.extent.end - facts.extent.start < LARGEST_WAITING_EXTENT
            && plan.detail != Detail::Nothing
            && !plan.is_for_running
            && plan.probes.iter().all(|probes| probes.only_in().is_some())
    }

    fn decide_on_all(&self) -> Result<(Batch, Vec<Survey>), Unmovable> {
        let ids: Vec<UnitId> = (0..self.outline.units.len() as u32).collect();
        let mut surveys = concerned::surveys(self).unwrap_or_else(|| Survey::of_all(self, &ids));
        let strays = Survey::of_strays(self);
        heed(&self.plan)?;
        let batch = Batch::decide(self, ids, &mut surveys, &strays, Surroundings::default(), &mut BTreeSet::new());
        if batch.uses_thread_base { Err(Unmovable::UsesGs) } else { Ok((batch, surveys)) }
    }

    /// Rewrites every unit.
    fn complete(mut self) -> Result<Self, Unmovable> {
        let (mut batch, surveys) = self.decide_on_all()?;
        let mut planes = Planes::new(&self.facts);
        planes.assign(&mut batch, &surveys);
        let mut copies = self.write(batch, surveys)?;
        self.has_planes = !planes.is_empty();
        let (routines, table) = (self.routines.bytes.len() as u64, table_size(&self.facts, self.has_planes));
        (self.arrangement, copies.offsets) =
            Arrangement::of(&self.facts, &copies, routines, table).ok_or(Unmovable::TooLarge)?;
        self.named_span = copies.batch.named_span.clone();
        self.add(copies);
        Ok(self)
    }

    /// Rewrites only the units that cannot wait.
    fn begin(mut self) -> Result<Self, Unmovable> {
        let vacancies;
        (self.arrangement, vacancies) =
            Vacancies::arrange(&self.facts, self.routines.bytes.len() as u64).ok_or(Unmovable::TooLarge)?;
        let mut growth = Growth { frontier: Frontier::default(), planes: Planes::new(&self.facts), vacancies };
        match self.grow(&mut growth, frontier::cannot_wait(&self), &Survey::of_strays(&self)) {
            Ok(()) => Ok(Self { growth: Some(Mutex::new(growth)), ..self }),
            Err(Conflict::UsesGs) => Err(Unmovable::UsesGs),
            Err(Conflict::Other(_)) => self.complete(),
        }
    }

    /// Rewrites the unit at this address, if it still waits. After a conflict it goes on waiting.
    pub fn reach(&self, address: FileAddress) -> Result<(), Conflict> {
        let Some((growth, id)) = self.growth.as_ref().zip(self.outline.unit_at(address.0)) else { return Ok(()) };
        let growth = &mut growth.lock().unwrap_or_else(PoisonError::into_inner);
        if self.waits(id) { self.grow(growth, vec![id], &[]) } else { Ok(()) }
    }

    fn grow(&self, growth: &mut Growth, seeds: Vec<UnitId>, strays: &[Survey]) -> Result<(), Conflict> {
        let (mut batch, surveys) = growth.frontier.next_batch(self, seeds, strays)?;
        growth.planes.assign(&mut batch, &surveys);
        let mut copies = self.write(batch, surveys).or(Err(Conflict::Other("reached code that cannot be copied")))?;
        let offsets = growth.vacancies.fill(&copies);
        copies.offsets = offsets.ok_or(Conflict::Other("ran more code than there was room to copy"))?;
        self.add(copies);
        Ok(())
    }

    fn write(&self, batch: Batch, surveys: Vec<Survey>) -> Result<Copies, Unmovable> {
        let before = self.index().batches.last().cloned();
        let copies = Copies::write(self, batch, surveys, before.as_deref());
        heed(&self.plan)?;
        if copies.emitted.iter().any(|copy| copy.code.failed) { Err(Unmovable::BadProbe) } else { Ok(copies) }
    }

    fn add(&self, copies: Copies) {
        let copies = Arc::new(copies);
        for (&id, unit) in copies.batch.ids.iter().zip(0..) {
            self.decided[id as usize].get_or_init(|| (copies.clone(), unit));
        }
        let mut index = self.index.write().unwrap_or_else(PoisonError::into_inner);
        index.by_offset.extend(copies.moved(self).map(|moved| (moved.offset(), moved.id())));
        index.batches.push(copies);
    }

    fn index(&self) -> RwLockReadGuard<'_, Index> {
        self.index.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn binary(&self) -> &Arc<Binary> {
        &self.binary
    }

    pub fn facts(&self) -> &CodeFacts {
        &self.facts
    }

    /// See [`Plan::is_for_running`].
    pub fn is_for_running(&self) -> bool {
        self.plan.is_for_running
    }

    /// Whether some of its units wait until they are reached.
    pub fn grows(&self) -> bool {
        self.growth.is_some()
    }

    /// How many there are so far.
    pub fn batches(&self) -> usize {
        self.index().batches.len()
    }

    pub(crate) fn copies_of(&self, batches: Range<usize>) -> Vec<Arc<Copies>> {
        self.index().batches[batches].to_vec()
    }

    /// Units that still wait are in neither of its lists.
    pub fn coverage(&self) -> Coverage {
        Coverage::of(&self.outline, self.index().batches.iter().map(|copies| &copies.batch))
    }

    /// How many there are so far.
    pub fn counters(&self) -> u32 {
        self.index().batches.last().map_or(0, |last| last.counters().end)
    }

    /// How many counters to keep room for. Compiled code needs some two thirds of its size in bytes.
    pub fn most_counters(&self) -> u32 {
        let text = text_span(&self.facts);
        if self.grows() { ((text.end - text.start) / size_of::<u64>() as u64) as u32 } else { self.counters() }
    }

    /// The entry of the counted function that holds this address. One that still waits has not run.
    pub fn function_at(&self, address: u64) -> Option<u64> {
        let id = self.outline.entries.get(&address).copied().or_else(|| self.outline.unit_at(address));
        let id = id.filter(|&id| self.waits(id) || self.moved(id).is_some())?;
        Some(self.outline.unit(id).entry())
    }

    /// Whether the copy would miss a change to the read-only data in `range`: a table of jumps, or a slot for calls.
    pub fn relies_on_data_in(&self, range: &Range<u64>) -> bool {
        let meets = |other: &Range<u64>| other.start < range.end && range.start < other.end;
        let is_call_slot = |&(slot, target): &(u64, u64)| {
            range.contains(&slot)
                && self.source().in_text(target)
                && self.facts.offset_tables.iter().any(|table| table.contains(&slot))
        };
        let index = self.index();
        let mut tables = index.batches.iter().flat_map(|copies| &copies.batch.decisions).flat_map(|it| &it.tables);
        // Code that still waits may have a table anywhere.
        (self.grows() && self.facts.constants.iter().any(meets))
            || tables.any(|table| meets(&(table.address..table.address + 8 * u64::from(table.length))))
            || self.facts.pointers.iter().any(is_call_slot)
    }

    /// The first counter of each indirect call and jump in the units that have some of these counters. Both are in order.
    pub fn indirect_sites(&self, counters: impl Iterator<Item = u32>) -> impl Iterator<Item = u32> {
        self.owners_of(counters)
            .flat_map(|moved| moved.emitted().sites.iter().map(move |it| moved.counters().start + it))
    }

    /// The units that have some of these counters, which are in order.
    pub(crate) fn owners_of(&self, counters: impl Iterator<Item = u32>) -> impl Iterator<Item = Moved<'_>> {
        let mut end = 0;
        counters.filter_map(move |counter| {
            let owner = (end <= counter).then(|| self.owner_of(counter))??;
            end = owner.counters().end;
            Some(owner)
        })
    }

    fn owner_of(&self, counter: u32) -> Option<Moved<'_>> {
        let batches = &self.index().batches;
        let copies = batches.get(batches.partition_point(|copies| copies.counters().end <= counter))?;
        self.moved(copies.batch.ids[copies.first_counters[1..].partition_point(|&end| end <= counter)])
    }

    pub fn entry_counter(&self, entry: FileAddress) -> Option<u32> {
        let moved = self.moved(*self.outline.entries.get(&entry.0)?)?;
        let [mut arrivals, ..] = moved.digest().blocks[0].counters();
        Some(moved.counters().start + arrivals.next()?)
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

    pub(crate) fn waits(&self, id: UnitId) -> bool {
        self.decided[id as usize].get().is_none()
    }

    /// Whether it waits when a process loads the module.
    pub(crate) fn waits_at_first(&self, id: UnitId) -> bool {
        self.decided[id as usize].get().is_none_or(|(copies, _)| copies.number > 0)
    }

    pub(crate) fn moved(&self, id: UnitId) -> Option<Moved<'_>> {
        let (copies, unit) = self.decided[id as usize].get()?;
        copies.batch.is_moved(*unit as usize).then_some(Moved { shadow: self, copies, unit: *unit as usize })
    }

    pub(crate) fn moved_at(&self, address: u64) -> Option<Moved<'_>> {
        self.moved(self.outline.unit_at(address)?)
    }

    /// The unit whose copy holds this offset of the shadow.
    pub(crate) fn moved_to(&self, offset: u32) -> Option<Moved<'_>> {
        let moved = self.moved(*self.index().by_offset.range(..=offset).next_back()?.1)?;
        (((offset - moved.offset()) as usize) < moved.emitted().code.bytes.len()).then_some(moved)
    }

    /// The batch that overwrites this byte of the original, with its patches.
    pub(crate) fn patches_over(&self, address: u64) -> Option<(&Copies, &Patches)> {
        let batches = self.outline.units_near(address).filter_map(|id| self.decided[id as usize].get());
        batches.map(|(copies, _)| (&**copies, &copies.batch.patches)).find(|(_, patches)| patches.is_dead(address))
    }

    pub(crate) fn has_door(&self, address: u64) -> bool {
        let door = self.patches_over(address).and_then(|(_, patches)| patches.door_through(address));
        door.is_some_and(|door| door.address == address)
    }
}

fn heed(plan: &Plan) -> Result<(), Unmovable> {
    if plan.is_abandoned() { Err(Unmovable::Interrupted) } else { Ok(()) }
}

fn checked_facts(binary: &Binary, plan: &Plan) -> Result<CodeFacts, Unmovable> {
    const LARGEST_TEXT: u64 = 400 << 20;
    let mut facts = binary.code_facts();
    let text = text_span(&facts);
    match facts.hazard {
        Some(hazard) => return Err(Unmovable::Hazard(hazard)),
        None if text.end - text.start > LARGEST_TEXT => return Err(Unmovable::TooLarge),
        None if facts.ranges.is_empty() => return Err(Unmovable::NoFunctions),
        None => {}
    }
    for range in plan.probes.iter().flat_map(|probes| probes.unlisted_functions()) {
        let place = facts.ranges.partition_point(|code| code.range.end <= range.start);
        if facts.ranges.get(place).is_none_or(|next| range.end <= next.range.start)
            && facts.text.iter().any(|text| text.start <= range.start && range.end <= text.end)
        {
            facts.ranges.insert(place, CodeRange { range: range.clone(), ..CodeRange::default() });
        }
    }
    Ok(facts)
}
