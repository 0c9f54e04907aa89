//! Sizes the jumps and the alignment, which gives every label and reference its offset.

use super::{Asm, Fixup, Label, Routine, Target};
use crate::x86_64::{Mark, Marks};

/// Bytes whose number is not known until the end: a jump with its condition, or alignment.
#[derive(Clone, Copy)]
pub(super) enum Flexible {
    Jump(Option<u8>, Label),
    /// Padding, if the code from here to the label would otherwise touch more cache lines than it must.
    AlignLoop(Label),
    /// Padding up to a whole word.
    Data,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Position {
    pub offset: u32,
    pub flexibles_before: u32,
}

#[derive(Default)]
pub(crate) struct Assembled {
    pub bytes: Vec<u8>,
    /// How many of them, at the end, are no instructions.
    pub data_size: u32,
    /// The field of one that names a label holds that label's offset.
    pub fixups: Vec<(u32, Fixup)>,
    /// Of displacements that lead home, and would be right if the code were at address 0 of the file.
    pub home_uses: Vec<u32>,
    /// Of four-byte offsets among the unit's counters, to which their place in the slab must be added.
    pub counter_uses: Vec<u32>,
    pub marks: Marks,
    pub labels: Vec<u32>,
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

impl Asm {
    /// Returns the code, and leaves the assembler empty.
    pub(crate) fn finish(&mut self) -> Assembled {
        while !self.rare.is_empty() {
            std::mem::take(&mut self.rare).into_iter().for_each(|write| write(self));
        }
        let growth = self.relax();
        let at = |position: Position| position.offset + growth[position.flexibles_before as usize];
        let labels: Vec<u32> = self.labels.drain(..).map(at).collect();
        let mut bytes = Vec::with_capacity(self.bytes.len() + growth[self.flexibles.len()] as usize);
        let mut marks = Marks::default();
        if let Some(list) = &mut self.marks {
            marks.list = list.drain(..).map(|(position, mark)| Mark { at: at(position), ..mark }).collect();
            marks.jumps.reserve_exact(self.flexibles.len());
            for (&(offset, flexible), grown) in self.flexibles.iter().zip(&growth) {
                if let Flexible::Jump(_, label) = flexible {
                    marks.jumps.push((labels[label.0 as usize], offset + grown));
                }
            }
            marks.jumps.sort_unstable();
        }
        let (mut copied, mut aligned, mut data_size) = (0, false, 0);
        for (index, (offset, flexible)) in self.flexibles.drain(..).enumerate() {
            bytes.extend_from_slice(&self.bytes[copied..offset as usize]);
            copied = offset as usize;
            let size = growth[index + 1] - growth[index];
            match flexible {
                Flexible::AlignLoop(_) => {
                    aligned = true;
                    pad(&mut bytes, size as usize);
                }
                Flexible::Data => {
                    data_size = self.bytes.len() as u32 - offset;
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

        let (mut fixups, mut home_uses) = (Vec::new(), Vec::with_capacity(self.fixups.len()));
        for (position, fixup) in self.fixups.drain(..) {
            let field = at(position);
            let from = |tail| i64::from(field) + 4 + i64::from(tail);
            let displacement = match fixup {
                Fixup::Relative { target: Target::Label(label), tail } => {
                    i32::try_from(i64::from(labels[label.0 as usize]) - from(tail)).ok()
                }
                Fixup::Relative { target: Target::Home(address), tail } => {
                    i32::try_from((address as i64).wrapping_sub(from(tail))).ok().inspect(|_| home_uses.push(field))
                }
                Fixup::Label(label) | Fixup::LabelFrom(label, _) => {
                    fixups.push((field, fixup));
                    Some(labels[label.0 as usize] as i32)
                }
                _ => None,
            };
            match displacement {
                Some(displacement) => bytes[field as usize..][..4].copy_from_slice(&displacement.to_le_bytes()),
                None => fixups.push((field, fixup)),
            }
        }
        Assembled {
            bytes,
            data_size,
            fixups,
            home_uses,
            counter_uses: self.counter_uses.drain(..).map(at).collect(),
            marks,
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
                    Flexible::Data => (offset + growth[index]).wrapping_neg() % 8,
                    Flexible::AlignLoop(end) => {
                        let end = self.labels[end.0 as usize];
                        let jumps =
                            (index + 1..end.flexibles_before as usize).map(|inner| match self.flexibles[inner].1 {
                                Flexible::Jump(condition, _) => jump_size(condition, long[inner]),
                                _ => 0,
                            });
                        let (start, size) =
                            ((offset + growth[index]) % CACHE_LINE, end.offset - offset + jumps.sum::<u32>());
                        let saves_line = (start + size).div_ceil(CACHE_LINE) > size.div_ceil(CACHE_LINE);
                        // The padding runs on each way into the loop, and a longer loop gains less.
                        let is_cheap = size <= CACHE_LINE || start >= CACHE_LINE / 2;
                        if saves_line && is_cheap { CACHE_LINE - start } else { 0 }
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
