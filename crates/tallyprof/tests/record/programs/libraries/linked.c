// The user's own library, found through $ORIGIN, is counted by default. The system's are counted on request.
//@[static] not-built
//@ library libown.so //@ flags -L. -lown -Wl,-rpath,$ORIGIN
//@ calls callback 100 //@ arc main own 100 //@ arc main getppid 7
//@ run //@ calls own@libown.so 100 //@ calls set_up@libown.so 1 //@ arc own callback 100 //@ module libc.so uncounted
//@ run //@ record --skip libown.so //@ module libown.so uncounted
//@[gcc O2] run //@[gcc O2] record --instrument libc.so* //@[gcc O2] calls getppid 7 //@[gcc O2] calls own 100
//@[gcc O0] run //@[gcc O0] record --instrument all //@[gcc O0] calls getppid 7 //@[gcc O0] module libc.so counted
#include "case.h"

#ifdef LIBRARY
static _Thread_local volatile int offset;
KEEP __attribute__((constructor)) void set_up(void) { offset = 1; }
KEEP int own(int (*callback)(int), int x) { return callback(x) + offset; }
#else
int own(int (*)(int), int);
KEEP int callback(int x) { return x * 2; }

int main(void) {
    int sum = 0;
    REPEAT(100) sum += own(callback, pass);
    REPEAT(7) getppid();
    printf("%d\n", sum);
}
#endif
