//! A ring in each thread's slab, to which probes append records for the recorder to read while the program runs.
//!
//! The ring is cut into chunks, and no record crosses from one to the next. A position counts bytes from the stream's
//! start and never wraps. Every address is masked, so garbage in the slab can lose records but not harm the program.

use super::{Asm, Request, Routine, slab_slot};
use crate::op;
use iced_x86::ConditionCode::{be, e};
use iced_x86::MemoryOperand;
use iced_x86::Register::{self, EAX, ECX, RAX, RCX};

/// Where one feature's ring lies in a slab.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stream {
    offset: u32,
    chunks: u32,
}

impl Stream {
    pub const CHUNK: u32 = 1 << 16;
    /// In bytes. A chunk is closed once less than this is left of it.
    pub const LONGEST_RECORD: u32 = 1 << 12;
    const HEADER: u32 = 4096;

    /// `offset` is a multiple of the page size, and `chunks` a power of two from 4 to 512.
    pub const fn new(offset: u32, chunks: u32) -> Self {
        assert!(chunks.is_power_of_two() && chunks >= 4 && chunks <= 512);
        Self { offset, chunks }
    }

    /// The bytes that it takes in the slab.
    pub const fn size(self) -> u32 {
        Self::HEADER + self.capacity() + Self::LONGEST_RECORD
    }

    pub const fn capacity(self) -> u32 {
        self.chunks * Self::CHUNK
    }

    pub const fn id(self) -> i32 {
        self.offset as i32
    }

    /// Holds the position after the last whole record.
    pub const fn head(self) -> u32 {
        self.offset
    }

    /// Holds the position up to which the recorder has read. It has a cache line of its own.
    pub const fn tail(self) -> u32 {
        self.offset + 128
    }

    /// Holds, in four bytes, how much of the closed chunk at `position` was used.
    pub const fn length_of_chunk(self, position: u64) -> u32 {
        self.offset + 256 + 4 * (position as u32 / Self::CHUNK % self.chunks)
    }

    pub const fn byte_at(self, position: u64) -> u32 {
        self.offset + Self::HEADER + position as u32 % self.capacity()
    }

    /// Starts a record, and points `cursor`, a 64-bit register, at it. Changes the flags.
    pub fn begin(self, asm: &mut Asm, cursor: Register) {
        op!(asm, Mov_r32_rm32, cursor.full_register32(), slab_slot(Register::None, self.head()));
        op!(asm, And_rm32_imm32, cursor.full_register32(), self.capacity() - 1);
    }

    /// Starts a record whose first words are in these registers.
    pub fn begin_with(self, asm: &mut Asm, cursor: Register, words: &[Register]) {
        self.begin(asm, cursor);
        (0..).zip(words).for_each(|(word, &register)| op!(asm, Mov_rm64_r64, self.field(cursor, 8 * word), register));
    }

    /// The place `offset` bytes into the record that was begun.
    pub fn field(self, cursor: Register, offset: u32) -> MemoryOperand {
        slab_slot(cursor, self.byte_at(0) + offset)
    }

    /// Publishes a record of `words` eight-byte words, and waits if the ring is then full. Changes `cursor` and the
    /// flags; keeps the scratch slots.
    pub fn commit(self, asm: &mut Asm, cursor: Register, words: u32) {
        self.publish(asm, cursor, words);
        asm.rarely_if(e, move |asm| {
            asm.lower_stack();
            asm.call_routine(self.next_chunk());
            asm.raise_stack(0);
        });
    }

    /// As [`Stream::commit`], with less stack, where the stack pointer is already clear of the program's data.
    pub fn commit_in_routine(self, asm: &mut Asm, cursor: Register, words: u32) {
        self.publish(asm, cursor, words);
        asm.rarely_if(e, move |asm| asm.call_routine(self.next_chunk()));
    }

    /// Sets the zero flag if the chunk is full.
    fn publish(self, asm: &mut Asm, cursor: Register, words: u32) {
        assert!(8 * words <= Self::LONGEST_RECORD);
        let (cursor, bytes) = (cursor.full_register32(), 8 * words as i32);
        op!(asm, Add_rm64_imm32, slab_slot(Register::None, self.head()), bytes);
        op!(asm, Add_rm32_imm32, cursor, bytes + Self::LONGEST_RECORD as i32);
        op!(asm, Test_rm32_imm32, cursor, Self::CHUNK - Self::LONGEST_RECORD);
    }

    fn next_chunk(self) -> Routine {
        Routine::named(&format!("next chunk of the stream at {}", self.offset))
    }

    /// Call it from [`Probes::routines`](crate::Probes::routines).
    pub fn routines(self, asm: &mut Asm) {
        let head = slab_slot(Register::None, self.head());
        asm.begin_routine(self.next_chunk());
        asm.preserving(&[RAX, RCX], |asm| {
            op!(asm, Mov_r32_rm32, EAX, head);
            op!(asm, Mov_r32_rm32, ECX, EAX);
            op!(asm, And_rm32_imm32, EAX, Self::CHUNK - 1);
            op!(asm, Shr_rm32_imm8, ECX, Self::CHUNK.ilog2() - 2);
            op!(asm, And_rm32_imm32, ECX, 4 * (self.chunks - 1));
            op!(asm, Mov_rm32_r32, slab_slot(RCX, self.length_of_chunk(0)), EAX);
            op!(asm, Mov_r64_rm64, RAX, head);
            op!(asm, Or_rm64_imm32, RAX, Self::CHUNK as i32 - 1);
            op!(asm, Inc_rm64, RAX);
            op!(asm, Mov_rm64_r64, head, RAX);
            op!(asm, Sub_r64_rm64, RAX, slab_slot(Register::None, self.tail()));
            op!(asm, Cmp_rm64_imm32, RAX, (self.capacity() - Self::CHUNK) as i32);
            let has_room = asm.label();
            asm.jump_if(be, has_room);
            asm.request_in_routine(Request::STREAM_FULL, self.id());
            asm.bind(has_room);
        });
        op!(asm, Retnq);
    }
}
