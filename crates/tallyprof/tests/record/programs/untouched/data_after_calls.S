// Data that follows a call, decodes as instructions, and is found by the return address.
//@ uncounted pops_inside //@ uncounted calls_back //@ uncounted has_argument //@ uncounted has_skipped_word
//@ calls reads_argument 10 //@ calls skips_word 10 //@ calls only_copies 10 //@ calls copies 10
#include "case.inc"

function pops_inside
    call 1f
    .ascii "PQRSTUVW"
1:  pop %rax
    ret
end pops_inside

function calls_back
    jmp 2f
1:  pop %rsi
    lodsq
    ret
2:  call 1b
    .ascii "WVUTSRQP"
end calls_back

function has_argument
    call reads_argument
    .ascii "PQRS"
    ret
end has_argument

function reads_argument
    pop %rcx
    mov (%rcx), %eax
    add $4, %rcx
    jmp *%rcx
end reads_argument

// The word and the instruction after it decode as one.
function has_skipped_word
    call skips_word
    .byte 0x90, 0xb0
    cltq
    ret
end has_skipped_word

function skips_word
    addq $2, (%rsp)
    mov $6, %eax
    ret
end skips_word

function only_copies
    call copies
    sub %rdi, %rax
    ret
end only_copies

function copies
    mov (%rsp), %rax
    ret
end copies

begin_main 10
    call pops_inside
    mov (%rax), %eax
    check $0x53525150
    call calls_back
    shr $32, %rax
    check $0x50515253
    call has_argument
    check $0x53525150
    call has_skipped_word
    check $6
    lea only_copies(%rip), %rdi
    call only_copies
    check $5
end_main
