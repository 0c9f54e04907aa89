// A backtrace in a handler passes through the signal frame: after a fault, and wherever a timer strikes.
//@ calls crash 1 //@ calls on_fault 1 //@ calls busy 1
#include "case.h"
#include <execinfo.h>

extern char __executable_start[], etext[];
static void *volatile return_to_main;
static volatile int ticks, *volatile nowhere;

KEEP void on_tick(int signal, siginfo_t *info, void *context) {
    void *frames[32];
    int found = 0, depth = backtrace(frames, 32);
    REPEAT(depth) found |= frames[pass] == return_to_main;
    CHECK(found);
    if (++ticks < 200) alarm_after(50);
}

KEEP void on_fault(int signal, siginfo_t *info, void *context) {
    char *frames[32];
    int depth = backtrace((void **)frames, 32);
    CHECK(depth >= 5);
    REPEAT(depth) printf("%lx\n", frames[pass] > __executable_start && frames[pass] < etext ? frames[pass] - __executable_start : 0);
    exit(0);
}

KEEP int leaf(int x) { return x * 3; }
static int (*volatile pointer)(int) = leaf;

KEEP void busy(void) {
    return_to_main = __builtin_return_address(0);
    alarm_after(50);
    while (ticks < 200) pointer(leaf(ticks));
}

KEEP void crash(void) { *nowhere = 1; }

int main(void) {
    void *frame;
    backtrace(&frame, 1); // Loads the unwinder, which a handler must not do.
    handle(SIGALRM, on_tick, 0);
    handle(SIGSEGV, on_fault, 0);
    busy();
    crash();
    return 1;
}
