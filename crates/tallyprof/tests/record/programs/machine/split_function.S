// Parts of one function under two names, joined by computed jumps that no table reveals. They land where the original
// holds a jump to the copy: just after an entry, and just after a call.
//@ calls front 12
//@ run //@ calls back 12 //@ instructions back 180
//@ run //@ record --skip jumps_back //@ uncounted back
#include "case.inc"

// Goes on at the second instruction of `back`, or the second after its call.
function front
    lea back(%rip), %rdx
    movzbl distances(%rip), %ecx
    test $1, %edi
    jz 1f
    movzbl distances + 1(%rip), %ecx
1:  add %rdx, %rcx
    xor %eax, %eax
    jmp *%rcx
end front

function back
    xor %eax, %eax
.Lafter_entry:
    add $1, %eax
    push %rax
    call getpid@PLT
    pop %rax
.Lafter_call:
    add $2, %eax
.Lshared:
    add $0, %eax
    ret
end back

function jumps_back
    lea 1f(%rip), %rcx
    jmp *%rcx
1:  mov $7, %eax
    jmp .Lshared
end jumps_back

begin_main 12
    call back
    check $3
    mov %ebx, %edi
    call front
    mov %ebx, %ecx
    and $1, %ecx
    add %rcx, %rax
    check $3
    call jumps_back
    check $7
end_main

    .section .rodata
distances:
    .byte .Lafter_entry - back, .Lafter_call - back
