// A million jumps out of depth 5: skipped lines count 0, and memory stays flat.
//@ calls descend 5_000_000 //@ arc descend descend 4_000_000 //@ arc main descend 1_000_000 //@ calls skipped 0
//@ calls landed 1_000_000
#include "case.h"
#include <setjmp.h>

static jmp_buf target;
KEEP void skipped(void) {}
KEEP void landed(void) {}

KEEP void descend(int depth) {
    if (depth == 5) longjmp(target, 1); //@[O0] branch 1_000_000 4_000_000
    if (depth > 5) return;
    descend(depth + 1); //@[O0] line 4_000_000
    skipped();          //@[O0] line 0
}

int main(void) {
    long before = resident_kilobytes();
    for (volatile int pass = 0; pass < 1000000; pass++) {
        if (!setjmp(target)) descend(1);
        landed(); //@[O0] line 1_000_000
    }
    CHECK(resident_kilobytes() - before < 3000);
}
