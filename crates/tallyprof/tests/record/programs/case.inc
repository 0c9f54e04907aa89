/* What the cases in assembly share. Functions are not aligned, so no padding lies between them. */
    .section .note.GNU-stack, "", @progbits
    .text

    .macro function name
    .globl \name
    .type \name, @function
\name:
    .cfi_startproc
    .endm

    .macro end name
    .cfi_endproc
    .size \name, . - \name
    .endm

/* The code from here to `end_main` runs `passes` times, with %ebx counting down to 1. */
    .macro begin_main passes
    function main
    push %rbx
    .cfi_adjust_cfa_offset 8
    mov $\passes, %ebx
.Lpass:
    .endm

    .macro end_main
    dec %ebx
    jnz .Lpass
    xor %eax, %eax
.Lexit:
    pop %rbx
    .cfi_adjust_cfa_offset -8
    ret
    end main
    .endm

/* In main: exits with 99 unless %rax holds `value`. */
    .macro check value
    cmp \value, %rax
    mov $99, %eax
    jne .Lexit
    .endm
