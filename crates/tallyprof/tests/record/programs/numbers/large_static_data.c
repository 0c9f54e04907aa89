// Gigabytes of static data, as is common in Fortran. Only a few pages are touched.
//@ flags -mcmodel=medium //@[clang] not-built //@[static] not-built //@ calls step 1000
//@ also gcc -O2 -no-pie -fno-pie //@ also gcc -O2 -DMEGABYTES=1900 -mlarge-data-threshold=2147483647
#include "case.h"

#ifndef MEGABYTES
#define MEGABYTES 3000
#endif
static char grid[MEGABYTES * 1024UL * 1024];
KEEP void step(unsigned long page) { grid[page * 4096]++, grid[sizeof grid - 1]++; }

int main(void) {
    REPEAT(1000) step(pass);
    printf("%d %d\n", grid[4096], grid[sizeof grid - 1]);
}
