// Functions whose first statements change their arguments, or whose arguments live in the frame.
#include <stdio.h>
#define KEEP __attribute__((noinline))

struct pair { long low; double high; };
volatile long sink;
volatile int input = 600;

KEEP long step(long x) { sink = x; return x * 31 + sink; }
KEEP void touch(void *pointer) { __asm__ volatile("" : : "r"(pointer) : "memory"); }

KEEP long counts_down(int n) {
    long x = 1; // before the loop
    while (n--)
        x = step(x & 255);
    return x;
}

KEEP long skips(const char *text, long n) {
    text += 2;
    n = n * 4 + 1;
    return step(n) + step(*text) + n;
}

static KEEP long local(long n) {
    n -= 3;
    return step(n) + step(n + 9) + n;
}

KEEP long swaps(long a, long b) {
    long first = a;
    a = b;
    b = first;
    return step(a) - step(b);
}

KEEP long escapes(int n, double x, struct pair p, long c, long d, long e, long f, long on_stack) {
    touch(&n), touch(&x), touch(&p), touch(&on_stack);
    return n + x + p.low + c + d + e + f + on_stack;
}

static inline __attribute__((always_inline)) long inlined(long n) {
    n += 7;
    return step(n) + n;
}

int main(void) {
    int n = input;
    long sum = counts_down(n) + skips("abcdef", n) + local(n) + swaps(n, n + 1) + inlined(n);
    printf("%ld\n", sum + escapes(n, n + 0.5, (struct pair){n + 1, 2.5}, n, n, n, n, n + 2));
}
