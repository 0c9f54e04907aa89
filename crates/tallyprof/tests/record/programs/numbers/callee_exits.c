// The callee exits on pass 3, so the call's line counts 3 and the next line 2.
//@ calls may_exit 3 //@ calls after 2 //@ arc main after 2
#include "case.h"

KEEP void may_exit(long pass) {
    if (pass == 2) exit(0); //@[O0] branch 1 2
}
KEEP void after(void) {}

int main(void) {
    for (volatile int pass = 0; pass < 10; pass++) {
        may_exit(pass); //@[O0] line 3
        after();        //@[O0] line 2
    }
    return 1; //@[O0] line 0
}
