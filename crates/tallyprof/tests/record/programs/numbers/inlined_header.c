// A header's function is inlined at two sites, and its lines count for both.
//@ line-at scale.h 2 1000 //@ calls rarely 100 //@ calls often 900
#include "case.h"

static volatile long sum;
static inline void scale(long x);

KEEP void rarely(long x) { scale(x); }
KEEP void often(long x) { scale(x); }

int main(void) {
    REPEAT(100) rarely(pass);
    REPEAT(900) often(pass);
    printf("%ld\n", sum);
}

#line 1 "scale.h"
__attribute__((always_inline)) static inline void scale(long x) {
    sum += x * 3;
}
