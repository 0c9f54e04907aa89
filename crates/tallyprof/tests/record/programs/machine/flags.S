// Every flag, the red zone and the scratch registers stay live across blocks, indirect jumps, calls and returns.
//@ calls keeps_state 64 //@ calls leaf 128 //@ calls sets_carry 64 //@ instructions leaf 256
#include "case.inc"

#define ARITHMETIC_FLAGS 0x8d5

// Returns the flags that it was given, or -1 where the red zone or a register changed.
function keeps_state
    push %rdi
    popf
    .irp offset, 8, 16, 24, 64, 120, 128
    movq $\offset, -\offset(%rsp)
    .endr
    .irp register, rax, rcx, rsi, r8, r9, r10, r11
    mov $7, %\register
    .endr
    jc 1f
    nop
1:  jo 2f
    nop
2:  lea 3f(%rip), %rdx
    jmp *%rdx
    ud2
3:  js 4f
    jz 4f
    jp 4f
4:  mov -8(%rsp), %rdx
    pushf
    pop %rdi
    cmp $8, %rdx
    jne 9f
    .irp offset, 16, 24, 64, 120, 128
    cmpq $\offset, -\offset(%rsp)
    jne 9f
    .endr
    .irp register, rax, rcx, rsi, r8, r9, r10, r11
    cmp $7, %\register
    jne 9f
    .endr
    mov %rdi, %rax
    and $ARITHMETIC_FLAGS, %eax
    ret
9:  mov $-1, %rax
    ret
end keeps_state

function leaf
    nopl 1(%rax, %rax)
    ret
end leaf

// Returns its result in the carry flag, as the assembly of some libraries does.
function sets_carry
    bt $0, %edi
    ret
end sets_carry

begin_main 64
    mov $ARITHMETIC_FLAGS, %edi
    imul $0x9e3779b1, %ebx, %eax
    shr $13, %eax
    and %eax, %edi
    mov %rdi, wanted(%rip)
    call keeps_state
    check wanted(%rip)

    mov $7, %eax
    mov $7, %r11d
    lea leaf(%rip), %rcx
    call leaf
    call *%rcx
    add %r11, %rax
    check $14

    mov %ebx, %edi
    call sets_carry
    mov $0, %eax
    adc %ebx, %eax
    and $1, %eax
    check $0
end_main

    .lcomm wanted, 8
