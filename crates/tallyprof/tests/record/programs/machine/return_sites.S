// Return sites with no room for a jump, and a call that never returns right before the next function.
//@ calls callee 90 //@ arc crowded callee 90 //@ calls leaf 90 //@ instructions crowded 130
//@ calls never_returns 10 //@ calls neighbour 10 //@ arc never_returns neighbour 0 //@ arc never_returns escapes 10
//@ calls hemmed_in 20 //@ instructions hemmed_in 160
#include "case.inc"

function leaf
    incq total(%rip)
    ret
end leaf

// Not a leaf, and it reads its return address, which must lie in `crowded`.
function callee
    lea crowded(%rip), %rcx
    mov (%rsp), %rdx
    sub %rcx, %rdx
    add %rdx, total(%rip)
    call leaf
    ret
end callee

function crowded
    push %rbx
    .cfi_adjust_cfa_offset 8
    mov %rdi, %rbx
    call callee
    call callee
    call callee
    call *%rbx
    call *%rbx
    call *%rbx
    call callee
    call *%rax
    call *%rbx
    pop %rbx
    .cfi_adjust_cfa_offset -8
    ret
end crowded

function never_returns
    call escapes
end never_returns

function neighbour
    mov $3, %eax
    ret
end neighbour

// Returns to its caller's caller.
function escapes
    add $8, %rsp
    .cfi_adjust_cfa_offset -8
    ret
end escapes

// As after a call of `__morestack`: ways in at one byte, at two and at more, and a jump 21 bytes back would meet another.
function hemmed_in
    test %edi, %edi
    jnz 2f
    call looks_back
    jmp 3f
    movabs $0, %rax
    xor %eax, %eax
3:  call looks_back
    ret
    .globl second_way, third_way
second_way:
    jmp 2f
third_way:
    mov $1, %eax
2:  mov $2, %eax
    ret
    .rept 8
    movabs $0, %rax
    .endr
    ret
end hemmed_in

function looks_back
    mov (%rsp), %rax
    ret
end looks_back

begin_main 10
    xor %edi, %edi
    call hemmed_in
    inc %edi
    call hemmed_in
    call second_way
    check $2
    call third_way
    check $2
    movq $0, total(%rip)
    lea callee(%rip), %rdi
    mov %rdi, %rax
    call crowded
    mov total(%rip), %rax
    check $(9 + 9 + 14 + 19 + 21 + 23 + 25 + 30 + 32 + 34)
    call never_returns
    lea neighbour(%rip), %rax
    call *%rax
    check $3
end_main

    .lcomm total, 8
