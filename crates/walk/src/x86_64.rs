//! The routine that walks the stack inside the process.
//!
//! A stack is compared with the last one in its row, whose rules then need no look-up and let the processor run ahead.
//! Whatever the rules say, the walk only climbs, and reads only what it knows to be readable.

use crate::layout::*;
use iced_x86::ConditionCode::{a, ae, b, be, e, le, ne};
use iced_x86::MemoryOperand;
use iced_x86::Register::{self, *};
use tallyprof_rewrite::op;
use tallyprof_rewrite::x86_64::{Asm, Label, Routine, slab_slot};

const WALK: Routine = Routine::named("walk the stack");
const EXTEND: Routine = Routine::named("extend the readable stack");

/// The slot of the return address that is being looked at.
const SLOT: Register = R8;
const READABLE: Register = R9;
/// The offset of the row, of the frame in it, and of the first frame that does not fit.
const ROW: Register = RBX;
const CURSOR: Register = R10;
const ROW_END: Register = RSI;
/// The function in the upper half; the lowest bit says that a frame has changed.
const HEADER: Register = RDI;

// The routines are numbered by the layout, since several features may each have their own in one module.
impl WalkLayout {
    /// Call it from `Probes::routines`. It adds those of the stream too.
    pub fn routines(self, asm: &mut Asm) {
        self.stream().routines(asm);
        walk_routine(self, asm);
        extend_routine(self, asm);
    }

    /// Takes the innermost return address in `rax`, its slot in `r8`, the highest readable slot in `r9`, and from bit 8 of
    /// `ecx` a function's number. The first slot is not read, so a walk can also start in the middle of a function.
    /// Gives the row in `eax`, and changes all the registers of arguments, and `r11`.
    pub fn walk(self, asm: &mut Asm) {
        asm.call_routine(WALK.numbered(self.start));
    }

    /// Raises `r9` towards `rax` over readable pages, and compares `rax` with it.
    pub fn extend(self, asm: &mut Asm) {
        asm.call_routine(EXTEND.numbered(self.start));
    }

    /// Puts in `r9` the highest address at which a word of the stack is known to be readable, from `r8` on.
    /// Changes `rax`.
    pub fn find_readable(self, asm: &mut Asm) {
        let [foreign, found] = [(); 2].map(|()| asm.label());
        op!(asm, Mov_r64_rm64, RAX, self.at(STACK));
        op!(asm, Mov_r64_rm64, R9, self.at(STACK + 8));
        op!(asm, Cmp_r64_rm64, R8, RAX);
        asm.jump_if(b, foreign);
        op!(asm, Cmp_r64_rm64, R8, R9);
        asm.jump_if(ae, foreign);
        op!(asm, Xor_r64_rm64, RAX, R9);
        op!(asm, Xor_r64_rm64, RAX, self.at(STACK + 16));
        op!(asm, Cmp_rm64_imm32, RAX, SEAL);
        asm.jump_if(e, found);
        asm.bind(foreign);
        op!(asm, Lea_r64_m, R9, MemoryOperand::with_base_displ(R8, 7 + 4096));
        op!(asm, And_rm64_imm32, R9, -4096);
        asm.bind(found);
        op!(asm, Sub_rm64_imm8, R9, 8);
    }

    /// A word of the feature's part of the slab.
    pub fn at(self, offset: u32) -> MemoryOperand {
        slab_slot(Register::None, self.field(offset))
    }
}

fn walk_routine(layout: WalkLayout, asm: &mut Asm) {
    let [next, known, climb, changed, special, end] = [(); 6].map(|()| asm.label());
    let walk = Walk { layout, known, climb, end };
    asm.begin_routine(WALK.numbered(layout.start));
    asm.preserving(&[ROW, RBP, CURSOR], |asm| {
        op!(asm, Mov_r32_rm32, EDI, ECX);
        op!(asm, Shl_rm64_imm8, HEADER, 32);
        op!(asm, Imul_r32_rm32_imm32, R11D, R8D, HASH);
        op!(asm, Add_r32_rm32, R11D, EAX);
        op!(asm, Add_r32_rm32, R11D, ECX);
        op!(asm, Imul_r32_rm32_imm32, R11D, R11D, HASH);
        op!(asm, Shr_rm32_imm8, R11D, 32 - ROW_BITS);
        op!(asm, Imul_r32_rm32_imm32, EBX, R11D, ROW_SIZE as i32);
        op!(asm, Mov_r64_rm64, CURSOR, ROW);
        op!(asm, Lea_r64_m, ROW_END, MemoryOperand::with_base_displ(ROW, (16 * WalkLayout::MOST_FRAMES).into()));

        asm.bind(next);
        op!(asm, Cmp_r64_rm64, RAX, walk.frame(0));
        asm.jump_if(ne, changed);
        asm.bind(known);
        op!(asm, Movsxd_r64_rm32, RAX, walk.frame(8));
        op!(asm, Mov_r32_rm32, EDX, walk.frame(12));
        op!(asm, Add_rm64_imm8, CURSOR, 16);
        op!(asm, Test_rm32_r32, EAX, EAX);
        asm.jump_if(le, special);
        op!(asm, Add_r64_rm64, RAX, SLOT);
        asm.bind(climb);
        walk.end_unless_readable(asm);
        op!(asm, Mov_r64_rm64, SLOT, RAX);
        // This stays within the clearance below the program's stack pointer.
        op!(asm, And_rm32_imm8, EDX, SAVED_MASK);
        op!(asm, Neg_rm64, RDX);
        op!(asm, Cmovne_r64_rm64, RBP, MemoryOperand::with_base_index(SLOT, RDX));
        op!(asm, Mov_r64_rm64, RAX, MemoryOperand::with_base(SLOT));
        op!(asm, Cmp_r64_rm64, CURSOR, ROW_END);
        asm.jump_if(b, next);

        asm.bind(end);
        op!(asm, Sub_r64_rm64, CURSOR, ROW);
        op!(asm, Or_r64_rm64, HEADER, CURSOR);
        op!(asm, Cmp_r64_rm64, HEADER, walk.header());
        asm.rarely_if(ne, move |asm| walk.stream_row(asm));
        op!(asm, Mov_r32_rm32, EAX, R11D);
    });
    op!(asm, Retnq);

    asm.bind(special);
    walk.follow_special_rule(asm);
    asm.bind(changed);
    walk.look_up(asm);
}

