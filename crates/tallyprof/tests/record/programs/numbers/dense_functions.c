// Optimised, each of these is two calls and a return in 15 bytes.
//@ calls f1 1 //@ calls f2 1 //@ calls f3 1 //@ calls f4 1 //@ calls f5 1 //@ calls f6 1 //@ calls leaf 7
//@[gcc O2] instructions f4 5 //@ arc f5 f4 1
//@ run
//@ run //@ record --trace-calls
#include "case.h"

#define PLAIN __attribute__((noinline))
volatile int source = 3;
PLAIN int leaf(void) { return source; }
PLAIN int f1(void) { return leaf() + leaf(); }
PLAIN int f2(void) { return f1() + leaf(); }
PLAIN int f3(void) { return f2() + leaf(); }
PLAIN int f4(void) { return f3() + leaf(); }
PLAIN int f5(void) { return f4() + leaf(); }
PLAIN int f6(void) { return f5() + leaf(); }

int main(void) { printf("%d\n", f6()); }
