// A handler that never returns, for a signal that is raised and for a fault in the middle of a block.
//@ calls escape 400 //@ calls raises 200 //@ calls faults 200 //@ calls skipped 0 //@ calls landed 400
#include "case.h"
#include <setjmp.h>

static sigjmp_buf target;
static volatile int *volatile nowhere, before, after;
KEEP void skipped(void) {}
KEEP void landed(void) {}
KEEP void escape(int signal, siginfo_t *info, void *context) { siglongjmp(target, 1); }

KEEP void raises(void) {
    raise(SIGUSR1); //@[O0] line 200
    skipped();      //@[O0] line 0
}

KEEP void faults(void) {
    before = 1; //@[O0] line 200
    *nowhere = 1;
    after = 1; //@[O0] line 0
    skipped(); //@[O0] line 0
}

int main(void) {
    handle(SIGUSR1, escape, 0);
    handle(SIGSEGV, escape, 0);
    for (volatile int pass = 0; pass < 400; pass++) {
        if (!sigsetjmp(target, 1)) (pass % 2 ? raises : faults)();
        landed();
    }
}
