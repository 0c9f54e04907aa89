// Each block is a section with a symbol and an unwind entry, and the landing pads lie in one of their own.
//@[gcc] not-built //@ flags -fbasic-block-sections=all
//@ calls thrower 10 //@ calls middle 10 //@ arc main middle 10 //@ arc middle thrower 10 //@ calls main 1
//@ absent middle.__part.1 //@ absent main.__part.1 //@ absent main.eh
#include "case.h"

static volatile int destroyed;
struct Guard {
    ~Guard() { destroyed = destroyed + 1; }
};

KEEP void thrower(int number) {
    if (number & 1) throw number;
}

KEEP int middle(int number) {
    Guard guard;
    thrower(number);
    return destroyed;
}

int main() {
    int sum = 0;
    REPEAT(10) try {
        middle(pass);
    } catch (int number) {
        sum += number; //@[O0] line 5
    }
    printf("%d %d\n", sum, destroyed);
}
