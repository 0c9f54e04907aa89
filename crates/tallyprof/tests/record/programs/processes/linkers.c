// However it is linked, the counts are the same and stacks reach main.
//@ calls outer 10 //@ calls inner 1000 //@ arc outer inner 1000 //@ arc main getppid 7 //@ stack main middle hot
//@ also gcc -O2 -static-pie //@ also gcc -O2 -no-pie -fno-pie //@ also gcc -O2 -fno-plt //@ also gcc -O2 -Wl,-z,now
//@ also gcc -O2 -fuse-ld=gold //@ also clang -O2 -fuse-ld=lld //@ also gcc -O2 -fuse-ld=mold
//@ also clang -O2 -fuse-ld=lld -static //@ also gcc -O2 -fcf-protection -Wl,-z,ibtplt
//@ also musl-gcc -O2 //@ also musl-gcc -O2 -static //@ also gcc -O2 -Wl,-z,noseparate-code
#include "case.h"

KEEP void inner(void) {}
KEEP void outer(void) { REPEAT(100) inner(); }
KEEP void hot(void) { BURN(); }

KEEP void middle(void) {
    hot();
    BARRIER();
}

int main(void) {
    REPEAT(10) outer();
    REPEAT(7) getppid();
    middle();
    puts("done");
}
