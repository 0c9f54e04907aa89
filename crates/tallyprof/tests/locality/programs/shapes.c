/* Each kind of instruction that accesses data, on a buffer whose address it prints. Usage: shapes [crash|wait] */
#include <immintrin.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))
static _Alignas(4096) long buffer[2048];
static __thread long own;

KEEP void plain(long *p) {
    asm volatile("mov 8(%0), %%rax; mov %%rax, 16(%0); incl 24(%0); movups 32(%0), %%xmm0" ::"r"(p) : "rax", "xmm0", "memory"); // plain
    asm volatile("lea 48(%0), %%rax; nopl 56(%0); prefetcht0 64(%0)" ::"r"(p) : "rax");
    buffer[9] = own;
}

KEEP void strings(long *p) {
    long *from = p + 100, *to = p + 200, count = 16;
    asm volatile("rep movsq" : "+S"(from), "+D"(to), "+c"(count)::"memory");
    asm volatile("rep stosb" : "+D"(to), "+c"(count)::"memory");
    to = p + 311, count = 12;
    asm volatile("std; rep stosq; cld" : "+D"(to), "+c"(count)::"memory");
}

KEEP __attribute__((target("avx2"))) long gather(long *p) {
    static volatile int minus = -1;
    __m256i mask = _mm256_set_epi64x(minus, 0, minus, minus);
    return _mm256_mask_i32gather_epi64(mask, (long long *)p + 500, _mm_set_epi32(30, 20, -10, 0), mask, 8)[0];
}

KEEP __attribute__((target("avx512f"))) void scatter(long *p) {
    _mm512_mask_i64scatter_epi64(p + 600, 0x81, _mm512_set_epi64(70, 60, 50, 40, 30, 20, 10, 1), _mm512_set1_epi64(1), 8);
}

int main(int argc, char **argv) {
    int avx2 = !!__builtin_cpu_supports("avx2"), avx512 = !!__builtin_cpu_supports("avx512f");
    printf("%lu %d %d\n", (unsigned long)buffer, avx2, avx512);
    fflush(stdout);
    plain(buffer);
    strings(buffer);
    if (avx2) gather(buffer);
    if (avx512) scatter(buffer);
    if (argc > 1 && *argv[1] == 'c') *(volatile long *)8 = own++;
    if (argc > 1) return read(0, buffer, 1);
}
