// A jump table whose cases fall through, and computed gotos.
//@ calls dispatch 800 //@ calls marked 330
//@ calls interpret 10
//@[!mindirect-branch=thunk !mretpoline] arms dispatch 100 100 100 100 100 100 100
//@[!mretpoline] arms interpret 10 20 20
//@[gcc !static !mindirect-branch=thunk] callgrind
//@ also gcc -O2 -fcf-protection //@ also gcc -O2 -no-pie -fno-pie //@ also gcc -O2 -mindirect-branch=thunk
//@ also clang -O2 -mretpoline
#include "case.h"

static volatile long sum;
KEEP void marked(void) {}

KEEP void dispatch(int n) {
    switch (n) {
    case 0:
        sum += 1; //@[O0] line 100
    case 1:
        sum *= 3; //@[O0] line 200
    case 2:
        marked(); //@[O0] line 300
        break;
    case 3:
        sum ^= 9; //@[O0] line 100
        break;
    case 4:
        sum -= 7; //@[O0] line 100
    case 5:
        sum >>= 1; //@[O0] line 200
        break;
    case 6:
        sum += n; //@[O0] line 100
    }
}

KEEP void interpret(const char *code) {
    static void *const operations[] = {&&stop, &&add, &&mark};
    goto *operations[*code++ - '0'];
add:
    sum += 2; //@[O0] line 20
    sum ^= 1; // gcc puts the jump that all the gotos share on this line.
mark:
    if (*code != '0') marked();
    goto *operations[*code++ - '0'];
stop:
    sum += 1; //@[O0] line 10
}

int main(void) {
    REPEAT(800) dispatch(pass % 8);
    REPEAT(10) interpret("12120");
    printf("%ld\n", sum);
}
