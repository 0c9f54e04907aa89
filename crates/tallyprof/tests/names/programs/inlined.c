#include "inlined.h"

volatile long sink, few = 100, many = 900, ten = 10;

__attribute__((noinline)) long interleaved(long a, long b) {
    long x = (a * 31 + 7) * (a ^ 5) / 3; // first of two
    long y = (b * 17 + 9) * (b ^ 3) / 5; // second of two
    return x ^ y;
}

int main(void) {
    for (long i = 0; i < few; i++) {
        bump(i); // rare call
        spin(ten); // looping call
        sink = interleaved(i, sink % 100);
    }
    for (long i = 0; i < many; i++) {
        bump(i); // common call
        choose(i); // switching call
    }
    return 0;
}
