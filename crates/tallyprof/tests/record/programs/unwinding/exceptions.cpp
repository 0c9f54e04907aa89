// Throw, rethrow and destructors. Later calls hang under the right caller.
//@ calls thrower 100 //@ calls middle 100 //@ calls released 200 //@ calls survived 75 //@ calls caught 25
//@ arc middle thrower 100 //@ arc outer middle 100 //@ arc main caught 25 //@ arc main late 1 //@ stack main late
#include "case.h"

KEEP void released() {}
KEEP void survived() {}
KEEP void caught() {}
KEEP void late() { BURN(); }
struct Guard { ~Guard() { released(); } };

KEEP void thrower(long n) {
    Guard guard;
    if (n % 4 == 0) throw n;
}

KEEP void middle(long n) {
    try {
        thrower(n); //@[O0] line 100
        survived(); //@[O0] line 75
    } catch (...) {
        throw;
    }
}

KEEP void outer(long n) {
    Guard guard;
    middle(n);
}

int main() {
    long sum = 0;
    REPEAT(100) try {
        outer(pass);
    } catch (long n) {
        caught(); //@[O0] line 25
        sum += n;
    }
    late();
    printf("%ld\n", sum);
}
