//! Value probes: conditions and captures, compiled from [`Term`]s.
//!
//! A condition that needs only registers and memory that is known to be readable runs in line. Everything else, and
//! what follows a match, is a routine of the spot's own.

mod arithmetic;
mod frame;
mod reads;
mod terms;

use frame::Frame;
use iced_x86::Register::{self, R8, RAX, RCX, RDX};
use rustc_hash::{FxHashMap, FxHashSet};
use tallyprof_binary::Term;
use tallyprof_rewrite::x86_64::{Asm, Request, Routine, Scratch, Stream, slab_slot};
use tallyprof_rewrite::{Event, Probes, Site, op};
use terms::{Compiler, GENERAL};

const SPOT: Routine = Routine::named("value probe");
/// Holds the stream's cursor while a record is written.
const CURSOR: Register = R8;

/// Where the probes' memory lies in a slab.
#[derive(Clone, Copy, Debug)]
pub struct Area(pub u32);

/// What each probe counts.
#[derive(Clone, Copy, Debug)]
pub enum Counter {
    Hits,
    Undecided,
    /// Only those that write no record.
    Matches,
}

impl Area {
    pub const MOST_PROBES: usize = 256;
    /// The longest text that a condition can compare with.
    pub const LONGEST_TEXT: usize = 256;
    const ENTRIES: u32 = 1024;
    const ENTRY_SIZE: u32 = 64;

    /// The words that a thread fills in for itself, which must be zero when it starts.
    pub fn thread_facts(self) -> [u32; 2] {
        [self.own_id(), self.has_thread_pointer()]
    }

    /// As the thread knows it, which in a namespace is not as the recorder does.
    fn own_id(self) -> u32 {
        self.0
    }

    fn has_thread_pointer(self) -> u32 {
        self.0 + 8
    }

    fn text(self) -> u32 {
        self.0 + 64
    }

    pub fn counter(self, probe: usize, counter: Counter) -> u32 {
        self.0 + 512 + 24 * probe as u32 + 8 * counter as u32
    }

    /// Each entry is a frame's address and the registers of its arguments. The address also chooses the entry.
    fn entries(self) -> u32 {
        self.0 + 8192
    }

    pub fn stream(self) -> Stream {
        Stream::new(self.entries() + Self::ENTRIES * Self::ENTRY_SIZE, 16)
    }

    pub fn size(self) -> u32 {
        self.stream().id() as u32 - self.0 + self.stream().size()
    }
}

/// How a spot relates to the instruction at its address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum When {
    /// Its function is called.
    Entry,
    Before,
    /// The instruction before it leads into it.
    FallingInto,
    /// It is a conditional jump, and is taken.
    Jumping,
    /// It is a jump, and leaves the function.
    Leaving,
}

/// Something that a match copies. In the record it is a word of status, then its bytes.
///
/// The status's low byte is 0, or 1 more than the index in `Missing::ALL`. The rest is how many bytes were copied.
#[derive(Clone, Debug, PartialEq)]
pub enum Capture {
    Word(Term),
    /// As many as are readable of `length`, and of `most`.
    Bytes {
        address: Term,
        length: Term,
        most: u32,
    },
}

impl Capture {
    /// The spot's id and the time stamp.
    pub const HEADER_WORDS: u32 = 2;
    pub const MOST_WORDS: u32 = Stream::LONGEST_RECORD / 8;

    pub fn words(&self) -> u32 {
        match self {
            Self::Word(_) => 2,
            Self::Bytes { most, .. } => 1 + most.div_ceil(8),
        }
    }

    /// The word at which each starts in their record, and then the record's length.
    pub fn starts(captures: &[Self]) -> Vec<u32> {
        let mut starts = vec![Self::HEADER_WORDS];
        captures.iter().for_each(|capture| starts.push(starts[starts.len() - 1] + capture.words()));
        starts
    }

    fn terms(&self) -> Vec<&Term> {
        match self {
            Self::Word(term) => vec![term],
            Self::Bytes { address, length, .. } => vec![address, length],
        }
    }
}

/// One probe at one instruction.
#[derive(Clone, Debug)]
pub struct Spot {
    /// Unique in the recording.
    pub id: u32,
    pub probe: usize,
    /// The entry of the function that holds it.
    pub function: u64,
    pub address: u64,
    pub when: When,
    pub condition: Term,
    /// `None` only counts the matches.
    pub captures: Option<Vec<Capture>>,
    /// After each record, the thread makes this request, with the spot's id.
    pub request: Option<Request>,
}

impl Spot {
    /// How far the request's stack pointer is below the program's.
    pub const DEPTH_AT_REQUEST: u64 = Scratch::CLEARANCE as u64 + 8;

