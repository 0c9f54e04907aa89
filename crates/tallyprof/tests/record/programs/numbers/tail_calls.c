// A tail call is an arc from the function that jumps: direct, through a pointer, and into a library.
//@ calls leaf 30 //@ arc mid leaf 10 //@ arc through leaf 20 //@ arc main leaf 0 //@ arc outward getppid 5
//@[O2] tail mid leaf 10 //@[O2] tail through leaf 20 //@[O2] tail outward getppid 5 //@[O0] tail mid leaf 0
//@[gcc !static] callgrind
#include "case.h"

KEEP int leaf(int x) { return x * 3; }
KEEP int mid(int x) { return leaf(x + 1); }
KEEP int through(int (*function)(int), int x) { return function(x); }
KEEP int outward(void) { return getppid(); }

int main(void) {
    int sum = 0;
    REPEAT(10) sum += mid(pass);
    REPEAT(20) sum += through(leaf, pass);
    REPEAT(5) outward();
    printf("%d\n", sum);
}
