//! An assembler with labels, jumps as short as they can be, and references that are filled in at link time.

mod finish;
mod scratch;

pub(crate) use finish::{Assembled, CACHE_LINE};
pub use scratch::Scratch;

use super::{Mark, MarkKind};
use crate::graph::OUTSIDE;
use finish::{Flexible, Position};
use iced_x86::{ConditionCode, Encoder, IcedError, Instruction, MemoryOperand, Register};

/// Adds an instruction to an [`Asm`]: `op!(asm, Mov_r64_rm64, RAX, operand)`.
#[macro_export]
macro_rules! op {
    ($asm:expr, $($instruction:tt)*) => { $asm.add($crate::instruction!($($instruction)*)) };
}

/// Builds an instruction from the name of its `iced_x86::Code` and its operands.
#[macro_export]
macro_rules! instruction {
    ($code:ident) => {
        Ok($crate::x86_64::iced_x86::Instruction::with($crate::x86_64::iced_x86::Code::$code))
    };
    ($code:ident, $a:expr) => {
        $crate::x86_64::iced_x86::Instruction::with1($crate::x86_64::iced_x86::Code::$code, $a)
    };
    ($code:ident, $a:expr, $b:expr) => {
        $crate::x86_64::iced_x86::Instruction::with2($crate::x86_64::iced_x86::Code::$code, $a, $b)
    };
    ($code:ident, $a:expr, $b:expr, $c:expr) => {
        $crate::x86_64::iced_x86::Instruction::with3($crate::x86_64::iced_x86::Code::$code, $a, $b, $c)
    };
}

type Built = Result<Instruction, IcedError>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label(u32);

/// Names code that a module's probes share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Routine(u32);

impl Routine {
    pub const fn named(name: &str) -> Self {
        let (mut hash, mut index) = (0u32, 0);
        while index < name.len() {
            hash = (hash ^ name.as_bytes()[index] as u32).wrapping_mul(0x0100_0193);
            index += 1;
        }
        Self(hash)
    }

    /// One of many of a kind.
    pub const fn numbered(self, number: u32) -> Self {
        Self(self.0.wrapping_add(number))
    }
}