    fn terms(&self) -> impl Iterator<Item = &Term> {
        self.captures.iter().flatten().flat_map(Capture::terms).chain([&self.condition])
    }
}

/// The spots of one module.
pub struct ValueProbes {
    area: Area,
    spots: FxHashMap<(u64, When), Vec<Compiled>>,
    /// The functions whose arguments are needed after their registers have been used again.
    keep_arguments: FxHashSet<u64>,
}

struct Compiled {
    spot: Spot,
    /// The registers that the condition needs; `None` if it cannot run in line.
    in_line: Option<Vec<Register>>,
}

impl ValueProbes {
    pub fn new(area: Area, spots: Vec<Spot>) -> Self {
        let mut probes = Self { area, spots: Default::default(), keep_arguments: Default::default() };
        for spot in spots {
            if spot.terms().any(|term| term.count(|term| matches!(term, Term::AtEntry { .. })) > 0) {
                probes.keep_arguments.insert(spot.function);
            }
            let needs = Compiler::needs(area, &[], |compiler| _ = compiler.condition(&spot.condition, spot.probe));
            let fits = !needs.calls && !needs.floats && needs.slots <= Scratch::SLOTS;
            let in_line = fits.then_some(needs.registers);
            probes.spots.entry((spot.address, spot.when)).or_default().push(Compiled { spot, in_line });
        }
        probes
    }

    fn emit_at(&self, site: &Site, when: When, asm: &mut Asm) {
        for compiled in self.spots.get(&(site.instruction.ip(), when)).into_iter().flatten() {
            self.in_line(compiled, site, asm);
        }
    }

    fn emit_if_jumping(&self, site: &Site, asm: &mut Asm) {
        let condition = site.instruction.condition_code();
        if condition != iced_x86::ConditionCode::None
            && self.spots.contains_key(&(site.instruction.ip(), When::Jumping))
        {
            let (taken, done) = (asm.label(), asm.label());
            asm.jump_if(condition, taken);
            asm.jump(done);
            asm.bind(taken);
            self.emit_at(site, When::Jumping, asm);
            asm.bind(done);
        }
    }

    fn count(&self, asm: &mut Asm, spot: &Spot, counter: Counter) {
        op!(asm, Inc_rm64, slab_slot(Register::None, self.area.counter(spot.probe, counter)));
    }

    fn in_line(&self, Compiled { spot, in_line }: &Compiled, site: &Site, asm: &mut Asm) {
        let registers = in_line.as_deref().unwrap_or_default();
        let frame = enter(site, registers, asm);
        self.count(asm, spot, Counter::Hits);
        let (routine, is_lowered) = (SPOT.numbered(spot.id), frame.depth != 0);
        let call = move |asm: &mut Asm| {
            if is_lowered {
                return asm.call_routine(routine);
            }
            asm.lower_stack();
            asm.call_routine(routine);
            asm.raise_stack(0);
        };
        match (in_line, &spot.condition) {
            (_, Term::Constant(0)) => {}
            (_, Term::Constant(_)) if spot.captures.is_none() => self.count(asm, spot, Counter::Matches),
            (None, _) | (_, Term::Constant(_)) => {
                frame.restore(asm);
                call(asm);
            }
            (Some(_), condition) => {
                let holds = Compiler::new(asm, self.area, &frame, &[]).condition(condition, spot.probe);
                frame.restore(asm);
                asm.rarely_if(holds, call);
            }
        }
        leave(site, &frame, asm);
    }

    /// Called with the stack lowered, and free to change the flags.
    fn routine(&self, Compiled { spot, in_line }: &Compiled, asm: &mut Asm) {
        let starts = Capture::starts(spot.captures.as_deref().unwrap_or_default());
        let condition = if in_line.is_some() { &Term::Constant(1) } else { &spot.condition };
        let needs = Compiler::needs(self.area, &starts, |compiler| {
            compiler.condition(condition, spot.probe);
            spot.captures.iter().flatten().enumerate().for_each(|(index, it)| compiler.capture(index, it));
        });
        let size = 8 * needs.slots;
        let frame = Frame {
            depth: Spot::DEPTH_AT_REQUEST as i64 + size,
            first_slot: size - 8,
            saved: vec![RAX, RCX, RDX, CURSOR],
            saves_floats: needs.floats,
        };
        let finish = |asm: &mut Asm| {
            frame.restore(asm);
            asm.move_stack(size);
        };
        asm.begin_routine(SPOT.numbered(spot.id));
        asm.move_stack(-size);
        frame.save(asm);
        if in_line.is_none() {
            let (matched, holds) =
                (asm.label(), Compiler::new(asm, self.area, &frame, &[]).condition(condition, spot.probe));
            asm.jump_if(holds, matched);
            finish(asm);
            op!(asm, Retnq);
            asm.bind(matched);
        }
        match &spot.captures {
            Some(captures) => self.write_record(spot, captures, &starts, &frame, asm),
            None => self.count(asm, spot, Counter::Matches),
        }
        finish(asm);
        if let Some(request) = spot.request {
            asm.request(request, spot.id as i32);
        }
        op!(asm, Retnq);
    }

