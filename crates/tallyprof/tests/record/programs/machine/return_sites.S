// Return sites with no room for a jump, and a call that never returns right before the next function.
//@ calls callee 90 //@ arc crowded callee 90 //@ calls leaf 90 //@ instructions crowded 130
//@ calls never_returns 10 //@ calls neighbour 10 //@ arc never_returns neighbour 0 //@ arc never_returns escapes 10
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

begin_main 10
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