/// A place in the thread's slab; `base` may be `Register::None`.
pub fn slab_slot(base: Register, offset: u32) -> MemoryOperand {
    MemoryOperand::new(base, Register::None, 1, offset.into(), 8, false, Register::GS)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Target {
    Home(u64),
    /// A unit's entry, before its counter.
    Counted(u32),
    /// A unit's entry, after its counter.
    Uncounted(u32),
    /// This offset of the shadow, in the middle of an earlier copy.
    Joined(u32),
    Routine(Routine),
    /// The bitmap of the bytes of home that no jump may land on.
    PatchMap,
    Label(Label),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Fixup {
    /// A displacement from the end of the instruction, which is `tail` bytes after its own.
    Relative { target: Target, tail: u8 },
    /// From an address at home to its entry in this plane of the dispatch table. The field holds an offset into that.
    Plane(u8),
    /// Eight bytes: where this address of the file is in the process.
    Absolute(u64),
    /// Eight bytes: where this label is in the process.
    Label(Label),
    /// A displacement to this label, from an address of the file or else from 0.
    LabelFrom(Label, Option<u64>),
}

type Rare = Box<dyn FnOnce(&mut Asm) + Send>;

pub struct Asm {
    bytes: Vec<u8>,
    encoder: Encoder,
    flexibles: Vec<(u32, Flexible)>,
    labels: Vec<Position>,
    fixups: Vec<(Position, Fixup)>,
    counter_uses: Vec<Position>,
    routines: Vec<(Routine, Label)>,
    marks: Option<Vec<(Position, Mark)>>,
    /// What the next mark will say.
    pub(crate) place: Mark,
    rare: Vec<Rare>,
    failed: bool,
}

impl Asm {
    /// For code that is written only to learn something about it.
    pub fn trial() -> Self {
        Self::new(false)
    }

    pub(crate) fn new(with_marks: bool) -> Self {
        Self {
            bytes: Vec::new(),
            encoder: Encoder::new(64),
            flexibles: Vec::new(),
            labels: Vec::new(),
            fixups: Vec::new(),
            counter_uses: Vec::new(),
            routines: Vec::new(),
            marks: with_marks.then(Vec::new),
            place: Mark {
                at: 0,
                kind: MarkKind::Inside,
                home: 0,
                node: OUTSIDE,
                past_block: false,
                resumes: false,
                row: 0,
            },
            rare: Vec::new(),
            failed: false,
        }
    }

    fn position(&self, offset: usize) -> Position {
        Position { offset: offset as u32, flexibles_before: self.flexibles.len() as u32 }
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn raw(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    /// Use [`op!`](crate::op). Never add `pushf` or `popf`: the recorder steps through probes, and they would keep the
    /// trap flag.
    pub fn add(&mut self, instruction: Built) {
        self.encoder.set_buffer(std::mem::take(&mut self.bytes));
        self.failed |= instruction.and_then(|instruction| self.encoder.encode(&instruction, 0)).is_err();
        self.bytes = self.encoder.take_buffer();
    }

    /// Adds an instruction, and returns where its displacement and its immediate are.
    fn add_with_fields(&mut self, instruction: Built) -> (usize, usize) {
        let start = self.bytes.len();
        self.add(instruction);
        let offsets = self.encoder.get_constant_offsets();
        (start + offsets.displacement_offset(), start + offsets.immediate_offset())
    }

    /// The operand to give [`Asm::add_at_home`] and [`Asm::add_at_label`].
    pub fn relative() -> MemoryOperand {
        MemoryOperand::with_base_displ(Register::RIP, 0)
    }

    /// Adds an instruction whose memory operand is this address of the ELF file.
    pub fn add_at_home(&mut self, instruction: Built, address: u64) {
        self.add_relative(instruction, Target::Home(address));
    }

    pub fn add_at_label(&mut self, instruction: Built, label: Label) {
        self.add_relative(instruction, Target::Label(label));
    }

    pub(crate) fn add_relative(&mut self, instruction: Built, target: Target) {
        let (displacement, _) = self.add_with_fields(instruction);
        self.relative_at(displacement, target);
    }

    /// Adds an instruction of the program, or one made from it, whose operand may be relative to its old place.
    pub fn add_moved(&mut self, instruction: Built) {
        match instruction {
            Ok(mut moved) if moved.is_ip_rel_memory_operand() => {
                let address = moved.ip_rel_memory_address();
                moved.set_memory_displacement64(0);
                self.add_at_home(Ok(moved), address);
            }
            other => self.add(other),
        }
    }

    /// Copies an instruction whose displacement, if `displacement_at` is not 0, must still lead to `target`.
    pub(crate) fn copy(&mut self, bytes: &[u8], displacement_at: u8, target: u64) {
        let start = self.bytes.len();
        self.raw(bytes);
        if displacement_at != 0 {
            self.relative_at(start + usize::from(displacement_at), Target::Home(target));
        }
    }

    /// Copying a fixed number of bytes and dropping the rest is much faster than copying a few.
    pub(crate) fn copy_first(&mut self, length: usize, bytes: &[u8]) {
        let end = self.bytes.len() + length;
        match bytes.first_chunk::<16>() {
            Some(chunk) => self.raw(chunk),
            None => self.raw(bytes),
        }
        self.bytes.truncate(end);
    }

    fn relative_at(&mut self, at: usize, target: Target) {
        let tail = self.bytes.len().saturating_sub(at + 4) as u8;
        self.fixups.push((self.position(at), Fixup::Relative { target, tail }));
    }

    pub(crate) fn add_in_plane(&mut self, instruction: Built, plane: u8) {
        let (displacement, _) = self.add_with_fields(instruction);
        self.fixups.push((self.position(displacement), Fixup::Plane(plane)));
    }

    /// Its displacement is an offset among the unit's counters.
    pub(crate) fn add_at_counter(&mut self, instruction: Built) {
        let (displacement, _) = self.add_with_fields(instruction);
        self.counter_uses.push(self.position(displacement));
    }

    /// Its immediate is an offset among the unit's counters.
    pub(crate) fn add_with_counter(&mut self, instruction: Built) {
        let (_, immediate) = self.add_with_fields(instruction);
        self.counter_uses.push(self.position(immediate));
    }

    /// `inc qword gs:[counter]`, which is too common to go through the encoder.
    pub(crate) fn increment(&mut self, counter: u32) {
        self.raw(&[0x65, 0x48, 0xff, 0x04, 0x25]);
        self.counter_uses.push(self.position(self.bytes.len()));
        self.raw(&(counter * 8).to_le_bytes());
    }

    pub(crate) fn absolute(&mut self, address: u64) {
        self.fixups.push((self.position(self.bytes.len()), Fixup::Absolute(address)));
        self.raw(&[0; 8]);
    }

    pub(crate) fn address_of(&mut self, label: Label) {
        self.fixups.push((self.position(self.bytes.len()), Fixup::Label(label)));
        self.raw(&[0; 8]);
    }

    /// Its displacement leads to `label` from the base register, which holds `base` of the file, or else from 0.
    pub(crate) fn add_with_label(&mut self, instruction: Built, label: Label, base: Option<u64>) {
        let (displacement, _) = self.add_with_fields(instruction);
        self.fixups.push((self.position(displacement), Fixup::LabelFrom(label, base)));
    }

    /// Ends the instructions, and aligns what follows.
    pub(crate) fn begin_data(&mut self) {
        self.flexibles.push((self.bytes.len() as u32, Flexible::Data));
    }

    pub fn label(&mut self) -> Label {
        self.labels.push(Position::default());
        Label(self.labels.len() as u32 - 1)
    }

    pub fn bind(&mut self, label: Label) {
        self.labels[label.0 as usize] = self.position(self.bytes.len());
    }

    pub fn here(&mut self) -> Label {
        let label = self.label();
        self.bind(label);
        label
    }

    pub fn jump(&mut self, to: Label) {
        self.transfer(None, Target::Label(to));
    }

    pub fn jump_if(&mut self, condition: ConditionCode, to: Label) {
        self.transfer(Some(condition), Target::Label(to));
    }

    /// Runs what `write` adds if the condition holds, and goes on here. That code is put out of the way, at the end.
    pub fn rarely_if(&mut self, condition: ConditionCode, write: impl FnOnce(&mut Self) + Send + 'static) {
        let (start, place) = (self.label(), self.place);
        self.jump_if(condition, start);
        let back = self.here();
        self.rare.push(Box::new(move |asm| {
            asm.bind(start);
            asm.place = place;
            asm.mark(MarkKind::Inside);
            write(asm);
            asm.jump(back);
        }));
    }

    pub(crate) fn transfer(&mut self, condition: Option<ConditionCode>, target: Target) {
        match (target, condition.and_then(|condition| (condition as u8).checked_sub(1))) {
            (Target::Label(label), condition) => {
                self.flexibles.push((self.bytes.len() as u32, Flexible::Jump(condition, label)))
            }
            (_, None) => self.branch_to(&[0xe9], target),
            (_, Some(condition)) => self.branch_to(&[0x0f, 0x80 + condition], target),
        }
    }

    fn branch_to(&mut self, opcode: &[u8], target: Target) {
        self.raw(opcode);
        self.raw(&[0; 4]);
        self.relative_at(self.bytes.len() - 4, target);
    }

    pub(crate) fn call(&mut self, target: Target) {
        self.branch_to(&[0xe8], target);
    }

    pub fn begin_routine(&mut self, routine: Routine) {
        let label = self.here();
        self.routines.push((routine, label));
    }

    /// The stack pointer must be clear of the program's data; see [`Asm::lower_stack`].
    pub fn call_routine(&mut self, routine: Routine) {
        self.call(Target::Routine(routine));
    }

    pub(crate) fn align_loop(&mut self, end: Label) {
        self.flexibles.push((self.bytes.len() as u32, Flexible::AlignLoop(end)));
    }

    /// Marks an instruction of the program that neither ends its block nor changes its length.
    pub(crate) fn mark_copy(&mut self) {
        let here = self.position(self.bytes.len());
        if let Some((start, last)) = self.marks.as_mut().and_then(|marks| marks.last_mut())
            && let Ok(row @ 1..) = u8::try_from(here.offset - start.offset)
            && (last.kind, last.node, last.home + u64::from(row))
                == (MarkKind::Program, self.place.node, self.place.home)
            && start.flexibles_before == here.flexibles_before
        {
            (last.row, self.place.resumes) = (row, false);
        } else {
            self.mark(MarkKind::Program);
        }
    }

    pub(crate) fn mark(&mut self, kind: MarkKind) {
        if let Some(marks) = &mut self.marks {
            let position = Position { offset: self.bytes.len() as u32, flexibles_before: self.flexibles.len() as u32 };
            // A mark with no code of its own is needed only as a place to resume.
            marks.pop_if(|(last, mark)| *last == position && !mark.resumes && mark.kind != MarkKind::Program);
            marks.push((position, Mark { kind, ..self.place }));
        }
        self.place.resumes = false;
    }
}