    fn write_record(&self, spot: &Spot, captures: &[Capture], starts: &[u32], frame: &Frame, asm: &mut Asm) {
        let (stream, done) = (self.area.stream(), asm.label());
        // Nobody would read it.
        asm.jump_if_recorder_dead(done);
        stream.begin(asm, CURSOR);
        op!(asm, Mov_rm64_imm32, stream.field(CURSOR, 0), spot.id as i32);
        op!(asm, Rdtsc);
        op!(asm, Mov_rm32_r32, stream.field(CURSOR, 8), Register::EAX);
        op!(asm, Mov_rm32_r32, stream.field(CURSOR, 12), Register::EDX);
        let mut compiler = Compiler::new(asm, self.area, frame, starts);
        captures.iter().enumerate().for_each(|(index, capture)| compiler.capture(index, capture));
        stream.commit(asm, CURSOR, starts[captures.len()]);
        asm.bind(done);
    }

    fn save_arguments(&self, site: &Site, asm: &mut Asm) {
        let frame = enter(site, &[RAX, Register::R11], asm);
        let entry = |field: usize| slab_slot(RAX, self.area.entries() + 8 * field as u32);
        op!(asm, Lea_r64_m, Register::R11, frame.on_stack(8));
        op!(asm, Mov_r64_rm64, RAX, Register::R11);
        terms::entry_of_frame(asm, RAX);
        op!(asm, Mov_rm64_r64, entry(0), Register::R11);
        for (index, &number) in tallyprof_binary::variables::ARGUMENT_REGISTERS.iter().enumerate() {
            op!(asm, Mov_rm64_r64, entry(1 + index), GENERAL[usize::from(number)]);
        }
        frame.restore(asm);
        leave(site, &frame, asm);
    }
}

/// Frees the registers and the flags.
fn enter(site: &Site, registers: &[Register], asm: &mut Asm) -> Frame {
    let mut saved = registers.to_vec();
    if site.flags_live && !saved.contains(&RAX) {
        saved.push(RAX);
    }
    // Without a recorder to hold signals back, a handler's frame would overwrite slots below the red zone.
    let depth = if site.scratch.below_red_zone && !saved.is_empty() { Scratch::CLEARANCE } else { 0 };
    if depth != 0 {
        asm.lower_stack();
    }
    let frame = Frame { depth, first_slot: site.scratch.offset(0) + depth, saved, saves_floats: false };
    frame.save(asm);
    if site.flags_live {
        asm.flags_to_ax();
        op!(asm, Mov_rm64_r64, frame.flags(), RAX);
    }
    frame
}

/// The registers have been restored, or were never changed, but for rax where the flags are live.
fn leave(site: &Site, frame: &Frame, asm: &mut Asm) {
    if site.flags_live {
        op!(asm, Mov_r64_rm64, RAX, frame.flags());
        asm.flags_from_ax();
        op!(asm, Mov_r64_rm64, RAX, frame.slot_of(RAX));
    }
    if frame.depth != 0 {
        asm.raise_stack(0);
    }
}

impl Probes for ValueProbes {
    fn only_in(&self) -> Option<Vec<u64>> {
        Some(self.spots.keys().map(|&(address, _)| address).chain(self.keep_arguments.iter().copied()).collect())
    }

    fn routines(&self, asm: &mut Asm) {
        self.area.stream().routines(asm);
        reads::routines(asm, self.area);
        let mut spots: Vec<_> = self.spots.values().flatten().collect();
        spots.sort_by_key(|compiled| compiled.spot.id);
        spots.into_iter().for_each(|compiled| self.routine(compiled, asm));
    }

    fn emit(&self, site: &Site, asm: &mut Asm) {
        match site.event {
            Event::Entry => {
                if self.keep_arguments.contains(&site.function) {
                    self.save_arguments(site, asm);
                }
                self.emit_at(site, When::Entry, asm);
            }
            Event::Instruction => {
                self.emit_at(site, When::Before, asm);
                self.emit_if_jumping(site, asm);
            }
            Event::Exit { tail: true } => self.emit_at(site, When::Leaving, asm),
            _ => {}
        }
    }

    fn falling_into(&self, site: &Site, asm: &mut Asm) {
        self.emit_at(site, When::FallingInto, asm);
    }
}
