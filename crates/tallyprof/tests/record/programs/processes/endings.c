// Every way to die leaves a whole profile, and the status is passed on.
//@ calls f 10 //@ calls dies 1 //@ calls unreached 0 //@ arc main unreached 0
//@ run exit //@ status 3
//@ run _exit //@ status 4
//@ run abort //@ status 134
//@ run segfault //@ status 139
//@ run null_call //@ status 139
//@ run overflow //@ status 139
//@ run trap //@ status 133
//@ run term //@ status 143
//@ run kill //@ status 137
#include "case.h"
#include <sys/resource.h>

static volatile int *volatile nowhere, deeper = 1;
static void (*volatile nothing)(void);
KEEP void f(void) {}
KEEP void unreached(void) {}

KEEP void overflow(void) {
    if (deeper) overflow();
    BARRIER();
}

KEEP void dies(const char *way) {
#define WAY(name) (strcmp(way, name) == 0)
    if (WAY("exit")) exit(3);
    if (WAY("_exit")) _exit(4);
    if (WAY("abort")) abort();
    if (WAY("segfault")) *nowhere = 1;
    if (WAY("null_call")) nothing();
    if (WAY("overflow")) overflow();
    if (WAY("trap")) __asm__ volatile("int3");
    raise(WAY("term") ? SIGTERM : SIGKILL);
    BARRIER();
}

int main(int argc, char **argv) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    setrlimit(RLIMIT_STACK, &(struct rlimit){1 << 20, 1 << 20});
    REPEAT(10) f();
    dies(argv[1]);
    unreached();
}
