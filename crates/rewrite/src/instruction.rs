//! What the analyses need to know of an instruction.

use iced_x86::ConditionCode;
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
    Branch(ConditionCode),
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

#[derive(Clone, Copy, Debug, PartialEq)]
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
    /// The first holds the entry. The others are in address order.
    pub ranges: Vec<Range<u64>>,
}

impl Unit {
    pub fn entry(&self) -> u64 {
        self.ranges[0].start
    }

    /// In bytes.
    pub fn size(&self) -> u64 {
        self.ranges.iter().map(|range| range.end - range.start).sum()
    }

    pub fn contains(&self, address: u64) -> bool {
        let cold = &self.ranges[1..];
        self.ranges[0].contains(&address)
            || cold.get(cold.partition_point(|range| range.end <= address)).is_some_and(|it| it.contains(&address))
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
