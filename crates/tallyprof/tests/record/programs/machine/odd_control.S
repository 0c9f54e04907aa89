// A call made for its address, a return used as a jump, and a computed jump into the middle of a block.
//@ uncounted finds_itself //@ calls returns_onward 12 //@ calls unrolled 12
//@ calls onward 12 //@ instructions unrolled 90
#include "case.inc"

function finds_itself
    call 1f
1:  pop %rax
    lea finds_itself(%rip), %rcx
    sub %rcx, %rax
    ret
end finds_itself

function returns_onward
    lea onward(%rip), %rax
    push %rax
    ret
end returns_onward

function onward
    mov $4, %eax
    ret
end onward

// Skips %edi of its four increments.
function unrolled
    lea 1f(%rip), %rcx
    lea (%rcx, %rdi, 2), %rcx
    mov %edi, %eax
    jmp *%rcx
1:  inc %eax //@ line 3
    inc %eax //@ line 6
    inc %eax //@ line 9
    inc %eax //@ line 12
    ret
end unrolled

begin_main 12
    call finds_itself
    check $5
    call returns_onward
    check $4
    mov %ebx, %edi
    and $3, %edi
    call unrolled
    check $4
end_main
