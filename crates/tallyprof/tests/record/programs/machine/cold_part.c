// gcc moves the unlikely path to `split.cold`, which belongs to `split` and is not a call.
//@ calls split 1000 //@ calls complain 20 //@ arc split complain 20 //@ arc split split 0 //@ absent split.cold
//@[gcc !static] callgrind
#include "case.h"

KEEP __attribute__((cold)) long complain(long n) { return n + 1; }

KEEP long split(long n) {
    long result = n * 3;
    if (n % 100 == 0) {
        result += complain(n); //@[O0] line 10
        result ^= complain(result);
    }
    return result * n;
}

int main(void) {
    long sum = 0;
    REPEAT(1000) sum += split(pass);
    printf("%ld\n", sum);
}
