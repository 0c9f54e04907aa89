// A program that keeps its own data at the GS base, where counters would go. //@[large] not-built
//@ module case uncounted
#include "case.h"
#include <asm/prctl.h>
#include <sys/syscall.h>

static long area[1 << 16] = {42};

KEEP long read_gs(void) {
    long value;
    __asm__ volatile("mov %%gs:0, %0" : "=r"(value));
    return value;
}

int main(void) {
    CHECK(syscall(SYS_arch_prctl, ARCH_SET_GS, area) == 0);
    REPEAT(100) CHECK(read_gs() == 42);
    REPEAT(1 << 16) CHECK(area[pass] == (pass ? 0 : 42));
}