#[derive(Clone, Copy)]
struct Walk {
    layout: WalkLayout,
    /// The frame at the cursor has its rule.
    known: Label,
    /// `rax` is the next slot, and `edx` says where the frame pointer was saved.
    climb: Label,
    end: Label,
}

impl Walk {
    fn header(self) -> MemoryOperand {
        slab_slot(ROW, self.layout.field(ROWS))
    }

    fn frame(self, offset: u32) -> MemoryOperand {
        slab_slot(CURSOR, self.layout.field(ROWS + 16 + offset))
    }

    fn answer(self, offset: u32) -> MemoryOperand {
        slab_slot(Register::None, self.layout.answer() + offset)
    }

    fn end_unless_readable(self, asm: &mut Asm) {
        op!(asm, Cmp_r64_rm64, RAX, READABLE);
        asm.rarely_if(a, move |asm| {
            self.layout.extend(asm);
            asm.jump_if(a, self.end);
        });
    }

    fn end_unless_higher(self, asm: &mut Asm) {
        op!(asm, Cmp_r64_rm64, RAX, SLOT);
        asm.jump_if(be, self.end);
    }

    fn follow_special_rule(self, asm: &mut Asm) {
        let [other, ask] = [(); 2].map(|()| asm.label());
        asm.jump_if(e, self.end);
        op!(asm, Neg_rm32, EAX);
        op!(asm, Mov_r32_rm32, ECX, EAX);
        op!(asm, Shr_rm32_imm8, EAX, 2);
        op!(asm, And_rm32_imm8, ECX, 3);
        op!(asm, Cmp_rm32_imm8, ECX, ABOVE_FRAME_POINTER);
        asm.jump_if(ne, other);
        op!(asm, Add_r64_rm64, RAX, RBP);
        self.end_unless_higher(asm);
        asm.jump(self.climb);

        asm.bind(other);
        op!(asm, Cmp_rm32_imm8, ECX, REALIGNED);
        asm.jump_if(ne, ask);
        op!(asm, Mov_r64_rm64, RDX, RAX);
        op!(asm, Mov_r64_rm64, RAX, RBP);
        self.end_unless_readable(asm);
        op!(asm, Sub_r64_rm64, RAX, RDX);
        asm.jump_if(b, self.end);
        self.end_unless_higher(asm);
        op!(asm, Mov_r64_rm64, RAX, MemoryOperand::with_base(RAX));
        op!(asm, Mov_r64_rm64, RBP, MemoryOperand::with_base(RBP));
        op!(asm, Sub_rm64_imm8, RAX, 8);
        op!(asm, Xor_r32_rm32, EDX, EDX);
        self.end_unless_higher(asm);
        asm.jump(self.climb);

        // The answer stands for all the remaining frames. No return address matches it, so it is never reused.
        asm.bind(ask);
        asm.request(self.layout.request, UNWIND);
        op!(asm, Mov_r64_rm64, RAX, self.answer(8));
        op!(asm, Mov_rm64_imm32, self.frame(0), -1);
        op!(asm, Mov_rm64_r64, self.frame(8), RAX);
        op!(asm, Add_rm64_imm8, CURSOR, 16);
        op!(asm, Or_rm64_imm8, HEADER, 1);
        asm.jump(self.end);
    }

