// Overloads and two static functions of one name are separate rows. Functions that the linker merged are one.
//@ calls-by-function scale 3 4 //@ calls-by-function init 5 6
//@ also clang -O2 -ffunction-sections -fuse-ld=lld -Wl,--icf=all
//@[fuse-ld=lld] calls-by-function twin_a 15 //@[fuse-ld=lld] calls-by-function twin_b 15
//@[!fuse-ld=lld] calls twin_a 7 //@[!fuse-ld=lld] calls twin_b 8
//@ object other.o //@ flags other.o
#include "case.h"

static volatile int sum;
#ifdef OBJECT
__attribute__((noinline)) static void init() { sum = sum + 2; }
void init_other() { init(); }
#else
__attribute__((noinline)) static void init() { sum = sum + 1; }
void init_other();
__attribute__((noinline)) void scale(int x) { sum = sum + x; }
__attribute__((noinline)) void scale(double x) { sum = sum * x; }
KEEP int twin_a(int x) { return x * 77 + 1; }
KEEP int twin_b(int x) { return x * 77 + 1; }

int main() {
    REPEAT(3) scale((int)pass);
    REPEAT(4) scale((double)pass);
    REPEAT(5) init();
    REPEAT(6) init_other();
    REPEAT(7) twin_a(pass);
    REPEAT(8) twin_b(pass);
}
#endif
