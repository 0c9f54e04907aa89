// The heap can grow by gigabytes and shrink again, whether or not the copy has room below the executable.
//@ calls grow 1 //@ also gcc -O2 -no-pie -fno-pie -fuse-ld=lld
#include "case.h"

KEEP void grow(void) {
    char *start = sbrk(0);
    REPEAT(12) CHECK(sbrk(256 << 20) != (void *)-1);
    start[0] = start[(3L << 30) - 1] = 1;
    CHECK(brk(start) == 0 && sbrk(0) == start);
}

int main(void) { grow(); }
