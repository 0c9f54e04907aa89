# In 32-bit numbers this is `getpid`; in x86-64's, with these registers, a `writev` that was cut short.
# The call's cost differs a hundredfold between machines, so the loop runs for 2^28 ticks.
    .globl _start
_start:
    rdtsc
    mov %eax, %ebp
1:  mov $20, %eax
    mov $list, %esi
    mov $1, %edx
    mov $77, %ebx
    int $0x80
    rdtsc
    sub %ebp, %eax
    cmp $1 << 28, %eax
    jb 1b
    mov $1, %eax
    xor %ebx, %ebx
    int $0x80
    .data
list: .long 1, 2, 3, 4
