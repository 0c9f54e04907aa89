# In 32-bit numbers this is `getpid`; in x86-64's, with these registers, a `writev` that was cut short.
    .globl _start
_start:
    mov $200000, %ebp
1:  mov $20, %eax
    mov $list, %esi
    mov $1, %edx
    mov $77, %ebx
    int $0x80
    dec %ebp
    jnz 1b
    mov $1, %eax
    xor %ebx, %ebx
    int $0x80
    .data
list: .long 1, 2, 3, 4
