//! A unit's decoded instructions, found by address.

use crate::instruction::{Flags, Flow, Instruction, Reference, Unit};
use std::ops::Range;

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
    pub starts: Starts,
}

impl Body {
    /// Ends the range whose instructions were just added.
    pub fn end_part(&mut self, range: &Range<u64>) {
        let first = self.parts.last().map_or(0, |part| part.end);
        self.starts.add(range, &self.instructions[first..], first as u32);
        self.parts.push(first..self.instructions.len());
    }

    pub fn index_of(&self, address: u64) -> Option<usize> {
        self.starts.index_of(address)
    }

    /// The instruction that lies straight after this one.
    pub fn after(&self, index: usize) -> Option<usize> {
        let end = self.instructions[index].end();
        match self.instructions.get(index + 1) {
            Some(next) if next.address == end => Some(index + 1),
            _ => self.index_of(end),
        }
    }

    pub fn pack(&self) -> PackedBody {
        let pack = |instruction: &Instruction| Packed {
            reach: instruction.target.wrapping_sub(instruction.end()) as i32,
            flow: instruction.flow,
            length_and_displacement: instruction.length | instruction.displacement_at << 4,
            reads: instruction.reads,
            overwrites: instruction.overwrites,
        };
        PackedBody {
            instructions: self.instructions.iter().map(pack).collect(),
            may_use_red_zone: self.may_use_red_zone,
        }
    }
}

/// Which bytes of a unit start an instruction.
#[derive(Default)]
pub struct Starts {
    /// For every [`Starts::WORD`] bytes: a bit for each start, and the number of instructions before them.
    words: Vec<(u32, u32)>,
    main: Range<u64>,
    /// In address order, each with its first word.
    cold: Vec<(Range<u64>, usize)>,
}

impl Starts {
    const WORD: u64 = u32::BITS as u64;

    fn add(&mut self, range: &Range<u64>, instructions: &[Instruction], mut before: u32) {
        let first = self.words.len();
        if first == 0 {
            self.main = range.clone();
        } else {
            self.cold.push((range.clone(), first));
        }
        self.words.resize(first + (range.end - range.start).div_ceil(Self::WORD) as usize, (0, 0));
        let words = &mut self.words[first..];
        for offset in instructions.iter().map(|instruction| instruction.address - range.start) {
            words[(offset / Self::WORD) as usize].0 |= 1 << (offset % Self::WORD);
        }
        for word in words {
            word.1 = before;
            before += word.0.count_ones();
        }
    }

    /// The start and the first word of the range that holds this address.
    fn range_at(&self, address: u64) -> Option<(u64, usize)> {
        if self.main.contains(&address) {
            return Some((self.main.start, 0));
        }
        let (range, first) = self.cold.get(self.cold.partition_point(|(range, _)| range.end <= address))?;
        range.contains(&address).then_some((range.start, *first))
    }

    /// The bits for one of the unit's ranges, each word with the address of its lowest.
    pub fn words(&self, range: &Range<u64>) -> impl Iterator<Item = (u64, u32)> {
        let words = self.range_at(range.start).map_or(&[][..], |(_, first)| &self.words[first..]);
        range.clone().step_by(Self::WORD as usize).zip(words.iter().map(|&(bits, _)| bits))
    }

    pub fn index_of(&self, address: u64) -> Option<usize> {
        let (start, first) = self.range_at(address)?;
        let offset = address - start;
        let ((bits, before), bit) = (self.words[first + (offset / Self::WORD) as usize], 1 << (offset % Self::WORD));
        (bits & bit != 0).then(|| (before + (bits & (bit - 1)).count_ones()) as usize)
    }
}

/// What emitting needs of a [`Body`] with no hazard, in a third of the memory.
pub struct PackedBody {
    instructions: Box<[Packed]>,
    may_use_red_zone: bool,
}

struct Packed {
    /// From its end to its target, if it has one.
    reach: i32,
    flow: Flow,
    length_and_displacement: u8,
    reads: Flags,
    overwrites: Flags,
}

impl PackedBody {
    pub fn unpack(&self, unit: &Unit) -> Body {
        let mut body = Body { may_use_red_zone: self.may_use_red_zone, ..Body::default() };
        body.instructions.reserve_exact(self.instructions.len());
        for range in &unit.ranges {
            let mut end = range.start;
            let unpack = |&Packed { reach, flow, length_and_displacement, reads, overwrites }: &Packed| {
                let (address, length) = (end, length_and_displacement & 0xf);
                end += u64::from(length);
                let (target, displacement_at) = (end.wrapping_add_signed(reach.into()), length_and_displacement >> 4);
                (address < range.end).then_some(Instruction {
                    address,
                    target,
                    flow,
                    length,
                    displacement_at,
                    reads,
                    overwrites,
                })
            };
            body.instructions.extend(self.instructions[body.instructions.len()..].iter().map_while(unpack));
            body.end_part(range);
        }
        body
    }
}
