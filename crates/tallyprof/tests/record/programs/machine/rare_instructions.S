// `jrcxz` and `loop` have only short forms; a `rep` instruction counts once; a system call returns into its function.
//@ calls counts_down 20 //@ instructions counts_down 180 //@ instructions fills 50 //@ instructions asks_kernel 50
#include "case.inc"

function counts_down
    endbr64
    xor %eax, %eax
    jrcxz 2f //@ branch 10 10
1:  inc %eax //@ line 50
    loop 1b  //@ branch 40 10
2:  repz ret
end counts_down

function fills
    lea buffer(%rip), %rdi
    mov $100, %ecx
    rep stosb //@ line 10
    mov %rcx, %rax
    ret
end fills

function asks_kernel
    mov $24, %eax // sched_yield
    syscall
    inc %eax //@ line 10
    bnd jmp 1f
1:  ret
end asks_kernel

begin_main 10
    mov $5, %ecx
    call counts_down
    check $5
    call counts_down
    check $0
    call fills
    check $0
    call asks_kernel
    check $1
end_main

    .lcomm buffer, 100
