//! An assembler with labels, jumps as short as they can be, and references that are filled in at link time.

use crate::graph::{Node, OUTSIDE};
use iced_x86::{Code, Encoder, IcedError, Instruction, MemoryOperand, Register};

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

/// Words below the stack pointer that the program does not use.
#[derive(Clone, Copy, Debug)]
pub struct Scratch {
    pub(crate) below_red_zone: bool,
}

impl Scratch {
    pub const SLOTS: i64 = 14;
    /// How far to lower the stack pointer before pushing, to clear the red zone and the slots.
    pub const CLEARANCE: i64 = 256;

    /// The first word below the stack pointer is left for a call's return address.
    pub fn offset(self, slot: i64) -> i64 {
        (if self.below_red_zone { -136 } else { -16 }) - 8 * slot
    }

    pub fn slot(self, slot: i64) -> MemoryOperand {
        MemoryOperand::with_base_displ(Register::RSP, self.offset(slot))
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
    Routine(Routine),
    Label(Label),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Fixup {
    /// A displacement from the end of the instruction, which is `tail` bytes after its own.
    Relative { target: Target, tail: u8 },
    /// From an address at home to its place in this plane of the dispatch table.
    Plane(u8),
    /// Eight bytes: where this address of the file is in the process.
    Absolute(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MarkKind {
    /// The program's own instruction, or what stands for it.
    Program,
    /// Ours, but it has changed nothing yet, so it can start over.
    Probe,
    /// Ours, and it must run to its end before the program may look.
    Inside,
}

/// Says what the code from `at` to the next mark means.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mark {
    pub at: u32,
    pub kind: MarkKind,
    /// The instruction of the original that is next.
    pub home: u64,
    /// How far the counters have followed the thread.
    pub node: Node,
    /// On an edge: all of the block has run.
    pub past_block: bool,
    /// A thread that is to continue at `home` can start here.
    pub resumes: bool,
}

/// Bytes whose number is not known until the end: a jump with its condition, or alignment.
#[derive(Clone, Copy)]
enum Flexible {
    Jump(Option<u8>, Label),
    /// Padding, if the code from here to the label would otherwise touch more cache lines than it must.
    AlignLoop(Label),
}

#[derive(Clone, Copy, Default)]
struct Position {
    offset: u32,
    flexibles_before: u32,
}

#[derive(Default)]
pub(crate) struct Assembled {
    pub bytes: Vec<u8>,
    pub fixups: Vec<(u32, Fixup)>,
    /// Of four-byte offsets among the unit's counters, to which their place in the slab must be added.
    pub counter_uses: Vec<u32>,
    pub marks: Vec<Mark>,
    labels: Vec<u32>,
    pub routines: Vec<(Routine, u32)>,
    /// It must start on a cache line.
    pub aligned: bool,
    /// An instruction could not be encoded.
    pub failed: bool,
}

impl Assembled {
    pub fn offset_of(&self, label: Label) -> u32 {
        self.labels[label.0 as usize]
    }

    pub fn forget_labels(&mut self) {
        self.labels = Vec::new();
    }
}

pub const CACHE_LINE: u32 = 64;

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
            place: Mark { at: 0, kind: MarkKind::Inside, home: 0, node: OUTSIDE, past_block: false, resumes: false },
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

    fn add_relative(&mut self, instruction: Built, target: Target) {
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

    pub fn jump_if(&mut self, condition: iced_x86::ConditionCode, to: Label) {
        self.transfer((condition as u8).checked_sub(1), Target::Label(to));
    }

    /// Runs what `write` adds if the condition holds, and goes on here. That code is put out of the way, at the end.
    pub fn rarely_if(&mut self, condition: iced_x86::ConditionCode, write: impl FnOnce(&mut Self) + Send + 'static) {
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

    pub(crate) fn transfer(&mut self, condition: Option<u8>, target: Target) {
        match (target, condition) {
            (Target::Label(label), _) => {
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

    pub fn lower_stack(&mut self) {
        self.move_stack(-Scratch::CLEARANCE);
    }

    /// Undoes [`Asm::lower_stack`] and this many pushes.
    pub fn raise_stack(&mut self, pushes: i64) {
        self.move_stack(Scratch::CLEARANCE + 8 * pushes);
    }

    pub(crate) fn move_stack(&mut self, bytes: i64) {
        op!(self, Lea_r64_m, Register::RSP, MemoryOperand::with_base_displ(Register::RSP, bytes));
    }

    /// Keeps the arithmetic flags in `slot`, using the next one on the way.
    pub fn save_flags(&mut self, scratch: Scratch, slot: i64) {
        op!(self, Mov_rm64_r64, scratch.slot(slot + 1), Register::RAX);
        self.flags_to_ax();
        op!(self, Mov_rm64_r64, scratch.slot(slot), Register::RAX);
        op!(self, Mov_r64_rm64, Register::RAX, scratch.slot(slot + 1));
    }

    pub fn restore_flags(&mut self, scratch: Scratch, slot: i64) {
        op!(self, Mov_rm64_r64, scratch.slot(slot + 1), Register::RAX);
        op!(self, Mov_r64_rm64, Register::RAX, scratch.slot(slot));
        self.flags_from_ax();
        op!(self, Mov_r64_rm64, Register::RAX, scratch.slot(slot + 1));
    }

    pub fn flags_to_ax(&mut self) {
        self.add(Ok(Instruction::with(Code::Lahf)));
        op!(self, Seto_rm8, Register::AL);
    }

    pub fn flags_from_ax(&mut self) {
        // Overflows exactly if al is 1.
        op!(self, Add_AL_imm8, Register::AL, 0x7f);
        self.add(Ok(Instruction::with(Code::Sahf)));
    }

    pub(crate) fn align_loop(&mut self, end: Label) {
        self.flexibles.push((self.bytes.len() as u32, Flexible::AlignLoop(end)));
    }

    pub(crate) fn mark(&mut self, kind: MarkKind) {
        let position = self.position(self.bytes.len());
        if let Some(marks) = &mut self.marks {
            marks.push((position, Mark { kind, ..self.place }));
        }
        self.place.resumes = false;
    }

    /// Returns the code, and leaves the assembler empty.
    pub(crate) fn finish(&mut self) -> Assembled {
        while !self.rare.is_empty() {
            std::mem::take(&mut self.rare).into_iter().for_each(|write| write(self));
        }
        let growth = self.relax();
        let at = |position: Position| position.offset + growth[position.flexibles_before as usize];
        let labels: Vec<u32> = self.labels.drain(..).map(at).collect();
        let mut bytes = Vec::with_capacity(self.bytes.len() + growth[self.flexibles.len()] as usize);
        let (mut copied, mut aligned) = (0, false);
        for (index, (offset, flexible)) in self.flexibles.drain(..).enumerate() {
            bytes.extend_from_slice(&self.bytes[copied..offset as usize]);
            copied = offset as usize;
            let size = growth[index + 1] - growth[index];
            match flexible {
                Flexible::AlignLoop(_) => {
                    aligned = true;
                    pad(&mut bytes, size as usize);
                }
                Flexible::Jump(condition, label) => {
                    let displacement = labels[label.0 as usize].wrapping_sub(bytes.len() as u32 + size).to_le_bytes();
                    match (condition, size) {
                        (None, 2) => bytes.push(0xeb),
                        (Some(condition), 2) => bytes.push(0x70 + condition),
                        (None, _) => bytes.push(0xe9),
                        (Some(condition), _) => bytes.extend([0x0f, 0x80 + condition]),
                    }
                    bytes.extend_from_slice(&displacement[..if size == 2 { 1 } else { 4 }]);
                }
            }
        }
        bytes.extend_from_slice(&self.bytes[copied..]);
        self.bytes.clear();

        let mut fixups = Vec::with_capacity(self.fixups.len());
        for (position, fixup) in self.fixups.drain(..) {
            let field = at(position);
            if let Fixup::Relative { target: Target::Label(label), tail } = fixup {
                let displacement = labels[label.0 as usize].wrapping_sub(field + 4 + u32::from(tail));
                bytes[field as usize..][..4].copy_from_slice(&displacement.to_le_bytes());
            } else {
                fixups.push((field, fixup));
            }
        }
        Assembled {
            bytes,
            fixups,
            counter_uses: self.counter_uses.drain(..).map(at).collect(),
            marks: self
                .marks
                .iter_mut()
                .flat_map(|marks| marks.drain(..))
                .map(|(position, mark)| Mark { at: at(position), ..mark })
                .collect(),
            routines: self.routines.drain(..).map(|(routine, label)| (routine, labels[label.0 as usize])).collect(),
            labels,
            aligned,
            failed: std::mem::take(&mut self.failed),
        }
    }

    /// Sizes the flexible parts. Returns, for each, the bytes that those before it add.
    fn relax(&self) -> Vec<u32> {
        // Jumps only grow, so this ends.
        let mut long = vec![false; self.flexibles.len()];
        let mut growth = vec![0u32; self.flexibles.len() + 1];
        let jump_size = |condition: Option<u8>, long| if long { 5 + u32::from(condition.is_some()) } else { 2 };
        loop {
            for (index, &(offset, flexible)) in self.flexibles.iter().enumerate() {
                let size = match flexible {
                    Flexible::Jump(condition, _) => jump_size(condition, long[index]),
                    Flexible::AlignLoop(end) => {
                        let end = self.labels[end.0 as usize];
                        let jumps =
                            (index + 1..end.flexibles_before as usize).map(|inner| match self.flexibles[inner].1 {
                                Flexible::Jump(condition, _) => jump_size(condition, long[inner]),
                                Flexible::AlignLoop(_) => 0,
                            });
                        let (start, size) =
                            ((offset + growth[index]) % CACHE_LINE, end.offset - offset + jumps.sum::<u32>());
                        if (start + size).div_ceil(CACHE_LINE) > size.div_ceil(CACHE_LINE) {
                            CACHE_LINE - start
                        } else {
                            0
                        }
                    }
                };
                growth[index + 1] = growth[index] + size;
            }
            let mut grew = false;
            for (index, &(offset, flexible)) in self.flexibles.iter().enumerate() {
                if let (Flexible::Jump(_, label), false) = (flexible, long[index]) {
                    let label = self.labels[label.0 as usize];
                    let distance = i64::from(label.offset + growth[label.flexibles_before as usize])
                        - i64::from(offset + growth[index + 1]);
                    long[index] = i8::try_from(distance).is_err();
                    grew |= long[index];
                }
            }
            if !grew {
                return growth;
            }
        }
    }
}

fn pad(bytes: &mut Vec<u8>, mut size: usize) {
    const NOPS: [&[u8]; 10] = [
        &[0x90],
        &[0x66, 0x90],
        &[0x0f, 0x1f, 0],
        &[0x0f, 0x1f, 0x40, 0],
        &[0x0f, 0x1f, 0x44, 0, 0],
        &[0x66, 0x0f, 0x1f, 0x44, 0, 0],
        &[0x0f, 0x1f, 0x80, 0, 0, 0, 0],
        &[0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0],
        &[0x66, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0],
        &[0x66, 0x2e, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0],
    ];
    while size > 0 {
        let nop = NOPS[size.min(NOPS.len()) - 1];
        bytes.extend_from_slice(nop);
        size -= nop.len();
    }
}
