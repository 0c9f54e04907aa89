// Operands relative to the instruction pointer: with an immediate after them, with VEX, and with EVEX where there is AVX-512.
//@ calls sse 10 //@ instructions sse 60 //@[avx512f] calls avx512 10 //@[avx512f] instructions avx512 60
//@[avx2] calls avx 10
#include "case.inc"

function sse
    movl $7, cell(%rip)
    pshufd $3, numbers(%rip), %xmm0
    movd %xmm0, %eax
    imul $3, cell(%rip), %edx
    add %edx, %eax
    ret
end sse

function avx
    vpermq $3, numbers(%rip), %ymm0
    vmovd %xmm0, %eax
    vzeroupper
    ret
end avx

function avx512
    vmovdqa32 numbers(%rip), %zmm17
    vpaddd numbers+4(%rip){1to16}, %zmm17, %zmm17
    vpternlogd $0x96, numbers(%rip), %zmm17, %zmm17
    valignd $15, numbers(%rip), %zmm17, %zmm17
    vmovd %xmm17, %eax
    ret
end avx512

begin_main 10
    call sse
    check $25
//@[avx2] flags -DAVX2
#ifdef AVX2
    call avx
    check $7
#endif
//@[avx512f] flags -DAVX512
#ifdef AVX512
    call avx512
    check $16
#endif
end_main

    .lcomm cell, 4
    .section .rodata
    .p2align 6
numbers:
    .long 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16
