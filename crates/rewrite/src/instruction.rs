//! What the analyses need to know of an instruction.

use std::ops::Range;

/// A set of arithmetic flags.
pub type Flags = u8;
pub const ALL_FLAGS: Flags = 0x3f;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    /// Does nothing, so it need not be copied.
    Filler,
    /// A breakpoint, which linkers also use as padding.
    Breakpoint,
    Jump,
    /// With its condition code.
    Branch(u8),
    /// A conditional jump that has only a short form.
    ShortBranch,
    Call,
    /// Through the slot of the global offset table at `target`.
    SlotCall,
    SlotJump,
    IndirectCall,
    IndirectJump,
    Return,
    SystemCall,
    /// Always faults.
    Halt,
}

impl Flow {
    pub fn is_call(self) -> bool {
        matches!(self, Self::Call | Self::SlotCall | Self::IndirectCall)
    }

    pub fn is_branch(self) -> bool {
        matches!(self, Self::Branch(_) | Self::ShortBranch)
    }

    pub fn is_direct_jump(self) -> bool {
        self == Self::Jump || self.is_branch()
    }

    pub fn is_padding(self) -> bool {
        matches!(self, Self::Filler | Self::Breakpoint)
    }

    pub fn ends_block(self) -> bool {
        self != Self::Next && !self.is_padding()
    }

    /// Whether the next instruction can follow it.
    pub fn continues(self) -> bool {
        !matches!(self, Self::Jump | Self::SlotJump | Self::IndirectJump | Self::Return | Self::Halt)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    pub address: u64,
    /// Of a direct jump or call, or of an operand relative to the instruction pointer.
    pub target: u64,
    pub flow: Flow,
    pub length: u8,
    /// Where the displacement of such an operand lies in the instruction; 0 without one.
    pub displacement_at: u8,
    pub reads: Flags,
    pub overwrites: Flags,
}

impl Instruction {
    pub fn end(&self) -> u64 {
        self.address + u64::from(self.length)
    }
}

/// A function and its cold parts.
#[derive(Clone, Debug)]
pub struct Unit {
    /// The first holds the entry.
    pub ranges: Vec<Range<u64>>,
}

impl Unit {
    pub fn entry(&self) -> u64 {
        self.ranges[0].start
    }

    pub fn contains(&self, address: u64) -> bool {
        self.ranges.iter().any(|range| range.contains(&address))
    }
}

/// An address that an instruction mentions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reference {
    pub address: u64,
    pub kind: ReferenceKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReferenceKind {
    /// It is computed, and may be code or data.
    Address,
    /// It is read or written.
    Access,
    /// A constant that may or may not be an address.
    Constant,
}

/// A unit's instructions, range after range.
#[derive(Default)]
pub struct Body {
    pub instructions: Vec<Instruction>,
    /// The instructions of each range.
    pub parts: Vec<Range<usize>>,
    pub references: Vec<Reference>,
    /// Why the unit cannot be moved.
    pub hazard: Option<&'static str>,
    pub uses_thread_base: bool,
    /// Whether it keeps data just below the stack pointer.
    pub may_use_red_zone: bool,
    /// The first instruction of every [`SIGNPOST_SPACING`] bytes, and each range with the first of its signposts.
    signposts: Vec<u32>,
    extents: Vec<(Range<u64>, usize)>,
}

/// Longer than any instruction, so that one starts in every such stretch.
const SIGNPOST_SPACING: u64 = 16;

impl Body {
    /// Ends the range whose instructions were just added.
    pub fn end_part(&mut self, range: &Range<u64>) {
        let first = self.parts.last().map_or(0, |part| part.end);
        let first_signpost = self.signposts.len();
        for (index, instruction) in self.instructions.iter().enumerate().skip(first) {
            if ((instruction.address - range.start) / SIGNPOST_SPACING) as usize
                == self.signposts.len() - first_signpost
            {
                self.signposts.push(index as u32);
            }
        }
        self.extents.push((range.clone(), first_signpost));
        self.parts.push(first..self.instructions.len());
    }

    pub fn index_of(&self, address: u64) -> Option<usize> {
        let (range, first) = self.extents.iter().find(|(range, _)| range.contains(&address))?;
        let from = *self.signposts.get(first + ((address - range.start) / SIGNPOST_SPACING) as usize)? as usize;
        let near = self.instructions[from..].iter().take(SIGNPOST_SPACING as usize);
        near.take_while(|near| near.address <= address)
            .position(|near| near.address == address)
            .map(|skipped| from + skipped)
    }

    /// The instruction that lies straight after this one.
    pub fn after(&self, index: usize) -> Option<usize> {
        let end = self.instructions[index].end();
        match self.instructions.get(index + 1) {
            Some(next) if next.address == end => Some(index + 1),
            _ => self.index_of(end),
        }
    }
}
