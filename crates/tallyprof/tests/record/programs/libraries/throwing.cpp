// An exception passes from a library through the C library into the program, with every module counted or not.
//@[static] not-built
//@ library libown.so //@ flags -L. -lown -Wl,-rpath,$ORIGIN
//@ calls compare@libown.so 20 //@ calls caught 20
//@ run
//@[gcc O2] run //@[gcc O2] record --instrument all //@[gcc O2] calls __cxa_throw 20 //@[gcc O2] arc main qsort 20
#include "case.h"

#ifdef LIBRARY
KEEP int compare(const void *, const void *) { throw 7; }
#else
extern "C" int compare(const void *, const void *);
KEEP void caught() {}

int main() {
    int numbers[] = {2, 1};
    REPEAT(20) try {
        qsort(numbers, 2, sizeof *numbers, compare);
    } catch (int) {
        caught();
    }
}
#endif
