// errno and vector registers live across blocks, and gcc's -fipa-ra keeps scratch registers live across calls.
//@ calls tweak 100_000
//@ also gcc -O3 -fipa-ra -march=native //@ also gcc -Os //@ also clang -O3 -march=native
#include "case.h"

typedef double vector __attribute__((vector_size(32)));
static volatile long sink;

__attribute__((noinline)) static long tweak(long x) {
    sink = x;
    return x ^ 5;
}

int main(int argc, char **argv) {
    long a = argc, b = 2, c = 3, d = 4, e = 5, f = 6, g = 7, h = 8, i = 9, j = 10;
    vector v = {1, 2, 3, argc}, w = {0.5, 0.25, 0.125, 0.75};
    long double extended = argc;
    errno = EDOM;
    REPEAT(100000) {
        a += tweak(pass);
        b ^= a; c += b >> 3; d ^= c; e += d >> 5; f ^= e; g += f >> 7; h ^= g; i += h >> 9; j ^= i;
        if (j & 4) v = v * w + w;
        else v += w;
        extended = extended / 3 + (j & 255);
    }
    CHECK(*(volatile int *)&errno == EDOM);
    printf("%ld %ld %a %a %a %a %La\n", a, j, v[0], v[1], v[2], v[3], extended);
}
