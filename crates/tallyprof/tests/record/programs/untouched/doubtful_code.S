// Code that cannot be proven safe to move runs as it is. Its counts are unknown, and its neighbours' are exact.
//@ uncounted undecodable //@ uncounted into_instruction //@ uncounted transaction
//@ uncounted table_inside //@ calls reads_table_after 10 //@ uncounted reads_own_code
//@ calls helper 30 //@ calls main 1
#include "case.inc"

function helper
    lea 1(%rdi), %eax
    ret
end helper

function undecodable
    jmp 1f
    .byte 0x06, 0x07, 0xff, 0xff, 0x0e
1:  mov $1, %edi
    call helper
    ret
end undecodable

// The jump lands on the 0xc3 inside the immediate, which is a `ret`.
function into_instruction
    mov $2, %edi
    call helper
    test %eax, %eax
    jnz 1f + 1
1:  mov $0xc3, %eax
    ret
end into_instruction

function transaction
    mov $3, %edi
    test %edi, %edi
    jnz helper
    xbegin 1f
    xend
1:  ret
end transaction

// Its data decodes as instructions.
function table_inside
    mov 1f(%rip), %rax
    ret
1:  .quad 0x0000000050505050
    .quad 0x9090909090909090
end table_inside

// Its data lies where padding would be, and looks like padding.
function reads_table_after
    mov 1f(%rip), %eax
    ret
end reads_table_after
1:  .long 0x90909090, 0x90909090, 0x90909090

function reads_own_code
    movzbl reads_own_code(%rip), %eax
    ret
end reads_own_code

begin_main 10
    call undecodable
    check $2
    call into_instruction
    check $3
    call transaction
    check $4
    call table_inside
    check $0x50505050
    call reads_table_after
    shr $4, %eax
    check $0x09090909
    call reads_own_code
    check $0x0f
end_main
