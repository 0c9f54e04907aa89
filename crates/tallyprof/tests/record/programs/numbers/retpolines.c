// An indirect call or tail call through a retpoline has an arc to the function that it reaches.
//@ calls first 1500 //@ calls second 500 //@ arc main first 500 //@ arc main second 500 //@ arc passes_on first 1000
//@[gcc] flags -mindirect-branch=thunk -mfunction-return=thunk //@[clang] flags -mretpoline
#include "case.h"

KEEP long first(long x) { return x * 31 + 7; }
KEEP long second(long x) { return x ^ 5; }
static long (*volatile targets[])(long) = {first, second};
KEEP long passes_on(long x) { return targets[0](x); }

int main(void) {
    unsigned long x = 1;
    REPEAT(1000) x = passes_on(targets[pass % 2](x % 1000));
    printf("%lu\n", x);
}