    /// Puts the return address in `rax`, with its rule, at the cursor.
    fn look_up(self, asm: &mut Asm) {
        let place = |offset| slab_slot(RCX, self.layout.field(TABLE + offset));
        let found = asm.label();
        op!(asm, Or_rm64_imm8, HEADER, 1);
        op!(asm, Imul_r32_rm32_imm32, ECX, EAX, HASH);
        op!(asm, Shr_rm32_imm8, ECX, 32 - TABLE_BITS);
        op!(asm, Shl_rm32_imm8, ECX, 4);
        op!(asm, Mov_r32_imm32, EDX, SEARCH);
        let search = asm.here();
        op!(asm, Cmp_r64_rm64, RAX, place(0));
        asm.jump_if(e, found);
        op!(asm, Add_rm32_imm8, ECX, 16);
        op!(asm, Dec_rm32, EDX);
        asm.jump_if(ne, search);

        asm.request(self.layout.request, LEARN);
        op!(asm, Cmp_r64_rm64, RAX, self.answer(0));
        asm.jump_if(ne, self.end);
        op!(asm, Mov_rm64_imm32, RCX, ANSWER as i32 - TABLE as i32);
        asm.bind(found);
        op!(asm, Mov_r64_rm64, RDX, place(8));
        op!(asm, Mov_rm64_r64, self.frame(0), RAX);
        op!(asm, Mov_rm64_r64, self.frame(8), RDX);
        asm.jump(self.known);
    }

    /// The cursor holds the bytes of the row's frames.
    fn stream_row(self, asm: &mut Asm) {
        let (stream, copied) = (self.layout.stream(), asm.label());
        op!(asm, And_rm64_imm8, HEADER, -2);
        op!(asm, Mov_rm64_r64, self.header(), HEADER);
        op!(asm, Xor_r64_rm64, HEADER, CURSOR);
        op!(asm, Imul_r32_rm32_imm32, EAX, R10D, 1 << (StackRecord::LENGTH_SHIFT - 4));
        op!(asm, Or_r64_rm64, HEADER, RAX);
        op!(asm, Imul_r32_rm32_imm32, EAX, R11D, 1 << 8);
        op!(
            asm,
            Lea_r64_m,
            HEADER,
            MemoryOperand::with_base_index_scale_displ_size(HEADER, RAX, 1, StackRecord::KIND.into(), 1)
        );
        stream.begin(asm, RCX);
        op!(asm, Mov_rm64_r64, stream.field(RCX, 0), HEADER);
        op!(asm, Lea_r64_m, ROW_END, MemoryOperand::with_base_index(ROW, CURSOR));
        op!(asm, Mov_r64_rm64, RDX, CURSOR);
        op!(asm, Mov_r64_rm64, CURSOR, ROW);
        op!(asm, Shr_rm32_imm8, EDX, 1);
        asm.jump_if(e, copied);
        let copy = asm.here();
        op!(asm, Mov_r64_rm64, RAX, self.frame(8));
        op!(asm, Mov_rm64_r64, stream.field(RCX, 8), RAX);
        op!(asm, Add_rm32_imm8, ECX, 8);
        op!(asm, Add_rm64_imm8, CURSOR, 16);
        op!(asm, Cmp_r64_rm64, CURSOR, ROW_END);
        asm.jump_if(b, copy);
        asm.bind(copied);
        op!(asm, Add_rm32_imm8, ECX, 8);
        op!(asm, Add_rm32_imm8, EDX, 8);
        op!(asm, Add_rm64_r64, slab_slot(Register::None, stream.head()), RDX);
        stream.commit(asm, RCX, 0);
    }
}

/// Off the thread's own stack nothing says where a fibre's ends, so the kernel is asked about each page:
/// `rt_sigprocmask` reads its mask before it rejects a wrong action.
fn extend_routine(layout: WalkLayout, asm: &mut Asm) {
    const SIGPROCMASK: u32 = 14;
    const EINVAL: i32 = 22;
    const LARGEST_FRAME: i32 = 8 << 20;
    asm.begin_routine(EXTEND.numbered(layout.start));
    asm.preserving(&[RCX, RDX, RSI, RDI, R10, R11], |asm| {
        let (again, done) = (asm.here(), asm.label());
        op!(asm, Mov_r64_rm64, RCX, RAX);
        op!(asm, Sub_r64_rm64, RCX, READABLE);
        asm.jump_if(be, done);
        op!(asm, Cmp_rm64_imm32, RCX, LARGEST_FRAME);
        asm.jump_if(a, done);
        asm.preserving(&[RAX], |asm| {
            op!(asm, Mov_r32_imm32, EAX, SIGPROCMASK);
            op!(asm, Mov_r32_imm32, EDI, u32::MAX);
            op!(asm, Lea_r64_m, RSI, MemoryOperand::with_base_displ(READABLE, 8));
            op!(asm, Xor_r32_rm32, EDX, EDX);
            op!(asm, Mov_r32_imm32, R10D, 8);
            op!(asm, Syscall);
            op!(asm, Cmp_rm32_imm8, EAX, -EINVAL);
        });
        asm.jump_if(ne, done);
        op!(asm, Add_rm64_imm32, READABLE, 4096);
        asm.jump(again);
        asm.bind(done);
    });
    op!(asm, Cmp_r64_rm64, RAX, READABLE);
    op!(asm, Retnq);
}
