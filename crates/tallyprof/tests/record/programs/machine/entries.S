// Entries with no room for a jump, loops into a function's first bytes, and falling into the next function.
//@ calls one_byte 20 //@ calls three_bytes 20 //@ instructions one_byte 20 //@ arc main one_byte 20
//@ calls loops_to_entry 10 //@ instructions loops_to_entry 110 //@ arc loops_to_entry loops_to_entry 0
//@ calls loops_past_entry 10 //@ instructions loops_past_entry 170
//@ calls falls 10 //@ calls fallen_into 20 //@ tail falls fallen_into 10 //@ instructions falls 10
//@ calls may_jump 10 //@ tail may_jump jumped_to 5 //@ calls jumped_to 5
#include "case.inc"

function one_byte
    ret
end one_byte

function three_bytes
    xor %eax, %eax
    ret
end three_bytes

function loops_to_entry
    dec %edi
    jnz loops_to_entry //@ branch 40 10
    ret
end loops_to_entry

function loops_past_entry
    xor %eax, %eax
1:  inc %eax
    dec %edi
    jnz 1b
    ret
end loops_past_entry

function falls
    inc %edi
end falls

function fallen_into
    lea 1(%rdi), %eax
    ret
end fallen_into

function may_jump
    test $1, %dil
    jnz jumped_to //@ branch 5 5
    ret
end may_jump

function jumped_to
    ret
end jumped_to

begin_main 10
    call one_byte
    call *pointers(%rip)
    call three_bytes
    call *pointers+8(%rip)
    check $0
    mov $5, %edi
    call loops_to_entry
    mov $5, %edi
    call loops_past_entry
    check $5
    call falls
    call *pointers+16(%rip)
    check $2
    mov %ebx, %edi
    call may_jump
end_main

    .data
pointers:
    .quad one_byte, three_bytes, fallen_into
