// `--skip` leaves a function alone; those that it calls, and its callers, are still counted.
//@ record --skip left_*
//@ uncounted left_alone //@ calls leaf 30 //@ calls main 1 //@ arc main leaf 10 //@ arc main left_alone 10
#include "case.h"

KEEP void leaf(void) {}

KEEP void left_alone(void) {
    leaf();
    leaf();
}

int main(void) {
    REPEAT(10) {
        left_alone();
        leaf();
    }
}
