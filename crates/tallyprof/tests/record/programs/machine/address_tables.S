// Jumps through tables of addresses, which the copy mirrors, in all the ways that a mirror could get wrong.
//@ calls pick 60 //@ calls load_and_pick 60 //@ calls changing 20
//@ tail pick elsewhere 10 //@ tail load_and_pick elsewhere 10
//@ instructions pick 220 //@ instructions load_and_pick 350 //@ instructions changing 130
//@ arms pick 20 30 //@ arms load_and_pick 20 30 //@ arms changing 10 10
//@ also gcc -no-pie -fno-pie
#include "case.inc"

// Jumps to entry %rdi of the table at %rsi.
function pick
    lea pick_table(%rip), %rax
    jmp *(%rsi,%rdi,8)
.Lone:
    mov $1, %eax
    ret
.Ltwo:
    mov $2, %eax
    ret
end pick

// Each case reads the register that held its address.
function load_and_pick
#ifdef __PIC__
    lea load_table(%rip), %rdx
    mov (%rdx,%rdi,8), %rdi
#else
    nop
    mov load_table(,%rdi,8), %rdi
#endif
    jmp *%rdi
.Lfalls:
    sub $(.Lfalls - .Lfallen_into), %rdi
.Lfallen_into:
    lea .Lfallen_into(%rip), %rax
    sub %rdi, %rax
    ret
end load_and_pick

// Its table can be written, and it turns it round each time.
function changing
    lea changing_table(%rip), %rdx
    xor %eax, %eax
    jmp *(%rdx,%rax,8)
.Leven:
    lea .Lodd(%rip), %rcx
    mov %rcx, (%rdx)
    ret
.Lodd:
    lea .Leven(%rip), %rcx
    mov %rcx, (%rdx)
    inc %eax
    ret
end changing

function elsewhere
    mov $3, %eax
    ret
end elsewhere

.macro picks table, index, value
    lea \table(%rip), %rsi
    mov $\index, %rdi
    call pick
    check $\value
.endm

.macro loads index, value
    mov $\index, %rdi
    call load_and_pick
    check $\value
.endm

begin_main 10
    picks pick_table, 0, 1
    picks pick_table, 1, 2
    picks pick_table, 2, 3
    picks pick_table, -1, 2
    picks other_table, 0, 2
    picks other_table, 1, 1
    loads 0, 0
    loads 1, 0
    loads 2, 3
    loads 3, 0
    loads 4, 0
    loads -1, 0
    call changing
    check $0
    call changing
    check $1
end_main

    .section .data.rel.ro, "aw"
    .p2align 3
    .quad .Ltwo
pick_table:
    .quad .Lone, .Ltwo, elsewhere
other_table:
    .quad .Ltwo, .Lone
    .quad .Lfallen_into
load_table:
    .quad .Lfalls, .Lfallen_into, elsewhere, .Lfalls, .Lfallen_into

    .data
    .p2align 3
changing_table:
    .quad .Leven, .Lodd
