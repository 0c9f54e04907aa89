//! Probes that read the clock at each entry and exit.
//!
//! A record is two words: the time-stamp counter, then the low half of the stack pointer under a tag.

use iced_x86::Register::{self, EAX, EDX, RAX, RCX, RDX, RSP};
use iced_x86::{ConditionCode, MemoryOperand};
use tallyprof_rewrite::x86_64::{Asm, Routine, Scratch, Stream, slab_slot};
use tallyprof_rewrite::{Event, Probes, Site, op};

const RECORD: Routine = Routine::named("record a call event");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallEvent {
    /// With the function's number. The stack pointer is at its return address.
    Entry(u32),
    /// Likewise, at its return.
    Exit(u32),
    /// Control is back in a caller although a call below it has not returned: by an exception, `longjmp`, or a tail call
    /// into code without probes.
    Resume,
}

impl CallEvent {
    /// Function numbers are below this.
    pub const NUMBERS: u32 = 1 << 29;

    /// Bit 0 says that a return address is about to be popped.
    fn tag(self) -> u32 {
        match self {
            Self::Entry(function) => function << 2,
            Self::Exit(function) => function << 2 | 1,
            Self::Resume => 2,
        }
    }

    /// A record's second word, as the event and the stack pointer.
    pub fn parse(word: u64) -> (Self, u32) {
        let tag = (word >> 32) as u32;
        let event = match tag & 3 {
            0 => Self::Entry(tag >> 2),
            1 => Self::Exit(tag >> 2),
            _ => Self::Resume,
        };
        (event, word as u32)
    }
}

pub struct CallClock {
    pub stream: Stream,
    /// A word of the slab: no timed call is open below the stack pointer that it holds.
    pub floor: u32,
    /// Added to a function's address to give its number.
    pub numbering: u64,
    /// The entries of the functions to time, sorted; `None` for all.
    pub only: Option<Vec<u64>>,
}

impl Probes for CallClock {
    fn routines(&self, asm: &mut Asm) {
        let stream = self.stream;
        stream.routines(asm);
        asm.begin_routine(RECORD);
        asm.preserving(&[RAX, RCX, RDX], |asm| {
            let (tag, program_stack) = (MemoryOperand::with_base_displ(RSP, 32), 40 + Scratch::CLEARANCE);
            op!(asm, Rdtsc);
            stream.begin(asm, RCX);
            op!(asm, Mov_rm32_r32, stream.field(RCX, 0), EAX);
            op!(asm, Mov_rm32_r32, stream.field(RCX, 4), EDX);
            op!(asm, Lea_r64_m, RDX, MemoryOperand::with_base_displ(RSP, program_stack));
            op!(asm, Mov_r32_rm32, EAX, tag);
            op!(asm, Mov_rm32_r32, stream.field(RCX, 8), EDX);
            op!(asm, Mov_rm32_r32, stream.field(RCX, 12), EAX);
            op!(asm, And_rm32_imm8, EAX, 1);
            op!(asm, Lea_r64_m, RDX, MemoryOperand::with_base_index_scale(RDX, RAX, 8));
            op!(asm, Mov_rm64_r64, slab_slot(Register::None, self.floor), RDX);
            stream.commit(asm, RCX, 2);
        });
        op!(asm, Retnq);
    }

    fn emit(&self, site: &Site, asm: &mut Asm) {
        let is_timed = || self.only.as_ref().is_none_or(|only| only.binary_search(&site.function).is_ok());
        let number = site.function.wrapping_add(self.numbering) as u32;
        let event = match site.event {
            Event::Entry if is_timed() => CallEvent::Entry(number),
            // After a tail jump the call goes on, until whatever it jumped to returns.
            Event::Exit { tail: false } if is_timed() => CallEvent::Exit(number),
            Event::Resume => CallEvent::Resume,
            _ => return,
        };
        let record = move |asm: &mut Asm| {
            asm.lower_stack();
            op!(asm, Pushq_imm32, event.tag() as i32);
            asm.call_routine(RECORD);
            asm.raise_stack(1);
        };
        if site.flags_live {
            asm.save_flags(site.scratch, 0);
        }
        if event == CallEvent::Resume {
            op!(asm, Cmp_r64_rm64, RSP, slab_slot(Register::None, self.floor));
            asm.rarely_if(ConditionCode::a, record);
        } else {
            record(asm);
        }
        if site.flags_live {
            asm.restore_flags(site.scratch, 0);
        }
    }
}
